"""An axis along which a training can be made cheaper, such as rows of data or epochs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tuner.config import DEFAULT
from tuner.space.dimensions import is_number


class Fidelity:
    """An axis along which training is cheaper. Only results at its top count as final.

    Args:
        low: The least work that says anything about a trial. Integer bounds give integer levels.
        high: Full fidelity.
        levels: A finite list of levels, in place of the bounds.
        resumable: The axis counts steps, such as epochs. A job reports as it goes, and can be stopped and continued.
    """

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        *,
        levels: Iterable[float] | None = None,
        resumable: bool = False,
    ) -> None:
        if levels is not None and (low is not None or high is not None):
            raise ValueError("Fidelity takes low and high, or levels=, not both")
        given: list[Any] = [low, high] if levels is None else list(levels)
        if not given or not all(is_number(level) and level >= 0 for level in given) or max(given) == 0:
            raise ValueError(f"Fidelity needs low and high, or levels=, as positive numbers, not {given!r}")
        if levels is None and given[0] > given[1]:
            raise ValueError(f"Fidelity({low!r}, {high!r}): the bounds are reversed; low must not be above high")
        self.whole = all(isinstance(level, Integral) for level in given)
        if resumable and not self.whole:
            raise ValueError(f"a resumable Fidelity counts steps, so it needs integers, not {given!r}")
        ordered: list[Any] = sorted({int(level) if self.whole else float(level) for level in given})
        self.low, self.high = ordered[0], ordered[-1]
        self.levels = None if levels is None else ordered
        self.resumable = resumable
        self._pad = 0.0 if self.low else self.high / 26  # keeps the logarithm of level 0 finite

    def log_gap(self, level: Any) -> Any:
        """How far below the top a level lies, in factors of e. Models see this, not the level."""
        return np.log((self.high + self._pad) / (level + self._pad))

    def level_at(self, log_gap: float) -> Any:
        """The legal level nearest to a log fidelity gap."""
        if self.levels:
            return min(self.levels, key=lambda level: abs(self.log_gap(level) - log_gap))
        level = min(max((self.high + self._pad) * float(np.exp(-log_gap)) - self._pad, self.low), self.high)
        return self.high if log_gap <= 0 else round(level) if self.whole else level

    def holds(self, level: Any) -> bool:
        if not is_number(level):
            return False
        return level in self.levels if self.levels else self.low <= level <= self.high

    def rungs(self, ratio: float = DEFAULT.rung_ratio) -> list[Any]:
        """Levels about `ratio` apart, rising to the top."""
        if self.levels:
            return list(self.levels)
        count = max(1, int(self.log_gap(self.low) / np.log(ratio) + 0.25))
        levels = {self.level_at(k * np.log(ratio)) for k in range(count + 1)}
        return sorted(level for level in levels if level > 0)

    def steps_at(self, shares: Sequence[float], ratio: float) -> list[int]:
        """Whole levels below the top: at these shares of it, and `ratio` apart from the least down to the low end."""
        if self.levels:
            return [level for level in self.levels[:-1] if level > 0]
        low, least = max(self.low, 1), min(shares) * self.high
        lower = least / ratio ** np.arange(1, np.log(least / low) / np.log(ratio))
        steps = {round(level) for level in [*lower, *(share * self.high for share in shares)]}
        # The low end stands in for the levels below it, unless the next is hardly further.
        stand_in = {low} if min(steps) < low and not any(low < step < 1.5 * low for step in steps) else set()
        return sorted(step for step in steps | stand_in if low <= step < self.high)

    def describe(self) -> dict[str, Any]:
        extent = {"levels": self.levels} if self.levels else {"low": self.low, "high": self.high}
        return {**extent, "resumable": self.resumable}

    def __repr__(self) -> str:
        return f"Fidelity({', '.join(f'{key}={value}' for key, value in self.describe().items())})"
