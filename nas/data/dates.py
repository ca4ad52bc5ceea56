"""A table's dates and times as numbers."""

from __future__ import annotations

import re
import warnings

import numpy as np

from tuner.sheets import MISSING, Table, as_text

FEATURES = ("days since 1970", "day of the year", "weekday from 0", "hour")
YEAR_FIRST, DAY_FIRST, MONTH_FIRST = ORDERS = "date", "day-first date", "month-first date"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?"
_YEAR_LAST = r"(\d\d?)(?:[/-](\d\d?)[/-](?:\d\d){1,2}|\.(\d\d?)\.(?:\d{4}|\d\d))"
_DAY = (
    rf"\d{{4}}[/.-]\d\d?[/.-]\d\d?|(?:19|20)\d\d-(?:0\d|1[0-2])|{_YEAR_LAST}"
    rf"|(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[ -]{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?),?[ -](?:\d\d){{1,2}}"
)
_AMBIGUOUS = re.compile(_YEAR_LAST)
_MOMENT = re.compile(rf"(?:{_DAY})(?:,?[ t]{_TIME})?|{_TIME}", re.IGNORECASE)


def holds_dates(table: Table, i: int) -> bool:
    if (values := table.values(i)).dtype != object:
        return values.dtype.kind == "M"
    sample = table.sample(i)
    return sum(bool(_MOMENT.fullmatch(cell)) for cell in sample) > 0.9 * len(sample)


def order_of(table: Table, name: str | int, otherwise: str = YEAR_FIRST) -> str:
    """Whether 01/02/2024 has its day first, going by the column's other dates, and then by `otherwise`."""
    values = table.values(name)
    cells = table.factorized(name)[1] if values.dtype == object else ()
    found = {cell: match for cell in cells if (match := _AMBIGUOUS.match(cell))}
    day_first = [cell for cell, match in found.items() if int(match[1]) > 12 or match[3]]
    month_first = [cell for cell, match in found.items() if int(match[2] or 0) > 12]

    def error(cell: str, problem: str) -> Exception:
        return table.error(int(np.argmax(values == cell)), name, f"{cell!r} {problem}")

    if day_first and month_first:
        raise error(month_first[0], f"has its month first, unlike {day_first[0]!r}")
    if found and not (day_first or month_first) and otherwise == YEAR_FIRST:
        kinds = {table.header[table.index(name)]: DAY_FIRST}
        raise error(next(iter(found)), f"may have its day or its month first; say which, as in {kinds=}")
    return DAY_FIRST if day_first else MONTH_FIRST if month_first else otherwise


def as_numbers(table: Table, name: str, order: str) -> np.ndarray:
    """Rows x `FEATURES`, in UTC. A time alone is one of 1 January 1970."""
    import pandas as pd

    codes, cells = table.factorized(name)
    moments = pd.DatetimeIndex(cells if cells.dtype.kind == "M" else _parsed(table, name, order, codes, cells))
    days = (moments - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return np.column_stack([days, moments.day_of_year, moments.day_of_week, moments.hour + moments.minute / 60])[codes]


def _parsed(table: Table, name: str, order: str, codes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`cells` are the column's different ones, and `codes` says which each row has."""
    import pandas as pd

    cells = cells if cells.dtype == object else np.array(list(map(as_text, cells.tolist())), object)
    moments = pd.Series(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True).as_unit("us"))
    texts = pd.Series(cells)[moments.isna()]
    texts = texts[~texts.str.casefold().isin(MISSING)].str.replace(r"^(?=\d\d?:)", "1970-01-01 ", regex=True)
    day_first = len(texts) > 0 and order_of(table, name, order) == DAY_FIRST
    for year_first, part in texts.groupby(texts.str.match(r"\d{4}")):
        options = {"dayfirst": day_first and not year_first, "errors": "coerce", "utc": True}
        for form in (None, "mixed"):  # the first cell's format is a hundred times as fast
            with warnings.catch_warnings(action="ignore"):
                moments = moments.fillna(pd.to_datetime(part[moments.isna()], format=form, **options))
    for code in texts.index[moments[texts.index].isna()][:1]:
        raise table.error(int(np.argmax(codes == code)), name, f"{cells[code]!r} is not a date")
    return moments.dt.tz_convert(None).to_numpy()
