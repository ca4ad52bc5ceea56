"""What readers return, and what training takes."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import psutil

SPLITS = ("train", "validation", "test")


class DataError(ValueError):
    """Data that can't be read or is ambiguous. The message names the cause."""


class Column(NamedTuple):
    """A table's input column. One with categories becomes a 0/1 feature for each."""

    name: str
    categories: tuple[str, ...] | None = None


class Examples(NamedTuple):
    """One split as it was read. `names` are the names of the class numbers in `y`, where the source has them."""

    x: np.ndarray
    y: np.ndarray
    names: list[Any] | None = None
    columns: tuple[Column, ...] = ()
    target: str | None = None


class Split(NamedTuple):
    """`x` is rows x features (float32), or images x height x width x channels (uint8, or float32 already scaled).

    `y` is class numbers (int64), or rows x targets (float32).
    """

    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Schema:
    """What a model needs to know of its data to read new examples and to name its answers."""

    input_shape: tuple[int, ...]  # (channels, height, width) or (features,)
    outputs: int
    classes: tuple[Any, ...] | None = None  # None for regression
    pixel_scale: float = 1.0  # what the source's pixels are divided by
    columns: tuple[Column, ...] = ()
    target: str | None = None

    @property
    def family(self) -> str:
        return "cnn" if len(self.input_shape) == 3 else "mlp"

    @property
    def decision(self) -> str:
        return "linear" if self.classes is None else "softmax"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Schema:
        classes = data["classes"] and tuple(data["classes"])
        columns = tuple(Column(name, categories and tuple(categories)) for name, categories in data["columns"])
        return cls(tuple(data["input_shape"]), data["outputs"], classes, data["pixel_scale"], columns, data["target"])


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Made by `load_data`. `train` is shuffled so that every prefix has the classes in proportion."""

    schema: Schema
    train: Split
    validation: Split | None
    test: Split | None

    def with_validation_in_train(self) -> Data:
        """For the winner's final training, once nothing is left to select."""
        if self.validation is None:
            return self
        train = Split(*(np.concatenate(arrays) for arrays in zip(self.train, self.validation)))
        return dataclasses.replace(self, train=train, validation=None)

    @cached_property
    def fingerprint(self) -> str:
        """Differs whenever any split does, so that a resumed search can tell that its data is the same."""
        digest = hashlib.sha256(repr(self).encode())
        for name in SPLITS:
            for array in getattr(self, name) or ():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        schema = self.schema
        sizes = ", ".join(f"{len(split.y):,} {name}" for name in SPLITS if (split := getattr(self, name)))
        task = "regression" if schema.classes is None else f"{schema.outputs} classes"
        target = f" of {schema.target!r}" if schema.target else ""
        return f"<Data {' x '.join(map(str, schema.input_shape))}, {task}{target}: {sizes}>"


def allocate(shape: tuple[int, ...], dtype: Any, advice: str) -> np.ndarray:
    """An empty array, refused at once if it and its shuffled copy would not fit in memory."""
    needed, free = 2 * math.prod(shape) * np.dtype(dtype).itemsize, psutil.virtual_memory().available
    if needed > free:
        raise DataError(f"the data needs {needed / 2**30:.1f} GiB of memory and {free / 2**30:.1f} are free; {advice}")
    return np.empty(shape, dtype)
