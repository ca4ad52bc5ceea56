"""Cross-validated boosting with early stopping."""

import math
import time
from collections.abc import Iterable
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from integrations.boosting.data import Table
from integrations.boosting.library import Library
from integrations.boosting.model import Model
from tuner.space import Array, Params

FOLDS = 5
MOST_VALID_ROWS = 20_000  # in all folds; the scores are then far surer than the gaps between good trials
# Both are sums of learning rates, so that a run stops at the same place on its curve whatever its rate.
PATIENCE, SCORE_EVERY = 1.5, 0.1
LEAST_PATIENCE = 10  # rounds
NEAR_END = 0.95  # of the rounds; a best score after this is as good as the last

Fold = tuple[Array, Array]  # its training rows in a random order, and its validation rows


class Outcome(NamedTuple):
    score: float
    rounds: int  # at which it was reached
    booster: Any  # of the first fold; it may have further rounds
    seconds_a_round: float  # on one fold
    was_improving: bool  # when it ran out of rounds or time


def random_folds(table: Table, rng: np.random.Generator) -> list[Fold]:
    """With the classes spread evenly. A large table has only one."""
    shuffled = rng.permutation(len(table.y))
    order = shuffled if table.classes is None else shuffled[np.argsort(table.y[shuffled], kind="stable")]
    parts, part_of = max(FOLDS, len(order) // MOST_VALID_ROWS), np.empty(len(order), int)
    part_of[order] = np.arange(len(order)) % parts
    count = min(FOLDS, math.ceil(parts * MOST_VALID_ROWS / len(order)) if parts == FOLDS else 1)
    return [(shuffled[part_of[shuffled] != part], np.flatnonzero(part_of == part)) for part in range(count)]


def given_folds(cv: Any, rows: int, rng: np.random.Generator) -> list[Fold]:
    expected = "cv must be pairs of (training rows, validation rows), such as GroupKFold().split(X, y, groups)"
    if not isinstance(cv, Iterable):
        raise TypeError(f"{expected}, not {cv!r}")
    try:
        folds = [(rng.permutation(np.arange(rows)[train]), np.unique(np.arange(rows)[valid])) for train, valid in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{expected}: {error}") from None
    if not folds or not all(len(train) and len(valid) for train, valid in folds):
        raise ValueError(f"{expected}, and none may be empty")
    if any(np.isin(valid, train).any() for train, valid in folds):
        raise ValueError("cv has a fold that validates on rows that it trains on")
    return folds


class Trainer:
    """The table is binned once, and each fold is cut from it once. `sign` makes a lower score better."""

    def __init__(self, library: Library, table: Table, fixed: Params, sign: int, folds: list[Fold]) -> None:
        self.library, self.table, self.fixed, self.sign, self.folds = library, table, fixed, sign, folds
        self._whole = library.binned(table, fixed)
        self._data = cache(self._cut)

    def _cut(self, fold: int, share: float) -> tuple[Any, Any]:
        train, valid = self.folds[fold]
        some = np.sort(train[: math.ceil(share * len(train))])
        data = self.library.binned(self.table, self.fixed, some, self._whole)
        return data, self.library.binned(self.table, self.fixed, valid, self._whole)

    def validate(
        self, params: Params, rounds: int, folds: range, share: float = 1.0, deadline: float = math.inf
    ) -> Outcome:
        """All folds advance together, until their mean score stops improving."""
        library, rate = self.library, params["learning_rate"]
        stride, patience = math.ceil(SCORE_EVERY / rate), max(PATIENCE / rate, LEAST_PATIENCE)
        data = [self._data(fold, share) for fold in folds]
        boosters = [library.start(self.fixed | params, *each) for each in data]
        began, best, best_at = time.perf_counter(), math.nan, 0
        for done in range(1, rounds + 1):
            for booster, (train, _) in zip(boosters, data):
                library.boost(booster, train, done - 1)
            is_last = done == rounds or time.monotonic() > deadline
            if is_last or done % stride == 0:
                score = fmean(library.score(booster, valid) for booster, (_, valid) in zip(boosters, data))
                if not best_at or self.sign * score < self.sign * best:
                    best, best_at = score, done
                if is_last or done >= best_at + patience:
                    break
        return Outcome(
            best,
            best_at,
            boosters[0],
            (time.perf_counter() - began) / done / len(folds),
            is_last and best_at > NEAR_END * done,
        )

    def refit(self, params: Params, rounds: int) -> Model:
        """On every row."""
        booster = self.library.start(self.fixed | params, self._whole)
        for done in range(rounds):
            self.library.boost(booster, self._whole, done)
        return self.model(booster, rounds)

    def model(self, booster: Any, rounds: int) -> Model:
        return Model(self.library, self.library.first(booster, rounds), self.table.columns, self.table.classes)
