"""The surrogate interface, and its conformance test."""

import logging
import runpy
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner.space import Space
from tuner.surrogates import AdditiveGP, Data, FunctionSurrogate, GPSurrogate, Posterior, Surrogate, check_surrogate
from tuner.surrogates.gp.posterior import cholesky

forest = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forest_surrogate.py"))["forest"]


class Nearest(Surrogate, Posterior):
    """The least that a user has to write."""

    def fit(self, data, previous=None, refit=True):
        fitted = type(self)()
        fitted.data = data
        return fitted

    def predict(self, rows, log_gaps=None):
        distances = self.data.domain.squared_distances(rows, self.data.rows)
        return self.data.y[distances.argmin(1)], np.sqrt(distances.min(1)) + 0.01

    def condition(self, rows, log_gaps, y):
        return self.fit(self.data.joined(rows, log_gaps, y))


SURROGATES = [GPSurrogate(), GPSurrogate("se", trend=True, choice_counts=True), AdditiveGP(), FunctionSurrogate(forest)]


@pytest.mark.parametrize("surrogate", SURROGATES, ids=lambda each: type(each).__name__)
def test_every_surrogate_conforms(surrogate):
    check_surrogate(surrogate)


class Deaf(Nearest):
    def condition(self, rows, log_gaps, y):
        return self


class Certain(Nearest):
    def predict(self, rows, log_gaps=None):
        return super().predict(rows)[0], np.zeros(len(rows))


@pytest.mark.parametrize(("broken", "rule"), [(Deaf, "must raise the mean"), (Certain, "sds above 0")])
def test_the_conformance_test_names_the_rule_that_is_broken(broken, rule):
    line = Space({"x": tuner.Float(0, 1)})
    check_surrogate(Nearest(), line)
    with pytest.raises(AssertionError, match=rule):
        check_surrogate(broken(), line)


def fitted_gp(**config):
    space, rng = Space({name: tuner.Float(0, 1) for name in "abcdef"}), np.random.default_rng(0)
    rows, log_gaps = space.sample(rng, 12), rng.choice([0.0, 3.0], (12, 1))
    y = np.sin(9 * rows[:, 0]) + 0.2 * log_gaps[:, 0]
    return GPSurrogate().fit(Data(space, rows, log_gaps, y, config=tuner.Config(**config))), space, rng


def test_the_exact_look_ahead_is_the_spread_of_conditioned_means():
    gp, space, rng = fitted_gp()
    row, low = space.sample(rng, 1), np.array([[3.0]])
    mean, sd = gp.predict(row, low)
    results = mean + np.sqrt(sd**2 + gp.noise) * rng.standard_normal((2000, 1))
    moved = [gp.condition(row, low, result).mean(row + 1e-12) for result in results]  # a near copy
    assert np.std(moved) == pytest.approx(gp.look_ahead(row, low)[2][0], rel=0.05)


def test_the_sampled_look_ahead_is_near_the_exact_one():
    gp, space, rng = fitted_gp(nugget=(1e-5, 0.1, 1e-6, 1e-4))  # only the exact one can leave the nugget out
    rows, low = space.sample(rng, 50), np.array([[3.0]])
    assert np.median(Posterior.look_ahead(gp, rows, low)[2] / gp.look_ahead(rows, low)[2]) == pytest.approx(1, abs=0.2)


def test_a_numerical_fallback_is_logged(caplog):
    with caplog.at_level(logging.INFO):
        cholesky(np.eye(2))
        assert not caplog.text
        cholesky(np.ones((2, 2)))
    assert "not positive definite" in caplog.text
