"""CSV files as features and a target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas.data.records import Column, DataError, Examples, allocate
from tuner.sheets import Table, fold, read_table

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_CATEGORIES = 1000  # each is a feature of its own
_TARGET_NAMES = ("target", "label", "class", "y")
_ROW_NAMES = ("", "id", "index", "unnamed:0")  # as pandas, R and Kaggle head a column of row numbers


def read_csv(path: Path, target: str | None, ignore: Sequence[str], like: Examples | None) -> Examples:
    """`like` is the training split, when this is another."""
    table = read_table(path)
    if not len(table):
        raise DataError(f"{path} has no rows")
    position = _target_position(table, like.target if like else target)
    if like is None:
        left_out = {position, *map(table.index, ignore)}
        kept = [i for i in range(len(table.header)) if i not in left_out and not _numbers_rows(table, i)]
        columns = tuple(_column(table, i) for i in kept)
    else:
        columns = like.columns
    if not columns:
        raise DataError(f"{path} has no input column beside the target, {table.header[position]!r}")
    numeric = like.y.dtype.kind == "f" if like else table.is_numeric(position)
    y = table.numbers(position) if numeric else np.array(table.texts(position))
    for row in np.flatnonzero(~np.isfinite(y) if numeric else y == "")[:1]:
        raise table.error(int(row), position, "the target is missing or not finite")
    return Examples(features(table, columns), y, columns=columns, target=table.header[position])


def features(table: Table, columns: Sequence[Column]) -> np.ndarray:
    def numbers(name: str) -> np.ndarray:
        values = table.numbers(name)
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise table.error(int(row), name, "the value is infinite")
        return values

    return _encode(len(table), columns, numbers, table.texts)


def frame_features(frame: Any, columns: Sequence[Column]) -> np.ndarray:
    """The same from a pandas DataFrame, whose columns may come in any order."""
    if missing := [column.name for column in columns if column.name not in frame.columns]:
        raise DataError(f"the DataFrame lacks the columns {missing}")
    return _encode(
        len(frame),
        columns,
        lambda name: frame[name].to_numpy(float, na_value=np.nan),
        lambda name: frame[name].astype("string").fillna("").str.strip(),
    )


def _encode(
    rows: int, columns: Sequence[Column], numbers: Callable[[str], np.ndarray], texts: Callable[[str], Iterable[str]]
) -> np.ndarray:
    """Numbers, with NaN for blanks, and a 0/1 feature for each category. An unknown category has none set."""
    widths = [len(column.categories) if column.categories else 1 for column in columns]
    x = allocate((rows, sum(widths)), np.float32, "leave out columns of many categories with ignore=[...]")
    for (name, categories), start, width in zip(columns, np.cumsum([0, *widths]), widths):
        if categories:
            place = {category: i for i, category in enumerate(categories)}
            codes = np.array([place.get(text, -1) for text in texts(name)])
            x[:, start : start + width] = codes[:, None] == np.arange(width)
        else:
            x[:, start] = numbers(name)
    return x


def _target_position(table: Table, target: str | None) -> int:
    if target is not None:
        return table.index(target)
    # "y" beside "x" is more likely a coordinate.
    named = [name for name in _TARGET_NAMES if name in table and (name != "y" or "x" not in table)]
    if len(named) > 1:
        raise DataError(f"{table.source} has columns {' and '.join(map(repr, named))}; say which is the target")
    return table.index(named[0]) if named else len(table.header) - 1


def _numbers_rows(table: Table, i: int) -> bool:
    """In a file sorted by its target, row numbers would give the answer away."""
    return fold(table.header[i]) in _ROW_NAMES and len(set(table.texts(i))) == len(table)


def _column(table: Table, i: int) -> Column:
    name = table.header[i]
    if table.is_numeric(i):
        return Column(name)
    categories = sorted(set(table.texts(i)))
    if len(categories) > min(MAX_CATEGORIES, max(len(table) // 2, 10)):
        raise DataError(
            f"{table.source}: column {name!r} has {len(categories):,} different texts in {len(table):,} rows, "
            f"too many for categories; leave it out with ignore=[{name!r}]"
        )
    return Column(name, tuple(categories))
