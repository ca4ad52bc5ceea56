"""A network while it is being edited. The validity rules decide whether the result stands."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nas.graphs.architecture import Architecture
from nas.graphs.graph import InvalidArchitecture
from nas.graphs.layers import Layer

_TRIES = 50  # draws before a step is taken to be impossible


class Draft:
    def __init__(self, architecture: Architecture) -> None:
        self.layers = list(map(architecture.layer, range(len(architecture))))
        self.edges = set(architecture.edges)
        self.resolution = architecture.resolution

    def change(self, u: int, **fields: Any) -> None:
        self.layers[u] = self.layers[u]._replace(**fields)

    def connect(self, start: int, through: Iterable[Layer], end: int) -> None:
        for layer in through:
            self.edges.add((start, len(self.layers)))
            start = len(self.layers)
            self.layers.append(layer)
        self.edges.add((start, end))

    def append(self, after: int, layer: Layer) -> None:
        """Put a layer between `after` and all its children."""
        new = len(self.layers)
        self.edges = {(new if u == after else u, v) for u, v in self.edges} | {(after, new)}
        self.layers.append(layer)

    def remove(self, gone: int) -> None:
        del self.layers[gone]
        self.edges = {(u - (u > gone), v - (v > gone)) for u, v in self.edges if gone not in (u, v)}

    def bypass(self, gone: int) -> None:
        """Remove a layer, and join each of its parents to each of its children."""
        self.edges |= {(p, c) for p, v in self.edges if v == gone for u, c in self.edges if u == gone}
        self.remove(gone)

    def finish(self) -> Architecture:
        return Architecture.of(self.layers, self.edges, self.resolution)


Operator = Callable[[Architecture, Draft, random.Random], None]


def edited(architecture: Architecture, operators: Sequence[Operator], draw: random.Random) -> Architecture:
    """The first valid result of a random operator, or else `architecture`."""
    for _ in range(_TRIES):
        draft = Draft(architecture)
        with contextlib.suppress(InvalidArchitecture):
            (draw.choice(operators) if len(operators) > 1 else operators[0])(architecture, draft, draw)
            return draft.finish()
    return architecture


def some(options: list[int]) -> list[int]:
    if not options:
        raise InvalidArchitecture("the operator has no layer to act on")
    return options


def pick(draw: random.Random, options: list[int]) -> int:
    return draw.choice(some(options))
