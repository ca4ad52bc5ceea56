import inspect
import threading
from datetime import timedelta

import pytest

import tuner
from tuner.errors import TunerError
from tuner.runner import Trial, parse_duration

SPACE = {"lr": tuner.Float(0, 1)}


def test_the_decorated_function_keeps_its_signature_and_can_be_called():
    @tuner.tune(space=SPACE, fidelity={"epochs": tuner.Fidelity(1, 9, resumable=True)}, minimize="loss")
    def train(trial, lr: float, epochs):
        """Trains."""
        (trial.checkpoint_dir / "model").write_text("weights")
        for epoch in range(trial.start, epochs):
            trial.report(epoch + 1, loss=lr)
        return lr * epochs, trial.device

    assert list(inspect.signature(train).parameters) == ["trial", "lr", "epochs"]
    assert (train.__name__, train.__doc__) == ("train", "Trains.")
    assert train(lr=2, epochs=3) == train(None, 2, 3) == train(trial=None, lr=2, epochs=3) == (6, "cpu")
    assert train(lr=2) == (18, "cpu")
    assert train(Trial(device="mps"), 1, 1) == (1, "mps")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda lrr: 0, "no argument 'lr'; did you mean 'lrr'"),
        (lambda lr, batch: 0, "needs 'batch', which is not in the space"),
        (lambda lr, /: 0, "positional-only"),
        (lambda lr: (yield), "no yield"),
    ],
)
def test_a_function_that_does_not_fit_the_space_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        tuner.tune(space=SPACE, minimize="loss")(function).run(trials=1)


def test_a_conditional_argument_needs_a_default():
    space = {"kind": tuner.Choice(["a", "b"]), "size": tuner.Int(1, 5, when={"kind": ["a"]})}
    with pytest.raises(ValueError, match="'size' is left out when it is inactive"):
        tuner.tune(space=space, minimize="loss")(lambda kind, size: 0)


def test_a_measure_must_name_a_metric_and_known_parameters():
    train = tuner.tune(space=SPACE, minimize="loss", constraints={"ms": tuner.AtMost(1)})(lambda lr: lr)
    with pytest.raises(ValueError, match="'latency' is neither a constraint nor an objective"):
        train.measure("latency")
    train.measure("ms")(lambda width: 0)
    with pytest.raises(ValueError, match="needs 'width'"):
        train.run(trials=1)
    with pytest.raises(TypeError, match="names of its metrics"):
        train.measure(lambda lr: 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "say when to stop"),
        ({"trials": 0}, "trials must be"),
        ({"time": "soon"}, "time must be"),
        ({"trials": 1, "timeout": -1}, "timeout must be"),
        ({"trials": 1, "workers": 0}, "workers must be"),
        ({"trials": 1, "workers": ["tpu"]}, "the device 'tpu'"),
        ({"trials": 1, "workers": {"measure": 1}}, "must name each of the tasks"),
        ({"trials": 1, "progress": "loud"}, "progress must be"),
    ],
)
def test_bad_options_are_named_before_a_store_is_made(tmp_path, options, message):
    train = tuner.tune(space=SPACE, minimize="loss")(lambda lr: lr)
    with pytest.raises(ValueError, match=message):
        train.run(store=tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_a_capture_that_cannot_be_pickled_is_named(tmp_path):
    guard = threading.Lock()

    def helper():
        return guard.locked()

    train = tuner.tune(space=SPACE, minimize="loss")(lambda lr: helper())
    with pytest.raises(TunerError, match="'guard', a lock that the 'train' function uses"):
        train.run(trials=1, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(90, 90), ("90", 90), ("20m", 1200), ("1h30m", 5400), ("1.5 hours", 5400), ("250ms", 0.25), (timedelta(1), 86400)],
)
def test_durations(given, seconds):
    assert parse_duration(given) == seconds


@pytest.mark.parametrize("given", ["", "m", "1h30", "-5s", "1.2.3", True, float("nan"), 0])
def test_unclear_durations_are_refused(given):
    with pytest.raises(ValueError, match="positive number of seconds"):
        parse_duration(given)
