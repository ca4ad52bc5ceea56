"""Tables as people and spreadsheets save them: one reader, and a writer that it reads back."""

from .body import MAX_CELLS
from .cells import FAILED, SheetError, fold
from .numerals import BLANKS, MISSING, is_number
from .reading import MAX_BYTES, read_table
from .summaries import summary_rows, total_rows
from .table import SYMBOLS, Table, as_text
from .writing import to_csv, write_table

__all__ = [
    "BLANKS",
    "FAILED",
    "MAX_BYTES",
    "MAX_CELLS",
    "MISSING",
    "SYMBOLS",
    "SheetError",
    "Table",
    "as_text",
    "fold",
    "is_number",
    "read_table",
    "summary_rows",
    "to_csv",
    "total_rows",
    "write_table",
]
