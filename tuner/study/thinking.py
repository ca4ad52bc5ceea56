"""The stopwatch behind `Method.gamma`. It lives here because a policy may not look at a clock."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from tuner.policy import History, Method

RESERVE = 0.2  # of a strict allowance: kept back for quick suggestions, so that guesses are the last resort


class Thinking:
    """Seconds spent deciding, against the cost of the results that came in since the study was opened."""

    def __init__(self, method: Method, history: History) -> None:
        self._method, self._history, self._spent_before = method, history, history.spent
        self.seconds = 0.0

    def _within(self, share: float) -> bool:
        gamma = self._method.gamma
        return gamma == math.inf or self.seconds <= share * gamma * (self._history.spent - self._spent_before)

    @property
    def may_refit(self) -> bool:
        return self._within(1 - RESERVE if self._method.strict else 1.0)

    @property
    def must_guess(self) -> bool:
        return self._method.strict and not self._within(1.0)

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = perf_counter()
        try:
            yield
        finally:
            self.seconds += perf_counter() - began
