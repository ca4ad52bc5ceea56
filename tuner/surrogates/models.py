"""The models of a history: one for each metric, one of failure, and one of cost for each task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuner.config import Config
from tuner.history import History, Observations, State
from tuner.history.state import Fit
from tuner.space import Array, Problem
from tuner.space.dimensions import is_number
from tuner.surrogates.agreement import first_useful_step
from tuner.surrogates.cost import CostModel
from tuner.surrogates.gp import GP
from tuner.surrogates.gp.mcmc import sample_hyperparameters
from tuner.surrogates.interface import Data, Posterior, Surrogate
from tuner.surrogates.related import Knowledge
from tuner.surrogates.related.placing import combined
from tuner.surrogates.related.standing import Standing, standing
from tuner.surrogates.warp import Warp, likeliest_shift


@dataclass(frozen=True)
class Model:
    """A posterior of `warp(sign * metric)`, so lower is better. It has an observation for each entry of `trials`."""

    posterior: Posterior
    warp: Warp
    trials: Array
    limit: float | None  # on the warped scale

    @property
    def gp(self) -> GP:
        """For methods that need more than the interface gives, and refuse other surrogates."""
        assert isinstance(self.posterior, GP)
        return self.posterior


@dataclass(frozen=True)
class Models:
    """Each is built when first needed. A refit is written to `state`; with `may_refit` off, nothing is."""

    history: History
    surrogate: Surrogate
    state: State
    config: Config
    may_refit: bool = True
    cache: dict[Any, Any] = field(default_factory=dict)  # shared by a study's decisions, and changes none of them
    draw: Callable[[str, Model], Model] | None = None  # replaces a metric's model
    knowledge: Knowledge | None = None  # from related runs

    @property
    def problem(self) -> Problem:
        return self.history.problem

    def observations(self, metric: str) -> Observations:
        """Finished results, and those that running jobs have reported. One from too early a step is only a stand-in."""
        history, live = self.history, Observations(len(self.problem.axes))
        for _, job in sorted(history.running.items()):
            for levels, metrics in (
                history.results_of(job) if job.curve and history.settings[job.setting].modelled else ()
            ):
                if is_number(metrics.get(metric)):
                    live.add(job.setting, metrics[metric], self.problem.log_gaps(levels))
        found, axis = history.observed[metric] + live, self.problem.resumable
        if not (axis and self.first_step and metric in self.problem.objectives):
            return found
        log_gaps = found.log_gaps[:, list(self.problem.axes).index(axis)]
        is_early = log_gaps > self.problem.axes[axis].log_gap(self.first_step) + 1e-9
        return found[~(is_early & np.isin(found.trials, found.trials[~is_early]))]

    @property
    def first_step(self) -> int:
        earlier = self.related.agreement if self.related else {}
        return self._kept(
            "first step", len(self.history.finished), lambda: first_useful_step(self.history, self.config, earlier)
        )

    @property
    def related(self) -> Knowledge | None:
        """The knowledge, if it has runs that can be modelled."""
        return self.knowledge if self.knowledge and self.knowledge.runs else None

    @property
    def trusts_related(self) -> bool:
        """Whether there are related runs, and the results have not spoken against them."""
        return bool(self.related) and self.standing().relevance >= self.config.least_relevance

    def standing(self) -> Standing:
        """How well each related run ranks the results so far."""
        knowledge = self.related
        assert knowledge

        def weigh() -> Standing:
            found = [self.observations(metric).times(sign) for metric, sign in self.problem.objectives.items()]
            latest = combined(found)[-self.config.related_results :] if found else Observations(0)
            outcomes = self.history.outcomes[-self.config.related_results :]
            latest = latest.with_worst(outcomes.trials[outcomes.values > 0])
            return standing(latest, knowledge.scores(self.history.rows.array[latest.trials]), self.config)

        reports = [(number, job.step) for number, job in self.history.running.items() if job.curve]
        return self._kept("standing", (len(self.history.finished), reports), weigh)

    def of(self, metric: str) -> Model | None:
        """None until the metric has a result."""
        if not len(observed := self.observations(metric)):
            return None
        name = f"metric {metric}"
        model = self._cached(name, len(observed), lambda: self._of_metric(name, metric, observed))
        return self.draw(name, model) if self.draw else model

    def objective(self) -> Model:
        model = self.of(next(iter(self.problem.objectives)))
        assert model is not None, "an acquisition is asked only once each objective has results"
        return model

    def failure(self) -> Model | None:
        """Of whether jobs fail, with its limit halfway between failing and not; None if none has."""
        outcomes = self.history.outcomes

        def build() -> Model:
            some = _subset(outcomes, -outcomes.values, self.config.max_observations)
            model = self._warped("failure", len(outcomes), some, 1, 0)
            return replace(model, limit=float(model.warp(np.array([0.0, 1.0])).mean()))

        return self._cached("failure", len(outcomes), build) if self.history.failures else None

    def cost(self, task: str) -> CostModel:
        costs, most = self.history.costs[task], 4 * self.config.max_observations
        prior = self.related.cost_weights if self.related and task == self.problem.main else None
        return self._kept(
            ("cost", task), len(costs), lambda: CostModel.of(self.history, costs[-most:], self.config, prior)
        )

    def samples(self, count: int, rng: np.random.Generator) -> list[Models]:
        """These models under each of `count` samples of their hyper-parameters, which are renewed with each fit."""

        def under(index: int) -> Models:
            drawn: dict[str, Model] = {}

            def draw(name: str, model: Model) -> Model:
                if name not in drawn:
                    fit = self.state.fits.get(name) or Fit(0, model.gp.hyperparameters, self.config.first_warp_shift)
                    if len(fit.samples) != count:
                        thetas = sample_hyperparameters(model.gp, count, rng).tolist()
                        fit = self.state.fits[name] = replace(fit, samples=thetas)
                    sample = replace(fit.hyperparameters, theta=fit.samples[index])
                    drawn[name] = replace(model, posterior=self.surrogate.fit(model.gp.data, sample, refit=False))
                return drawn[name]

            return replace(self, draw=draw)

        return [under(index) for index in range(count)] or [self]

    def fitted(self, name: str, count: int, data: Data) -> Posterior:
        """The one schedule of refits: hyper-parameters are kept under `name` until `count` has grown enough."""
        last = self.state.fits.get(name)
        usable = last is not None and self.surrogate.can_use(data, last.hyperparameters)
        refit = self._is_due(name, count) or (self.may_refit and not usable)
        posterior = self.surrogate.fit(data, last.hyperparameters if last and usable else None, refit)
        if refit:
            self.state.fits[name] = Fit(
                count, posterior.hyperparameters, self._shift(name), completed=self.history.completed
            )
        return posterior

    def data(self, rows: Array, log_gaps: Array, y: Array, is_constraint: bool = False) -> Data:
        return Data(self.problem.domain, rows, log_gaps, y, is_constraint, self.config, self.cache)

    def _is_due(self, name: str, count: int) -> bool:
        """Full results are counted apart, since a few may overturn the trust in many cheap ones."""

        def has_grown(now: int, then: int) -> bool:
            return now >= then + max(1, int(self.config.refit_growth * min(then, 2 * self.config.max_observations)))

        if not self.may_refit or (last := self.state.fits.get(name)) is None:
            return self.may_refit and count > 0
        in_doubt = last.completed < 2 or last.hyperparameters.doubt > self.config.doubt_to_refit
        return has_grown(count, last.count) or (in_doubt and has_grown(self.history.completed, last.completed))

    def _shift(self, name: str) -> float:
        return self.state.fits[name].warp_shift if name in self.state.fits else self.config.first_warp_shift

    def _kept[T](self, key: Any, version: Any, build: Callable[[], T]) -> T:
        if self.cache.get(key, (None,))[0] != version:
            self.cache[key] = version, build()
        return self.cache[key][1]

    def _cached[T](self, name: str, count: int, build: Callable[[], T]) -> T:
        if self._is_due(name, count):
            self.cache.pop(name, None)
        return self._kept(name, (len(self.history.finished), count), build)

    def _of_metric(self, name: str, metric: str, observed: Observations) -> Model:
        problem, constraint = self.problem, self.problem.constraints.get(metric)
        sign = problem.objectives.get(metric) or (constraint.sign if constraint else 1)
        limit, values = sign * constraint.value if constraint else None, sign * observed.values
        is_constraint = metric not in problem.objectives
        most = self.config.max_limit_observations if is_constraint else self.config.max_observations
        best = self.history.pareto_set()[: most // 8]
        some = _subset(observed, np.abs(values - (limit or 0)) if is_constraint else values, most, best)
        axes = len(problem.axes) if problem.task_of[metric] == problem.main else 0
        return self._warped(name, len(observed), some, sign, axes, limit, is_constraint)

    def _warped(
        self,
        name: str,
        count: int,
        observed: Observations,
        sign: int,
        axes: int,
        limit: float | None = None,
        is_constraint: bool = False,
    ) -> Model:
        values, trials, before = sign * observed.values, observed.trials, self.state.fits.get(name)
        warp = Warp.of(values, shift := self._shift(name), limit, self.config)
        data = self.data(self.history.rows.array[trials], observed.log_gaps[:, :axes], warp(values), is_constraint)
        if self.related and name.removeprefix("metric ") in self.problem.objectives:
            expected = self.related.scores.theta if self.trusts_related else None
            data = replace(data, config=self.related.config, expected_theta=expected)
        posterior = self.fitted(name, count, data)
        fit = self.state.fits.get(name)
        if (
            fit
            and fit is not before
            and shift != (shift := likeliest_shift(posterior.misfit, values, limit, self.config))
        ):
            self.state.fits[name], warp = replace(fit, warp_shift=shift), Warp.of(values, shift, limit, self.config)
            posterior = self.surrogate.fit(replace(data, y=warp(values)), fit.hyperparameters, refit=False)
        return Model(posterior, warp, trials, None if limit is None else float(warp(np.array(limit))))


def _subset(observed: Observations, scores: Array, most: int, needed: Any = ()) -> Observations:
    """If there are too many: those of the `needed` trials, the best, the latest, and an even spread of the rest."""
    third = most // 3
    if len(observed) <= most:
        return observed
    chosen = np.isin(observed.trials, needed)
    chosen &= chosen[::-1].cumsum()[::-1] <= third // 2
    chosen[np.argpartition(scores, third)[:third]] = True
    chosen[-third:] = True
    others = np.flatnonzero(~chosen)
    chosen[others[np.linspace(0, len(others) - 1, most - chosen.sum()).astype(int)]] = True
    return observed[chosen]
