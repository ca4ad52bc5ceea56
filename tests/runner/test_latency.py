import time

import numpy as np
import pytest
import torch
from torch import nn

import tuner
from tuner.runner import latency


class Ticks:
    """A clock that moves only when the timed call says so."""

    now = 0.0

    def perf_counter(self):
        return self.now


def test_the_median_ignores_the_warm_up_and_outliers(monkeypatch):
    monkeypatch.setattr(latency, "time", clock := Ticks())
    durations = iter([5.0, 1.0, 1.0, *[0.002, 0.002, 0.030] * 100])

    def predict(rows):
        clock.now += next(durations)

    assert tuner.latency_ms(predict, np.zeros((8, 3))) == pytest.approx(2.0)


def test_a_real_wait_is_measured_in_milliseconds():
    assert 5 <= tuner.latency_ms(lambda: time.sleep(0.005), seconds=0.02) < 5000


class Spy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.BatchNorm1d(4).eval())
        self.register_buffer("calls", torch.zeros(()))
        self.seen = set()

    def forward(self, x):
        self.calls += 1
        self.seen.add((self.training, torch.is_inference_mode_enabled()))
        return self.layers(x) + torch.rand(())


def test_a_module_is_timed_for_inference_and_left_as_found():
    model, batch = Spy(), torch.randn(8, 4)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    modes, random = [layer.training for layer in model.modules()], torch.get_rng_state()
    assert tuner.latency_ms(model, batch, seconds=0.01) > 0
    assert model.seen == {(False, True)}
    assert [layer.training for layer in model.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random)
    model(batch).sum().backward()


def test_a_lazy_module_can_still_be_trained():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    tuner.latency_ms(model, torch.randn(8, 4), seconds=0.01)
    model(torch.randn(8, 4)).sum().backward()
    assert model[0].weight.grad.shape == (3, 4)


def test_modes_come_back_after_an_error():
    model = Spy()
    with pytest.raises(RuntimeError, match="shapes"):
        tuner.latency_ms(model, torch.randn(8, 5))
    assert model.training


@pytest.mark.filterwarnings("ignore")
def test_exported_and_frozen_modules_are_timed_and_buffers_keep_their_storage():
    model, batch = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(8, 4)
    frozen = [torch.jit.freeze(torch.jit.script(model))] if hasattr(torch.jit, "freeze") else []  # gone by torch 2.16
    for form in (torch.export.export(model, (batch,)).module(), *frozen):
        assert tuner.latency_ms(form, batch, seconds=0.01) > 0
    view = (spy := Spy()).calls.view(1)
    tuner.latency_ms(spy, batch, seconds=0.01)
    spy(batch)
    assert view.item() == 1


@pytest.mark.parametrize(("queued", "expected"), [(0.05, 51.0), (1e-5, 1.0)])
def test_a_gpu_is_waited_for_only_if_the_call_left_it_work(monkeypatch, queued, expected):
    monkeypatch.setattr(latency, "time", clock := Ticks())
    monkeypatch.setattr(latency, "_allocations", lambda: {torch.device("mps"): 0})
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda _: setattr(clock, "now", clock.now + queued))
    assert tuner.latency_ms(lambda _: setattr(clock, "now", clock.now + 0.001), torch.ones(2)) == pytest.approx(
        expected
    )
