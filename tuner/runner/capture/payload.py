"""Captured data in memory that all workers on a machine share, and that none of them can change for another job."""

import contextlib
import ctypes
import mmap
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Payload = list[bytes | memoryview]  # the pickled functions, the pickled state of the script, then large arrays
ALIGNMENT = 64  # bytes, as torch aligns its own tensors
PRESENT, SWAPPED = 0b100, 0b010  # the top bits in the kernel's pagemap; a third bit marks the file's own pages
INDEX_BYTES = 8  # at the file's end, which say where the list of its parts begins
PAGEMAP = "/proc/self/pagemap"


def _new_file(folder: Path | None) -> tuple[int, str, Callable[[], None]]:
    """Its descriptor, its path, and what removes it. On Linux it has no name, so not even a kill leaves it behind."""
    descriptor, path = (os.memfd_create("tuner"), "") if hasattr(os, "memfd_create") else tempfile.mkstemp(dir=folder)
    if sys.platform == "linux":
        if path:  # some builds of Python can't make a file in memory
            os.unlink(path)
        return descriptor, f"/proc/{os.getpid()}/fd/{descriptor}", partial(os.close, descriptor)

    def remove() -> None:
        os.close(descriptor)
        with contextlib.suppress(OSError):  # on Windows, while another process has it open
            os.unlink(path)

    return descriptor, path, remove


_shared: weakref.WeakKeyDictionary[mmap.mmap, str] = weakref.WeakKeyDictionary()


def shared_memory(size: int) -> mmap.mmap:
    """Memory that a payload refers to, instead of copying it. It must not be written to while a search runs."""
    descriptor, path, remove = _new_file(None)
    try:  # or a full disk would show only as a crash, when the memory is written to
        os.posix_fallocate(descriptor, 0, size) if hasattr(os, "posix_fallocate") else os.ftruncate(descriptor, size)
    except OSError:
        remove()
        raise
    memory = mmap.mmap(descriptor, size)
    weakref.finalize(memory, remove)
    _shared[memory] = path
    return memory


def _address(memory: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _shared_span(part: bytes | memoryview) -> tuple[int, int, str] | None:
    for memory, path in list(_shared.items()) if isinstance(part, memoryview) and not part.readonly else ():
        if 0 <= (start := _address(part) - _address(memory)) < len(memory):
            return start, start + len(part), path
    return None


class SharedPayload:
    """A payload in a file that lasts as long as this object."""

    def __init__(self, payload: Payload, scratch: Path | None = None) -> None:
        descriptor, self.path, remove = _new_file(scratch)
        self.close = weakref.finalize(self, remove)
        spans = []
        with open(descriptor, "wb", closefd=False) as file:
            for part in payload:
                file.write(bytes(-file.tell() % ALIGNMENT))
                spans.append(_shared_span(part) or (file.tell(), file.tell() + file.write(part), self.path))
            index = file.tell()
            file.write(pickle.dumps(spans) + index.to_bytes(INDEX_BYTES))


class PrivateCopy:
    """Copy-on-write maps of a payload: they cost memory only where they are written to."""

    def __init__(self, path: str) -> None:
        self._own = _PrivateMap(path)
        spans = pickle.loads(self._own.map[int.from_bytes(self._own.map[-INDEX_BYTES:]) :])
        self._maps = {file: self._own if file == path else _PrivateMap(file) for file in {span[2] for span in spans}}
        self.pickled_bytes = spans[0][1]
        _, self.script, *self.buffers = (memoryview(self._maps[file].map)[start:end] for start, end, file in spans)

    def __len__(self) -> int:
        return sum(map(len, self._maps.values()))

    def rewound(self) -> Any:
        """As a file, from which to read the functions."""
        self._own.map.seek(0)
        return self._own.map

    def holds(self, pointer: int) -> bool:
        return any(each.holds(pointer) for each in self._maps.values())

    def written(self) -> int:
        """How many bytes have been copied because a job wrote to them."""
        return sum(each.written() for each in self._maps.values()) if self.buffers else 0


class _PrivateMap:
    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            self.map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._first = _address(self.map)
        self._has_pagemap = os.access(PAGEMAP, os.R_OK)
        self._faults = 0

    def __len__(self) -> int:
        return len(self.map)

    def holds(self, pointer: int) -> bool:
        return self._first <= pointer < self._first + len(self)

    def written(self) -> int:
        import numpy as np

        if not self._has_pagemap:
            return (
                0 if np.array_equal(np.frombuffer(self.map, np.uint8), np.memmap(self._path, mode="r")) else len(self)
            )
        if _page_faults() == self._faults:  # the first write to a page is always a fault
            return 0
        with open(PAGEMAP, "rb", buffering=0) as file:
            file.seek(8 * (self._first // mmap.PAGESIZE))
            pages = np.frombuffer(file.read(8 * -(-len(self) // mmap.PAGESIZE)), np.uint64)
        flags = pages >> np.uint64(61)
        own = np.count_nonzero(flags == PRESENT) + np.count_nonzero(flags == SWAPPED)
        self._faults = -1 if own else _page_faults()
        return int(own) * mmap.PAGESIZE


def _page_faults() -> int:
    import resource

    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt
