"""Packing users' functions, with the data that they capture, for processes that never import the user's script."""

import contextlib
import ctypes
import functools
import importlib.machinery
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from tuner.errors import TunerError
from tuner.runner.capture import caches, generators, torch_settings, usercode
from tuner.runner.capture.modules import Homes, Sources
from tuner.runner.capture.payload import Payload
from tuner.runner.capture.snapshot import ATOMS, CACHED_FUNCTION
from tuner.runner.capture.usercode import is_user_module, loaded, reachable, references
from tuner.runner.workers.devices import usual_torch_threads

Functions = Mapping[str, Callable[..., Any]]
LARGE = 4096  # bytes, a page; smaller arrays go in the pickle itself


@dataclass(frozen=True)
class Script:
    """What the script had set up in its process when the search began."""

    sources: Sources
    homes: Homes
    torch_settings: dict[str, Any]
    torch_threads: int | None  # if it has lowered them
    sklearn_config: dict[str, Any]
    generators: dict[str, Any]
    libraries: set[str]  # to import before the first job; a function's own import is too late to seed them


class Pickler(cloudpickle.Pickler):
    """`modules` go by value. With `buffers`, large arrays go there, and are not copied."""

    def __init__(self, file: Any, modules: set[str], buffers: list[memoryview] | None = None) -> None:
        super().__init__(file, buffer_callback=None if buffers is None else functools.partial(_divert, buffers))
        self.modules = modules
        self.definitions: list[Any] = []  # the functions and classes that went by value
        self.met: list[Any] = []  # all the user's functions and classes, by value or not
        self._maps = buffers is not None
        self._array, self._storage = loaded("numpy", "ndarray", "memmap"), loaded("torch", "TypedStorage")
        self._storages: dict[tuple[int, Any], _Storage] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, and tracebacks with it their source
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)  # such as torch.backends.cudnn
        if name := generators.global_name(value):
            return generators.global_generator, (name,)
        if isinstance(value, CACHED_FUNCTION | FunctionType | type) and is_user_module(value.__module__):
            self.met.append(value)
            if value.__module__ in self.modules or "<" in value.__qualname__:  # no worker could look its name up
                self.definitions.append(value)
                if isinstance(value, CACHED_FUNCTION):
                    return caches.cached, (id(value), value.__wrapped__, value.cache_parameters())
        if self._maps and type(value) in self._array and value.nbytes >= LARGE and not value.dtype.hasobject:
            flat, order = (value.T, "F") if value.flags.f_contiguous else (value, "C")
            contents = pickle.PickleBuffer(flat.ravel().view("uint8").data)
            return _array, (contents, value.dtype, value.shape, order)
        if self._maps and isinstance(value, self._storage):
            untyped, dtype = value._untyped_storage, value.dtype
            if untyped.device.type == "cpu" and untyped.nbytes() >= LARGE:  # its views go on sharing it
                return _typed, (self._storages.setdefault((untyped.data_ptr(), dtype), _Storage(untyped)), dtype)
        return super().reducer_override(value)


def _divert(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    if (contents := buffer.raw()).nbytes >= LARGE:
        buffers.append(contents)
    return contents.nbytes < LARGE


def _array(contents: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    import numpy as np

    return np.frombuffer(contents, dtype).reshape(shape, order=order)


class _Storage:
    def __init__(self, untyped: Any) -> None:
        self._contents: Any = (ctypes.c_ubyte * untyped.nbytes()).from_address(untyped.data_ptr())
        self._contents.owner = untyped

    def __reduce__(self) -> Any:
        return _untyped, (pickle.PickleBuffer(self._contents),)


def _untyped(contents: Any) -> Any:
    import torch

    return torch.frombuffer(contents, dtype=torch.uint8).untyped_storage()


def _typed(untyped: Any, dtype: Any) -> Any:
    import torch

    return torch.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


class Serializer:
    """Pickles the modules that define the functions by value, so that a worker neither needs nor reruns them.

    A worker imports the user's other modules, and then gets the values that their variables have here.
    """

    def __init__(self, functions: Functions) -> None:
        homes = (
            next((value.__module__ for _, value in reachable(root) if isinstance(value, FunctionType)), "__main__")
            for root in functions.values()
        )
        self._modules = {"__main__", *(name for name in homes if name in sys.modules and is_user_module(name))}
        try:
            self.payload = self._pack(functions)
        except Exception as error:
            raise TunerError(
                f"{self._culprit(functions)} cannot be sent to a worker process ({error}). "
                "Create it inside the function instead."
            ) from error

    def _pack(self, functions: Functions) -> Payload:
        """Its first part is a stream of pickles: the functions, lists of variables up to an empty one, definitions."""
        file, buffers = io.BytesIO(), list[memoryview]()
        with _by_value(self._modules):
            pickler = Pickler(file, self._modules, buffers)
            pickler.dump(dict(functions))
            code, seen = dict[int, Any](), set[tuple[int, str]]()
            while True:
                code |= {id(v): v for root in pickler.met if id(root) not in code for _, v in reachable(root)}
                places = {(id(o), name): o for v in code.values() for o, name in usercode.variables_read_by(v)}
                new = [(owner, name) for (key, name), owner in places.items() if (key, name) not in seen]
                seen |= places.keys()
                variables = [(o, name, getattr(o, name)) for o, name in new if self._is_imported(o)]
                pickler.dump(variables := [each for each in variables if self._can_pickle(each)])
                if not variables:
                    break
            pickler.dump(sorted(pickler.definitions, key=_owns_its_name))
        return [file.getvalue(), pickle.dumps(_script(list(code.values()), self._modules)), *buffers]

    def _is_imported(self, owner: Any) -> bool:
        if isinstance(owner, ModuleType):
            return owner.__name__ not in self._modules
        return owner.__module__ not in self._modules and "<" not in owner.__qualname__

    def dumps(self, params: dict[str, Any]) -> bytes:
        if ATOMS.issuperset(map(type, params.values())):  # as most are; setting cloudpickle up takes far longer
            return pickle.dumps(params)
        file = io.BytesIO()
        with _by_value(self._modules):
            Pickler(file, self._modules).dump(params)
        return file.getvalue()

    def _culprit(self, functions: Functions) -> str:
        for task, root in functions.items():
            for name, value in reachable(root):
                if name and not name.startswith("__") and not callable(value) and not self._can_pickle(value):
                    return f"{name!r}, a {type(value).__name__} that the {task!r} function uses,"
            for name, value in references(root).items():
                if not self._can_pickle(value):
                    return f"{name!r}, which the {task!r} function uses,"
        return "something that the function uses"

    def _can_pickle(self, value: Any) -> bool:
        try:
            with _by_value(self._modules):
                Pickler(io.BytesIO(), self._modules, []).dump(value)
        except Exception:
            return False
        return True


def _owns_its_name(definition: Any) -> bool:
    """A decorated function shares its name with its wrapper, and a notebook may define a name twice."""
    return getattr(sys.modules.get(definition.__module__), definition.__qualname__, None) is definition


def _home(module: ModuleType) -> tuple[dict[str, Any], list[str]]:
    location = {name: value for name, value in vars(module).items() if name in ("__file__", "__package__")}
    if hasattr(module, "__path__"):
        location["__path__"] = list(module.__path__)
    return location, usercode.own_variables(module)


def _script(code: list[Any], by_value: set[str]) -> Script:
    functions = [value for value in code if usercode.is_user_function(value)]
    loaded = {
        name: vars(module).get("__file__", "") for name, module in sys.modules.copy().items() if _is_plain(module)
    }
    files = {name: Path(file) for name, file in loaded.items() if usercode.is_user_file(name, file)}
    files |= {name: file for function in functions for name, file in usercode.files_imported_by(function)}
    sources = {name: (str(file), file.read_bytes()) for name, file in files.items() if file.is_file()}
    imports = {name.partition(".")[0] for function in functions for name in usercode.operands(function, "IMPORT_NAME")}
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    threads = threads if threads and threads < usual_torch_threads() else None  # a cluster's machines have their own
    config = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}
    seeded = generators.seeded_states()
    libraries = (imports & {"numpy", "torch"}) | (seeded.keys() & {"numpy"})  # torch takes a second to import
    homes = {name: _home(sys.modules[name]) for name in by_value}
    return Script(sources, homes, torch_settings.changed_settings(), threads, config, seeded, libraries)


def _is_plain(module: Any) -> bool:
    """Loaded straight from its source, which a worker can do as well."""
    loader = getattr(vars(module).get("__spec__"), "loader", None) if type(module) is ModuleType else None
    return type(loader) is importlib.machinery.SourceFileLoader


@contextlib.contextmanager
def _by_value(names: set[str]) -> Iterator[None]:
    new = names - {"__main__"} - cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name in new:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield
