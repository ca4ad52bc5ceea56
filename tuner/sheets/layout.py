"""Finds a table's separator and its header, which may stand below a title."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile, zip_longest
from typing import TYPE_CHECKING

from .cells import FAILED, fold, unguard
from .numerals import MISSING, is_number

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = "\t;|,"  # on a tie the first wins, since commas also turn up in numbers and prose
SAMPLE_ROWS = 60  # filled rows among which the header must be; instruments print a few dozen above it
_DECLARED = re.compile(r'"?sep=([^\n])"?[,;\t ]*\n?', re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|[%$€£¥]|°.*")
_MOST_UNIT_ROWS = 3


@dataclass(frozen=True)
class Lines:
    """Of UTF-8 text. A last, empty one makes a quote that is never closed span lines, wherever it opens."""

    data: bytes

    def __iter__(self) -> Iterator[str]:
        yield from map(bytes.decode, io.BytesIO(self.data))
        yield "\n"

    def after(self, count: int) -> memoryview:
        """Without the empty ones at the end."""
        end = len(self.data)
        while self.data.endswith((b"\n", b"\x1a"), 0, end):  # DOS ended a file with the second
            end -= 1
        return memoryview(self.data)[sum(map(len, islice(io.BytesIO(self.data), count))) : end]


@dataclass(frozen=True)
class Row:
    end: int  # the line on which it ends
    cells: list[str]

    @property
    def width(self) -> int:
        return max(i + 1 for i, cell in enumerate(self.cells) if cell)


def split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Reader:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _sample(lines: Lines, start: int, delimiter: str) -> list[Row]:
    reader, rows = split(islice(lines, start, None), delimiter), []
    with suppress(csv.Error):  # under the right separator, the full reading reports it with its row
        for cells in reader:
            if "".join(cells).strip():
                rows.append(Row(start + reader.line_num, [unguard(c.strip()) for c in cells]))
            if len(rows) == SAMPLE_ROWS:
                break
    return rows


def _by_shape(rows: list[Row]) -> int:
    """The first of the widest rows above the first full row that holds a number."""
    widths = [row.width for row in rows]
    full = (i for i, row in enumerate(rows) if 2 * widths[i] > max(widths) and any(map(is_number, row.cells)))
    first_numbers = next(full, len(rows))
    # "Batch,7" can pass for a full row of a narrow table. It is a title if a wider row of names follows.
    names = (i for i in range(first_numbers, len(rows)) if not any(map(is_number, rows[i].cells)))
    if (below := next(names, None)) is not None and widths[below] > max(widths[:below]):
        return below
    return max(range(first_numbers), key=widths.__getitem__, default=0)


def _candidate(rows: list[Row], expected: set[str]) -> tuple[tuple[int, int], Row]:
    """The likeliest header, scored by the expected names in it and then by the rows that fit under it."""
    matches = [len(expected.intersection(map(fold, row.cells))) if expected else 0 for row in rows]
    at = _by_shape(rows)
    if matches[at] < max(matches):
        at = matches.index(max(matches))
    header = rows[at]
    fitting = sum(len(row.cells) > 1 and row.width <= len(header.cells) for row in rows[at:])
    return (matches[at], fitting if len(header.cells) > 1 else 0), header


def find_header(lines: Lines, columns: Sequence[str]) -> tuple[str, Row] | None:
    """The separator and the header; None if no row is filled."""
    declared = _DECLARED.fullmatch(next(iter(lines)))
    expected, found = set(map(fold, columns)), {}
    for delimiter in declared[1] if declared else DELIMITERS:
        if rows := _sample(lines, 1 if declared else 0, delimiter):
            found[delimiter] = _candidate(rows, expected)
    if not found or not any(cell.strip(DELIMITERS + ' "') for _, row in found.values() for cell in row.cells):
        return None
    delimiter = max(found, key=lambda d: found[d][0])
    return delimiter, found[delimiter][1]


def under_header(lines: Lines, header: Row, delimiter: str) -> tuple[Row, list[Row]]:
    """The header, taken to end after any rows of units or types, and the first rows of data."""
    rows = _sample(lines, header.end, delimiter)
    words = list(takewhile(lambda row: not any(map(is_number, row.cells)), rows[:_MOST_UNIT_ROWS]))
    numeric = numeric_columns(rows[len(words) :], len(header.cells))
    for row in words:
        filled = {i: cell for i, cell in enumerate(row.cells) if cell.casefold() not in MISSING}
        over_numbers = [cell for i, cell in filled.items() if i in numeric]
        # A real first row may have a word for its one result. It then has choices, which come again.
        recurs = any(later.cells[i : i + 1] == [filled[i]] for i in filled for later in rows[len(words) :])
        is_alone = len(filled) == 1 and not re.search(r"[\d ]", "".join(filled.values()))
        is_clear = len(over_numbers) > 1 or is_alone or any(map(_UNIT.fullmatch, over_numbers))
        is_units = all(map(_UNIT.fullmatch, filled.values())) or (over_numbers and is_clear and not recurs)
        if not (filled and is_units) or FAILED in map(fold, over_numbers):
            break
        header, rows, words = Row(row.end, header.cells), rows[1:], words[1:]
    return header, rows


def numeric_columns(rows: list[Row], width: int) -> dict[int, list[str]]:
    """The filled cells of each column in which most are numbers."""
    columns = islice(zip_longest(*(row.cells for row in rows), fillvalue=""), width)
    filled = ([cell for cell in cells if cell.casefold() not in MISSING] for cells in columns)
    return {i: cells for i, cells in enumerate(filled) if 2 * sum(map(is_number, cells)) > len(cells)}


def looks_like_data(names: Sequence[str]) -> bool:
    """Mostly numbers, other than the 0, 1, 2 ... of columns that were never named, or a row of years or wavelengths."""
    numbers = [name for name in names if is_number(name)]
    steps = {int(b) - int(a) for a, b in pairwise(numbers)} if all(map(str.isdecimal, numbers)) else set()
    counted = len(steps) == 1 and min(steps) > 0 and (len(numbers) > 4 or (steps == {1} and int(numbers[0]) < 2))
    return 2 * len(numbers) >= len(names) and not counted
