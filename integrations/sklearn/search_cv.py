"""The estimator. scikit-learn's base class does the fitting, scoring, routing and refit; private names stay here."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.model_selection import RandomizedSearchCV, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils._param_validation import Interval
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params, _num_samples

from integrations.sklearn.candidates import Candidates
from integrations.sklearn.portfolios import related_to
from integrations.sklearn.session import PREDICT_MS, SCORE, SHARE, Fits, Row, Session
from integrations.sklearn.subsets import Subsets
from tuner.methods import Method
from tuner.runner.latency import latency_ms
from tuner.space import AtMost, Fidelity, Params
from tuner.study import Study

LEAST_ROWS, LEAST_PER_CLASS, LEAST_SHARE = 200, 10, 1 / 27  # on less, a fit is mostly overhead and its score noise
WORTH_SUBSAMPLING = 0.3  # a least share above this saves less than fitting twice costs


class TunerSearchCV(BaseSearchCV):
    """`RandomizedSearchCV` with a model-based search, which scores trials on part of the training rows first.

    Only a trial that is cross-validated on all rows, and meets `max_predict_ms`, can be the best. Arguments that are
    not listed here are those of `RandomizedSearchCV`.

    Args:
        estimator: The estimator or pipeline to tune.
        param_distributions: A list of values or a SciPy distribution for each parameter, or a list of such dicts.
        n_iter: The number of trials. It may be None if there is a `max_time`.
        min_resources: The fewest rows of the data that a job uses.
        max_time: Seconds after which the search ends.
        max_predict_ms: A limit on the median time of `predict`.
        predict_rows: The rows that `predict` is timed on.
        method: The name of one of the tuner's methods, or a method object.
        portfolio: False leaves out what the package has learned about LightGBM and XGBoost from public tables.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RandomizedSearchCV._parameter_constraints,
        "n_iter": [Interval(Integral, 1, None, closed="left"), None],
        "min_resources": [Interval(Integral, 1, None, closed="left"), None],
        "max_time": [Interval(Real, 0, None, closed="neither"), None],
        "max_predict_ms": [Interval(Real, 0, None, closed="neither"), None],
        "predict_rows": [Interval(Integral, 1, None, closed="left")],
        "method": [str, Method],
        "portfolio": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int | None = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        min_resources: int | None = None,
        max_time: float | None = None,
        max_predict_ms: float | None = None,
        predict_rows: int = 1,
        method: str | Method = "auto",
        portfolio: bool = True,
    ) -> None:
        super().__init__(
            estimator=estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.param_distributions, self.n_iter, self.random_state = param_distributions, n_iter, random_state
        self.min_resources, self.max_time, self.method = min_resources, max_time, method
        self.max_predict_ms, self.predict_rows, self.portfolio = max_predict_ms, predict_rows, portfolio

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        self._validate_params()
        if self.n_iter is None and self.max_time is None:
            raise ValueError("say when to stop: n_iter and max_time can't both be None")
        if self.max_predict_ms and not hasattr(self.estimator, "predict"):
            raise ValueError(f"max_predict_ms times predict, which {type(self.estimator).__name__} lacks")
        given: Any = self.cv  # it may be a generator, which only one reader can have
        self.cv: Any = check_cv(given, y, classifier=is_classifier(self.estimator))
        self._data, self._results = (*indexable(X, y), params), dict[str, Any]()
        try:
            return super().fit(X, y, **params)
        finally:
            self.cv = given
            del self._data, self._results

    def _format_results(self, candidate_params: Any, n_splits: int, out: Fits, more_results: Any = None) -> Any:
        """Called after each batch. The table is filled in once, at the end, in this same dict."""
        self._results["fits"] = out
        return self._results

    def _run_search(self, evaluate_candidates: Callable[..., Any]) -> None:
        X, y, _ = self._data
        rng, count = check_random_state(self.random_state), _num_samples(X)
        candidates = Candidates(self.param_distributions, rng)
        subsets = Subsets(self.cv, count, y if is_classifier(self.estimator) else None, rng)
        least = self.min_resources or max(LEAST_ROWS, LEAST_PER_CLASS * subsets.classes, LEAST_SHARE * count)
        study = Study(
            candidates.space,
            maximize=SCORE,
            fidelity={SHARE: Fidelity(least / count, 1.0)} if least <= WORTH_SUBSAMPLING * count else None,
            constraints={PREDICT_MS: AtMost(self.max_predict_ms)} if self.max_predict_ms else None,
            method=self.method,
            related=related_to(self.estimator, candidates) if self.portfolio else (),
            repeats=False,  # the folds are already a candidate's repeats
            seed=int(rng.randint(2**31 - 1)),
        )

        def cross_validate(settings: list[Params], share: float) -> list[Fits]:
            subsets.share, folds = share, self.n_splits_
            fits = evaluate_candidates(settings, cv=subsets)["fits"][-len(settings) * folds :]
            return [fits[start : start + folds] for start in range(0, len(fits), folds)]

        timer = partial(self._time_prediction, subsets) if self.max_predict_ms else None
        session = Session(study, candidates, cross_validate, self._score_of, timer, self.error_score == "raise")
        together = math.ceil(effective_n_jobs(self.n_jobs) / max(self.n_splits_, 1))
        rows = session.run(self.n_iter, self.max_time, together)
        if self.max_predict_ms and study.best is None:
            fastest = min((row.predict_ms for row in rows if row.predict_ms > 0), default=math.nan)
            raise ValueError(
                f"no trial fitted on all rows met max_predict_ms={self.max_predict_ms:g} for {self.predict_rows} "
                f"row(s). The fastest of {len(rows)}, on any share of the rows, took {fastest:.3g} ms"
            )
        self._results.clear()
        self._results.update(self._table(rows, count))

    def _score_of(self, fit: dict[str, Any]) -> float:
        """Of several metrics, the search follows the one that `refit` names, or else the first."""
        scores = fit["test_scores"]
        if not isinstance(scores, dict):
            return scores
        self._check_refit_for_multimetric(scores)
        return scores[self.refit if isinstance(self.refit, str) else next(iter(scores))]

    def _time_prediction(self, subsets: Subsets, setting: Params, share: float) -> float:
        """On a fit of its own: at the full share that is as large as the refit, and nothing else is running."""
        X, y, params = self._data
        subsets.share, everything = share, np.arange(_num_samples(X))
        train, batch = subsets.of(everything), np.resize(everything, self.predict_rows)
        model = clone(self.estimator).set_params(**clone(setting, safe=False))
        fit_params = _check_method_params(X, self._get_routed_params_for_fit(params).estimator.fit, train)
        model.fit(*_safe_split(model, X, y, train), **fit_params)
        return latency_ms(model.predict, _safe_split(model, X, y, batch, train)[0], seconds=0.02)

    def _table(self, rows: list[Row], count: int) -> dict[str, Any]:
        """One row for each trial. Those that may be the best rank first, then the others by how far they got."""
        example = next(row.fits[0] for row in rows if row.fits)
        failed = {key: self._as_failed(value) if "scores" in key else 0.0 for key, value in example.items()}
        fits = [fit for row in rows for fit in row.fits or [failed] * self.n_splits_]
        share, times = np.array([(row.share, row.predict_ms) for row in rows]).T
        eligible = (share == 1) & (times <= self.max_predict_ms if self.max_predict_ms else True)
        more = {"n_resources": np.ceil(share * count).astype(int), "eligible": eligible}
        more |= {PREDICT_MS: times} if self.max_predict_ms else {}
        table = super()._format_results([row.params for row in rows], self.n_splits_, fits, more)
        for key in [key for key in table if key.startswith("rank_")]:
            standing = np.where(np.isnan(table[key.replace("rank_", "mean_", 1)]), -1, eligible + share)
            order = rankdata(-standing, "dense") * (len(rows) + 1) + table[key]
            table[key] = rankdata(order, "min").astype(np.int32)
        return table

    def _as_failed(self, scores: Any) -> Any:
        return dict.fromkeys(scores, self.error_score) if isinstance(scores, dict) else self.error_score

    @staticmethod
    def _select_best_index(refit: Any, refit_metric: str, results: dict[str, Any]) -> int:
        """A `refit` function sees only the rows that may be the best."""
        rows = np.flatnonzero(results["eligible"])
        shown = {key: [column[i] for i in rows] if key == "params" else column[rows] for key, column in results.items()}
        return int(rows[BaseSearchCV._select_best_index(refit, refit_metric, shown)])
