"""The file that holds the objects named in `trial.keep`. Reading it runs no code."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from tuner.errors import TunerError
from tuner.runner.capture.snapshot import dense_parts, local_part
from tuner.runner.capture.usercode import loaded

STATE_FILE = "kept.pt"


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


def _allow_numpy() -> Any:
    """Schedulers and optimisers often hold NumPy numbers, which torch's safe reader refuses by default."""
    import numpy as np
    import torch

    builders = [np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0], np.ndarray, np.dtype]
    dtypes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
    new = {*builders, *dtypes} - set(torch.serialization.get_safe_globals())  # leaving removes whatever we name
    return torch.serialization.safe_globals(list(new))  # type: ignore[arg-type]


def save_state(folder: Path, objects: Mapping[str, Stateful]) -> None:
    import torch

    random = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        random["cuda"] = torch.cuda.get_rng_state()
    with open(folder / STATE_FILE, "wb") as file:
        torch.save({"objects": {name: kept.state_dict() for name, kept in objects.items()}, "random": random}, file)
    with _allow_numpy():
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(folder / STATE_FILE)
    if unsafe:
        raise TunerError(
            f"a state_dict given to trial.keep holds {', '.join(unsafe)}, which cannot be loaded without running "
            "code. Keep tensors, arrays and plain values, or write your own files in trial.checkpoint_dir."
        )


def load_state(folder: Path, objects: Mapping[str, Stateful], *, random: bool = False) -> None:
    """With `random`, torch's generators are set too: a checkpoint of format 1 has them nowhere else."""
    import torch

    if not (folder / STATE_FILE).exists():
        raise TunerError(f"{folder} holds no kept objects: the function did not call trial.keep")
    with _allow_numpy():
        state = torch.load(folder / STATE_FILE, map_location="cpu", weights_only=True)
    if missing := objects.keys() - state["objects"].keys():
        raise TunerError(f"{folder} holds {sorted(state['objects'])}, not {sorted(missing)}")
    for name, kept in objects.items():
        kept.load_state_dict(state["objects"][name])
    if random:
        torch.set_rng_state(state["random"]["cpu"])
        if "cuda" in state["random"] and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["random"]["cuda"])


def non_finite(objects: Mapping[str, Stateful]) -> set[str]:
    """The entries of their states that hold NaN or an infinity. An optimiser's moments may, beside a sound model."""
    optimiser = loaded("torch.optim", "Optimizer")
    states = {name: kept.state_dict() for name, kept in objects.items() if not isinstance(kept, optimiser)}
    return {path for name, state in states.items() for path in _non_finite(name, state)}


def _non_finite(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(value, Mapping) or not isinstance(item, float):  # a list of numbers is a history
                yield from _non_finite(f"{path}.{key}", item)
    elif not _is_finite(value):
        yield path


def _is_finite(value: Any) -> bool:
    value = local_part(value)
    if isinstance(value, loaded("numpy", "ndarray", "floating")):
        return value.dtype.kind != "f" or bool((abs(value) < math.inf).all())
    if isinstance(value, loaded("torch", "Tensor")) and value.is_floating_point():
        return math.isfinite(value.sum()) or bool(dense_parts(value)[-1].isfinite().all())  # a sum may overflow
    return not isinstance(value, float) or math.isfinite(value)


def restore(checkpoint: str | Path | None, /, **objects: Stateful) -> None:
    """Load a trial's kept objects, in place: `restore(result.checkpoint(), model=model)`.

    Args:
        checkpoint: A checkpoint's folder.
        **objects: Objects with `load_state_dict`, by the names that `trial.keep` gave them.
    """
    if checkpoint is None:
        raise TunerError("there is no checkpoint to restore")
    load_state(Path(checkpoint), objects)
