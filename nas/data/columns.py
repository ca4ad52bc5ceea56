"""What each column of a table is taken for, and its features. Training and prediction share all of it."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from nas.data import dates, spellings
from nas.data.records import Column, DataError, check_room
from tuner.sheets import MISSING, SYMBOLS, Table, as_text, is_number

NUMBER, CATEGORY = "number", "category"
KINDS = (NUMBER, CATEGORY, *dates.ORDERS)
MAX_CATEGORIES = 1000  # each is a feature of its own
_MOST_GRADES = 30
_FEW = 10  # values, which are categories however short the table is
_DISTINCT = 0.95  # of an identifier's values; a few rows may be there twice
_LONG_RUN, _LONG_ASCENT = 20, 100  # rows; a shorter column may count up, or never fall, by chance
_EVEN = 0.99  # the correlation of an identifier with its row
_TELLING = 0.01  # the chance that blanks with no bearing on the target get a feature
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*|#")
_CODES = {"id", "uid", "uuid", "code", "key", "zip", "zipcode", "postcode", "sku", "phone"}
_COUNTERS = {"", "#", "unnamed", "index", "idx", "row", "rownames", "no", "nr", "num", "number", "serial"}
_JOINED_ID = re.compile(r".{3,}(?<![aou])id")  # userid, but not prepaid or liquid
_TIMES = {"t", "x", "time", "timestamp", "date", "year", "month", "week", "day", "days", "hour", "step", "epoch", "age"}


def interpret(table: Table, i: int, kind: str | None = None) -> Column | str:
    """The column, or why it is left out."""
    name, values = table.header[i], table.values(i)
    if kind in dates.ORDERS or (kind is None and dates.holds_dates(table, i)):
        return Column(name, dates=dates.order_of(table, i, kind or dates.YEAR_FIRST))
    if kind == NUMBER:
        return Column(name)
    if kind is None and holds_numbers(table, i):
        words = [word.lower() for word in _WORDS.findall(name)] or [""]
        numbers = values if values.dtype != object else table.numbers(i, symbols=True)
        if _numbers_rows(numbers, words):
            return "an identifier"
        if words[-1] not in _CODES or np.any(numbers % 1 > 0):
            return Column(name)
    codes, texts = _factorized(table, i)
    most = MAX_CATEGORIES if kind else min(MAX_CATEGORIES, max(len(table) // 2, _FEW))
    # Only a column that is nearly small enough can become so by merging spellings.
    found = texts if len(texts) > 4 * most else _categories(texts, codes)
    filled = len(table) - (np.count_nonzero(codes == texts.index("")) if "" in texts else 0)
    if len(found) <= most and (kind or len(found) <= max(filled // 2, _FEW)):
        table.check_letters(i)
        return Column(name, tuple(found))
    if kind:
        raise DataError(f"{table.source}: {name!r} has {len(found):,} categories, and the limit is {most:,}")
    return f"an identifier or free text, with {len(found):,} different values"


def holds_numbers(table: Table, i: int) -> bool:
    """Not if it has few values, and words among them that are too many for a slip, as in 0, 1, 2 and 3+."""
    if not table.is_numeric(i):
        return False
    if table.values(i).dtype != object:
        return True
    codes, texts = table.factorized(i)
    if len(texts) > _MOST_GRADES:
        return True
    is_word = [not (is_number(text) or text.casefold() in MISSING or SYMBOLS.search(text)) for text in texts]
    return int(np.array(is_word)[codes].sum()) < 2


def _categories(texts: list[str], codes: np.ndarray) -> Sequence[str]:
    return spellings.distinct(dict(zip(texts, np.bincount(codes).tolist())), spellings.category_key)


def _factorized(table: Table, column: str | int) -> tuple[np.ndarray, list[str]]:
    codes, values = table.factorized(column)
    return codes, values.tolist() if values.dtype == object else list(map(as_text, values.tolist()))


def _numbers_rows(numbers: np.ndarray, words: list[str]) -> bool:
    """In a file that is sorted by its target, an identifier would give the answer away."""
    if _TIMES.intersection(words) or np.any(numbers[:_LONG_ASCENT] % 1) or np.any(np.floor(numbers) != numbers):
        return False
    if len(numbers) >= _LONG_ASCENT and (numbers[1:] > numbers[:-1]).all():
        evenness = np.corrcoef(numbers, np.arange(len(numbers)))[0, 1]  # a population or a sorted size curves
        if evenness > _EVEN:
            return True
    is_named = words[-1] in _CODES | _COUNTERS or words[0] == "id" or _JOINED_ID.fullmatch(words[-1])
    is_run = len(numbers) >= _LONG_RUN and _DISTINCT * float(np.ptp(numbers)) < len(numbers)
    enough = _DISTINCT * len(numbers)
    return bool((is_named or (is_run and np.ptp(numbers) + 1 >= enough)) and len(np.unique(numbers)) >= enough)


def flagged(table: Table, columns: Sequence[Column], y: np.ndarray) -> tuple[Column, ...]:
    """A number gets a feature for its blanks if they go with the target, by a chi-squared test."""

    @functools.cache
    def groups() -> tuple[np.ndarray, np.ndarray]:
        first = y.reshape(len(y), -1)[:, 0]
        codes = np.searchsorted(levels := np.unique(first), first)
        codes = codes * 5 // len(levels) if first.dtype.kind == "f" and len(levels) > _FEW else codes
        return codes, np.bincount(codes)

    def tells(blank: np.ndarray) -> bool:
        if not 0 < (share := np.count_nonzero(blank) / len(blank)) < 1:
            return False
        codes, sizes = groups()
        spread = ((np.bincount(codes[blank], minlength=len(sizes)) - share * sizes) ** 2 / sizes).sum()
        return bool(chdtrc(len(sizes) - 1, spread / share / (1 - share)) < _TELLING)

    return tuple(
        c if c.categories or c.dates else c._replace(flagged=tells(np.isnan(table.numbers(c.name, symbols=True))))
        for c in columns
    )


def features(table: Table, columns: Sequence[Column], warn: bool = False) -> np.ndarray:
    """A blank number or date is NaN. A category that training never saw sets none of its column's features."""
    widths = [len(column.features) for column in columns]
    check_room(2 * 4 * len(table) * sum(widths), "leave out columns of many categories with ignore=[...]")
    x = np.empty((len(table), sum(widths)), np.float32, order="F")  # so that a column is filled in one sweep
    for column, start, width in zip(columns, np.cumsum([0, *widths]), widths):
        name, part = column.name, x[:, start : start + width]
        if column.dates:
            part[:] = dates.as_numbers(table, name, column.dates)
        elif column.categories:
            table.check_letters(name)
            codes, texts = _factorized(table, name)
            places = spellings.places(texts, column.categories)
            part.T[:] = places[codes] == np.arange(width)[:, None]
            if warn and (unseen := [text for text, place in zip(texts, places) if place < 0]):
                rows = f"{np.count_nonzero(places[codes] < 0):,} of {len(table):,} rows"
                message = f"{name!r} has categories that training never saw, in {rows}: {unseen[:5]}"
                warnings.warn(message, stacklevel=5)
        else:
            values = table.numbers(name, symbols=True)
            for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)[:1]:
                raise table.error(int(row), name, "the value is infinite")
            part[:, 0] = values
            part[:, 1:] = np.isnan(part[:, :1])
    return np.ascontiguousarray(x)
