"""The rows under a header, as an array for each column. pandas splits them, and converts the plain numbers."""

from __future__ import annotations

import csv
import re
import tempfile
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from .cells import SheetError, unguard
from .layout import Lines, Row, split
from .numerals import MISSING

MAX_CELLS = 100_000_000  # rows times columns; short rows under a wide header could pass this in a small file
_BLANKS = sorted({form(word) for word in MISSING for form in (str.lower, str.upper, str.title)} | {"NaN"})
_BLOCK = 2**18  # bytes, which stay in the processor's cache
_NO_MARK = "\x01"  # as the decimal mark, so that only whole numbers are converted


def read_body(
    lines: Lines, header: Row, delimiter: str, source: str, numeric: Collection[int], mark: str | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns of the filled rows, and those rows' lines. A column holds texts without surrounding space.

    Those at the positions `numeric` hold numbers instead, if all their cells are plain ones with the decimal `mark`.
    """
    names, data = header.cells, lines.after(header.end)
    count = sum(
        np.count_nonzero(np.frombuffer(data[i : i + _BLOCK], np.uint8) == 10) for i in range(0, len(data), _BLOCK)
    )
    try:
        columns = _split(data, int(count) + 1, len(names), delimiter, numeric, mark)
    except ValueError as error:
        if "EOF inside string" in str(error):
            _check_quotes(str(data, "utf-8").split("\n"), delimiter, source, header.end + 1)
        raise SheetError(str(error), source) from None
    starts = header.end + 1 + np.arange(len(columns[0]))
    if data and len(starts) <= count:
        starts = _starts(str(data, "utf-8").split("\n"), columns, delimiter, source, header.end + 1)
    columns = [_trimmed(column) if column.dtype == object else column for column in columns]
    for row in np.flatnonzero(~_blank(columns[len(names) :], len(starts)))[:1]:
        extra = next(filter(None, (column[row] for column in columns[len(names) :])))
        problem = (
            f"{extra[:40]!r} stands in column {len(names) + 1} or beyond, past the header's last, {names[-1]!r}; "
            f"name that column, or put quotes around cells that contain {delimiter!r}"
        )
        raise SheetError(problem, source, int(starts[row]))
    columns = columns[: len(names)]
    skipped = _blank(columns, len(starts))
    first = columns[0]
    for row in np.flatnonzero(first == names[0]) if first.dtype == object else ():
        skipped[row] |= _repeats([column[row] for column in columns], names)
    return ([column[~skipped] for column in columns], starts[~skipped]) if skipped.any() else (columns, starts)


def _split(
    data: memoryview, lines: int, width: int, delimiter: str, numeric: Collection[int], mark: str | None
) -> list[np.ndarray]:
    """A row for each record, blank ones too. There are more columns than `width` if some row has more cells."""
    import pandas as pd

    if lines * width > MAX_CELLS:
        raise ValueError(f"the table is larger than the limit of {MAX_CELLS:,} cells")
    # pandas reads only a named file with several threads, and takes the extra cells of a first row for an index.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        with open(path := Path(folder, "table.csv"), "wb") as file:
            file.writelines([delimiter.join("0" * width).encode(), b"\n", data])
        try:
            frame = pd.read_csv(
                path,
                sep=delimiter,
                header=None,
                dtype={i: object for i in range(width) if i not in numeric},
                decimal=mark or _NO_MARK,
                keep_default_na=False,
                na_values=dict.fromkeys(numeric, _BLANKS),
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            if not (wider := re.search(r"Expected \d+ fields in line \d+, saw (\d+)", str(error))):
                raise
            return _split(data, lines, max(int(wider[1]), width * 3 // 2), delimiter, numeric, mark)
    if mixed := {i for i in numeric if frame[i].dtype.kind not in "iuf"}:  # some of their cells have been converted
        return _split(data, lines, width, delimiter, set(numeric) - mixed, mark)
    return [cells.to_numpy()[1:] for _, cells in frame.items()]


def _starts(texts: list[str], columns: list[np.ndarray], delimiter: str, source: str, first: int) -> np.ndarray:
    """Each row's line in the file. One that spans several is checked, since a stray quote would swallow rows."""
    spans = np.ones(len(columns[0]), int)
    spans += sum(np.array([cell.count("\n") for cell in column]) for column in columns if column.dtype == object)
    starts = np.cumsum(spans) - spans
    for start, span in zip(starts[spans > 1].tolist(), spans[spans > 1].tolist()):
        _check_quotes(texts[start : start + span], delimiter, source, first + start)
    return first + starts


def _check_quotes(texts: list[str], delimiter: str, source: str, first: int) -> None:
    reader, line = split((f"{text}\n" for text in texts), delimiter, strict=True), first
    try:
        for _ in reader:
            line = first + reader.line_num
    except csv.Error as error:
        raise SheetError(f"a quote is not closed, or a cell is too long ({error})", source, line) from None


def _trimmed(column: np.ndarray) -> np.ndarray:
    changes = {cell: new for cell in set(column.tolist()) if (new := unguard(cell.strip())) != cell}
    return np.fromiter(map(changes.get, column, column), object, len(column)) if changes else column


def _blank(columns: list[np.ndarray], count: int) -> np.ndarray:
    rows = np.arange(count)
    for column in columns:
        rows = rows[column[rows] == "" if column.dtype == object else np.isnan(column[rows])]
    return np.bincount(rows, minlength=count) > 0


def _repeats(cells: list[object], names: Sequence[str]) -> bool:
    """Whether this is the header again, or its start, as when one table was appended to another."""
    while cells and (cells[-1] == "" or cells[-1] != cells[-1]):
        cells.pop()
    return len(cells) > 1 and list(map(str, cells)) == names[: len(cells)]
