"""What readers return, and what training takes."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import psutil

from nas.data.dates import FEATURES as DATE_FEATURES
from tuner.runner.capture.payload import shared_memory

SPLITS = ("train", "validation", "test")
WHITE = 2**16 - 1
LEFT_OUT = "Left out"  # begins the notes that a result repeats
_MOST_MEMORY = 0.8  # of what is free; training needs the rest
_SHARED = 2**27  # bytes; a copy of less is harmless, and plain memory is faster to fill


class DataError(ValueError):
    """Data that can't be read or is ambiguous. The message names the cause."""


class Unlabelled(DataError):
    """A split has examples, but no labels."""


class Column(NamedTuple):
    """A table's input column: numbers, or else categories or dates."""

    name: str
    categories: tuple[str, ...] | None = None
    dates: str | None = None  # their order
    flagged: bool = False  # whether a blank number sets a feature of its own

    @property
    def features(self) -> tuple[str, ...]:
        return self.categories or (DATE_FEATURES if self.dates else ("value", "is blank")[: 1 + self.flagged])


class Examples(NamedTuple):
    """One split as it was read. `names` are the names of the class numbers in `y`, where the source has them."""

    x: np.ndarray
    y: np.ndarray
    names: list[Any] | None = None
    columns: tuple[Column, ...] = ()
    target: str | None = None
    header: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    white: int = WHITE
    is_ours: bool = False  # whether `x` may be rearranged in place


class Options(NamedTuple):
    """Those of `load_data` that readers need."""

    target: str | None = None
    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = {}
    image_size: int | None = None
    skip_unreadable: bool = False
    like: Examples | None = None  # the training split, whose columns and image shape the others follow
    test_header: Sequence[str] = ()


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
    header: tuple[str, ...] = field(default=(), compare=False)  # a table's inputs in order, with those left out
    white: int = field(default=WHITE, compare=False)  # in image files of more than 8 bits

    @property
    def family(self) -> str:
        return "cnn" if len(self.input_shape) == 3 else "mlp"

    @property
    def decision(self) -> str:
        return "linear" if self.classes is None else "softmax"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Schema:
        classes = data["classes"] and tuple(data["classes"])
        columns = tuple(Column(name, kinds and tuple(kinds), *rest) for name, kinds, *rest in data["columns"])
        rest = data["target"], tuple(data.get("header", ())), data.get("white", WHITE)
        return cls(tuple(data["input_shape"]), data["outputs"], classes, data["pixel_scale"], columns, *rest)


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Made by `load_data`. `train` is shuffled so that every prefix has the classes in proportion.

    `notes` say what each column of a table was taken for, and what was left out.
    """

    schema: Schema
    train: Split
    validation: Split | None
    test: Split | None
    notes: tuple[str, ...] = ()

    def with_validation_in_train(self) -> Data:
        """For the winner's final training, once nothing is left to select."""
        if self.validation is None:
            return self
        train = Split(*map(_joined, self.train, self.validation))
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


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Without a copy, if they lie end to end in one array, as `load_data` leaves them."""
    is_one = first.base is second.base is not None and first.ctypes.data + first.nbytes == second.ctypes.data
    if is_one and first.flags.c_contiguous and second.flags.c_contiguous:
        return np.lib.stride_tricks.as_strided(first, (len(first) + len(second), *first.shape[1:]))
    return np.concatenate([first, second])


def check_room(size: int, advice: str) -> None:
    if size > _MOST_MEMORY * (free := psutil.virtual_memory().available):
        raise DataError(f"the data needs {size / 2**30:.1f} GiB of memory and {free / 2**30:.1f} are free; {advice}")


def allocate(shape: tuple[int, ...], dtype: Any, advice: str) -> np.ndarray:
    """An empty array, refused at once if it would not fit in memory. Workers map a large one, and don't copy it."""
    check_room(size := math.prod(shape) * np.dtype(dtype).itemsize, advice)
    return np.frombuffer(shared_memory(size), dtype).reshape(shape) if size > _SHARED else np.empty(shape, dtype)
