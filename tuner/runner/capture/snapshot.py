"""Noticing whether a job has changed some objects, in far less time than it takes to load them again."""

import ctypes
import functools
import io
import pickle
import zlib
from collections import OrderedDict
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from tuner.runner.capture.generators import global_name
from tuner.runner.capture.usercode import loaded

BULK = 256  # items; a longer collection of plain values is compared with a copy, which is faster than pickling it
ATOMS = {str, bytes, int, float, bool, complex, type(None)}
CACHED_FUNCTION = type(functools.cache(len))


class Snapshot:
    """Objects are unchanged if they pickle as before. `is_mapped` tells arrays whose contents the caller watches."""

    def __init__(self, objects: Callable[[], Any], is_mapped: Callable[[int], bool] = lambda _: False) -> None:
        self._objects, self._is_mapped = objects, is_mapped
        self._bulk: dict[int, tuple[Any, Any]] = {}
        self._pickled(self._adopt)
        # Pickling also makes temporary lists. Only those that are met again are the objects' own.
        candidates, self._bulk = self._bulk, {}
        self._before = self._pickled(lambda value: self._confirm(value, candidates))

    def changed(self) -> bool:
        try:
            now = self._pickled(self._known if self._bulk else None)
            return now != self._before or not all(_same(*pair) for pair in self._bulk.values())
        except Exception:  # something new in them can't be pickled or compared
            return True

    def _pickled(self, persistent_id: Callable[[Any], int | None] | None) -> bytes:
        file = io.BytesIO()
        pickler = _Pickler(file, self._is_mapped)
        if persistent_id:
            pickler.persistent_id = persistent_id  # type: ignore[method-assign, assignment]
        pickler.dump(self._objects())
        return file.getvalue()

    def _known(self, value: Any) -> int | None:
        return id(value) if id(value) in self._bulk else None

    def _confirm(self, value: Any, candidates: dict[int, tuple[Any, Any]]) -> int | None:
        if id(value) in candidates:
            self._bulk[id(value)] = candidates[id(value)]
        return self._known(value)

    def _adopt(self, value: Any) -> int | None:
        is_objects = _is_array(value) and value.dtype == object
        size = value.size if is_objects else len(value) if type(value) in (list, tuple, dict, set, str, bytes) else 0
        if size >= BULK and id(value) not in self._bulk and (copy := _plain_copy(value)) is not None:
            self._bulk[id(value)] = value, copy
        return self._known(value)


def _plain_copy(value: Any) -> Any:
    """New containers round the same atoms; None if there is anything else."""
    kind = type(value)
    if kind in (str, bytes):
        return value
    if _is_array(value):
        return value.copy() if value.dtype == object and set(map(type, value.flat)) <= ATOMS else None
    if kind not in (list, tuple, dict, set):
        return None
    items = value.values() if kind is dict else value
    if set(map(type, items)) <= ATOMS:
        return kind(value)
    copies = []
    for item in items:
        if type(item) not in ATOMS and (_is_array(item) or (item := _plain_copy(item)) is None):
            return None
        copies.append(item)
    return dict(zip(value, copies)) if kind is dict else kind(copies)


def _same(value: Any, copy: Any) -> bool:
    if _is_array(value):
        # The copy keeps the objects alive, so equal addresses mean the same objects.
        return value.shape == copy.shape and (_addresses(value) == _addresses(copy)).all()
    return value is copy or value == copy


def _is_array(value: Any) -> bool:
    return type(value) in loaded("numpy", "ndarray")


def _addresses(objects: Any) -> Any:
    import numpy as np

    interface = {"typestr": np.dtype(np.uintp).str, "descr": [("", np.dtype(np.uintp).str)]}
    return np.asarray(SimpleNamespace(__array_interface__=objects.__array_interface__ | interface, owner=objects))


def local_part(array: Any) -> Any:
    """Of a tensor that is sharded over a trial's ranks; anything else whole."""
    return array.to_local() if hasattr(array, "to_local") else array


def dense_parts(tensor: Any) -> list[Any]:
    """A sparse tensor's indices and values, since it may not fit in memory when dense; any other tensor alone."""
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor).detach()
    if "sparse" not in str(tensor.layout):
        return [tensor.to_dense()]
    tensor = tensor.to_sparse().coalesce()
    return [tensor.indices(), tensor.values()]


def bytes_of(tensor: Any) -> Any:
    """As a NumPy array, for any dtype."""
    import torch

    flat = tensor.cpu().reshape(-1)
    return (
        (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8).numpy()
    )


def _is_own(is_mapped: Callable[[int], bool], buffer: pickle.PickleBuffer) -> bool:
    """False leaves a mapped buffer, such as Arrow's, out of the pickle."""
    import numpy as np

    return not is_mapped(np.frombuffer(buffer.raw(), np.uint8).ctypes.data)


class _Pickler(pickle.Pickler):
    """Its output is only ever compared, never loaded."""

    dispatch_table = dict(cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

    def __init__(self, file: io.BytesIO, is_mapped: Callable[[int], bool]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL, buffer_callback=functools.partial(_is_own, is_mapped))
        self._is_mapped = is_mapped
        self._array, self._tensor = loaded("numpy", "ndarray"), loaded("torch", "Tensor")

    def reducer_override(self, value: Any) -> Any:
        if value is tuple or type(value) is OrderedDict:  # a torch module has a dozen
            return NotImplemented
        if isinstance(value, FunctionType | type | ModuleType | CACHED_FUNCTION) or global_name(value):
            return tuple, (id(value),)
        if type(value) in self._array and not value.dtype.hasobject:
            pointer = value.__array_interface__["data"][0]
            contents = (pointer, value.strides) if self._is_mapped(pointer) else zlib.crc32(value.tobytes())
            return tuple, (contents, value.shape, value.dtype.str, value.flags.writeable)
        if isinstance(value, self._tensor):
            return tuple, self._of_tensor(value)
        return NotImplemented

    def _of_tensor(self, tensor: Any) -> tuple[Any, ...]:
        import torch

        if tensor.layout != torch.strided or tensor.device.type != "cpu":
            contents: Any = [zlib.crc32(bytes_of(part)) for part in dense_parts(tensor)]
        elif self._is_mapped(pointer := (storage := tensor.untyped_storage()).data_ptr()):
            contents = pointer
        else:
            contents = zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(pointer)) if pointer else 0
        layout = tuple(tensor.shape), tensor.stride() if tensor.layout == torch.strided else (), str(tensor.dtype)
        training = tensor.requires_grad, tensor.is_leaf and tensor.grad is None, bool(tensor._backward_hooks)
        return contents, layout, training, vars(tensor)
