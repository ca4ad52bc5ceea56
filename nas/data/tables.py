"""CSV files, DataFrames and arrays of mixed values as features and a target."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas.data import columns as column_kinds
from nas.data.records import LEFT_OUT, Column, DataError, Examples, Options, Schema, Unlabelled
from tuner.sheets import Table, as_text, fold, read_table, total_rows

SUFFIXES = (".csv", ".tsv", ".txt")
_TARGET_NAMES = ("target", "label", "class", "y")
_NO_LABEL = ("", "?", "NA", "N/A", "#N/A", "NaN", "nan", "NULL")  # "none" may well be a class
_NAMES_SHOWN = 30


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "dtypes")


def as_table(source: Any, names: Sequence[str] | None = None) -> Table:
    """From a path, a DataFrame, or rows of values in the order of `names`."""
    import pandas as pd

    if isinstance(source, Path):
        return read_table(source, names, as_written=False)
    if is_frame(source):
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame({c: source[c] for c in source.columns})
        return Table.of(frame, "the DataFrame")
    if np.ndim(source) != 2 or (names and np.shape(source)[1] != len(names)):
        wanted = f"rows of {len(names)} values ({_listed(names)})" if names else "rows of values"
        raise DataError(f"the table must be {wanted}, but the array has shape {np.shape(source)}")
    return Table.of(pd.DataFrame(source, columns=names), "the array")


def inputs_for(source: Any, like: Schema | Examples, warn: bool = False) -> np.ndarray:
    """The features of new rows. Numbers that can't be the columns themselves may be their features already."""
    header, width = like.header or [column.name for column in like.columns], sum(len(c.features) for c in like.columns)
    may_be_columns = width == len(header) and not any(column.categories or column.dates for column in like.columns)
    is_numeric = isinstance(source, np.ndarray) and source.dtype.kind in "biuf"
    if is_numeric and source.shape[1:] == (width,) and not may_be_columns:
        return source
    return column_kinds.features(as_table(source, header), like.columns, warn)


def read(source: Any, options: Options, y: np.ndarray | None = None) -> Examples:
    """Without `y`, one of the columns is the target."""
    like = options.like
    if like and y is not None:
        return Examples(inputs_for(source, like), y)
    table, notes = as_table(source, like.header if like else None), []
    if not len(table):
        raise DataError(f"{table.source} has no rows")
    if y is None and (totals := total_rows(table)):
        notes.append(f"{LEFT_OUT}: row {', '.join(str(table.lines[row]) for row in totals)}, as a summary of others.")
        table = table.take(np.delete(np.arange(len(table)), totals))
    if like:
        if like.target is None or like.target not in table or not any(table.cells(like.target)):
            raise Unlabelled(f"{table.source} has no values of the target, {like.target!r}")
        y = _target(table, table.index(like.target), like.y.dtype.kind == "f")
        return Examples(column_kinds.features(table, like.columns), y, notes=tuple(notes))
    inputs, target = list(range(len(table.header))), None
    if y is None:
        inputs.remove(position := _target_position(table, options, notes))
        y, target = _target(table, position, column_kinds.holds_numbers(table, position)), table.header[position]
    elif len(y) != len(table):
        raise DataError(f"the table needs one label for each of its {len(table):,} rows, and y has {len(y):,}")
    found = _interpreted(table, inputs, options)
    columns = column_kinds.flagged(table, [each for each in found.values() if isinstance(each, Column)], y)
    notes += _described({table.header[i]: each for i, each in found.items()} | {each.name: each for each in columns})
    if not columns:
        raise DataError(f"{table.source} has no input column beside the target. {' '.join(notes)}")
    header = tuple(table.header[i] for i in inputs)
    return Examples(column_kinds.features(table, columns), y, None, columns, target, header, tuple(notes))


def _interpreted(table: Table, inputs: list[int], options: Options) -> dict[int, Column | str]:
    kinds = {table.index(str(name)): kind for name, kind in options.kinds.items()}
    ignored = {table.index(str(name)) for name in options.ignore}
    return {i: column_kinds.interpret(table, i, kinds.get(i)) for i in inputs if i not in ignored}


def _target(table: Table, position: int, numeric: bool) -> np.ndarray:
    if numeric:
        missing = ~np.isfinite(y := table.numbers(position, symbols=True))
    else:
        table.check_letters(position)
        codes, labels = table.factorized(position)
        texts = np.array(list(map(as_text, labels.tolist())))
        y, missing = texts[codes], np.isin(texts, _NO_LABEL)[codes]
    for row in np.flatnonzero(missing)[:1]:
        raise table.error(int(row), position, f"the target is missing or not finite, as in {missing.sum():,} rows")
    return y


def _target_position(table: Table, options: Options, notes: list[str]) -> int:
    if options.target is not None:
        return table.index(str(options.target))
    lacking = [
        name for name in table.header if options.test_header and fold(name) not in map(fold, options.test_header)
    ]
    # "y" beside "x" is more likely a coordinate.
    named = [name for name in _TARGET_NAMES if name in table and (name != "y" or "x" not in table)]
    if len(lacking) == 1:
        notes.append(f"The target is {lacking[0]!r}, which the test file lacks.")
        return table.index(lacking[0])
    if len(named) > 1:
        raise DataError(f"{table.source} has columns {' and '.join(map(repr, named))}; say which is the target")
    if named:
        return table.index(named[0])
    last, name = len(table.header) - 1, table.header[-1]
    found = column_kinds.interpret(table, last)
    if name in options.ignore or isinstance(found, str) or found.dates:
        what = "ignored" if name in options.ignore else found if isinstance(found, str) else "a date"
        raise DataError(f"{table.source}: say which column is the target, since the last, {name!r}, is {what}")
    notes.append(f"The target is the last column, {name!r}, since none was named.")
    return last


def _described(found: Mapping[str, Column | str]) -> list[str]:
    groups = defaultdict(list)
    for name, each in found.items():
        if isinstance(each, str):
            groups[LEFT_OUT].append(f"{name!r} ({each})")
        elif each.categories:
            groups["Categories"].append(f"{name!r} ({len(each.categories)})")
        else:
            kind = f"{each.dates.capitalize()}s" if each.dates else "Numbers" + ", with blanks flagged" * each.flagged
            groups[kind].append(repr(name))
    return [f"{kind}: {', '.join(names) if kind == LEFT_OUT else _listed(names)}." for kind, names in groups.items()]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
