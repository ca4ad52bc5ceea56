"""The default method, and three that train every network in full: NASBOT and the two baselines of its paper."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from nas.spaces.domain import Architectures
from nas.spaces.evolution import parent_weights, published_evaluations
from nas.spaces.kernels import OtmannKernel
from tuner import methods
from tuner.acquisition import Acquisition, Context, Pointwise, RandomSearch
from tuner.acquisition.improvement import log_ei
from tuner.acquisition.pointwise import Utility, confidence_bound
from tuner.methods import Method
from tuner.space import Array, Params, Problem
from tuner.surrogates import Data, GPSurrogate, Surrogate
from tuner.surrogates.gp import Kernel

_LEAST_SD = math.sqrt(0.05 * 0.005)  # the published floor, a twentieth of the noise, at the least published noise
_MAX_SEEDS = 100  # the best tried networks, which bounds the time of a suggestion
# Standard deviations, in `nas.search`. Expected improvement spends its few dozen noisy trials on the strangest mutants.
_OPTIMISM = 0.5
_TRIES = 200  # to find a mutant that is new and allowed


def _floored_ei(mean: Array, sd: Array, best: float) -> Array:
    """Log expected improvement with a floor on `sd`, since an indefinite kernel can predict a negative variance."""
    return log_ei(mean, np.maximum(sd, _LEAST_SD), best)


def _require_architectures(problem: Problem, method: Method, several: bool = False) -> None:
    if not isinstance(problem.domain, Architectures):
        raise ValueError(f"nas.{type(method).__name__} needs a nas.Architectures as its space")
    if len(problem.objectives) > 1 and not several:
        raise ValueError(f"nas.{type(method).__name__} serves one objective; nas.Auto serves several")


def _results(context: Context, most: int | None = None) -> tuple[Array, Array]:
    """The rows of the trained networks and their scores, where higher is better, the best first."""
    ((metric, sign),) = context.problem.objectives.items()
    full = context.history.observed[metric].at_full_fidelity()
    best = full[np.argsort(sign * full.values, kind="stable")[:most]]
    return context.history.rows.array[best.trials], -sign * best.values


class _GraphGP(GPSurrogate):
    def make_kernel(self, data: Data) -> Kernel:
        domain = cast(Architectures, data.domain)
        return domain.limit_kernel() if data.is_constraint else domain.kernel()


class _OtmannGP(GPSurrogate):
    def make_kernel(self, data: Data) -> Kernel:
        return OtmannKernel(cast(Architectures, data.domain).catalogue)


class _ByEvolution(Pointwise):
    def propose(self, context: Context) -> Params | None:
        domain = cast(Architectures, context.problem.domain)
        return domain.evolved(
            self.score(context),
            context.rng,
            domain.tried(_results(context, _MAX_SEEDS)[0]),
            context.admit,
            {**domain.defaults, **context.fixed},
            mutants=published_evaluations(context.history.trained + 1),
            weights=lambda log_scores: parent_weights(np.exp(log_scores - np.nanmax(log_scores))),
        )


class _Mutant(Acquisition):
    def propose(self, context: Context) -> Params | None:
        domain, rng, (rows, scores) = cast(Architectures, context.problem.domain), context.rng, _results(context)
        parents = domain.tried(rows[rng.choice(len(rows), _TRIES, p=parent_weights(scores))]) if len(rows) else []
        found = domain.first_admitted((domain.child(parent, rng) for parent in parents), context.admit, context.fixed)
        return found or domain.draw(rng, context.admit, context.fixed)


class _RandomAfterTheStarts(RandomSearch):
    needs_model = True


@dataclass(frozen=True, kw_only=True)
class Auto(methods.Auto):
    """The tuner's default method for `nas.Architectures`, with a cheaper kernel for limits such as latency."""

    def check(self, problem: Problem) -> None:
        _require_architectures(problem, self, several=True)
        super().check(problem)

    def own_surrogate(self) -> Surrogate:
        return _GraphGP()


@dataclass(frozen=True, kw_only=True)
class Nasbot(methods.EI):
    """Expected improvement under the OTMANN kernel, maximised by evolution. Hyper-parameters stay at their defaults."""

    acquisition: Acquisition | Utility | str | None = _floored_ei

    def check(self, problem: Problem) -> None:
        _require_architectures(problem, self)
        super().check(problem)

    def own_surrogate(self) -> Surrogate:
        return _OtmannGP()

    def pointwise(self, utility: Utility | str) -> Pointwise:
        return _ByEvolution(utility, self.beta, self.pending, self.mcmc)


@dataclass(frozen=True, kw_only=True)
class Evolution(Method):
    """NASBOT's evolution on the real results: a mutant of a trained network, the better ones more often."""

    def check(self, problem: Problem) -> None:
        _require_architectures(problem, self)
        super().check(problem)

    def own_acquisition(self) -> Acquisition:
        return _Mutant()


@dataclass(frozen=True, kw_only=True)
class Random(Method):
    """The same starting networks as the other methods, then the space's random samples."""

    def own_acquisition(self) -> Acquisition:
        return _RandomAfterTheStarts()


METHODS: dict[str, type[Method]] = {"auto": Auto, "nasbot": Nasbot, "evolution": Evolution, "random": Random}


def method_named(name: str, first_design: int) -> Method:
    if name not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, or a method object, not {name!r}")
    if name == "auto":
        return Auto(first_design=first_design, acquisition=confidence_bound(_OPTIMISM**2))
    return METHODS[name](first_design=first_design)
