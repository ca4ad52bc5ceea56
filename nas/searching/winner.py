"""Which trial wins: the anchor, unless another is better by more than noise explains."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tuner.study import TrialResult

LOSSES = "losses"  # in a trial's info: the mean loss on each part of the validation split
# The chance that luck alone replaces the anchor: for one trial, and for all. A network that is as good costs little.
_FALSE_WIN, _FALSE_WINS = 0.1, 0.25
_FALSE_WINS_AT_SIZE = 0.5  # where trials are like the final training, a false winner is no worse than the anchor
# Of the loss, for each doubling in work. Narrow, short trials favour networks that halve the image early, by 5% or so,
# and those then end 2 points behind.
_PROXY_ERROR = 0.03


@dataclass(frozen=True)
class Gain:
    """The best other trial against the anchor, on the same validation examples.

    Attributes:
        anchor, challenger: Their trials' numbers.
        loss: How much lower the challenger's mean loss is; for the RMSE, its mean squared error.
        standard_error: Of that difference.
        needed: What the best of that many trials had to gain in order to replace the anchor.
    """

    anchor: int
    challenger: int
    loss: float
    standard_error: float
    needed: float

    @property
    def replaced(self) -> bool:
        return self.loss > self.needed


def difference(worse: TrialResult, better: TrialResult) -> tuple[float, float]:
    """The mean of the paired differences in loss, and its standard error."""
    gaps = np.subtract(worse.info[LOSSES], better.info[LOSSES])
    return float(gaps.mean()), float(gaps.std(ddof=1) / math.sqrt(len(gaps)))


def comparable(trials: list[TrialResult]) -> bool:
    return all(len(trial.info.get(LOSSES, ())) > 1 for trial in trials)


def gain_over(anchor: TrialResult, ranked: list[TrialResult], growth: float = 1.0) -> Gain | None:
    """By a paired t-test, with Bonferroni's correction for taking the best.

    `ranked` has the best first, and a usual training of the final network is `growth` times a trial's work.
    """
    others = [trial for trial in ranked if trial.number != anchor.number]
    if not (others and comparable([anchor, others[0]])):
        return None
    loss, error = difference(anchor, others[0])
    doubt = _PROXY_ERROR * math.log2(max(growth, 1.0)) * float(np.mean(anchor.info[LOSSES]))
    gaps = [difference(anchor, trial) for trial in others if comparable([trial])]
    contenders = sum(gap > -2 * spread for gap, spread in gaps)  # the clearly worse could not have won by luck
    chance = min((_FALSE_WINS if doubt > error else _FALSE_WINS_AT_SIZE) / max(contenders, 1), _FALSE_WIN)
    needed = math.hypot(error, doubt) * float(stdtrit(len(anchor.info[LOSSES]) - 1, 1 - chance))
    return Gain(anchor.number, others[0].number, loss, error, needed)
