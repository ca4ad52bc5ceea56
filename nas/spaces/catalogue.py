"""The candidates that a search has looked at, and the distances between them, in bounded memory.

Only speed depends on what is remembered here, so a resumed search suggests what an unbroken one does.
"""

from __future__ import annotations

import itertools
import json
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nas.distance.otmann import otmann_matrix, total_masses
from nas.graphs.graph import Graph
from nas.spaces.interface import SearchSpace

RECENT = 2048  # untried candidates to remember: mutants of the best networks come up again and again
ROWS, COLUMNS = 4096, 1024  # of remembered distances; the columns are the tried networks in the models


@dataclass(eq=False, slots=True, weakref_slot=True)
class Entry:
    number: int
    candidate: Any
    graph: Graph
    allowed: bool
    vector: np.ndarray | None = None  # filled in by `Features`


class Catalogue:
    """An entry's number stays valid while it is kept, recent, or referenced elsewhere."""

    def __init__(self, space: SearchSpace, where: Callable[[Any], bool] | None = None) -> None:
        self.space, self.where = space, where
        self._kept: dict[str, Entry] = {}
        self._recent: OrderedDict[str, Entry] = OrderedDict()
        self._by_number: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()

    def entry(self, candidate: Any, keep: bool = False) -> Entry:
        # Keyed by JSON text, since mutations depend on the numbering, in which equal graphs may differ.
        try:
            text = json.dumps(self.space.dump(candidate), default=np.generic.item)
        except TypeError:
            raise TypeError(f"the candidate {candidate!r} is not JSON; give the space a dump and a restore") from None
        if text in self._kept:
            return self._kept[text]
        entry = self._recent.pop(text, None) or self._new(candidate)
        (self._kept if keep else self._recent)[text] = entry
        if len(self._recent) > RECENT:
            self._recent.popitem(last=False)
        return entry

    def _new(self, candidate: Any) -> Entry:
        graph = self.space.graph(candidate)
        graph = graph if isinstance(graph, Graph) else Graph.from_networkx(graph)
        allowed = self.space.allows(candidate) and (self.where is None or self.where(graph))
        entry = Entry(next(self._numbers), candidate, graph, bool(allowed))
        self._by_number[entry.number] = entry
        return entry

    def at(self, numbers: np.ndarray) -> list[Entry]:
        return [self._by_number[number] for number in numbers.astype(int).tolist()]

    def __len__(self) -> int:
        return len(self._by_number)


class Distances:
    """OTMANN between entries, given by their numbers. A full table is emptied."""

    def __init__(self, catalogue: Catalogue, nu: Sequence[float]) -> None:
        self.catalogue, self.nu = catalogue, nu
        # Single precision also hides the rounding that depends on which side of a pair a network was.
        self._values = np.empty((ROWS, COLUMNS, len(nu)), np.float32)
        self._forget()

    def _forget(self) -> None:
        self._known = np.zeros((ROWS, COLUMNS), bool)
        self._slots: tuple[dict[float, int], dict[float, int]] = {}, {}

    def between(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Raw and normalised distances, each len(nu) x len(a) x len(b)."""
        (a, to_a), (b, to_b) = np.unique(a, return_inverse=True), np.unique(b, return_inverse=True)
        left, right = ([entry.graph for entry in self.catalogue.at(side)] for side in (a, b))
        fits = len(a) <= ROWS and len(b) <= COLUMNS
        raw = (self._remembered(a, b, left, right) if fits else self._solve(left, right)).transpose(2, 0, 1)
        costs = self.catalogue.space.costs
        totals = np.add.outer(total_masses(left, costs), total_masses(right, costs))
        normalized = raw / np.where(totals > 0, totals, 1.0)
        return raw.astype(float)[:, to_a[:, None], to_b], normalized[:, to_a[:, None], to_b]

    def _solve(self, left: list[Graph], right: list[Graph]) -> np.ndarray:
        distances = otmann_matrix(left, right, self.nu, costs=self.catalogue.space.costs)
        return distances.astype(np.float32).transpose(1, 2, 0)

    def _remembered(self, a: np.ndarray, b: np.ndarray, left: list[Graph], right: list[Graph]) -> np.ndarray:
        sides = a.tolist(), b.tolist()
        if any(
            len(s) + len(set(side).difference(s)) > most for s, side, most in zip(self._slots, sides, (ROWS, COLUMNS))
        ):
            self._forget()
        rows, columns = (np.array([s.setdefault(n, len(s)) for n in side], int) for s, side in zip(self._slots, sides))
        missing = ~self._known[rows[:, None], columns]
        # Rows mostly miss the latest columns, so those that miss about as many are solved as one block.
        _, groups = np.frexp(missing.sum(1))
        for group in np.unique(groups[groups > 0]):
            i = np.flatnonzero(groups == group)
            j = np.flatnonzero(missing[i].any(0))
            self._values[rows[i, None], columns[j]] = self._solve([left[k] for k in i], [right[k] for k in j])
            self._known[rows[i, None], columns[j]] = True
        return self._values[rows[:, None], columns]
