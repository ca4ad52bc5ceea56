"""Finds the rows that sum up other rows, such as totals and means, which would pass for data."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

from .cells import LOST, SheetError
from .table import Table, as_text

Statistics = tuple[Callable[[np.ndarray], Any], ...]

# A row of totals often has means in the columns that can't be added up.
_TOTALS: Statistics = (np.mean, np.sum)
_STATISTICS: dict[str, Statistics] = {
    r"(?:sub|grand ?)?totals?|sums?|summe|gesamt|somme|suma|soma|totale|totaal": _TOTALS,
    rf"means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|m[é{LOST}]dia|gemiddelde": _TOTALS,
    r"median": (np.median,),
    r"sd|std|st[d.]? ?dev|standard deviation": (np.std, partial(np.std, ddof=1)),
}
_EXTREMES: dict[str, Statistics] = {"min": (np.min,), "minimum": (np.min,), "max": (np.max,), "maximum": (np.max,)}
_WORDS = "|".join(f"({words})" for words in _STATISTICS)
_MENTION = re.compile(rf"(?<![^\W_])(?:{_WORDS})(?![^\W_])", re.IGNORECASE)
_LABEL = re.compile(rf"\W*(?:(?:overall|grand|column) )?(?:{_WORDS})\W*(?:n ?= ?\d+\W*)?", re.IGNORECASE)
_RATINGS = frozenset({"good", "bad", "poor", "excellent", "high", "low"})  # among these, "average" is a rating too
_NUMERAL = re.compile(r"(?:[.,](\d*))?(?:[eE]([+-]?\d{1,2}))?$")
_LEAST_ROWS = 3  # that a row with no label must sum up; halving an interval gives the mean of two
_COINCIDENCE = 0.005  # the chance below which a row is not believed to match the rounded means by luck
_LAST_ROWS, _MOST_SUBTOTALS = 10, 1000  # of a data set, where a label must occur; and rows that may have it
_EXACT = 1e-9  # relative; spreadsheets save about ten digits


def summary_rows(
    table: Table, inputs: Mapping[str, Sequence[float]], results: Mapping[str, Sequence[float]], read: Collection[str]
) -> set[int]:
    """The rows whose label and numbers both show that they sum up others. With only one of the two, it raises.

    `inputs` and `results` are columns of numbers, with NaN for none. Labels stand in columns other than `read`.
    """
    with np.errstate(all="ignore"):  # blanks and empty columns give NaN, which matches nothing
        sheet = _Sheet(table, inputs, results, read)
        found = sheet.labelled()
        sheet.refuse_unlabelled(found)
    return found


def total_rows(table: Table) -> list[int]:
    """The same for a data set, which is large, and has no columns that are known beforehand.

    A label counts if every row that has it sums up others. A last row with no text counts if it holds the exact sums.
    """
    labelled, labels = defaultdict[str, list[int]](list), set[int]()
    texts = [values for i in range(len(table.header)) if (values := table.values(i)).dtype == object]
    for cells in texts:
        for text in filter(_LABEL.fullmatch, set(cells[-_LAST_ROWS:])):
            if 3 * len(rows := np.flatnonzero(cells == text).tolist()) <= min(len(table), 3 * _MOST_SUBTOTALS):
                labelled[text] += rows
                labels.update(rows)
    if not labels and any(cells[-1] for cells in texts):
        return []
    numeric = []
    for i in range(len(table.header)):
        with contextlib.suppress(SheetError):  # a label among numbers, or categories that are partly numerals
            numeric += [table.numbers(i, symbols=True)] if table.is_numeric(i) else []
    if not labels:
        sums = (np.isclose(c[-1], np.nansum(c[:-1]), rtol=1e-6) and c[-1] != 0 for c in numeric if not np.isnan(c[-1]))
        is_total = len(table) > _LEAST_ROWS and len(list(takewhile(bool, sums))) >= max(len(numeric) // 2, 2)
        return [len(table) - 1] if is_total else []
    values = np.array(numeric).reshape(len(numeric), len(table)).T
    ends = sorted(labels)
    starts = dict(zip(ends, [0, *(row + 1 for row in ends)]))
    overall = cache(partial(_compute, np.delete(values, ends, axis=0)))

    def sums_up(row: int, text: str) -> bool:
        own, statistics = values[row], _named(text)
        places = np.array([_last_place(as_text(value)) for value in own.tolist()])
        groups = overall(statistics), _compute(values[starts[row] : row], statistics)
        return any(_agrees(own, places, group) for group in groups)

    return sorted({row for text, rows in labelled.items() if all(sums_up(row, text) for row in rows) for row in rows})


def _agrees(values: np.ndarray, places: np.ndarray, statistics: np.ndarray) -> bool:
    """Whether each number of a row is one of its column's statistics, to the digits written."""
    close = np.abs(statistics - values) <= places / 2 + _EXACT * np.abs(values)
    return bool(not np.isnan(values).all() and (close.any(axis=0) | np.isnan(values)).all())


def _last_place(cell: str) -> float:
    """The worth of the last digit written: 0.01 for 2.50."""
    decimals, exponent = _NUMERAL.search(cell).groups()  # type: ignore[union-attr]
    return 10.0 ** (int(exponent or 0) - len(decimals or ""))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


class _Sheet:
    def __init__(
        self,
        table: Table,
        inputs: Mapping[str, Sequence[float]],
        results: Mapping[str, Sequence[float]],
        read: Collection[str],
    ) -> None:
        columns = {name: values for name, values in {**inputs, **results}.items() if name in table}
        values = np.array(list(columns.values()), float).reshape(len(columns), len(table)).T
        self.table, self.values = table, np.where(np.isfinite(values), values, np.nan)
        self.is_result = np.array([name in results for name in columns], bool)
        self.places = (
            np.array([list(map(_last_place, table.cells(name))) for name in columns]).reshape(values.T.shape).T
        )
        taken = {table.index(name) for name in read if name in table}
        self.others = {i: table.cells(i) for i in range(len(table.header)) if i not in taken}
        self.labels = self._labels()

    def _labels(self) -> dict[int, tuple[int, str]]:
        """Row -> the column and text of a cell that may label it as a summary."""
        labels: dict[int, tuple[int, str]] = {}
        for column, cells in self.others.items():
            texts = set(cells)
            words = {text for text in texts if _named(text)}
            if _RATINGS & {text.casefold() for text in texts}:
                words = {text for text in words if text.casefold() != "average"}
            rows = [row for row, cell in enumerate(cells) if cell in words]
            if len(rows) < len(cells):  # on every row, it says what kind of results the table lists
                labels |= {
                    row: (column, cells[row]) for row in rows if row not in labels or _LABEL.fullmatch(cells[row])
                }
        return labels

    def labelled(self) -> set[int]:
        found, start, block = set(), 0, self.values[:0]
        sums, means, _ = self._running(self.labels)
        overall = cache(partial(_compute, np.delete(self.values, list(self.labels), axis=0)))
        for row, (column, text) in sorted(self.labels.items()):
            block, start = self.values[start:row] if row > start else block, row + 1
            replicates, statistics = block[(block == self.values[row])[:, ~self.is_result].all(axis=1)], _named(text)
            groups = [_compute(block, statistics), _compute(replicates, statistics), overall(statistics)]
            groups += [np.array([sums[row], means[row]])] if statistics == _TOTALS else []
            agrees = any(_agrees(self.values[row], self.places[row], group) for group in groups)
            is_label = _LABEL.fullmatch(text)
            # Max is also somebody's name, and "total failure" a note, so neither counts unless the numbers agree.
            if agrees and (is_label or text.casefold() in _EXTREMES):
                found.add(row)
            elif (agrees or is_label) and not np.isnan(self.values[row]).all() and not self._is_numbered(row):
                problem = f"{text!r} marks a summary of other rows; remove the row, or reword this for an experiment"
                raise self.table.error(row, column, problem)
        return found

    def refuse_unlabelled(self, summaries: Collection[int]) -> None:
        values, places, is_result = self.values, self.places, self.is_result
        sums, means, spreads = self._running(summaries)
        filled, varied = ~np.isnan(values), spreads > 0
        telling = filled & varied
        # Replicates, and results that never change, are their own mean.
        possible = np.logical_and(telling[:, is_result].any(axis=1), telling[:, ~is_result].any(axis=1))
        possible[:_LEAST_ROWS] = possible[list(summaries)] = False
        finer = places < np.minimum.accumulate(np.where(filled, places, np.inf))[np.arange(len(values)) - 1]
        tries = np.append(np.full(len(values) - 1, len(values)), 1)  # a summary is expected in the last row
        # A centre point has the mean inputs by design, and a result that may well round to the mean result.
        middle = (np.fmin.accumulate(values) + np.fmax.accumulate(values)) / 2
        centre = (~filled | is_result | (np.abs(values - middle) <= places / 2)).all(axis=1)
        for name, expected in (("mean", means), ("sum", sums)):
            gap = np.abs(values - expected)
            exact = ~filled | (gap <= _EXACT * np.abs(expected))
            close = exact | (gap <= places * (0.5 + _EXACT))
            luck = np.where(telling, np.minimum(places / (np.sqrt(2 * np.pi) * spreads), 1), 1).prod(axis=1) * tries
            computed = exact.all(axis=1) | np.where(centre, (exact | finer).all(axis=1), luck < _COINCIDENCE)
            for row in np.flatnonzero(possible & close.all(axis=1) & computed).tolist():
                if not self._is_numbered(row) and not self._is_replicated(row):
                    problem = (
                        f"its numbers are each the {name} of those above. Remove the row, or write {name!r} in a "
                        "column of notes. If it is a real experiment, move it to the top of the table"
                    )
                    raise SheetError(problem, self.table.source, self.table.lines[row])

    def _running(self, without: Collection[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cell, the sum, mean and standard deviation of the numbers above it."""
        values = self.values.copy()
        values[list(without)] = np.nan
        above = np.vstack([np.full((1, values.shape[1]), np.nan), values[:-1]])
        counts, sums = np.cumsum(~np.isnan(above), axis=0), np.nancumsum(above, axis=0)
        means, varied = sums / counts, np.fmax.accumulate(above) > np.fmin.accumulate(above)
        spreads = np.sqrt(np.abs(np.nancumsum(above**2, axis=0) / counts - means**2))
        return np.where(counts > 1, sums, np.nan), np.where(counts > 1, means, np.nan), np.where(varied, spreads, 0)

    def _is_replicated(self, row: int) -> bool:
        """Whether its settings come again, twice or more, below it."""
        inputs = self.values[row:, ~self.is_result]
        return int((inputs == inputs[0]).all(axis=1).sum()) > 2

    def _is_numbered(self, row: int) -> bool:
        """Whether it has a date or a run number of its own, in the form of the last two rows' and after them."""

        def numbers(cell: str) -> list[int]:
            return [int(digits) for digits in re.findall(r"\d{1,18}", cell)]

        for first, last, own in (cells[row - 2 : row + 1] for cells in self.others.values() if row > 1):
            if _shape(first) == _shape(last) == _shape(own) and (parts := numbers(own)):
                counts_on = numbers(first)[-1] + 2 == numbers(last)[-1] + 1 == parts[-1]
                if counts_on or len(parts) > 2:
                    return True
        return False


def _named(text: str) -> Statistics:
    """The statistics that a cell speaks of, if any."""
    if mention := _MENTION.search(text):
        return list(_STATISTICS.values())[(mention.lastindex or 1) - 1]
    return _EXTREMES.get(text.casefold(), ())


def _compute(rows: np.ndarray, statistics: Statistics) -> np.ndarray:
    """Statistics x columns. Blanks are passed over, as a spreadsheet's formulas do."""
    found = np.full((len(statistics), rows.shape[1]), np.nan)
    for index, column in enumerate(rows.T):
        if len(numbers := column[~np.isnan(column)]) > 1:
            found[:, index] = [statistic(numbers) for statistic in statistics]
    return found
