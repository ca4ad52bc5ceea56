"""The idx files of MNIST and its relatives, plain or gzipped."""

from __future__ import annotations

import gzip
import math
import re
from pathlib import Path

import numpy as np

from nas.data.records import DataError, Examples

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IMAGES = re.compile(r"(?!\.)(.*)images([-._])idx\d([-._]\w+)?(\.gz)?")


def idx_images(folder: Path) -> list[Path]:
    """The image files in a folder. Where one lies beside its own archive, the unpacked one."""
    found = {path for path in folder.iterdir() if is_idx_images(path) and path.is_file()}
    return sorted(path for path in found if path.suffix != ".gz" or path.with_suffix("") not in found)


def is_idx_images(path: Path) -> bool:
    return _IMAGES.fullmatch(path.name) is not None


def read_idx_folder(folder: Path) -> dict[str, Examples]:
    files: dict[str, Path] = {}
    for path in idx_images(folder):
        split = "test" if re.search("t10k|test", path.name) else "train"
        if split in files:
            raise DataError(f"{files[split].name} and {path.name} in {folder} are both {split} images; name one file")
        files[split] = path
    return {split: read_idx_pair(path) for split, path in files.items()}


def read_idx_pair(images: Path) -> Examples:
    start = images.name.rpartition("images")[0] + "labels"
    labels = sorted(path for path in images.parent.iterdir() if path.name.startswith(start) and path.is_file())
    if not labels:
        raise DataError(f"{images} has no labels: no file beside it starts with {start!r}")
    return Examples(_read(images), _read(labels[0]))


def _read(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES:
        raise DataError(f"{path} is not an idx file")
    dtype, header = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = np.frombuffer(content[4:header], ">u4").tolist()
    if len(content) != header + math.prod(shape) * dtype.itemsize:
        raise DataError(f"{path} is cut short or damaged: its size does not match its shape, {shape}")
    return np.frombuffer(content, dtype, offset=header).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
