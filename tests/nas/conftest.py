import json
from pathlib import Path

import numpy as np
import pytest
import torch

import nas

EVERY_KIND = (
    "ip @12, conv3-hs 8, max-pool3, inv3-se 8, conv3 16, max-pool, dw3, conv1 16, se, inv5-se-hs 16 x40, "
    "basic3 16 x8, bottle3 24 /2 x8, conv1-hs 16, fc-hs 16, softmax, op"
)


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
def hooks():
    """Two classes that are each other's mirror images, anywhere and in either contrast, so that their means agree."""
    rng, hook = np.random.default_rng(0), np.zeros((12, 12))
    hook[:5, 0] = hook[4, :4] = 80
    x = np.array([np.roll(hook, rng.integers(8, size=2), (0, 1)) * rng.choice([-1, 1]) for _ in range(400)])
    x[1::2] = x[1::2, :, ::-1]
    return (128 + x + rng.normal(0, 5, x.shape)).astype(np.uint8), np.arange(400) % 2


@pytest.fixture(scope="session")
def reshaped():
    """CNNs with every kind of layer beyond NASBOT's."""
    rng, found = np.random.default_rng(0), [nas.Architecture.from_text(EVERY_KIND)]
    for operator in nas.SHAPE_OPERATORS * 2 + nas.OPERATORS:
        found.append(nas.mutate(found[rng.integers(len(found))], rng, operator))
    return found


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Threads that wait for each other crawl when other tests share the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def table():
    """A curved target far from the origin, on inputs of very different scales."""
    z = np.random.default_rng(0).normal(size=(600, 3))
    return z * [1, 1e3, 1e-3] + [0, 5e4, 0], 1000 + 50 * (z[:, 0] * z[:, 1] + z[:, 2])
