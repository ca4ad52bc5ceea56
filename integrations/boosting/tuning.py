"""The one call: its arguments are checked before any training."""

import os
import secrets
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from integrations.boosting.data import Table
from integrations.boosting.library import DEFAULT_ROUNDS, METRICS, Library, main_name
from integrations.boosting.portfolio import Portfolio
from integrations.boosting.result import BoostingResult
from integrations.boosting.search import ROUNDS, Limit, Search, space_of
from integrations.boosting.training import Trainer, given_folds, random_folds
from tuner.runner.clock import Clock, Duration, parse_duration
from tuner.space import Params
from tuner.space.dimensions import is_number
from tuner.study.related import Related, related_runs


class Tunable(Library):
    def tune(
        self,
        X: Any,
        y: Any,
        *,
        time: Duration = "2m",
        trials: int | None = None,
        task: str | None = None,
        metric: str | None = None,
        max_latency_ms: float | None = None,
        latency_rows: int = 1,
        cv: Iterable[tuple[Any, Any]] | None = None,
        sample_weight: Any = None,
        params: Mapping[str, Any] | None = None,
        threads: int | None = None,
        related: Related | Iterable[Related] = (),
        portfolio: bool = True,
        store: str | os.PathLike[str] | None = None,
        seed: int | None = None,
    ) -> BoostingResult:
        """Tune boosted trees on a table, and refit the winner on all rows. `result.model()` predicts.

        Args:
            X: A DataFrame, an array or a sparse matrix. Text is categorical, and values may be missing.
            y: A class or a number for each row.
            time: Wall time, with the refit: seconds, a `timedelta`, or text such as "90s".
            trials: End the search after this many, if there is time left then.
            task: "classification" or "regression". By default, text and up to 30 whole numbers are classes.
            metric: "log_loss", "error" or, for two classes, "auc"; "rmse" or "mae". By default the first.
            max_latency_ms: A limit on the median time of the model's `predict`, on this machine.
            latency_rows: The rows that `predict` is timed on.
            cv: Pairs of (training rows, validation rows), for rows that come in groups or in order of time.
            sample_weight: For each row, in training and in the metric.
            params: The library's parameters, to hold fixed.
            threads: By default the library's, which is every core.
            related: Earlier searches to learn from, as for `Study`.
            portfolio: False leaves out what the package has learned from public tables.
            store: A new folder, in which to keep the search for `tuner report` and for `related=`.
            seed: For the folds and the search, which also depends on measured times.
        """
        clock = Clock(parse_duration(time), 0.0)
        for name, count in (("trials", trials), ("latency_rows", latency_rows), ("threads", threads)):
            if count is not None and not (isinstance(count, Integral) and count > 0):
                raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}")
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        if time is None and trials is None:
            raise ValueError("say when to stop: time and trials can't both be None")
        if max_latency_ms is not None and not (is_number(max_latency_ms) and max_latency_ms > 0):
            raise ValueError(f"max_latency_ms must be a positive number, not {max_latency_ms!r}")
        if store is not None and any(Path(store).expanduser().glob("*")):
            raise ValueError(f"{store} is not empty. Use a new store; related={str(store)!r} learns from this one")
        table = Table.of(X, y, task, sample_weight)
        if (metric := metric or METRICS[table.kind][0]) not in METRICS[table.kind]:
            raise ValueError(f"y is for {table.kind}, so metric must be one of {METRICS[table.kind]}, not {metric!r}")
        earlier = related_runs(related, store)
        rng = np.random.default_rng(seed := secrets.randbits(31) if seed is None else seed)
        folds = random_folds(table, rng) if cv is None else given_folds(cv, len(table.y), rng)
        if metric == "auc" and any(np.ptp(table.y[valid]) == 0 for _, valid in folds):
            raise ValueError("auc needs both classes in every validation fold, and one has too few rows for that")
        held = self._held(params or {})
        fixed = self.fixed(table, metric, threads, int(rng.integers(2**31 - 1))) | held
        trainer = Trainer(self, table, fixed, -1 if metric == "auc" else 1, folds)
        limit = Limit(max_latency_ms, _some_rows(X, len(table.y), latency_rows)) if max_latency_ms else None
        search = Search(trainer, metric, clock, limit, all_folds=cv is not None)
        if portfolio:
            known, defaults = Portfolio(self.name), search.defaults.refit.outcome
            alike = known.alike(DEFAULT_ROUNDS if defaults.was_improving else defaults.rounds)
            earlier += known.runs(space_of(self), known.settings, alike)
        with search.open(related=earlier, store=store, seed=seed) as study:
            return search.run(study, trials)

    def _held(self, params: Mapping[str, Any]) -> Params:
        for name in params:
            if (main := main_name(self.name, name)) in ("learning_rate", ROUNDS, "metric"):
                how = "pass metric=" if main == "metric" else "the search chooses it"
                raise ValueError(f"params may not hold {name!r}: {how}")
        return {main_name(self.name, name): value for name, value in params.items()}


def _some_rows(X: Any, rows: int, count: int) -> Any:
    chosen = np.arange(count) % rows
    if isinstance(X, list | tuple):
        return [X[row] for row in chosen]
    return X.iloc[chosen] if hasattr(X, "iloc") else (X.tocsr() if hasattr(X, "tocsr") else X)[chosen]
