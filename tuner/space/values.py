"""Choices of any type as JSON, so that a store needs no pickles."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Named:
    """Stands for a stored choice, such as a class, when the program that defined it isn't running."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_json(value: Any) -> Any:
    """Plain values as they are; anything else as text that is the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if hasattr(value, "__qualname__"):
        return {"repr": f"{getattr(value, '__module__', '')}.{value.__qualname__}"}
    if isinstance(value, set | frozenset) and value:
        return {"repr": "{" + ", ".join(sorted(map(repr, value))) + "}"}
    return {"repr": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))}


def from_json(stored: Any) -> Any:
    """Literals such as tuples come back whole, and other objects as their name. No code runs."""
    if not isinstance(stored, dict) or "repr" not in stored:
        return stored
    try:
        return ast.literal_eval(stored["repr"])
    except (ValueError, SyntaxError):
        return Named(stored["repr"])
