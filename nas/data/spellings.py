"""One category or label, however it is spelt."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.sheets import BLANKS, fold

_ALPHABET = 5  # letters in both cases; with this many, case is what tells them apart


def category_key(text: str) -> str:
    """pandas reads every word for a blank as NaN, so a file must not tell them apart either."""
    return "" if text.casefold() in BLANKS else fold(text)


def distinct(counts: Mapping[str, int], key: Callable[[str], str] = fold) -> tuple[str, ...]:
    """The commonest spelling of each, sorted. Case counts where it must mean something, as in AA, Aa and aa."""
    groups = defaultdict(list)
    for text in sorted(counts):
        groups[key(text)].append(text)
    letters = [name for name, texts in groups.items() if len(name) == 1 < len(texts)]
    apart = (
        letters if len(letters) >= _ALPHABET else list(groups.keys() - {""}) if len(groups.keys() - {""}) == 1 else []
    )
    kept = (texts if name in apart else [max(texts, key=counts.__getitem__)] for name, texts in groups.items())
    return tuple(sorted(text for texts in kept for text in texts))


def places(values: Sequence[Any], known: Sequence[Any]) -> np.ndarray:
    """Where each is among `known`, or -1: as written, or else in another spelling, or else by its value."""
    found = np.full(len(values), -1)
    for key in (str, fold, _value):
        place = {key(str(each)): i for i, each in reversed(list(enumerate(known)))}
        for i in np.flatnonzero(found < 0).tolist():
            found[i] = place.get(key(str(values[i])), -1)
    return found


def _value(text: str) -> Any:
    """What pandas may have made of it."""
    key = category_key(text)
    with contextlib.suppress(ValueError):
        return float({"true": 1, "false": 0}.get(key, key))
    return key
