"""What reading and writing share: how names compare, and how text is kept from running as a formula."""

from __future__ import annotations

import re
import unicodedata

CELL = "\0"  # no text file has it, so it can join a column's cells for one regular expression to search them all
FAILED = "failed"  # in a result's cell: the experiment was done, and gave nothing
LOST = "\N{REPLACEMENT CHARACTER}"  # in place of a letter that could not be read or written

_IGNORED = re.compile(r"[\s_\u200b\ufeff]+")
# A spreadsheet set to another separator starts a new cell after a semicolon, a tab or a line break, quoted or not.
_FORMULA_AHEAD = r"""(?=[' "]*[=+\-@])"""
_UNGUARDED = re.compile(rf"(^|[;\t\r\n]){_FORMULA_AHEAD}")
_GUARDED = re.compile(rf"(^|[;\t\n])'{_FORMULA_AHEAD}")


class SheetError(ValueError):
    """A table that is malformed or ambiguous. `line` counts the file's lines from 1."""

    def __init__(self, problem: str, source: str = "", line: int | None = None, column: str | None = None) -> None:
        place = [source, f"row {line}" if line else "", f"column {column!r}" if column is not None else ""]
        where = ", ".join(filter(None, place))
        super().__init__(f"{where}: {problem}" if where else problem)
        self.line, self.column = line, column


def fold(name: str) -> str:
    """The same for names that differ only in case, spaces, underscores or how an accent is encoded."""
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name).casefold())


def guard(text: str) -> str:
    """Put an apostrophe, a spreadsheet's mark for text, before whatever could start a formula."""
    return _UNGUARDED.sub(r"\1'", text)


def unguard(text: str) -> str:
    return _GUARDED.sub(r"\1", text) if "'" in text else text
