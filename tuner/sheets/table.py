"""A table that has been read, and its columns as numbers, text or choices."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .cells import CELL, SheetError, fold
from .numerals import MISSING, BadNumber, decimal_marks, is_number, parse_column

UNSURE_LETTERS = 'has letters that cannot be read for sure, since the file is not Unicode; save it as "CSV UTF-8"'
Column = str | int  # a name, or a position in the header
SYMBOLS = re.compile("[%$€£¥₹]")
_SAMPLE = 300  # cells that show what a column holds


class Table:
    """Made by `read_table`. `header` has the names as written, and `lines[i]` is the file's line of row i.

    A column is an array of texts, or of the numbers, truth values or times that they have been converted to.
    `marks` are the decimal marks of those numbers.
    """

    def __init__(
        self,
        source: str,
        header: Sequence[str],
        lines: Sequence[int],
        columns: list[np.ndarray],
        delimiter: str = ",",
        unicode: bool = True,
        marks: Collection[str] = (),
    ) -> None:
        self.source, self.header, self.lines, self.delimiter = source, tuple(header), lines, delimiter
        self._columns, self._unicode, self._marks = columns, unicode, marks
        self._factorized: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(header):
            self._positions.setdefault(fold(name), []).append(position)

    @classmethod
    def of(cls, frame: Any, source: str) -> Table:
        """From a pandas DataFrame. Its rows count from 1."""
        columns = []
        for _, cells in frame.infer_objects().items():
            cells = cells.astype(object).infer_objects() if cells.dtype == "category" else cells
            if cells.dtype.kind == "M":
                columns.append((cells.dt.tz_convert(None) if cells.dt.tz else cells).to_numpy("datetime64[us]"))
            elif cells.dtype.kind == "m":
                columns.append(cells.dt.total_seconds().to_numpy())
            elif cells.dtype.kind in "biu" and not cells.hasnans:
                columns.append(np.array(cells))
            elif cells.dtype.kind in "iuf":
                columns.append(cells.to_numpy(float, na_value=np.nan))
            else:
                columns.append(np.array([str(cell).strip() for cell in cells.to_numpy(object, na_value="")], object))
        return cls(source, [str(name).strip() for name in frame.columns], range(1, len(frame) + 1), columns)

    def take(self, rows: np.ndarray) -> Table:
        columns, lines = [column[rows] for column in self._columns], np.array(self.lines)[rows].tolist()
        return Table(self.source, self.header, lines, columns, self.delimiter, self._unicode, self._marks)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    def __repr__(self) -> str:
        return f"<Table {self.source}: {len(self)} rows of {', '.join(self.header)}>"

    def index(self, column: Column) -> int:
        """Its position in the header. Case, spaces and the encoding of accents count only to break a tie."""
        if isinstance(column, int):
            return column
        alike = self._positions.get(fold(column), [])
        found = [position for position in alike if self.header[position] == column] or alike
        if len(found) > 1:
            raise SheetError(f"{len(found)} columns have this name; rename all but one", self.source, column=column)
        if not found:
            names = ", ".join(map(repr, self.header[:30])) + (" ..." if len(self.header) > 30 else "")
            hint = "" if self._unicode or names.isascii() else f". The header {UNSURE_LETTERS}"
            raise SheetError(f"no column {column!r}; the header has {names or 'no names'}{hint}", self.source)
        return found[0]

    def error(self, row: int, column: Column, problem: str) -> SheetError:
        """An error to raise about one cell, such as a value out of range. `row` counts from 0."""
        return SheetError(problem, self.source, self.lines[row], self.header[self.index(column)])

    def values(self, column: Column) -> np.ndarray:
        """The column as it is held."""
        return self._columns[self.index(column)]

    def factorized(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Which of the column's different values each row has, and those values."""
        import pandas as pd

        if (position := self.index(column)) not in self._factorized:
            values = self._columns[position]  # texts are never NaN, and looking for it is slow
            self._factorized[position] = pd.factorize(values, use_na_sentinel=values.dtype == object)
        return self._factorized[position]

    def numbers(self, column: Column, words: Collection[str] = (), symbols: bool = False) -> np.ndarray:
        """Floats, with NaN for blanks and for cells that hold one of `words`, which are in lower case.

        With `symbols`, a sign of a currency or of a percentage is passed over, if all that have one have the same.
        """
        if (values := self.values(column)).dtype.kind in "biuf":
            return values.astype(float, copy=False)
        cells = self.cells(column)
        text = _joined(["" if cell.casefold() in words else cell for cell in cells] if words else cells)
        advice = f"; the cell may also be empty, or say {' or '.join(map(repr, words))}" if words else ""
        if symbols and (found := SYMBOLS.search(text)):
            text = re.sub(rf"\s*{re.escape(found[0])}\s*", "", text)
        return self._parse(column, text, advice)

    def sample(self, column: Column) -> list[str]:
        """A few hundred filled cells of a column of texts, from all over it."""
        values = self.values(column)
        spread = values[:: max(len(values) // _SAMPLE, 1)]
        if 10 * np.count_nonzero(spread != "") < len(spread):
            spread = (filled := values[values != ""])[:: max(len(filled) // _SAMPLE, 1)]
        return [cell for cell in spread if cell.casefold() not in MISSING]

    def is_numeric(self, column: Column) -> bool:
        """Whether most filled cells are numbers. So a slip among numbers gets its error, and makes no category."""
        if (values := self.values(column)).dtype != object:
            return values.dtype.kind in "iuf"
        sample = self.sample(column)
        return 2 * sum(is_number(SYMBOLS.sub("", cell).strip()) for cell in sample) > len(sample)

    def texts(self, column: Column) -> list[str]:
        """The cells without surrounding space; a blank is the empty string."""
        self.check_letters(column)
        return self.cells(column)

    def check_letters(self, column: Column) -> None:
        for row, cell in enumerate(() if self._unicode else self.cells(column)):
            if not cell.isascii():
                raise self.error(row, column, f"{cell!r} {UNSURE_LETTERS}")

    def choices(self, column: Column, options: Sequence[Any]) -> list[Any]:
        """The option that each cell names, by its text or its value as a number; None for a blank."""
        exact = {str(option): option for option in options}
        alike: dict[str, list[Any]] = {}
        for text, option in exact.items():
            alike.setdefault(fold(text), []).append(option)
        cells, known = self.cells(column), {"": None, **exact}
        for cell in set(cells) - set(known):
            if len(found := alike.get(fold(cell), [])) == 1:
                known[cell] = found[0]
        if all(cell in known for cell in cells):
            return [known[cell] for cell in cells]
        wanted = f"; the choices are {', '.join(exact)}" + ("" if self._unicode else '. Save the file as "CSV UTF-8"')
        by_value = {o: o for o in options if isinstance(o, int | float) and not isinstance(o, bool)}
        numeric = _joined([cell if is_number(cell) else "" for cell in cells])
        values = self._parse(column, numeric, wanted) if by_value else np.full(len(cells), np.nan)
        for row, (cell, value) in enumerate(zip(cells, values)):
            if cell not in known and value not in by_value:
                raise self.error(row, column, f"{cell!r} is not a choice{wanted}")
        return [known[cell] if cell in known else by_value[value] for cell, value in zip(cells, values)]

    def rows(self) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Each row's line in the file, and its cells as text in the header's order."""
        return zip(self.lines, zip(*map(self.texts, range(len(self.header)))))

    def cells(self, column: Column) -> list[str]:
        """Like `texts`, but letters beyond ASCII are lost if the file is not Unicode."""
        values = self.values(column)
        return values.tolist() if values.dtype == object else list(map(as_text, values.tolist()))

    def _parse(self, column: Column, cells: str, advice: str) -> np.ndarray:
        try:
            return parse_column(cells, self.delimiter, lambda: self._decimal_marks)
        except BadNumber as bad:
            cell = self.cells(column)[bad.row]
            problem = f"{bad}{advice}" if self._unicode or cell.isascii() else UNSURE_LETTERS
            raise self.error(bad.row, column, f"{cell!r} {problem}") from None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        texts = (_joined(column.tolist()) for column in self._columns if column.dtype == object)
        return set(self._marks).union(*map(decimal_marks, texts))


def as_text(value: Any) -> str:
    """A converted cell, as a file would have it."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _joined(cells: list[str]) -> str:
    return CELL.join(["", *cells])
