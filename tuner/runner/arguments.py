"""Matching a function's arguments to a problem's names."""

import inspect
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

TRIAL = "trial"


class Arguments:
    """The names that a function takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.label = getattr(function, "__name__", type(function).__name__)
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.names = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in parameters):
            raise ValueError(f"{self.label} has positional-only arguments, but a tuned function is called by name")
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise ValueError(f"{self.label} must be a plain function that returns its metrics, with no yield or async")

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names

    def select(self, values: Mapping[str, Any], trial: object) -> dict[str, Any]:
        chosen = {name: value for name, value in values.items() if self.takes(name)}
        return chosen | {TRIAL: trial} if TRIAL in self.names else chosen

    def check(self, offered: Collection[str], needed: Collection[str] = (), conditional: Collection[str] = ()) -> None:
        """The function must take all of `needed`, and ask for nothing that is not always `offered`."""
        if TRIAL in offered:
            raise ValueError(f"{TRIAL!r} cannot be a parameter or an axis: it is the name of the running trial")
        for name in needed:
            if not self.takes(name):
                close = get_close_matches(name, [other for other in self.names if other not in offered], n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(self.names) or 'none'}"
                if not close and len(whole := [each for each in self.required if each not in (TRIAL, *offered)]) == 1:
                    hint += f". To get all parameters as one dict, write **{whole[0]}"
                raise ValueError(f"{self.label} has no argument {name!r}; {hint}")
        for name in self.required:
            if name not in offered and name != TRIAL:
                raise ValueError(
                    f"{self.label} needs {name!r}, which is not in the space and has no default. "
                    f"Give it one, or tune functools.partial({self.label}, {name}=...)"
                )
            if name in conditional:
                raise ValueError(f"{name!r} is left out when it is inactive, so give it a default in {self.label}")
