import numpy as np
import pytest

import nas


def data_of(*shape):
    return nas.load_data((np.zeros((60, *shape), np.uint8), np.arange(60) % 3))


def test_the_published_pool(reference, family):
    pool = nas.published_pool(family)
    assert len(set(pool)) == 10 and {a.family for a in pool} == {family}
    if family == "cnn":
        assert pool[1] == nas.Architecture.from_dict(reference["cnn"]["architectures"][6])


@pytest.mark.parametrize("shape", [(5,), (1, 1), (28, 28), (7, 90, 3), (224, 224, 3)])
def test_a_starting_pool_suits_any_data(shape):
    data = data_of(*shape)
    pool = nas.starting_pool(data, 1e7)
    assert len(pool) >= 6
    assert all(a.classifies and a.family == data.schema.family for a in pool)


def test_the_pool_follows_the_budget_and_the_limits(monkeypatch):
    data = nas.load_data((np.zeros((5000, 32, 32), np.uint8), np.arange(5000) % 10))

    def sizes(pool):
        return [nas.count_flops(a, (1, 32, 32), 10) for a in pool]

    for flops in (5e6, 5e7):
        assert 0.6 * flops < sizes(nas.starting_pool(data, flops))[0] <= flops
    assert max(sizes(nas.starting_pool(data, 5e7, fits=lambda a: sizes([a])[0] < 2e6))) < 2e6
    monkeypatch.setattr("tuner.latency_ms", lambda model, x, seconds: sizes([model.architecture])[0] / 1e6)
    assert 1e6 < max(sizes(nas.starting_pool(data, 1e7, max_latency_ms=3))) <= 3e6
    [smallest] = nas.starting_pool(data, 1e6, max_latency_ms=1e-9)
    assert smallest.units[1] == 8


def test_affordable_flops_grow_with_the_time(monkeypatch):
    ticks = iter(range(100))
    monkeypatch.setattr("nas.sizing.starting.time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    data = data_of(5)
    assert nas.affordable_flops(data, 20) == pytest.approx(2 * nas.affordable_flops(data, 10))
