"""Matching a function's arguments to a problem's names."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

TRIAL = "trial"
CONFIG_NAMES = ("config", "cfg", "conf", "params", "hparams", "hyperparameters", "args", "options", "settings")


class Fixed(dict[str, Any]):
    """The values from `args=` that a dict or a dataclass argument starts from."""


class Arguments:
    """The names that a function takes. "opt.lr" goes into its argument `opt`, and what is left into its config."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.label = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        parameters = inspect.signature(function).parameters.values()
        self._named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self.names = list(self._named)
        self.required = [p.name for p in self._named.values() if p.default is p.empty]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._classes = _dataclasses_of(inspect.unwrap(getattr(function, "func", function)))
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in parameters):
            raise ValueError(f"{self.label} has positional-only arguments, but a tuned function is called by name")
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise ValueError(f"{self.label} must be a plain function that returns its metrics, with no yield or async")

    def takes(self, name: str) -> bool:
        """As a keyword."""
        return self.takes_any or name in self.names

    def config(self, offered: Collection[str]) -> str | None:
        """The argument that gets the values which no other takes."""
        heads = {name.partition(".")[0] for name in offered}
        for name, parameter in self._named.items():
            is_open = name not in heads and (name in self.required or isinstance(parameter.default, Fixed))
            if is_open and not self.takes_any and (name in CONFIG_NAMES or name in self._classes):
                return name
        return None

    def path(self, name: str, config: str | None) -> list[str]:
        """The argument that gets a value, then the keys within it. Empty if it is not taken."""
        path = name.split(".")
        if path[0] not in self.names:
            path = [name] if self.takes_any else [config, *path] if config else []
        kind = self._classes.get(path[0]) if path else None
        for key in path[1:]:
            if kind and key not in (field.name for field in dataclasses.fields(kind)):
                return []
            kind = kind and _dataclasses_of(kind).get(key)
        return path

    def select(self, values: Mapping[str, Any], trial: object) -> dict[str, Any]:
        config = self.config(values)
        starts = {name: p.default for name, p in self._named.items() if isinstance(p.default, Fixed)}
        chosen = _copied(Fixed({config: Fixed()} if config else {}) | starts)
        for name, value in values.items():
            _put(chosen, self.path(name, config), value)
        chosen = {name: _built(value, self._classes.get(name)) for name, value in chosen.items()}
        return chosen | {TRIAL: trial} if TRIAL in self.names else chosen

    def given(self, args: Mapping[str, Any], offered: Collection[str]) -> "Arguments":
        """With those of `args` that it takes bound to it."""
        config, bound = self.config([*offered, *args]), Fixed()
        for name, value in args.items():
            _put(bound, self.path(name, config), value)
        for path in (self.path(name, config) for name in offered):
            branch = bound
            for key in path[:-1]:  # a dict of fixed values, which is to get tuned ones too
                if isinstance(branch.get(key), dict):
                    branch[key] = Fixed(branch[key])
                branch = branch.get(key, Fixed())
        return Arguments(functools.partial(self.function, **bound)) if bound else self

    def check(self, offered: Collection[str], needed: Collection[str] = (), conditional: Collection[str] = ()) -> None:
        """The function must take all of `needed`, and have a default for what may be left out."""
        if TRIAL in offered:
            raise ValueError(f"{TRIAL!r} cannot be a parameter or an axis: it is the name of the running trial")
        config = self.config(offered)
        for name in needed:
            if not self.path(name, config):
                kind = self._classes.get(name.partition(".")[0]) or self._classes.get(config or "")
                names = [field.name for field in dataclasses.fields(kind)] if kind else self.names
                close = get_close_matches(name.rpartition(".")[2], [n for n in names if n not in offered], n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(names) or 'none'}"
                raise ValueError(f"{kind.__name__ if kind else self.label} has no argument {name!r}; {hint}")
        for name in self.required:
            if name in conditional:
                raise ValueError(f"{name!r} is left out when it is inactive, so give it a default in {self.label}")

    def check_supplied(self, offered: Collection[str]) -> None:
        supplied = {TRIAL, self.config(offered), *(name.partition(".")[0] for name in offered)}
        for name in self.required:
            if name not in supplied:
                raise ValueError(
                    f"{self.label} needs {name!r}, which is not in the space and has no default. "
                    f"Pass it to run, as in args={{{name!r}: ...}}"
                )


def _dataclasses_of(owner: Any) -> dict[str, Any]:
    """The arguments or fields that are annotated as dataclasses."""
    hints = {}
    with suppress(NameError, TypeError):  # an annotation names something that only a type checker imports
        hints = typing.get_type_hints(owner)
    return {name: kind for name, kind in hints.items() if isinstance(kind, type) and dataclasses.is_dataclass(kind)}


def _put(tree: Fixed, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        tree = tree.setdefault(key, Fixed())
    tree.update(dict.fromkeys(path[-1:], value))


def _copied(tree: Mapping[str, Any]) -> Any:
    return Fixed({key: _copied(value) if isinstance(value, Fixed) else value for key, value in tree.items()})


def _built(value: Any, kind: Any) -> Any:
    if not isinstance(value, Fixed):
        return value
    classes = _dataclasses_of(kind) if kind else {}
    return (kind or dict)(**{key: _built(item, classes.get(key)) for key, item in value.items()})
