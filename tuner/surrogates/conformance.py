"""The test that every surrogate passes, for your own too."""

from __future__ import annotations

import json

import numpy as np

from tuner.space import Choice, Domain, Float, Int, Space
from tuner.surrogates.interface import Data, Surrogate


def check_surrogate(surrogate: Surrogate, domain: Domain | None = None) -> None:
    """Raise AssertionError, naming the rule, unless the surrogate behaves as the engine expects.

    Args:
        surrogate: The one to try. Wrap a plain function in `FunctionSurrogate`.
        domain: Where to try it; by default a small mixed and conditional space.
    """
    dimensions = {"x": Float(0, 1), "n": Int(1, 9), "kind": Choice(["a", "b"]), "z": Float(0, 1, when={"kind": "a"})}
    domain, rng = domain or Space(dimensions), np.random.default_rng(0)
    for axes in (0, 1):
        rows, log_gaps = domain.sample(rng, 90), rng.choice([0.0, 1.0], (90, axes))
        y = domain.features(rows)[:, 0] + 0.05 * log_gaps.sum(1)
        y = (y - y.mean()) / y.std()
        for count in (1, 2, 60):
            _check_shapes(surrogate, Data(domain, rows[:count], log_gaps[:count], y[:count]), rows[60:])
        _check_shapes(surrogate, Data(domain, rows[:9], log_gaps[:9], np.zeros(9)), rows[60:])
        posterior = surrogate.fit(Data(domain, rows[:60], log_gaps[:60], y[:60]))
        new, new_gaps = rows[60:], log_gaps[60:]
        mean = posterior.mean(new, new_gaps)
        _require(np.mean((mean - y[60:]) ** 2) < 0.5, "it must predict a plain slope better than a constant does")
        raised = posterior.condition(new, new_gaps, mean + 1).mean(new, new_gaps)
        _require(raised.mean() > mean.mean(), "conditioning on higher results must raise the mean")
        _require(np.array_equal(posterior.mean(new, new_gaps), mean), "conditioning must leave the posterior as it was")


def _check_shapes(surrogate: Surrogate, data: Data, rows: np.ndarray) -> None:
    posterior, axes = surrogate.fit(data), data.log_gaps.shape[1]
    mean, sd = posterior.predict(rows)
    _require(np.array_equal(posterior.data.y, data.y), "a posterior must hold its observations as `data`")
    _require(mean.shape == sd.shape == (len(rows),), "predict must give a mean and an sd for each row")
    _require(np.isfinite(mean + sd).all() and (sd > 0).all(), "means must be finite, and sds above 0")
    _require(np.allclose(posterior.mean(rows, np.zeros((1, axes))), mean), "no gaps must mean full fidelity")
    _require(np.allclose(posterior.mean(rows[:1]), mean[:1]), "a row's prediction must not depend on the other rows")
    json.dumps(vars(posterior.hyperparameters))
    again = surrogate.fit(data, posterior.hyperparameters, refit=False)
    _require(np.allclose(again.mean(rows), mean), "the same data and hyper-parameters must give the same posterior")
    _require(
        np.isfinite(sum(posterior.with_pending(rows[:3]).predict(rows))).all(), "pending jobs must leave it finite"
    )
    for log_gaps in (np.ones((1, axes)), np.linspace(0, 1, len(rows)).round()[:, None][:, :axes]) if axes else ():
        *now, move = posterior.look_ahead(rows, log_gaps)
        _require(np.allclose(now, [mean, sd], atol=1e-6), "look_ahead must begin with what predict gives")
        _require(((move > 0) & (move <= sd * (1 + 1e-6))).all(), "a result can move the mean by at most its sd")


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)
