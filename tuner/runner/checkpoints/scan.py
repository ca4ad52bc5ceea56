"""All the state that can be reached from a training loop's variables, as named entries."""

import functools
import inspect
import io
import itertools
import math
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import GeneratorType, SimpleNamespace
from typing import Any

from tuner.runner.capture import generators
from tuner.runner.capture.bytecode import accesses
from tuner.runner.capture.snapshot import bytes_of, local_part
from tuner.runner.capture.usercode import is_user_function, is_user_module, loaded, variables_of
from tuner.runner.checkpoints.values import encode

ATOMS = {str, int, float, bool, type(None)}
SAMPLE = 1024  # values of an array or a list; enough, since training changes most of them
MOST_ITEMS = 64  # objects of one collection; a longer one is data
MOST_PLAIN = 100_000  # values in a list or dict that is saved with the checkpoint
REFILLABLE = {list, deque, set, dict, defaultdict, OrderedDict, Counter}
Setter = Callable[[Any], object] | None


@dataclass
class Entry:
    digest: str
    value: Any
    set: Setter = None  # takes its value from `saved`, decoded
    is_bulk: bool = False  # weights or data, which the set-up must make the same each time
    is_kept: bool = False

    def saved(self) -> list[Any]:
        """Its value in a list, if it can be saved and set again."""
        if generators.is_generator(self.value):
            return [generators.state_of(self.value)]
        if not self.set:
            return []
        value = self.value
        if _is_array(value):
            value = value.tolist()
        elif type(value) in REFILLABLE:
            value = dict(value) if isinstance(value, dict) else list(value)
        try:
            return [encode(value)]
        except TypeError:
            return []


class StateScan:
    """It looks into containers, the user's objects, torch modules, loaders, estimators and what holds a generator."""

    def __init__(
        self,
        kept: Mapping[str, Any],
        variables: Mapping[str, Any],
        scratch: str = "\0",
        assign: Callable[[str, Any], object] | None = None,
    ) -> None:
        """`assign` gives one of the variables a new value."""
        self.entries: dict[str, Entry] = {}
        self.unknowable: list[str] = []  # state that can be neither compared nor set
        self.opaque_models: list[str] = []  # a library's, such as a booster, whose state can't be seen
        self.seen: dict[int, Any] = {}
        self._paths: dict[int, str] = {}
        self._scratch, self._torch = scratch, sys.modules.get("torch")
        self._kept = True
        for name, value in kept.items():
            self._visit(f"trial.keep({name})", value, None)
        self._kept = False
        for name, value in variables.items():
            self._visit(name, value, assign and functools.partial(assign, name))

    def _add(self, path: str, digest: str, value: Any, setter: Setter = None, is_bulk: bool = False) -> None:
        self.entries[path] = Entry(digest, value, setter, is_bulk, self._kept)

    def _visit(self, path: str, value: Any, setter: Setter) -> None:
        if is_atom(value):
            if not (isinstance(value, str) and self._scratch in value):  # that folder differs from job to job
                self._add(path, _digest(value), value, setter)
            return
        is_code = isinstance(value, type) or inspect.isroutine(value)
        if is_code and path not in self.entries:  # a loop may switch to another loss function
            self._add(path, getattr(value, "__qualname__", ""), value)
        if id(value) in self.seen or inspect.ismodule(value):
            if id(value) in self._paths and path not in self.entries:  # `previous = weights` is state too
                self._add(path, f"the same as {self._paths[id(value)]}", value)
            return
        self.seen[id(value)] = value
        if not (is_code or isinstance(value, tuple)):
            self._paths[id(value)] = path
        if generators.is_generator(value):
            self._add(path, _digest(generators.state_of(value)), value, functools.partial(generators.set_state, value))
        elif _is_array(value):
            setter = functools.partial(_overwrite, value) if _is_small(value) and not self._kept else None
            self._add(path, _digest(value), value, setter, is_bulk=True)
        elif isinstance(value, loaded("pandas", "DataFrame", "Series")):
            sample = value.iloc[:: value.size // SAMPLE | 1].to_numpy()
            self._add(path, f"{value.shape} {_digest(sample)}", value, is_bulk=True)
        elif isinstance(value, list | dict | tuple | set | frozenset | deque):
            self._visit_collection(path, value)
        elif isinstance(value, functools.partial):
            self._visit_items(path, enumerate([value.func, *value.args, *value.keywords.values()]), None)
        elif inspect.ismethod(value):
            self._visit_items(path, enumerate([value.__self__, value.__func__]), None)
        elif inspect.isfunction(value):
            self._visit_function(value)
        elif isinstance(value, type):
            for member in vars(value).values() if is_user_module(value.__module__) else ():
                if inspect.isfunction(member):
                    self._visit(path, member, None)
        else:
            self._visit_object(path, value)

    def _visit_collection(self, path: str, value: Any) -> None:
        if _is_plain(value) and self._scratch not in repr(_sample(value)):
            setter = (
                functools.partial(_refill, value) if type(value) in REFILLABLE and len(value) < MOST_PLAIN else None
            )
            self._add(
                path, _digest(value), value, setter, is_bulk=not isinstance(value, dict) and len(value) > MOST_ITEMS
            )
        elif isinstance(value, set | frozenset):
            self._add(path, str(len(value)), value)
        else:
            self._add(path, str(len(value)), value)
            items = value.items() if isinstance(value, dict) else enumerate(value)
            self._visit_items(path, itertools.islice(items, MOST_ITEMS), getattr(value, "__setitem__", None))

    def _visit_items(self, path: str, items: Any, assign: Any) -> None:
        for index, (key, item) in enumerate(items):
            label = repr(key) if is_atom(key) else index
            self._visit(f"{path}[{label}]", item, assign and functools.partial(assign, key))

    def _visit_function(self, function: Any) -> None:
        if not is_user_function(function):
            self._visit(function.__name__, getattr(function, "__wrapped__", ()), None)
            return
        variables, cells = variables_of(function), dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for name in sorted({access[0] for access in accesses(function.__code__)} & variables.keys()):
            if name in cells:
                setter: Setter = functools.partial(setattr, cells[name], "cell_contents")
            else:
                setter = functools.partial(function.__globals__.__setitem__, name)
            self._visit(f"{name} in {function.__qualname__}", variables[name], setter)

    def _visit_object(self, path: str, value: Any) -> None:
        kind, torch = type(value), self._torch
        if hasattr(kind, "state_dict") or (self._kept and hasattr(value, "state_dict")):
            self._add(path, _digest(value.state_dict()), value, is_bulk=True)
        elif is_drawn_from(value):
            self.unknowable.append(f"the iterator {path}")
        elif path not in self.entries:  # so that it is seen to take the place of None
            self._add(path, kind.__name__, value)
        if torch and isinstance(value, torch.nn.Module):
            self._visit_module(path, value)
            return
        of_torch = kind.__module__.startswith("torch.utils.data")
        if of_torch and getattr(value, "persistent_workers", False):
            self.unknowable.append(f"the persistent workers of {path}")
        is_data = torch and isinstance(value, torch.utils.data.Dataset | torch.utils.data.Sampler)
        is_estimator = hasattr(kind, "partial_fit") or (hasattr(kind, "fit") and hasattr(kind, "get_params"))
        attributes = getattr(value, "__dict__", {})
        is_random = any(map(generators.is_generator, attributes.values()))  # a sampler, or an augmentation
        if is_estimator:
            before = len(self.opaque_models)
            self._visit_attributes(path, value, attributes)
            del self.opaque_models[before:]  # its own attributes show whether its trees have been restored
        elif of_torch or is_data or is_random or is_user_module(kind.__module__) or kind is SimpleNamespace:
            self._visit_attributes(path, value, attributes)
        elif hasattr(kind, "predict"):
            self.opaque_models.append(path)

    def _visit_module(self, path: str, model: Any) -> None:
        for name, module in model.named_modules(prefix=path):
            self.seen[id(module)] = module
            self.seen |= {id(buffer): buffer for buffer in module.buffers(recurse=False)}
            for own, parameter in module.named_parameters(recurse=False):
                self.seen[id(parameter)] = parameter
                self._visit(f"{name}.{own}.requires_grad", parameter.requires_grad, parameter.requires_grad_)
            is_users = is_user_module(type(module).__module__)  # a library's private attributes are its caches
            names = [each for each in vars(module) if each not in _module_internals()]
            self._visit_attributes(name, module, [each for each in names if is_users or not each.startswith("_")])

    def _visit_attributes(self, path: str, value: Any, names: Any) -> None:
        for name in list(names):
            self._visit(f"{path}.{name}", vars(value)[name], functools.partial(vars(value).__setitem__, name))
        self._visit(path, type(value), None)


@functools.cache
def _module_internals() -> set[str]:
    return set(vars(sys.modules["torch"].nn.Module())) - {"training"}


def is_drawn_from(value: Any) -> bool:
    """An iterator, other than a file or the one that is running us, which is that of `trial.steps`."""
    is_running = isinstance(value, GeneratorType) and value.gi_running
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase) and not is_running


def _refill(collection: Any, contents: Any) -> None:
    collection.clear()
    collection.extend(contents) if isinstance(collection, list | deque) else collection.update(contents)


def _is_small(array: Any) -> bool:
    """Such as a metric's counts. Writing to a view, or to a weight, could change more than the array."""
    if math.prod(array.shape) > SAMPLE:
        return False
    if hasattr(array, "flat"):
        return array.base is None and array.flags.writeable and array.dtype.kind in "biuf"
    return _is_dense(array) and array._base is None and not (array.requires_grad or array.is_inference())


def _is_dense(tensor: Any) -> bool:
    return tensor.layout == sys.modules["torch"].strided and not (tensor.is_quantized or tensor.is_meta)


def _overwrite(array: Any, values: Any) -> None:
    array[...] = values if hasattr(array, "flat") else array.new_tensor(values)


def _is_array(value: Any) -> bool:
    return isinstance(value, loaded("numpy", "ndarray") + loaded("torch", "Tensor"))


def is_atom(value: Any) -> bool:
    return type(value) in ATOMS or isinstance(value, (str, int, float, *loaded("numpy", "generic")))


def _sample(collection: Any) -> list[Any]:
    if isinstance(collection, deque):
        collection = list(collection)
    if isinstance(collection, list | tuple):
        return [*collection[:: len(collection) // SAMPLE + 1], *collection[-1:]]
    return list(itertools.islice(collection.items() if isinstance(collection, dict) else collection, SAMPLE))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain(_sample(value.keys())) and _is_plain(_sample(value.values()))
    if isinstance(value, list | tuple | deque) or (isinstance(value, set) and len(value) <= SAMPLE):
        return set(map(type, sample := _sample(value))) <= ATOMS or all(map(_is_plain, sample))
    return is_atom(value)


def _digest(value: Any) -> str:
    """The same after a save and a load, which may change a container's kind or a tensor's device."""
    if is_atom(value):
        return repr(value.item() if hasattr(value, "item") else value)[:200]
    if _is_array(value):
        text = f"{tuple(value.shape)} {zlib.crc32(_values_of(value))}"
    elif isinstance(value, Mapping):
        text = repr(sorted((_digest(key), _digest(item)) for key, item in itertools.islice(value.items(), 8 * SAMPLE)))
    elif isinstance(value, set):
        text = repr(sorted(map(_digest, value)))
    elif isinstance(value, list | tuple | deque):
        sample = _sample(value)
        text = f"{len(value)} {sample if set(map(type, sample)) <= ATOMS else list(map(_digest, sample))}"
    else:
        text = ""
    return f"{zlib.crc32(text.encode()):x}"


def _values_of(array: Any) -> bytes:
    array = local_part(array)
    stride = math.prod(array.shape) // SAMPLE | 1  # odd, so as not to keep to one column
    if hasattr(array, "flat"):
        sample = array.flat[::stride]
        return _digest(sample.tolist()).encode() if array.dtype.hasobject else sample.tobytes()
    if not _is_dense(array):
        return b""
    return bytes_of(array.detach().reshape(-1)[::stride]).tobytes()
