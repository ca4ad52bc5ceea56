"""Growing tables of numbers, so that a suggestion need not walk the history."""

from __future__ import annotations

from typing import Any

import numpy as np

from tuner.space import Array


class Rows:
    """A float matrix that grows by rows in constant time."""

    def __init__(self, width: int) -> None:
        self._data, self._count = np.empty((16, width)), 0

    def append(self, row: Any) -> None:
        if self._count == len(self._data):
            self._data = np.concatenate([self._data, np.empty((self._count + 1, self._data.shape[1]))])
        self._data[self._count] = row
        self._count += 1

    @property
    def array(self) -> Array:
        return self._data[: self._count]

    def __len__(self) -> int:
        return self._count


class Observations(Rows):
    """Values of one quantity, each of a trial at a fidelity, in the order that they came."""

    def __init__(self, axes: int) -> None:
        super().__init__(2 + axes)

    def add(self, trial: int, value: float, log_gaps: Any = ()) -> None:
        self.append((trial, value, *log_gaps))

    @property
    def trials(self) -> Array:
        return self.array[:, 0].astype(int)

    @property
    def values(self) -> Array:
        return self.array[:, 1]

    @property
    def log_gaps(self) -> Array:
        """Observations x axes: how far below the top each was made, as a logarithm."""
        return self.array[:, 2:]

    @property
    def is_cheap(self) -> Array:
        return np.asarray(self.log_gaps.any(1))

    def with_values(self, values: Array) -> Observations:
        other = self._of(self.array.copy())
        other.array[:, 1] = values
        return other

    def with_worst(self, trials: Array) -> Observations:
        """With an infinite value for each of these trials, at full fidelity."""
        rows = np.zeros((len(trials), self.array.shape[1]))
        rows[:, 0], rows[:, 1] = trials, np.inf
        return self + self._of(rows)

    def times(self, factor: float) -> Observations:
        return self.with_values(factor * self.values)

    def at_full_fidelity(self) -> Observations:
        return self[~self.is_cheap]

    def __getitem__(self, which: Array | slice) -> Observations:
        return self._of(self.array[which])

    def __add__(self, other: Observations) -> Observations:
        return self._of(np.vstack([self.array, other.array])) if len(other) else self

    def _of(self, array: Array) -> Observations:
        made = Observations(0)
        made._data, made._count = array, len(array)
        return made
