"""CIFAR-10 and CIFAR-100 in their official python and binary layouts, unpacked or as the downloaded archive."""

from __future__ import annotations

import io
import pickle
import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nas.data.records import DataError, Examples

_PIXELS = 3 * 32 * 32
_TRAIN = re.compile(r"(data_batch_\d+|train)(\.bin)?")
_TEST = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")


def holds_cifar(folder: Path) -> bool:
    return any(_TRAIN.fullmatch(path.name) and path.is_file() for path in folder.iterdir())


def read_cifar(path: Path) -> dict[str, Examples]:
    files = _read_files(path)
    names = next((_class_names(name, content) for name, content in files.items() if _NAMES.fullmatch(name)), None)
    splits = {}
    for split, pattern in (("train", _TRAIN), ("test", _TEST)):
        batches = [_batch(name, files[name]) for name in sorted(files) if pattern.fullmatch(name)]
        if batches:
            x, y = map(np.concatenate, zip(*batches))
            splits[split] = Examples(x.reshape(-1, 3, 32, 32), y, names)
    if "train" not in splits:
        raise DataError(f"{path} holds no CIFAR batches; unpack it and name the folder")
    return splits


def _read_files(path: Path) -> dict[str, bytes]:
    def wanted(name: str) -> bool:
        return any(pattern.fullmatch(name) for pattern in (_TRAIN, _TEST, _NAMES))

    if path.is_dir():
        return {file.name: file.read_bytes() for file in path.iterdir() if wanted(file.name) and file.is_file()}
    with tarfile.open(path) as archive:
        return {
            name: file.read()
            for member in archive
            if wanted(name := PurePosixPath(member.name).name) and (file := archive.extractfile(member))
        }


def _batch(name: str, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label, then the fine one
        if len(content) % (label_bytes + _PIXELS):
            raise DataError(f"{name} is cut short: its size is not a multiple of {label_bytes + _PIXELS} bytes")
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXELS)
        return records[:, label_bytes:], records[:, label_bytes - 1].astype(int)
    batch = _unpickle(name, content)
    x, y = np.asarray(batch.get("data")), np.asarray(batch.get("labels", batch.get("fine_labels")))
    if x.ndim != 2 or x.shape[1] != _PIXELS or y.shape != x.shape[:1]:
        raise DataError(f"{name} is not a CIFAR batch: it needs 'data' of {_PIXELS} bytes a row, and a label for each")
    return x, y


def _class_names(name: str, content: bytes) -> list[str] | None:
    if name.endswith(".txt"):
        return content.decode().split()
    meta = _unpickle(name, content)
    return [_text(label) for label in meta.get("label_names", meta.get("fine_label_names", []))] or None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _unpickle(name: str, content: bytes) -> dict[str, Any]:
    try:
        return {
            _text(key): value for key, value in _PlainUnpickler(io.BytesIO(content), encoding="bytes").load().items()
        }
    except Exception as error:  # a damaged pickle can raise almost anything
        raise DataError(f"{name} is not a CIFAR batch: {error}") from None


class _Dtype:
    """Stands in for numpy.dtype, and admits integers only."""

    def __init__(self, code: Any, *_: Any) -> None:
        if not re.fullmatch(r"[iu][1248]", _text(code)):
            raise ValueError(f"it holds an array of type {_text(code)}")
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


def _from_buffer(buffer: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


class _Array:
    """Stands in for numpy's array constructor, whose own unpickling trusts its input."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, fortran, buffer = state
        self.values = _from_buffer(buffer, dtype, shape, "F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


class _PlainUnpickler(pickle.Unpickler):
    """Reads lists, dicts, text and integer arrays. No name in the file is ever imported."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        stand_ins = {"_reconstruct": _Array, "ndarray": _Array, "dtype": _Dtype, "_frombuffer": _from_buffer}
        if package == "numpy" and name in stand_ins:
            return stand_ins[name]
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return _latin1
        raise ValueError(f"it asks for {module}.{name}, and only plain data is read")
