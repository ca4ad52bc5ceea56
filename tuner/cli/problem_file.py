"""problem.toml: a study, or a design, written down without code."""

from __future__ import annotations

import inspect
import os
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tuner.methods import method_from
from tuner.space import AtLeast, AtMost, Choice, Fidelity, Float, Int, Limit, Problem, Space
from tuner.space.dimensions import dimension_from
from tuner.space.problem import listed

MAX_BYTES = 2**22  # thousands of parameters, each with hundreds of choices
_AS_WRITTEN = ("minimize", "maximize", "tasks", "depends", "method", "budget", "seed", "repeats", "pause")
_KEYS = ("space", "fidelity", "constraints", "goals", "models", *_AS_WRITTEN)
_DIMENSIONS = {"float": Float, "int": Int, "choice": Choice}
_LIMITS = {"at_most": AtMost, "at_least": AtLeast}


def read_problem(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keyword arguments of `tuner.Study`, `space` among them. Goals become its `method`.

    Raises ValueError, naming the file and the entry, for anything that is unknown or malformed.
    """
    with _within(os.fspath(path)):
        written = _parse(Path(path))
        _require_known(written, _KEYS)
        if not written.get("space"):
            raise ValueError('there are no parameters; add a table such as [space.x] with type = "float", low and high')
        _require_flags(written, "pause")
        if not isinstance(written.get("repeats", 0), int):
            raise ValueError(f"repeats must be true, false or a number, without quotes, not {written['repeats']!r}")
        _refuse_quoted_numbers(written, "budget", "seed")
        options = {key: written[key] for key in _AS_WRITTEN if key in written}
        options["space"] = _tables(written, "space", _dimension)
        options["fidelity"] = _tables(written, "fidelity", lambda entry: _made(Fidelity, entry))
        options["constraints"] = _tables(written, "constraints", _limit)
        for key in ("tasks", "depends"):
            if not isinstance(written.get(key, {}), dict):
                raise ValueError(f'{key} must be a table of lists, such as [{key}] with measure = ["size"]')
        if "goals" in written or "models" in written:
            options |= _design(written)
        parts = {key: options[key] for key in inspect.signature(Problem).parameters if key in options}
        method_from(options.get("method", "auto")).check(Problem(Space(options["space"]), **parts))
    return options


def _parse(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("a TOML file must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"this is not valid TOML: {error}") from None


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{place}: {error}") from None


def _require_known(entry: Mapping[str, Any], known: Collection[str]) -> None:
    for key in entry:
        if key not in known:
            if close := get_close_matches(key.lower(), known, n=1, cutoff=0.7):
                hint = f"did you mean {close[0]!r}?"
            elif key in _AS_WRITTEN:
                hint = "it belongs at the top of the file, above the first [table]"
            else:
                hint = f"the keys here are {', '.join(known)}"
            raise ValueError(f"unknown key {key!r}; {hint}")


def _require_flags(entry: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if not isinstance(entry.get(key, False), bool):  # the text "false" would count as true
            raise ValueError(f"{key} must be true or false, without quotes, not {entry[key]!r}")


def _refuse_quoted_numbers(entry: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        for value in entry[key] if isinstance(entry.get(key), list) else [entry.get(key)]:
            if isinstance(value, str):
                raise ValueError(f"{key} must be written as a number, without quotes, not {value!r}")


def _require_arguments(kind: Callable[..., Any], entry: Mapping[str, Any], *further: str) -> None:
    parameters = inspect.signature(kind).parameters
    _require_known(entry, [*further, *parameters])
    _require_flags(entry, "log", "resumable")
    _refuse_quoted_numbers(entry, "low", "high", "step", "levels")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in entry:
            raise ValueError(f"{name} is missing")


def _made(kind: Callable[..., Any], entry: Mapping[str, Any]) -> Any:
    _require_arguments(kind, entry)
    return kind(**entry)


def _tables(written: Mapping[str, Any], key: str, make: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    section, made = written.get(key, {}), dict[str, Any]()
    if not isinstance(section, dict):
        raise ValueError(f"{key} must hold tables, such as [{key}.name]")
    for name, entry in section.items():
        if not isinstance(entry, dict):
            raise ValueError(f"{key}.{name} must be a table, [{key}.{name}], not {entry!r}")
        if key == "space" and "type" not in entry and entry and all(isinstance(e, dict) for e in entry.values()):
            made |= _tables({key: {f"{name}.{inner}": each for inner, each in entry.items()}}, key, make)
            continue
        with _within(f"[{key}.{name}]"):
            made[name] = make(entry)
    return made


def _kind(entry: Mapping[str, Any], kinds: Mapping[str, Any]) -> Any:
    if not isinstance(kind := entry.get("type"), str) or kind not in kinds:
        raise ValueError(f"type must be one of {', '.join(kinds)}" + (f", not {kind!r}" if "type" in entry else ""))
    return kinds[kind]


def _dimension(entry: dict[str, Any]) -> Any:
    _require_arguments(_kind(entry, _DIMENSIONS), entry, "type")
    if not isinstance(entry.get("choices", []), list):
        raise ValueError(f"choices must be a list in square brackets, not {entry['choices']!r}")
    return dimension_from(entry)


def _limit(entry: dict[str, Any]) -> Limit:
    _require_known(entry, _LIMITS)
    if len(entry) != 1:
        raise ValueError("give either at_most or at_least")
    _refuse_quoted_numbers(entry, *_LIMITS)
    ((key, value),) = entry.items()
    return _LIMITS[key](value)


def _design(written: Mapping[str, Any]) -> dict[str, Any]:
    from tuner import design

    kinds = {"learn": design.Learn, "level_set": design.LevelSet, "density": design.Density}
    kinds |= {"minimize": design.Minimize, "maximize": design.Maximize}
    entries = written.get("goals")
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("write each goal under its own [[goals]], in double brackets; [models] needs at least one")
    if "method" in written:
        raise ValueError("method can't be given with [[goals]], which are served by posterior sampling")
    terms = [kinds[key](name) for key in ("minimize", "maximize") for name in listed(written.get(key))]
    for number, entry in enumerate(entries, 1):
        with _within(f"goal {number}"):
            if "prior" in entry or entry.get("type") in ("estimate", "penalty"):
                raise ValueError("priors, laws and penalties are code: use tuner.design from Python")
            terms.append(_made(_kind(entry, kinds), {key: value for key, value in entry.items() if key != "type"}))
    models = _tables(written, "models", lambda entry: _made(design.GaussianProcess, entry))
    method = design.MPS(sum(terms[1:], terms[0]), models)
    return {"method": method, **method.metrics()}
