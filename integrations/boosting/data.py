"""A user's table and labels as numbers."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from tuner.space import Array

MAX_WHOLE_NUMBER_CLASSES = 30  # more distinct whole numbers than this read as a quantity
MAX_CLASSES = 1_000  # each has a tree in every round; past this, the labels are most likely identifiers
LEAST_ROWS = 10  # two for each validation fold
LARGEST = float(np.finfo(np.float32).max)  # XGBoost refuses more. Trees go by order, so infinity loses nothing.
TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Columns:
    """How training saw the columns, so that prediction sees them alike."""

    count: int
    names: list[Hashable] | None  # None for an array, whose columns go by position
    categories: dict[int, dict[str, int]]  # for each such column's position, the code of each category
    is_sparse: bool = False

    @classmethod
    def of(cls, X: Any) -> Self:
        table = _as_table(X)
        if not isinstance(table, pd.DataFrame):
            return cls(table.shape[1], None, {}, sparse.issparse(table))
        if table.columns.has_duplicates:
            raise ValueError(f"X has two columns named {table.columns[table.columns.duplicated()][0]!r}")
        categories = {
            place: {key: code for code, key in enumerate(dict.fromkeys(map(_key, column.dropna().unique())))}
            for place, (_, column) in enumerate(table.items())
            if _is_categorical(column)
        }
        return cls(table.shape[1], list(table.columns) if hasattr(X, "columns") else None, categories)

    def encode(self, X: Any) -> Any:
        """A matrix, dense or sparse as in training. A missing value or an unseen category is NaN."""
        table = _as_table(X)
        if self.names is not None and hasattr(X, "columns") and list(table.columns) != self.names:
            if missing := [name for name in self.names if name not in table.columns]:
                raise ValueError(f"X lacks the column {missing[0]!r}, which the model was trained on")
            table = table[self.names]
        if table.shape[1] != self.count:
            raise ValueError(f"X has {table.shape[1]} columns, but the model was trained on {self.count}")
        if self.is_sparse:  # XGBoost takes an absent entry for missing and a stored zero for zero, so none is stored
            matrix = sparse.csr_matrix(table, dtype=np.float32, copy=True)
            matrix.eliminate_zeros()
            return matrix
        table = table.toarray() if sparse.issparse(table) else table
        if self.categories or isinstance(table, pd.DataFrame):
            table = self._numbers(pd.DataFrame(table))
        table = table if table.dtype in (np.float32, np.float64) else table.astype(float)
        is_huge = np.fmax.reduce(table, None, initial=0) > LARGEST or np.fmin.reduce(table, None, initial=0) < -LARGEST
        return table.clip(-LARGEST, LARGEST) if is_huge else table

    def _numbers(self, frame: pd.DataFrame) -> Array:
        if not self.categories and all(map(types.is_any_real_numeric_dtype, frame.dtypes)):
            return frame.to_numpy(float, na_value=np.nan)
        matrix = np.empty(frame.shape, order="F")
        for place, (name, column) in enumerate(frame.items()):
            if place in self.categories:
                which, values = pd.factorize(column)
                codes = [self.categories[place].get(_key(value), np.nan) for value in values]
                matrix[:, place] = np.append(codes, np.nan)[which]
                continue
            try:
                matrix[:, place] = _quantities(column)
            except (TypeError, ValueError) as error:
                raise ValueError(f"the column {name!r} should hold numbers: {error}") from None
        return matrix


def _key(category: Any) -> str:
    """The same for 1, 1.0 and "1": which of them a file gives depends on the other rows in it."""
    with suppress(ValueError):
        return repr(float(str(category)))
    return str(category)


def _as_table(X: Any) -> Any:
    if hasattr(X, "columns"):
        table = X if isinstance(X, pd.DataFrame) else X.to_pandas()
    else:
        table = X if sparse.issparse(X) or isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"X must be a table of rows and columns, not a {type(X).__name__} of shape {table.shape}")
    return table if isinstance(table, pd.DataFrame) or table.dtype.kind in "biuf" else pd.DataFrame(table)


def _is_categorical(column: pd.Series) -> bool:
    """Text is, unless all of it reads as numbers: 3.5 and 3.6 are then still near each other."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    try:
        _quantities(column)
    except (TypeError, ValueError):
        return True
    return False


def _quantities(column: pd.Series) -> Array:
    """Times are in seconds, whatever their unit and zone."""
    if column.dtype.kind == "O":
        if types.infer_dtype(column) in ("date", "datetime"):
            column = pd.to_datetime(column, utc=True)
        else:
            column = pd.to_numeric(column.astype(object).replace(r"^\s*$", None, regex=True))
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(float, na_value=np.nan)


def labels_of(y: Any, rows: int, task: str | None) -> tuple[Array, Array | None]:
    """The targets as floats, and the classes that they number; None for regression."""
    if task not in (None, *TASKS):
        raise ValueError(f'task must be "classification" or "regression", not {task!r}')
    values = np.asarray(y)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one label for each of the {rows} rows of X, not the shape {values.shape}")
    if rows < LEAST_ROWS:
        raise ValueError(f"tuning needs at least {LEAST_ROWS} rows, not {rows}")
    column = pd.Series(values.ravel()).infer_objects()
    if (missing := column.isna() | column.isin([np.inf, -np.inf])).any():
        raise ValueError(f"the label of row {missing.argmax()} is missing or infinite")
    codes, distinct = pd.factorize(column, sort=True)
    if len(distinct) < 2:
        raise ValueError(f"every row has the label {distinct.tolist()[0]!r}, so there is nothing to learn")
    is_number = column.dtype.kind in "iuf"
    if task is None and is_number and not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        are_few_and_whole = len(distinct) <= MAX_WHOLE_NUMBER_CLASSES and not (distinct % 1).any()
        task = "classification" if are_few_and_whole else "regression"
    if task == "regression":
        if column.dtype.kind not in "biuf":
            raise ValueError(f"regression needs numbers as labels, not {column[0]!r}")
        return column.to_numpy(float), None
    if len(distinct) > min(MAX_CLASSES, rows // 2):
        raise ValueError(
            f"y has {len(distinct):,} classes in {rows:,} rows; there may be {MAX_CLASSES:,}, and one for every two "
            "rows. If it is a quantity, give it as numbers"
        )
    return codes.astype(float), distinct.to_numpy()


def weights_of(sample_weight: Any, rows: int) -> Array | None:
    """With a mean of 1, for which the space's penalties and least sums are meant."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape != (rows,) or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"sample_weight must have a number, 0 or more, for each of the {rows} rows, and not all 0")
    return weights / weights.mean()


@dataclass(frozen=True)
class Table:
    x: Any
    y: Array
    weights: Array | None
    columns: Columns
    classes: Array | None

    @classmethod
    def of(cls, X: Any, y: Any, task: str | None, sample_weight: Any) -> Self:
        x = (columns := Columns.of(X)).encode(X)
        labels, classes = labels_of(y, x.shape[0], task)
        return cls(x, labels, weights_of(sample_weight, len(labels)), columns, classes)

    @property
    def kind(self) -> str:
        return "regression" if self.classes is None else "binary" if len(self.classes) == 2 else "multiclass"
