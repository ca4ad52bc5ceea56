"""The engine as an Optuna sampler."""

import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from integrations.optuna import private
from integrations.optuna.distributions import dimension_of
from integrations.optuna.mirror import PROPOSAL, Mirror
from integrations.optuna.options import Cost, Options
from integrations.optuna.related import Opening
from tuner.methods import Method, Random, method_from
from tuner.space import Params, Search, Space
from tuner.study.related import Related, related_runs


class TunerSampler(BaseSampler):
    """Suggests from a model of all trials: complete, pruned, failed and running.

    Args:
        seed: Repeats a sequential study. By default one is drawn.
        method: A name, or an object from `tuner.methods`.
        cost: "duration", or a function of a finished trial. The search then prefers cheap trials.
        budget: What the whole study may spend, in that cost or else in full trials. It guides the search, but
            doesn't end it.
        constraints_func: In place of `trial.set_constraint`: a function of a finished trial, whose
            values must each be at most 0.
        related: Earlier searches on similar problems: Optuna studies, results, stores, folders of stores.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        method: str | Method = "auto",
        cost: Cost = None,
        budget: float | None = None,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        related: Related | Iterable[Related] = (),
    ) -> None:
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.seed = secrets.randbits(32) if seed is None else int(seed)
        self.options = Options(method_from(method), cost, budget, tuple(related_runs(related)))
        self._constraints_func = constraints_func
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self.seed, "options": self.options, "_constraints_func": self._constraints_func}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.lock = threading.RLock()
        self.mirror: Mirror | None = None
        self._mirrored: Any = None
        self._opening = Opening(self.options, self.seed)

    def sync(self, study: Study) -> Mirror:
        """The mirror of a study, up to date. Hold `lock` while using it."""
        trials = private.all_trials(study)
        # A name alone would confuse a study with a deleted one, or with one in another storage.
        identity = study.study_name, trials[0].datetime_start if trials else None, self.options
        if self.mirror is None or identity != self._mirrored:
            self.mirror, self._mirrored = Mirror(study.directions, self.options), identity
        try:
            self.mirror.sync(trials)
        except BaseException:  # such as Ctrl-C, which would leave it half updated
            self.mirror = None
            raise
        return self.mirror

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        with self.lock:
            learned = self.sync(study).learned
            return {name: learned.distributions[name] for name in learned.space.names} if learned.space else {}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Params:
        if not search_space:
            return {}
        with self.lock:
            mirror = self.sync(study)
            if (space := mirror.learned.space) is None:
                return {}
            # Only our pruner would let a pruned configuration get further on a second try.
            promote = getattr(study.pruner, "sampler", None) is self
            seed = (self.seed << 32) + trial.number  # differs between processes and after a restart
            proposal = mirror.propose(trial.number, seed, _fixed(mirror, space, trial, search_space), promote)
            if proposal:
                private.publish(study, trial, PROPOSAL, space.dump(proposal))
            return {name: proposal[name] for name in proposal.keys() & search_space.keys() - mirror.learned.moving}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """For a range that moves, the proposed position within it. Else the objective has shown something new."""
        dimension = dimension_of(param_distribution)
        with self.lock:
            moving = self.mirror is not None and param_name in self.mirror.learned.moving
        if moving and (position := trial.system_attrs.get(PROPOSAL, {}).get(param_name)) is not None:
            return dimension.decode(position)
        space = Space({param_name: dimension})
        with self.lock:
            known = (
                self._opening.value(trial.number, param_name, space)
                if not (self.mirror and self.mirror.finished)
                else {}
            )
        if known:
            return known[param_name]
        rng = np.random.default_rng([self.seed, trial.number, zlib.crc32(param_name.encode())])
        if trial.number == 0 and not isinstance(self.options.method, Random):
            params = space.initial(np.empty((0, 1)), Search(rng, lambda _: True, {}))
        else:
            params = space.draw(rng, lambda _: True, {})
        assert params is not None
        return params[param_name]

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._constraints_func and state in (TrialState.COMPLETE, TrialState.PRUNED):
            constraints = [float(value) for value in self._constraints_func(trial)]
            if np.isnan(constraints).any():
                raise ValueError(f"constraints_func gave NaN for trial {trial.number}")
            private.publish(study, trial, private.CONSTRAINT_LIST, constraints)


def _fixed(mirror: Mirror, space: Space, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Params:
    """The values that are not ours to choose: enqueued, or held by a sampler around this one."""
    latest = next(reversed(mirror.finished.values())).params if mirror.finished else {}
    held = {name: value for name, value in latest.items() if name not in search_space}
    return {
        name: value
        for name, value in (held | private.enqueued_params(trial)).items()
        if name in space.column and name not in mirror.learned.moving and space.dimensions[name].holds(value)
    }
