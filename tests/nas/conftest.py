import json
from pathlib import Path

import numpy as np
import pytest

import nas


@pytest.fixture(scope="session")
def reference():
    return json.loads((Path(__file__).parent / "otmann_reference.json").read_text())


@pytest.fixture(scope="session", params=["cnn", "mlp"])
def family(request):
    return request.param


@pytest.fixture(scope="session")
def networks(reference, family):
    return [nas.Architecture.from_dict(entry) for entry in reference[family]["architectures"]]


@pytest.fixture(scope="session")
def mutants(networks):
    """Narrow networks, with branches, skips and several decision layers."""
    rng = np.random.default_rng(0)
    found = [a for a in networks if max(filter(None, a.units)) <= 128]
    for _ in range(60):
        found.append(nas.mutate(found[rng.integers(len(found))], rng))
    return found


@pytest.fixture(scope="session")
def renumbered():
    def renumber(architecture, rng):
        order = rng.permutation(len(architecture))
        number, data = np.argsort(order), architecture.to_dict()
        shuffled = {name: [data[name][u] for u in order] for name in ("labels", "units", "strides")}
        return nas.Architecture.from_dict(shuffled | {"edges": number[data["edges"]]})

    return renumber


@pytest.fixture(scope="session")
def stripes():
    """Noisy 12 x 12 colour images with level or upright stripes."""
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    wave = 60 * np.sin(1.5 * np.arange(12) + rng.uniform(0, 2 * np.pi, (200, 1)))
    pattern = np.where(y[:, None, None], wave[:, :, None], wave[:, None, :])
    x = (120 + pattern[..., None] + rng.normal(0, 20, (200, 12, 12, 3))).clip(0, 255).astype(np.uint8)
    return x, np.array(["level", "upright"])[y]


@pytest.fixture(scope="session")
def table():
    """A curved target far from the origin, on inputs of very different scales."""
    z = np.random.default_rng(0).normal(size=(600, 3))
    return z * [1, 1e3, 1e-3] + [0, 5e4, 0], 1000 + 50 * (z[:, 0] * z[:, 1] + z[:, 2])
