"""All that a method carries from one decision to the next, besides the history. It is stored with each job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tuner.space import Params

VERSION = 1


@dataclass(frozen=True)
class Hyperparameters:
    """What a surrogate has learned, beyond the data themselves."""

    theta: list[float] = field(default_factory=list)
    groups: list[list[int]] | None = None  # of an additive model: the columns that interact
    trust: int = 1  # cheap results foretell full ones (1), say nothing of them (0), or say the opposite (-1)
    doubt: float = 0.0  # the chance that the first is false, by which audits are paid for


@dataclass(frozen=True)
class Fit:
    count: int  # of observations at the time of the fit
    hyperparameters: Hyperparameters
    warp_shift: float
    samples: list[list[float]] = field(default_factory=list)  # of theta, from its posterior
    completed: int = 0  # `History.completed` at the time of the fit


@dataclass(frozen=True)
class OpportunityCost:
    """The best new trial's value for its cost, which a job has to beat to go on."""

    trials: int  # how many there were when it was estimated
    log_rate: float


@dataclass(frozen=True)
class Lipschitz:
    results: int  # that it was estimated from
    constant: float


@dataclass(frozen=True)
class Optima:
    """Entropy search's sampled optima under one sample of hyper-parameters, kept for its fast updates."""

    shape: str  # of the problem that they were drawn for
    params: list[Params]
    anchors: list[int]
    sites: list[Any] | None = None


@dataclass(frozen=True)
class Confirmation:
    """A recommendation that is being given every task."""

    params: Params
    spent: float  # the study's cost when it was chosen


@dataclass
class State:
    """A decision about a new job may change it, and so may a result. A query, such as a report's, never does."""

    fits: dict[str, Fit] = field(default_factory=dict)  # by model
    entry_rung: int = 0  # at which the last new trial was worth most
    opportunity_cost: OpportunityCost | None = None
    audits: list[int] = field(default_factory=list)  # trials that were finished to check the cheap results
    retained: list[int] | None = None  # the paused trials that have a checkpoint; None for all
    retained_after: int = 0  # how many jobs had finished when `retained` was last updated
    finalists: list[int] = field(default_factory=list)  # complete trials whose checkpoints stay, for repeats' sake
    lipschitz: Lipschitz | None = None
    optima: list[Optima] = field(default_factory=list)
    confirmation: Confirmation | None = None
    design: dict[str, dict[str, Any]] = field(default_factory=dict)  # the notes of `tuner.design`'s models

    def copy(self) -> State:
        return replace(self, fits=dict(self.fits), design=dict(self.design))

    def to_json(self) -> dict[str, Any]:
        """Its records are written by `json.dumps(default=vars)`."""
        return {"version": VERSION, **vars(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> State:
        if "version" not in stored:
            return _from_format_1(stored)
        state = cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        state.fits = {
            name: Fit(**fit | {"hyperparameters": Hyperparameters(**fit["hyperparameters"])})
            for name, fit in stored["fits"].items()
        }
        state.optima = [Optima(**each) for each in stored["optima"]]
        state.opportunity_cost = stored["opportunity_cost"] and OpportunityCost(**stored["opportunity_cost"])
        state.lipschitz = stored["lipschitz"] and Lipschitz(**stored["lipschitz"])
        state.confirmation = stored["confirmation"] and Confirmation(**stored["confirmation"])
        return state


def _from_format_1(stored: Mapping[str, Any]) -> State:
    """What it leaves out is worked out again at the next suggestion."""
    fits = {name: fit for name, fit in stored.items() if name.startswith("metric ") or name == "failure"}
    kept, confirming = stored.get("kept", {}), stored.get("confirming")
    return State(
        {name: Fit(fit["count"], Hyperparameters(fit["theta"]), fit["bend"]) for name, fit in fits.items()},
        stored.get("entry", {}).get("stage", 0),
        None,
        stored.get("audits", []),
        kept.get("settings"),
        kept.get("as of", 0),
        confirmation=confirming and Confirmation(**confirming),
        design={name.removeprefix("design "): notes for name, notes in stored.items() if name.startswith("design ")},
    )
