"""A digest of each piece of code and each value that a function's score may depend on."""

import argparse
import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any

from tuner.runner.capture import usercode
from tuner.runner.capture.bytecode import Access, accesses, code_objects, instructions, without_printing
from tuner.runner.fingerprint import source
from tuner.runner.fingerprint.hashing import Hasher, digest_of

PYDANTIC_FIELDS = "__pydantic_fields__", "__fields__"  # a model's defaults are there, and not in its `__init__`
DEFAULTS = "default", "default_factory"


class Parts:
    """`digests` is by name, to say what has changed. `supplied` are arguments whose defaults are never used.

    `texts` has the strings met on the way, any of which may name a file. With `every_option`, the options of a
    parsed command line count even if no code here names them.
    """

    def __init__(self, root: Any, label: str, supplied: Collection[str] = (), every_option: bool = False) -> None:
        self.digests: dict[str, str] = {}
        self.texts: set[str] = set()
        self._root, self._label, self._supplied = root, label, supplied
        self._queue: list[tuple[str, Any]] = []
        self._names: dict[int, str] = {}
        self._taken: Counter[str] = Counter()
        self._hashed: dict[int, tuple[Any, str]] = {}
        self._under_name: dict[str, dict[str, None]] = defaultdict(dict)  # two modules may share a name
        self._mentioned: set[str] = set()
        self._options: list[tuple[str, argparse.Namespace]] = []
        self._every_option, self._adding = every_option, label
        self._add(label, root)
        self._add_options()
        for name, value in self._queue:  # it grows meanwhile
            if isinstance(value, FunctionType):
                self._add_function(name, value)
            elif isinstance(value, ModuleType):
                self._add_module(name, value)
            else:
                self._add_class(name, value)
            if value is self._queue[-1][1]:
                self._add_options()

    def _add(self, name: str, value: Any) -> None:
        self._adding = name
        if id(value) not in self._hashed:
            self._hashed[id(value)] = value, Hasher(self._stand_in, self.texts).digest(value)
        self._under_name[name][self._hashed[id(value)][1]] = None
        self.digests[name] = digest_of("".join(self._under_name[name]).encode())

    def _add_options(self) -> None:
        """A parsed command line also has the options of the search itself, so only those that code names count."""
        for name, options in self._options:  # it grows meanwhile
            for option, value in sorted(vars(options).items()):
                if self._every_option or self._mentioned & {option, "vars", "__dict__"}:
                    self._add(f"{name}.{option}", value)

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, argparse.Namespace):
            self._options.append((self._adding, value))
            return "options"
        if isinstance(value, ModuleType | type):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if not usercode.is_user_module(home) or (home not in sys.modules and isinstance(value, ModuleType)):
                return home if isinstance(value, ModuleType) else None
        elif not isinstance(value, FunctionType):  # a cache, a compiler or a tuned function
            return ["wrapping", value.__wrapped__]
        elif not usercode.is_user_function(value) and not self._is_made_here(value):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) not in self._names:
            name = getattr(value, "__qualname__", value.__name__)
            name = value.__code__.co_qualname if isinstance(value, FunctionType) else name
            name = self._label if value is self._root else name.rpartition("<locals>.")[2]
            self._taken[name] += 1
            self._names[id(value)] = name if self._taken[name] == 1 else f"{name} ({self._taken[name]})"
            self._queue.append((self._names[id(value)], value))
        return self._names[id(value)]

    def _is_made_here(self, function: FunctionType) -> bool:
        """By a library's decorator or factory, from what the user gave it."""
        return bool(function.__code__.co_flags & inspect.CO_NESTED) and (
            usercode.is_user_module(function.__module__) or "<locals>" in function.__qualname__
        )

    def _add_function(self, name: str, function: FunctionType) -> None:
        code, variables = function.__code__, usercode.variables_of(function)
        if not usercode.is_user_function(function):
            self._add(name, [code.co_qualname, [variables.get(each) for each in code.co_freevars]])
            return
        text, bare = _bare(function)
        self._add(f"the code of {name}", digest_of(text.encode()))
        for inner in code_objects(bare):
            constants = (each if isinstance(each, tuple) else [each] for each in inner.co_consts)
            texts = {text for each in constants for text in each if isinstance(text, str)}
            self.texts |= texts
            self._mentioned |= {*inner.co_names, *texts}
        arguments = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(arguments), reversed(function.__defaults__ or ()))) | (
            function.__kwdefaults__ or {}
        )
        for argument, default in defaults.items():
            if function is not self._root or argument not in self._supplied:
                self._add(f"the default of {argument} in {name}", default)
        for access in sorted(accesses(bare), key=repr):
            if access[0] in variables and (bare is not code or access[0] in _unprinted(code)):
                variable, value = _resolved(access, variables[access[0]])
                self._add_variable(f"{variable} in {name}" if access[0] in code.co_freevars else variable, value)
        for attribute, value in vars(function).items():
            if not attribute.startswith("__"):
                self._add(f"{name}.{attribute}", value)
        for module, file in usercode.files_imported_by(function):
            self._add(module, digest_of(source.bare_file(file)))

    def _add_variable(self, name: str, value: Any) -> None:
        if not isinstance(value, ModuleType) or usercode.is_user_module(value.__name__):
            self._add(name, value)

    def _add_class(self, name: str, kind: type) -> None:
        self._add(name, [*kind.__bases__])
        for attribute, value in sorted(vars(kind).items()):
            value = value.func if hasattr(value, "attrname") else value  # a cached property
            is_method = isinstance(value, FunctionType | staticmethod | classmethod)
            is_internal = attribute.startswith(("__", "_abc_")) and (
                not is_method or attribute.startswith("__annotate")
            )
            if attribute in PYDANTIC_FIELDS and isinstance(value, dict):
                self._add(name, {key: [getattr(each, part, None) for part in DEFAULTS] for key, each in value.items()})
            if not is_internal and not inspect.ismemberdescriptor(value) and attribute not in ("__repr__", "__str__"):
                self._add(f"{name}.{attribute}", value)

    def _add_module(self, name: str, module: ModuleType) -> None:
        """One that is used whole, as by `getattr(models, kind)`."""
        for attribute in sorted(usercode.own_variables(module)):
            self._add_variable(f"{name}.{attribute}", vars(module)[attribute])


def _bare(function: FunctionType, callers: tuple[FunctionType, ...] = ()) -> tuple[str, Any]:
    def is_silent(name: str) -> bool:
        helper: Any = usercode.variables_of(function).get(name)
        if not usercode.is_user_function(helper) or helper in callers or len(callers) > 1:
            return False
        return source.does_nothing(_bare(helper, (*callers, function))[0])

    code = function.__code__
    return source.bare_function(code, is_silent) or (source.bare_bytecode(code), code)


def _unprinted(code: Any) -> set[Any]:
    steps = (step for inner in code_objects(code) for step in without_printing(instructions(inner)))
    return {step.argval for step in steps if isinstance(step.argval, str)}


def _resolved(access: Access, value: Any) -> tuple[str, Any]:
    """As far in as can be read without running any code."""
    name = access[0]
    for step in access[1:]:
        if isinstance(value, ModuleType) and not usercode.is_user_module(value.__name__):
            break
        if isinstance(step, str) and not callable(value) and step in getattr(value, "__dict__", ()):
            name, value = f"{name}.{step}", vars(value)[step]
        elif isinstance(step, tuple) and type(value) is dict and isinstance(step[0], str) and step[0] in value:
            name, value = f"{name}[{step[0]!r}]", value[step[0]]
        else:
            break
    return name, value
