"""A worker's copy of the functions and all that they capture. No job sees what an earlier one did to it."""

import contextlib
import gc
import importlib
import importlib.util
import os
import pickle
import sys
from types import FunctionType
from typing import Any

from tuner.runner.capture import caches, generators, torch_settings
from tuner.runner.capture.modules import PinnedModules, publish
from tuner.runner.capture.payload import PrivateCopy
from tuner.runner.capture.serializer import Functions, Script
from tuner.runner.capture.snapshot import Snapshot
from tuner.runner.capture.usercode import is_data, own_variables
from tuner.runner.workers.devices import usual_torch_threads

PAYLOAD_VARIABLE = "TUNER_PAYLOAD"  # in the environment, for spawned processes
COLLECT_AFTER = 2**28  # bytes of discarded copies; they are in cycles, and a collection takes a tenth of a second


def _raw_environment() -> dict[Any, Any]:
    """Comparing `os.environ` itself decodes every entry, which costs a tenth of a short job."""
    return os.environ._data  # type: ignore[attr-defined]


def _unpack(copy: PrivateCopy, script: Script) -> tuple[Functions, list[tuple[Any, str]], list[Any]]:
    """The functions, the variables of other modules that have been set, and the definitions that came by value."""
    unpickler = pickle.Unpickler(copy.rewound(), buffers=copy.buffers)
    functions, places = unpickler.load(), []
    while variables := unpickler.load():
        for owner, name, value in variables:
            setattr(owner, name, value)
            places.append((owner, name))
    publish(definitions := unpickler.load(), script.homes)
    return functions, places, definitions


def load_in_child(path: str) -> None:
    copy = PrivateCopy(path)
    script: Script = pickle.loads(copy.script)
    sys.meta_path.insert(0, PinnedModules(script.sources))
    torch_settings.apply(script.torch_settings)
    _unpack(copy, script)


class Captured:
    """Most jobs change nothing, so it is loaded again only after one that did."""

    functions: Functions

    def __init__(self, path: str) -> None:
        self._path, self._discarded = path, 0
        self._copy = PrivateCopy(path)
        self._script: Script = pickle.loads(self._copy.script)
        sys.meta_path.insert(0, modules := PinnedModules(self._script.sources))
        self._modules = modules
        for library in self._script.libraries:
            importlib.import_module(library)
        self._load()
        self._modules.watching = True
        # A spawned process imports the module that this spec names, where it would usually run the script.
        sys.modules["__main__"].__spec__ = importlib.util.find_spec(f"{__package__}.spawned_main")
        os.environ[PAYLOAD_VARIABLE] = path
        self._folder, self._environment = os.getcwd(), dict(os.environ)
        self._raw_environment = dict(_raw_environment())
        share = int(os.environ["OMP_NUM_THREADS"])  # of the cores, which the script may lower
        self._threads = min(share, self._script.torch_threads or usual_torch_threads())

    def _load(self) -> None:
        self.functions, self._places, definitions = _unpack(self._copy, self._script)
        functions = [value for value in definitions if isinstance(value, FunctionType)]
        self._globals = list({id(each.__globals__): each.__globals__ for each in functions}.values())
        owners = [*definitions, *(owner for owner, _ in self._places)]
        self._classes = {owner: own_variables(owner) for owner in owners if isinstance(owner, type)}
        self._closures = [(each, each.__closure__ or ()) for each in functions]
        self._snapshot = Snapshot(self._variables, self._copy.holds)

    def _variables(self) -> Any:
        return (
            self.functions,
            [{name: v for name, v in each.items() if not name.startswith("__")} for each in self._globals],
            [(f.__defaults__, f.__kwdefaults__, vars(f), cells) for f, cells in self._closures],
            [[v for name in own_variables(each) if is_data(v := vars(each)[name])] for each in self._classes],
            [getattr(owner, name) for owner, name in self._places],
        )

    def prepare(self, seed: int, repeat: bool) -> None:
        """Set the process up as the script had it. A repeat would learn nothing from the same random numbers."""
        torch_settings.apply(self._script.torch_settings)
        if (torch := sys.modules.get("torch")) and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        if self._script.sklearn_config and (sklearn := sys.modules.get("sklearn")):
            sklearn.set_config(**self._script.sklearn_config)
        generators.start_from({} if repeat else self._script.generators, seed)

    def reset(self) -> None:
        """Undo what a job has done."""
        os.chdir(self._folder)
        if _raw_environment() != self._raw_environment:
            os.environ.clear()
            os.environ.update(self._environment)
        forgotten = self._modules.forget_if_changed()
        written = self._copy.written()
        if not (written or forgotten or self._snapshot.changed()):
            return
        for kind, names in self._classes.items():  # loading a class again reuses it
            for name in set(own_variables(kind)) - set(names):
                with contextlib.suppress(AttributeError):
                    delattr(kind, name)
        caches.forget_effects()
        self._discarded += written + self._copy.pickled_bytes + len(self._copy) // 100
        self._copy = PrivateCopy(self._path)  # a cached result may still be a view of the old one
        self._load()
        if self._discarded > COLLECT_AFTER:
            self._discarded = 0
            gc.collect()
