"""From any source to checked, shuffled splits."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nas.data import images, labels, tables
from nas.data.columns import KINDS
from nas.data.records import Data, DataError, Examples, Options, Schema, Split, allocate
from nas.data.sources import as_array, only_split, read_source

MIN_EXAMPLES = 10
_BYTES_AT_ONCE = 2**22
# A fifth of small data, but no more than ranks networks well: 5,000 examples give an accuracy to about 0.6 points.
_VALIDATION_SHARE, _MAX_VALIDATION = 0.2, 5000


def load_data(
    source: Any,
    *,
    validation: Any = None,
    test: Any = None,
    limit: int | None = None,
    task: str | None = None,
    target: str | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    channels: str | None = None,
    image_size: int | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
) -> Data:
    """Read a data set into memory, as training, validation and test splits. Raises `DataError` if it can't be read.

    Args:
        source: A path (CIFAR or idx files, image folders, .npz, CSV), a DataFrame, a pair `(x, y)`, a dict of arrays,
            or a torch Dataset.
        validation: Another source, or a share or count of the examples to hold out. By default the source's own
            split, or else a fifth of the examples, up to 5,000.
        test: The same, but by default the source's own split or none.
        limit: Keep a class-proportional sample of this many examples, before any are held out.
        task: "classification" or "regression"; by default it follows from the labels.
        target: The table's column to predict.
        ignore: Columns to leave out.
        kinds: What columns are, by name: "number", "category", "date", "day-first date" or "month-first date".
        channels: "first" or "last", for image arrays whose shape leaves that open.
        image_size: The longer side that image files are resized to.
        skip_unreadable: Leave out damaged image files, which are otherwise an error.
        seed: Seeds the shuffle, and so the splits.
    """
    if isinstance(source, Data):
        return source
    for name, value, allowed in (
        ("task", task, ("classification", "regression")),
        ("channels", channels, ("first", "last")),
        *((f"the kind of {name!r}", kind, KINDS) for name, kind in (kinds or {}).items()),
    ):
        if value is not None and value not in allowed:
            raise DataError(f"{name} must be {' or '.join(map(repr, allowed))}, got {value!r}")
    for name, count in (("limit", limit), ("image_size", image_size)):
        if count is not None and count < 1:
            raise DataError(f"{name} must be positive, got {count}")
    options = Options(target, [ignore] if isinstance(ignore, str) else ignore, kinds or {}, image_size, skip_unreadable)
    read = read_source(source, options)
    if "train" not in read:
        raise DataError(f"{source} has no training split")
    held_out: dict[str, float | None] = {} if "validation" in read else {"validation": None}
    for name, given in (("validation", validation), ("test", test)):
        if isinstance(given, int | float):
            held_out[name] = given
        elif given is not None:
            read[name] = only_split(read_source(given, options._replace(like=read["train"])), name)
            held_out.pop(name, None)
    schema, splits = _encode(read, task, channels)
    if (target is not None and schema.target is None) or ((ignore or kinds) and not schema.columns):
        raise DataError("target, ignore and kinds name columns, which only a CSV file or a DataFrame has")
    if image_size is not None and image_size != max(schema.input_shape[1:], default=0):
        raise DataError(f"image_size resizes image files only, and this data is arrays of shape {schema.input_shape}")
    rows = _divide(splits["train"].y, schema, held_out, limit, np.random.default_rng(seed))
    splits |= _gathered(splits["train"], rows, read["train"].is_ours)
    notes = tuple(note for examples in read.values() for note in examples.notes)
    return Data(schema, splits["train"], splits["validation"], splits.get("test"), notes)


def new_inputs(inputs: Any, schema: Schema) -> np.ndarray:
    """What a model is asked about, as a `Split` would hold it."""
    inputs = Path(inputs).expanduser() if isinstance(inputs, str | os.PathLike) else inputs
    if schema.family == "cnn":
        if isinstance(inputs, Path | Image.Image):
            inputs = images.image_files(inputs) if isinstance(inputs, Path) and inputs.is_dir() else [inputs]
        if isinstance(inputs, list | tuple) and not inputs:
            raise DataError("there are no images to predict for")
        if isinstance(inputs, list | tuple) and isinstance(inputs[0], str | os.PathLike | Image.Image):
            sources = [each if isinstance(each, Image.Image) else Path(each) for each in inputs]
            inputs = images.read_images(sources, schema.input_shape, schema.white)
        channels, *sides = schema.input_shape
        x = as_array(inputs)
        x = x[None] if list(x.shape) in ([*sides, channels], [channels, *sides], sides) else x
    elif schema.columns:
        is_named = isinstance(inputs, Path) or tables.is_frame(inputs)
        x = tables.inputs_for(inputs if is_named else as_array(inputs), schema, warn=True)
    elif isinstance(inputs, Path):
        raise ValueError("the model was trained on arrays, so it knows no column names; pass an array")
    else:
        x = as_array(inputs)
    return _encode_inputs(x, schema, "the input")


def _encode_inputs(x: np.ndarray, schema: Schema, what: str, channels: str | None = None) -> np.ndarray:
    """Inputs as a `Split` holds them."""
    x = _numbers(x, what)
    if x.ndim > 2:
        x = images.channels_last(x, channels, schema.input_shape)
    if _shape(x) != schema.input_shape:
        raise DataError(f"{what} has examples of shape {_shape(x)}, but the training data has {schema.input_shape}")
    if x.ndim == 2:
        return x.astype(np.float32, copy=False)
    if x.dtype == np.uint8:
        return x
    # Floats that are in [0, 1] already are not divided again, though the training images were bytes.
    scale = 1.0 if x.dtype.kind == "f" and x.max(initial=0) <= 2 else schema.pixel_scale
    return np.divide(x, scale, dtype=np.float32)


def _shape(x: np.ndarray) -> tuple[int, ...]:
    return (x.shape[-1], *x.shape[1:-1])


def _numbers(x: np.ndarray, what: str) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        try:
            x = x.astype(np.float32, casting="unsafe" if x.dtype.kind in "OU" else "same_kind")
        except (ValueError, TypeError) as error:
            raise DataError(f"{what} must hold numbers ({error})") from None
    if not 1 <= x.ndim <= 4 or 0 in x.shape[1:]:
        raise DataError(f"{what} must be rows of features or a stack of images, got shape {x.shape}")
    if x.dtype.kind == "f":
        bad = np.abs(x) > np.finfo(np.float32).max if x.ndim <= 2 else ~np.isfinite(x)  # a table may have blanks
        if bad.any():
            raise DataError(f"example {np.argwhere(bad)[0, 0]} of {what} has a value that is not finite")
    return x[:, None] if x.ndim == 1 else x


def _encode(read: dict[str, Examples], task: str | None, channels: str | None) -> tuple[Schema, dict[str, Split]]:
    for name, examples in read.items():
        if examples.x.shape[:1] != examples.y.shape[:1] or not examples.y.size or not examples.y.ndim:
            raise DataError(
                f"the {name} split needs one label for each example, and at least one: "
                f"x has shape {examples.x.shape} and y has {examples.y.shape}"
            )
    train = read["train"]
    if len(train.y) < MIN_EXAMPLES:
        raise DataError(f"there are {len(train.y)} training examples, and at least {MIN_EXAMPLES} are needed")
    ys = {
        name: labels.plain_labels(examples._replace(names=train.names and (examples.names or train.names)), name, task)
        for name, examples in read.items()
    }
    x = _numbers(train.x, "the train split")
    schema = Schema(_shape(x), ys["train"][0].size, None, 1.0, train.columns, train.target, train.header, train.white)
    if x.ndim > 2:
        shape = _shape(images.channels_last(x, channels))
        schema = dataclasses.replace(schema, input_shape=shape, pixel_scale=images.pixel_scale(x))
    if classes := labels.find_classes(ys["train"], task, x.ndim > 2, train.names):
        schema = dataclasses.replace(schema, classes=classes, outputs=len(classes))
    splits = {}
    for name, y in ys.items():
        if y.shape[1:] != ys["train"].shape[1:]:
            raise DataError(f"the {name} labels have shape {y.shape}, unlike the training labels' {ys['train'].shape}")
        x = _encode_inputs(read[name].x, schema, f"the {name} split", channels)
        x = x if name == "train" or read[name].is_ours else np.array(x, order="C")
        splits[name] = Split(x, labels.encode_labels(y, classes, name))
    return schema, splits


def _divide(
    y: np.ndarray, schema: Schema, held_out: dict[str, Any], limit: int | None, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The rows of each split."""
    order = rng.permutation(len(y))
    if schema.classes is not None:
        order = order[_interleaved(y[order])]
    order = order[:limit]
    total, parts = len(order), {}
    for name, amount in held_out.items():
        if amount is None:
            amount = min(round(_VALIDATION_SHARE * total), _MAX_VALIDATION)
        count = round(amount * total if isinstance(amount, float) and amount < 1 else amount)
        if not 0 < count < len(order) - 1:
            raise DataError(f"{name}={amount} would hold out {count} of the {len(order)} examples left")
        parts[name], order = order[:count], order[count:]
    return {"train": order} | {name: parts[name] for name in ("validation", "test") if name in parts}


def _gathered(examples: Split, rows: dict[str, np.ndarray], in_place: bool) -> dict[str, Split]:
    """Views of one array."""
    (x, y), order = examples, np.concatenate(list(rows.values()))
    if in_place and len(order) == len(x):
        _permute(x, order)
    else:
        source, x = x, allocate((len(order), *x.shape[1:]), x.dtype, "pass a limit")
        for start in range(0, len(order), step := max(_BYTES_AT_ONCE // x[0].nbytes, 1)):
            rows_now = order[start : start + step]
            x[start : start + step] = source.take(rows_now, axis=0) if source.flags.c_contiguous else source[rows_now]
    ends = np.cumsum([len(each) for each in rows.values()])[:-1]
    return dict(zip(rows, map(Split, np.split(x, ends), np.split(y[order], ends))))


def _permute(x: np.ndarray, order: np.ndarray) -> None:
    """`x[:] = x[order]`, with room for one row."""
    sources = order.tolist()
    for first in range(len(x)):
        row, held = first, x[first].copy()
        while (source := sources[row]) != row:
            x[row] = held if source == first else x[source]
            sources[row], row = row, source


def _interleaved(y: np.ndarray) -> np.ndarray:
    """An order that spreads each class evenly from the first row to the last."""
    by_class, counts = np.argsort(y, kind="stable"), np.bincount(y)
    rank = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    return by_class[np.argsort((rank + 0.5) / np.repeat(counts, counts), kind="stable")]
