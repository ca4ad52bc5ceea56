"""Random generators, as plain values that JSON can hold: those of Python, NumPy and torch, global or not."""

import importlib
import random
import sys
from array import array
from types import SimpleNamespace
from typing import Any

from tuner.runner.capture.usercode import loaded


def is_generator(value: Any) -> bool:
    kinds = (random.Random, *loaded("numpy.random", "RandomState", "Generator"), *loaded("torch", "Generator"))
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, array("I", words).tobytes().hex(), gauss
    if isinstance(generator, loaded("numpy.random", "RandomState")):
        return _plain(generator.get_state(legacy=False))
    if isinstance(generator, loaded("numpy.random", "Generator")):
        return _plain(generator.bit_generator.state)
    return generator.get_state().numpy().tobytes().hex()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(array("I", bytes.fromhex(state[1]))), state[2]))
    elif isinstance(generator, loaded("numpy.random", "RandomState")):
        generator.set_state(state)
    elif isinstance(generator, loaded("numpy.random", "Generator")):
        generator.bit_generator.state = state
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def global_generators() -> dict[str, Any]:
    """Those behind `random.random()` and, where they are loaded, `np.random.rand()` and `torch.rand()`."""
    found = {"random": random.random.__self__}  # type: ignore[attr-defined]
    if numpy := sys.modules.get("numpy"):
        found["numpy"] = numpy.random.rand.__self__
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator
        if torch.cuda.is_initialized():
            found["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        if torch.mps.is_available():
            mps = torch.mps
            found["mps"] = SimpleNamespace(
                get_state=mps.get_rng_state, set_state=mps.set_rng_state, manual_seed=mps.manual_seed
            )
    return found


def global_name(value: Any) -> str | None:
    """`from random import shuffle` captures the global generator itself, which must not become a copy."""
    if not is_generator(value):
        return None
    return next((name for name, generator in global_generators().items() if generator is value), None)


def global_generator(name: str) -> Any:
    library = importlib.import_module("torch" if name == "cuda" else name)
    if name == "cuda":
        library.cuda.init()
    return global_generators()[name]


def seeded_states() -> dict[str, Any]:
    """Of the global generators that this process has seeded. Python's can't tell, so it goes with the others."""
    import numpy as np

    torch = sys.modules.get("torch")
    seeded = {
        "numpy": np.random.mtrand.get_bit_generator().seed_seq is None,  # `np.random.seed` drops it
        "torch": torch is not None and torch.initial_seed() < 2**32,  # torch's own seeds have 64 bits
    }
    seeded["random"] = any(seeded.values())
    return {name: state_of(generator) for name, generator in global_generators().items() if seeded.get(name)}


def start_from(states: dict[str, Any], seed: int) -> None:
    """Set the global generators to `states`, and seed those that it lacks. A GPU's takes the seed of torch's."""
    generators = global_generators()
    for name, generator in generators.items():
        if name in states:
            set_state(generator, states[name])
        elif name in ("random", "numpy"):
            generator.seed(seed)
        else:
            generator.manual_seed(generators["torch"].initial_seed() if name != "torch" else seed)
