"""Configurations that the user wants tried next, each in full."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tuner.acquisition import Context, Suggestion
from tuner.methods import Method
from tuner.space import Domain, Params
from tuner.space.space import flattened
from tuner.study.ledger import Ledger

QUEUE_NOTE = "queue"


def checked(domain: Domain, values: Mapping[str, Any], what: str = "enqueue") -> Params:
    """Values of some of the parameters."""
    if not isinstance(values, Mapping):
        raise TypeError(f"{what} takes a dict of parameters, not {values!r}")
    params = flattened(values, leaves=domain.names)
    for name, value in params.items():
        if name not in domain.names:
            raise ValueError(f"{what} names {name!r}, which is not in the space")
        if name in domain.dimensions and not domain.dimensions[name].holds(value):
            raise ValueError(f"{what}: {name}={value!r} is outside {domain.dimensions[name]!r}")
    return params


class Queue:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._domain = ledger, ledger.history.problem.domain
        note = ledger.notes.get(QUEUE_NOTE, {})
        self.waiting: list[Params] = note.get("waiting", [])  # as they are stored
        self._seen: list[Params] = note.get("seen", [])
        self.trials: set[int] = set(note.get("trials", []))

    def add(self, values: Mapping[str, Any], once: bool) -> None:
        domain, params = self._domain, checked(self._domain, values)
        if set(params) == set(domain.names) and (objection := domain.objection(params)):
            raise ValueError(f"enqueue: {objection}")
        if not (once and domain.dump(params) in self._seen):
            self._seen.append(domain.dump(params))
            self.waiting.append(domain.dump(params))
            self._save()

    def suggest(self, context: Context, method: Method) -> Suggestion | None:
        """One that has been tried already, or that the space no longer allows, is dropped."""
        while self.waiting and not context.fixed and method.may_propose(context):
            suggestion = None
            with suppress(ValueError):
                context.fixed = checked(self._domain, self._domain.restore(self.waiting[0]))
            if context.fixed:
                suggestion, context.fixed = method.suggest_fixed(context), {}
            del self.waiting[0]
            if suggestion:
                known = context.history.find(suggestion.params)
                self.trials.add(known.index if known else len(context.history.settings))
            self._save()
            if suggestion:
                return suggestion
        return None

    def in_full(self, suggestion: Suggestion, context: Context) -> Suggestion:
        known = context.history.find(suggestion.params) if self.trials else None
        is_ours = (known.index if known else len(context.history.settings)) in self.trials
        return context.job(suggestion.params, suggestion.task) if is_ours else suggestion

    def _save(self) -> None:
        self._ledger.note({QUEUE_NOTE: {"waiting": self.waiting, "seen": self._seen, "trials": sorted(self.trials)}})
