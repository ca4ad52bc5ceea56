"""Numbers with a decimal point or comma, and with or without thousands marks."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from .cells import CELL

BLANKS = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none"})  # those that pandas knows
# Among numbers, these are blanks too, as people, statistics programs and databases write them.
MISSING = BLANKS | {"?", ".", "-", "--", "\u2013", "\u2014", "\\n", "n.a.", "n.d.", "nd", "nil", "missing", "unknown"}
MISSING |= {"#div/0!", "#value!", "#num!"}  # a formula whose inputs are blank
_FULL_WIDTH = {0xFEE0 + ord(mark): mark for mark in "+-."}  # Python reads the digits of any script itself
_OTHER = {".": ",", ",": "."}
_LEAD, _END = r"[+-]?[1-9]\d{0,2}", r"(?![^\0])"
# 1.234 or 1,234: the only shape in which a mark could be either decimal or thousands.
_UNCLEAR = {mark: re.compile(rf"\0({_LEAD})[{mark}](\d{{3}}){_END}") for mark in ".,"}
_SURELY_DECIMAL = {
    mark: re.compile(rf"\0(?!{_LEAD}[{mark}]\d{{3}}{_END})[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?{_END}") for mark in ".,"
}
_SURELY_THOUSANDS = {
    mark: re.compile(rf"\0{_LEAD}[{mark}]\d{{3}}(?:[{mark}]\d{{3}})*(?:[{mark}]\d{{3}}|[{_OTHER[mark]}]\d+){_END}")
    for mark in ".,"
}
_GROUPED = re.compile(rf"{_LEAD}([.,' \u00a0\u2009\u202f\u2019])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)[.,]\d+)?")


class BadNumber(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def _shows(patterns: dict[str, re.Pattern[str]], mark: str, column: str) -> bool:
    return mark in column and patterns[mark].search(column) is not None


def decimal_marks(column: str) -> set[str]:
    """The marks that some cell of the column proves to be decimal."""
    return {m for m in ".," if _shows(_SURELY_DECIMAL, m, column) or _shows(_SURELY_THOUSANDS, _OTHER[m], column)}


def _is_decimal(mark: str, column: str, delimiter: str, table_marks: Callable[[], set[str]]) -> bool | None:
    """What `mark` is in a cell like 1.234, going by the column and then the table. None: there is no telling."""
    own = decimal_marks(column)
    marks = own or table_marks()
    if marks == {mark}:
        return True
    if marks == {_OTHER[mark]}:
        # A lone 1.234 among decimal commas may have been pasted in, so thousands need proof. Not so "1,234" among
        # decimal points in a comma-separated file: only a spreadsheet's number format puts it there, in quotes.
        return False if _shows(_SURELY_THOUSANDS, mark, column) or mark == delimiter else None
    if mark == "." and not own and (delimiter == "," or (delimiter != ";" and not marks and "," not in column)):
        return True
    return None


def plain_mark(marks: set[str], delimiter: str) -> str | None:
    """The mark that is decimal in any cell, in a table that proves `marks`."""
    return next(iter(marks)) if len(marks) == 1 else "." if not marks and delimiter == "," else None


def _one_number(row: int, cell: str) -> float:
    if cell.casefold() in MISSING:
        return np.nan
    cell = cell if cell.isascii() else cell.translate(_FULL_WIDTH)
    plain = cell.replace(grouped[1], "") if (grouped := _GROUPED.fullmatch(cell)) else cell
    for text in (cell, plain) if "_" not in cell else ():  # Python would read 1_2 as twelve
        try:
            return float(text.replace(",", "."))
        except ValueError:
            continue
    raise BadNumber(row, "is not a number" + ("; write it without the percent sign" if "%" in cell else ""))


def parse_column(column: str, delimiter: str, table_marks: Callable[[], set[str]]) -> np.ndarray:
    """Floats, with NaN for blanks. `table_marks` gives the decimal marks that the whole table proves."""
    column = original = column.replace("\N{MINUS SIGN}", "-")
    for mark in ".,":
        if mark in column and (unclear := _UNCLEAR[mark].search(column)):
            decimal = _is_decimal(mark, original, delimiter, table_marks)
            if decimal is None:
                whole, rest = unclear.groups()
                advice = f"is ambiguous: write {whole}{rest} for thousands, or {whole}{mark}{rest}0 for a decimal"
                raise BadNumber(column.count(CELL, 0, unclear.start()), advice)
            if not decimal:
                column = _UNCLEAR[mark].sub(CELL + r"\1\2", column)
    if "_" not in column:
        cells = column.replace(",", ".").split(CELL)[1:]
        try:
            return np.fromiter(
                map(float, cells if all(cells) else [cell or "nan" for cell in cells]), float, len(cells)
            )
        except ValueError:
            pass  # thousands marks, a word for a blank, or a fault whose row must be found
    return np.array([_one_number(row, cell) for row, cell in enumerate(column.split(CELL)[1:])], dtype=float)


def is_number(cell: str) -> bool:
    try:
        return not np.isnan(_one_number(0, cell.replace("\N{MINUS SIGN}", "-")))
    except BadNumber:
        return False
