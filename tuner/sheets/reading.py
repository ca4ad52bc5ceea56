"""From a file to a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import islice
from json import detect_encoding

from .body import read_body
from .cells import CELL, LOST, SheetError, fold
from .layout import Lines, Row, find_header, looks_like_data, numeric_columns, under_header
from .numerals import decimal_marks, plain_mark
from .table import UNSURE_LETTERS, Table

MAX_BYTES = 256 * 2**20  # half a million rows of 50 numbers


def read_table(path: str | os.PathLike[str], columns: Sequence[str] | None = None, as_written: bool = True) -> Table:
    """Read delimited text: commas, semicolons, tabs or bars, with perhaps a title above the header.

    Empty rows, rows of units and repeats of the header are skipped, and short rows end in blanks. An empty file gives
    an empty table.

    Args:
        path: The file. In one that is not Unicode, names and cells that are used must be ASCII.
        columns: The names expected, which help to find the header. An absent one is an error only once it is looked up.
        as_written: False is several times as fast, but keeps only the values of numbers, to 15 digits.

    Raises:
        SheetError: For what is malformed or ambiguous, and past `MAX_BYTES` or `MAX_CELLS`.
    """
    source, expected = os.fspath(path), list(columns or ())
    lines, unicode = _read_lines(source)
    if (found := find_header(lines, expected)) is None:
        return Table(source, (), (), [])
    delimiter, header = found
    _check_header(header, expected, source, unicode)
    if not any(islice(lines, header.end, header.end + 1)):
        raise SheetError("a quote in the header or above it is never closed", source)
    header, sample = under_header(lines, header, delimiter)
    numeric = {} if as_written else numeric_columns(sample, len(header.cells))
    marks = decimal_marks("".join(CELL + cell for cells in numeric.values() for cell in cells))
    cells, starts = read_body(lines, header, delimiter, source, numeric, plain_mark(marks, delimiter))
    # Spreadsheets pad a table with columns that have neither name nor content.
    kept = [i for i, name in enumerate(header.cells) if name or cells[i].dtype != object or cells[i].any()]
    table = Table(
        source, [header.cells[i] for i in kept], starts.data, [cells[i] for i in kept], delimiter, unicode, marks
    )
    _check_distinct(table, expected)
    return table


def _read_lines(source: str) -> tuple[Lines, bool]:
    """The lines, and whether the file was Unicode. If it was not, its letters beyond ASCII are LOST."""
    with open(source, "rb") as file:
        # A pipe has no size, so the read is bounded too.
        data = None if os.fstat(file.fileno()).st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    if data is None or len(data) > MAX_BYTES:
        raise SheetError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB", source)
    unicode = True
    if not data.isascii() or b"\0" in data:  # UTF-8, UTF-16 or UTF-32, with or without a byte-order mark
        text = data.decode(detect_encoding(data), "replace")
        unicode = LOST not in text or text.count(LOST) <= data.count(LOST.encode())  # `write_table` may have put some
        data = text.encode()
    if b"\0" in data:
        raise SheetError('not a text table: it has NUL bytes, as a workbook does; save it as "CSV UTF-8"', source)
    return Lines(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data), unicode


def _check_header(header: Row, expected: list[str], source: str, unicode: bool) -> None:
    """Refuse a row of data in the header's place, and unreadable names that may be needed."""
    names = [name for name in header.cells if name]
    confirmed = set(map(fold, expected)) & set(map(fold, names))
    if not confirmed and looks_like_data(names):
        raise SheetError(
            "this row holds numbers; the table needs a header row that names its columns", source, header.end
        )
    if not unicode and LOST in "".join(names) and not (confirmed and "".join(expected).isascii()):
        raise SheetError(f"the header {UNSURE_LETTERS}", source, header.end)


def _check_distinct(table: Table, expected: list[str]) -> None:
    taken: dict[int, str] = {}
    for name in expected:
        if name in table and (other := taken.setdefault(table.index(name), name)) != name:
            raise SheetError(f"{other!r} and {name!r} each need a column with exactly that name", table.source)
