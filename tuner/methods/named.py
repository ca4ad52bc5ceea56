"""The default method and the published ones. Each also takes the arguments of `Method`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.acquisition import (
    Acquisition,
    AdditiveBound,
    Context,
    CostAware,
    EntropySearch,
    Pointwise,
    RandomSearch,
    Suggestion,
    Thompson,
)
from tuner.acquisition.pointwise import Utility
from tuner.methods.method import Method
from tuner.schedulers import EarlyStopping, Scheduler, decoupling
from tuner.schedulers.boca import UncertainFidelity
from tuner.schedulers.mf_gp_ucb import LevelBound, LowestUnsureLevel
from tuner.space import Problem, Space
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels
from tuner.surrogates import AdditiveGP, GPSurrogate, Surrogate
from tuner.surrogates.gp.additive import families
from tuner.surrogates.gp.kernels import SHAPES

MAX_SAMPLES = 200  # of hyper-parameters or of optima; each holds a factorisation for every metric
MAX_PARAMETERS = 500  # for methods that keep a gradient or a kernel matrix for each


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """The default: a Gaussian process with a trend, look-ahead value for its cost, and early stopping."""

    caution = 1.0  # its trend can promise much where there are no results

    def own_surrogate(self) -> Surrogate:
        return GPSurrogate(trend=True, choice_counts=True)

    def own_acquisition(self) -> Acquisition:
        return CostAware()

    def own_scheduler(self, acquisition: Any) -> Scheduler:
        return EarlyStopping()


@dataclass(frozen=True, kw_only=True)
class Random(Method):
    """The baseline: uniform draws, never the same twice."""

    needs_objective = False

    def own_acquisition(self) -> Acquisition:
        return RandomSearch()


@dataclass(frozen=True, kw_only=True)
class _Published(Method):
    kernel: str = "matern52"
    mcmc: int = 0

    def own_surrogate(self) -> Surrogate:
        return GPSurrogate(self.kernel)

    def check(self, problem: Problem) -> None:
        self.require_among("kernel", SHAPES)
        self.require_count("mcmc", 0, MAX_SAMPLES)
        self.require("mcmc", not (self.mcmc and self.surrogate), "0 with a surrogate of your own")
        super().check(problem)

    def require_space(self, problem: Problem, needs: str) -> Space:
        if not isinstance(problem.domain, Space):
            self.refuse(f'it needs {needs}, which a {type(problem.domain).__name__} lacks; "ei" and "ts" do not')
        if problem.domain.width > MAX_PARAMETERS:
            self.refuse(f"it takes up to {MAX_PARAMETERS} parameters, not {problem.domain.width}")
        return problem.domain

    def require_beta(self, beta: float | None) -> None:
        self.require("beta", beta is None or (is_number(beta) and beta >= 0), "a number, 0 or more")


@dataclass(frozen=True, kw_only=True)
class Bayesian(_Published):
    """Maximises a function of the predicted mean and spread, times the chance of being feasible and not failing.

    Args:
        acquisition: "ei", "pi", "ucb", or a function `(mean, sd, best)` that gives the logarithm of a trial's worth.
        beta: "ucb" looks sqrt(beta) deviations past the mean. By default it grows with the results.
        pending: "believe" the expected results of running jobs, "penalise" around them, or "ignore" them.
        kernel: "matern52" or "se".
        mcmc: Samples of the hyper-parameters to average over; 0 uses the most probable ones.
    """

    acquisition: Acquisition | Utility | str | None = "ei"
    beta: float | None = None
    pending: str = "believe"

    def pointwise(self, utility: Utility | str) -> Pointwise:
        return Pointwise(utility, self.beta, self.pending, self.mcmc)

    def check(self, problem: Problem) -> None:
        self.require_beta(self.beta)
        self.require_among("pending", ("believe", "penalise", "ignore"))
        super().check(problem)
        if self.pending == "penalise":
            self.require("surrogate", self.surrogate is None, "None, since penalising needs the GP's gradient")
            self.require_space(problem, "distances and gradients")


@dataclass(frozen=True, kw_only=True)
class EI(Bayesian):
    """Expected improvement; of the hypervolume, with several objectives. It takes the arguments of `Bayesian`."""


@dataclass(frozen=True, kw_only=True)
class PI(Bayesian):
    """The probability of improvement. It takes the arguments of `Bayesian`."""

    acquisition: Acquisition | Utility | str | None = "pi"


@dataclass(frozen=True, kw_only=True)
class UCB(Bayesian):
    """GP-UCB: the most optimistic confidence bound. It takes the arguments of `Bayesian`."""

    acquisition: Acquisition | Utility | str | None = "ucb"


@dataclass(frozen=True, kw_only=True)
class LP(UCB):
    """Local penalisation: a whole batch from one fit. It takes the arguments of `Bayesian`."""

    beta: float | None = 4.0  # two deviations, as in the paper's experiments
    pending: str = "penalise"


@dataclass(frozen=True, kw_only=True)
class EIC(Bayesian):
    """Expected improvement with constraints: improvement is over the recommendation, tried or not.

    Args:
        probability: How likely the recommendation must be to meet every limit. The rest are those of `Bayesian`.
    """

    probability: float = 0.95

    def pointwise(self, utility: Utility | str) -> Pointwise:
        return replace(super().pointwise(utility), recommends=self.probability)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("probability", is_number(self.probability) and 0 < self.probability < 1, "between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class _MultiFidelity(UCB):
    cost: Callable[[Levels], float] | None = None

    def own_surrogate(self) -> Surrogate:
        return GPSurrogate(self.kernel, learns_trust=False)  # the published rules assume it

    def check(self, problem: Problem) -> None:
        self.require("surrogate", self.surrogate is None, "None, since the fidelity rule needs the GP's kernel")
        self.require("acquisition", not isinstance(self.acquisition, Acquisition), "a name or a function")
        super().check(problem)
        self.require("cost", self.cost is None or callable(self.cost), "a function of a dict of levels")
        if problem.task_of[next(iter(problem.objectives))] != problem.main:
            self.refuse("its objective must come from training")
        if not problem.axes:
            self.refuse('the problem has no fidelity= axis; "ucb" is the same method without one')


@dataclass(frozen=True, kw_only=True)
class BOCA(_MultiFidelity):
    """One GP over trials and fidelities. The trial is chosen for full fidelity, and then the fidelity for it.

    Args:
        cost: A function of a dict of levels. By default costs are learned from results.
        c: The threshold's first scale: lower means more cheap jobs. The rest are those of `Bayesian`.
    """

    c: float = 1.0

    def own_scheduler(self, acquisition: Any) -> Scheduler:
        return UncertainFidelity(acquisition, self.cost, self.c)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("c", is_number(self.c) and self.c > 0, "a positive number")


@dataclass(frozen=True, kw_only=True)
class MFGPUCB(_MultiFidelity):
    """Cheap levels rule regions out. A trial is trained at the lowest level that is still unsure of it.

    Args:
        cost: A function of a dict of levels. By default costs are learned from results.
        levels: Fidelities, cheapest first and ending at the top. By default they are taken from the axes.
    """

    levels: Sequence[Mapping[str, Any]] | None = None

    def pointwise(self, utility: Utility | str) -> Pointwise:
        return LevelBound(utility, self.beta, self.pending, levels=self.levels)

    def own_scheduler(self, acquisition: Any) -> Scheduler:
        return LowestUnsureLevel(acquisition, self.cost)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("acquisition", self.acquisition == "ucb", '"ucb"')
        self.require("mcmc", not self.mcmc, "0")
        self.require_among("pending", ("believe", "ignore"))
        if self.levels is not None:
            legal = isinstance(self.levels, Sequence) and all(
                isinstance(level, Mapping)
                and set(level) == set(problem.axes)
                and all(axis.holds(level[name]) for name, axis in problem.axes.items())
                for level in self.levels
            )
            ordered = legal and self.levels and self.levels[-1] == problem.top and problem.top not in self.levels[:-1]
            self.require("levels", ordered, f"a list of fidelities on {problem.axes} that ends with {problem.top}")


@dataclass(frozen=True, kw_only=True)
class TS(_Published):
    """Thompson sampling: each job gets a draw of its own, so parallel jobs differ without knowing of each other.

    Args:
        pending: "ignore" running jobs, or "believe" their expected results, which narrows the draws around them.
        kernel, mcmc: As for `Bayesian`.
    """

    pending: str = "ignore"

    def own_acquisition(self) -> Acquisition:
        return Thompson(self.pending == "believe", self.mcmc)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require_among("pending", ("ignore", "believe"))


@dataclass(frozen=True, kw_only=True)
class PES(_Published):
    """Predictive entropy search: the result that says most about where the best feasible trial is.

    Args:
        optima: Sampled locations of that optimum, shared out among the samples of `mcmc`.
        kernel, mcmc: As for `Bayesian`.
    """

    optima: int = 10

    def own_acquisition(self) -> EntropySearch:
        return EntropySearch(self.optima, self.mcmc, keeps_optima=self.gamma < float("inf"))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require_count("optima", 1, MAX_SAMPLES)


@dataclass(frozen=True, kw_only=True)
class PESC(PES):
    """With several tasks, each job is one task on a trial of its own, chosen by information for its cost.

    Args:
        costs: Of each task. By default they are learned if the search has a budget, and are otherwise equal.
        optima, kernel, mcmc: As for `PES`.
    """

    costs: Mapping[str, float] | None = None

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.costs is not None:
            complete = isinstance(self.costs, Mapping) and set(self.costs) == set(problem.tasks)
            holds = complete and all(is_number(cost) and cost >= 0 for cost in self.costs.values())
            self.require("costs", holds, f"a mapping from each of {list(problem.tasks)} to a number, 0 or more")
        if problem.side_tasks:
            self.require("scheduler", self.scheduler is None, "None, since it schedules the tasks itself")

    def suggest(self, context: Context) -> Suggestion | None:
        modelled = all(len(context.models.observations(name)) for name in context.problem.metrics)
        if not (context.problem.side_tasks and modelled and self.is_informed(context)):
            return super().suggest(context)
        return decoupling.suggest(context, lambda: self.own_acquisition().by_metric(context, by_task=True), self.costs)


@dataclass(frozen=True, kw_only=True)
class AddUCB(_Published):
    """Add-GP-UCB: many parameters, as a sum of functions of a few each.

    Args:
        groups: Lists of the names that interact; a name left out is a group. By default they are learned.
        group_size: The most parameters in a learned group.
        beta: By default 0.2 times the group's size times log(2 x results).
        kernel: "matern52" or "se".
    """

    groups: Sequence[Sequence[str]] | None = None
    group_size: int = 4
    beta: float | None = None

    def own_surrogate(self) -> AdditiveGP:
        return AdditiveGP(self.kernel, self.groups, self.group_size)

    def own_acquisition(self) -> Acquisition:
        return AdditiveBound(self.beta)

    def design_size(self, context: Context) -> int:
        return self.first_design or max(super().design_size(context), min(context.problem.domain.width, 10))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        space = self.require_space(problem, "separate parameters")
        self.require("surrogate", self.surrogate is None, "None")
        self.require_count("group_size", 1, MAX_PARAMETERS)
        self.require("mcmc", not self.mcmc, "0")
        self.require_beta(self.beta)
        if self.groups is None:
            return
        lists = isinstance(self.groups, list | tuple) and all(isinstance(g, list | tuple) and g for g in self.groups)
        self.require("groups", lists, "a list of lists of parameter names")
        names = [name for group in self.groups for name in group]
        for name in names:
            if name not in space.names or names.count(name) > 1:
                self.refuse(f"{name!r} in groups= is {'named twice' if name in space.names else 'not in the space'}")
        for family in families(space):
            if not any(set(group).issuperset(family) for group in self.own_surrogate().first_groups(space)):
                self.refuse(f"conditions tie {[space.names[k] for k in family]} together, so they must share a group")
