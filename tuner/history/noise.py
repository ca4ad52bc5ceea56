"""What repeated trainings show: how much a score varies, and how much of a leader's lead was luck."""

from __future__ import annotations

import math
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

from tuner.history.history import History
from tuner.history.records import Setting
from tuner.space.dimensions import is_number

COVERAGE = 0.9  # of an interval
POOLED = 64  # the latest repeated trials: they fix the noise to within a tenth, and bound the time


class Expected(NamedTuple):
    """What training a trial again would score, with a 90% interval."""

    mean: float
    low: float
    high: float


class Noise(NamedTuple):
    """Of one metric, pooled over the trials that were trained more than once."""

    sd: float
    repeats: int  # the degrees of freedom of `sd`
    regression: float  # how far repeats lie from a trial's first score, which got it chosen

    @classmethod
    def of(cls, history: History, metric: str) -> Noise | None:
        """None while it is unknown."""
        trials = list(islice(reversed(history.repeated.values()), POOLED))
        groups = [each for trial in trials if len(each := scores(history, trial, metric)) > 1]
        if not groups:
            return None
        changes = [[score - group[0] for score in group] for group in groups]  # exactly 0 for equal scores
        repeats = sum(len(each) - 1 for each in changes)
        squares = sum((change - fmean(each)) ** 2 for each in changes for change in each)
        # A count of mistakes ties by chance about one time in six, but hardly along a whole curve.
        if not squares and repeats == 1 and any(_curves_differ(history, t, metric) for t in trials):
            return None
        return cls(math.sqrt(squares / repeats), repeats, sum(map(sum, changes)) / repeats)


def _curves_differ(history: History, trial: Setting, metric: str) -> bool:
    first, second = ({step: each.get(metric) for step, each in job.curve} for job in history.complete(trial)[:2])
    return any(is_number(first[step]) and first[step] != second[step] for step in first.keys() & second.keys())


def scores(history: History, trial: Setting, metric: str) -> list[float]:
    """Of each of its full trainings, in order."""
    return [job.metrics[metric] for job in history.complete(trial) if is_number(job.metrics.get(metric))]


def expected(history: History, leaders: list[Setting]) -> list[dict[str, Expected]]:
    """For each leader, by metric. Where nothing was repeated, nothing bounds the interval."""
    found = [{m: scores(history, trial, m) for m in history.complete(trial)[0].metrics} for trial in leaders]
    noise = {metric: Noise.of(history, metric) for metric in set().union(*found)}
    return [{metric: _expected(own, noise[metric]) for metric, own in each.items() if own} for each in found]


def _expected(own: list[float], noise: Noise | None) -> Expected:
    if noise is None:
        return Expected(own[0], -math.inf, math.inf)
    mean = own[0] + (sum(score - own[0] for score in own) + noise.regression) / len(own)
    reach = stdtrit(noise.repeats, (1 + COVERAGE) / 2) * noise.sd * math.sqrt(1 + 1 / max(len(own) - 1, 1))
    return Expected(mean, mean - float(reach), mean + float(reach))
