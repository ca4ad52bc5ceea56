"""Whether labels are classes or quantities, and their encoding."""

from __future__ import annotations

from typing import Any

import numpy as np

from nas.data import spellings
from nas.data.records import DataError, Examples

MAX_WHOLE_NUMBER_CLASSES = 30  # in a table, more distinct whole numbers than this read as a quantity


def plain_labels(examples: Examples, split: str, task: str | None) -> np.ndarray:
    """One label for each example, or a row of several targets. Class numbers give way to their names."""
    y = examples.y
    if y.dtype.kind in "OS":
        y = _from_objects(y, split)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim not in (1, 2) or (y.ndim == 2 and y.dtype.kind == "U") or y.dtype.kind not in "biufU":
        raise DataError(f"the {split} labels must be a vector or rows of numbers, got {y.dtype} of shape {y.shape}")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise DataError(f"the label of {split} example {np.argwhere(~np.isfinite(y))[0, 0]} is missing or not finite")
    if task == "regression":
        return y
    if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    names = examples.names
    if names and y.ndim == 1 and y.dtype.kind in "iu" and len(set(names)) == len(names):
        if y.min() < 0 or y.max() >= len(names):
            raise DataError(f"the {split} labels run from {y.min()} to {y.max()}, but {len(names)} classes are named")
        return np.array(names).astype(str)[y] if isinstance(names[0], bytes) else np.array(names)[y]
    return y


def _from_objects(y: np.ndarray, split: str) -> np.ndarray:
    values = [value.decode() if isinstance(value, bytes) else value for value in y.ravel().tolist()]
    for i, value in enumerate(values):
        if not isinstance(value, str | int | float | np.generic) or value != value:
            raise DataError(f"the label of {split} example {i} is missing or of no known kind: {value!r}")
    return np.array(values).reshape(y.shape)


def find_classes(y: np.ndarray, task: str | None, images: bool, names: list[Any] | None) -> tuple[Any, ...] | None:
    """The classes in the order of the model's outputs, or None for regression."""
    text = y.dtype.kind == "U"
    if task == "regression" and text:
        raise DataError(f"regression needs numbers as targets, got {str(y.flat[0])!r}")
    if task == "classification" and y.ndim > 1:
        raise DataError(f"classification needs one label for each example, got shape {y.shape}")
    if task == "regression" or y.ndim > 1:
        return None
    distinct, counts = np.unique_counts(y)
    distinct = (
        np.sort(distinct) if names or not text else np.array(spellings.distinct(dict(zip(distinct.tolist(), counts))))
    )
    whole = not text and bool((distinct.astype(float) % 1 == 0).all())
    few = len(distinct) <= max(MAX_WHOLE_NUMBER_CLASSES, len(y) // 2 if images else 0)
    if task is None and not text and not (whole and few):
        return None
    if len(distinct) < 2:
        raise DataError(f"every example has the label {distinct[0].item()!r}; classification needs two or more")
    classes = (distinct.astype(int) if whole and y.dtype.kind == "f" else distinct).tolist()
    return tuple(names if names and set(classes) <= set(names) and len(set(names)) == len(names) else classes)


def encode_labels(y: np.ndarray, classes: tuple[Any, ...] | None, split: str) -> np.ndarray:
    if classes is None:
        if y.dtype.kind == "U":
            raise DataError(f"the {split} targets are text, but the training targets are numbers")
        return y.astype(np.float32).reshape(len(y), -1)
    distinct = np.unique(y)
    places = spellings.places(distinct.tolist(), classes)
    if unknown := distinct[places < 0].tolist():
        raise DataError(f"the {split} split has labels that the training data lacks: {unknown[:5]}")
    return places[np.searchsorted(distinct, y)].astype(np.int64)
