"""Which reader a source needs."""

from __future__ import annotations

import os
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nas.data import cifar, idx, images, tables
from nas.data.records import LEFT_OUT, DataError, Examples, Options, Unlabelled, allocate
from tuner.sheets import SheetError

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FORMATS = "CIFAR batches, idx files, a folder of images for each class, .npz with x and y, or CSV"


def read_source(source: Any, options: Options) -> dict[str, Examples]:
    """The splits that the source has, by name."""
    try:
        return _read(source, options)
    except SheetError as error:
        raise DataError(str(error)) from None


def _read(source: Any, options: Options) -> dict[str, Examples]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        try:
            return _read_path(path, options)
        except (DataError, SheetError):
            raise
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
            raise DataError(f"{path} can't be read: {error}") from error
    if isinstance(source, Mapping):
        return _read_named_arrays(source, "the mapping")
    if tables.is_frame(source):
        return {"train": tables.read(source, options)}
    if isinstance(source, tuple | list) and len(source) == 2:
        x, y = source[0] if tables.is_frame(source[0]) else as_array(source[0]), as_array(source[1])
        is_table = tables.is_frame(x) or (x.ndim == 2 and x.dtype.kind in "OU")
        if options.like.columns if options.like else is_table:
            return {"train": tables.read(x, options, y)}
        return {"train": Examples(as_array(x), y)}
    if not hasattr(source, "shape") and (hasattr(source, "__getitem__") or hasattr(source, "__iter__")):
        return {"train": _read_dataset(source, options)}
    raise DataError(f"can't read a {type(source).__name__}: pass a path, a DataFrame, a pair (x, y) or a torch Dataset")


def as_array(values: Any) -> np.ndarray:
    try:
        return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)
    except (ValueError, TypeError) as error:
        raise DataError(f"the examples don't form one array: {error}") from None


def _read_path(path: Path, options: Options) -> dict[str, Examples]:
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if path.is_dir():
        return _read_folder(path, options)
    if path.suffix.lower() == ".npz":
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _read_named_arrays(arrays, str(path))
    if path.suffix.lower() in tables.SUFFIXES:
        return {"train": tables.read(path, options)}
    if path.name.endswith((".tar", ".tar.gz", ".tgz")):
        return cifar.read_cifar(path)
    if idx.is_idx_images(path):
        return {"train": idx.read_idx_pair(path)}
    raise DataError(f"{path} is in none of the formats that can be read: {_FORMATS}")


def _read_folder(folder: Path, options: Options) -> dict[str, Examples]:
    if cifar.holds_cifar(folder):
        return cifar.read_cifar(folder)
    if idx.idx_images(folder):
        return idx.read_idx_folder(folder)
    entries = images.visible(folder)
    subfolders = [path for path in entries if path.is_dir()]
    files = [path for path in entries if path.is_file() and path.suffix.lower() in (".npz", ".csv", ".tsv")]
    named: dict[str, Path] = {}
    for path in [*subfolders, *files]:
        if (split := _SPLIT_NAMES.get(path.stem.lower())) and named.setdefault(split, path) != path:
            raise DataError(f"{folder} has both {named[split].name} and {path.name}; name the one to read")
    if "train" in named:
        return _read_splits(named, options)
    if len(subfolders) == 1 and options.like is None and _is_wrapper(subfolders[0]):
        return _read_folder(subfolders[0], options)
    if subfolders:
        return {"train": images.read_image_folder(folder, options)}
    if len(files) == 1:
        return _read_path(files[0], options)
    found = ", ".join(path.name for path in entries[:5]) or "nothing"
    raise DataError(f"{folder} holds {found}; expected {_FORMATS}, alone or named train and test")


def _read_splits(paths: dict[str, Path], options: Options) -> dict[str, Examples]:
    """A competition's test table has no target, which shows what the target is."""
    if options.target is None and "test" in paths and paths["test"].suffix.lower() in tables.SUFFIXES:
        options = options._replace(test_header=tables.as_table(paths["test"]).header)
    train = only_split(_read_path(paths["train"], options), paths["train"])
    splits = {}
    for split, path in paths.items():
        try:
            splits[split] = (
                train if split == "train" else only_split(_read_path(path, options._replace(like=train)), path)
            )
        except Unlabelled:
            train = train._replace(notes=(*train.notes, f"{LEFT_OUT}: {path.name}, which has no labels."))
    return splits | {"train": train}


def _is_wrapper(folder: Path) -> bool:
    """As an archive or torchvision leaves around a data set."""
    return cifar.holds_cifar(folder) or bool(idx.idx_images(folder)) or any(map(Path.is_dir, images.visible(folder)))


def only_split(splits: dict[str, Examples], source: Any) -> Examples:
    if len(splits) > 1:
        raise DataError(f"{source} should hold one split, but has {' and '.join(splits)}")
    return next(iter(splits.values()))


def _read_named_arrays(arrays: Mapping[str, Any], source: str) -> dict[str, Examples]:
    keys = {str(key).lower(): key for key in arrays}
    names = as_array(arrays[keys["classes"]]).tolist() if "classes" in keys else None
    splits = {
        split: Examples(as_array(arrays[keys["x" + suffix]]), as_array(arrays[keys["y" + suffix]]), names)
        for suffix, split in [("", "train"), *((f"_{name}", split) for name, split in _SPLIT_NAMES.items())]
        if "x" + suffix in keys and "y" + suffix in keys
    }
    if "train" not in splits:
        raise DataError(f"{source} needs arrays x and y, or x_train and y_train; it has {', '.join(keys) or 'none'}")
    return splits


def _read_dataset(dataset: Any, options: Options) -> Examples:
    """Each item is read once, so a random transform is frozen at one draw."""
    indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    if hasattr(dataset, "batch_sampler"):
        raise DataError("pass the DataLoader's .dataset, not the loader")
    inputs: list[Any] = []
    labels = []
    for i, item in enumerate(map(dataset.__getitem__, range(len(dataset))) if indexed else dataset):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise DataError(f"item {i} of the dataset is not a pair (input, label)")
        inputs.append(item[0] if isinstance(item[0], Image.Image) else as_array(item[0]))
        labels.append(as_array(item[1]))
    if not inputs:
        raise DataError("the dataset is empty")
    y, names = as_array(labels), getattr(dataset, "classes", None)
    names = list(names) if names is not None else None
    if isinstance(inputs[0], Image.Image):
        return images.read_examples(inputs, y, options)._replace(names=names)
    arrays = list(map(np.asarray, inputs))
    x = allocate((len(arrays), *arrays[0].shape), arrays[0].dtype, "pass a Subset")
    for i, values in enumerate(arrays):
        if values.shape != x.shape[1:]:
            raise DataError(f"item {i} of the dataset has shape {values.shape}, and item 0 has {x.shape[1:]}")
        x[i] = values
    return Examples(x, y, names)
