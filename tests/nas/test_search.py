import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import nas
import tuner
from nas import cli, report
from nas.graphs import layers
from nas.searching.request import Request
from nas.searching.tasks import Train
from nas.sizing.limits import Limits
from nas.training import fitting

QUICK = {"epochs": 4, "seed": 0, "progress": False, "workers": 1}


@pytest.fixture(scope="module")
def options():
    return {"trials": 6, "max_parameters": 4000, "max_latency_ms": 1000, "test": 40, **QUICK}


@pytest.fixture(scope="module")
def found(stripes, options, tmp_path_factory):
    return nas.search(stripes, store=tmp_path_factory.mktemp("nas"), **options)


def test_the_model_is_trained_and_its_test_score_is_real(found, stripes):
    x, y = nas.load_data(stripes, test=40).test
    model = nas.load(found.store).model()
    predicted = model(torch.tensor(x).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert found.best.metrics["test_accuracy"] == pytest.approx((predicted == y).mean())
    assert found.best.metrics["test_accuracy"] > 0.9
    assert model.architecture == found.best.architecture
    assert sum(p.numel() for p in model.parameters()) == found.best.metrics["parameters"]


def test_trials_are_distinct_measured_and_within_limits(found):
    assert len({trial.architecture for trial in found.trials}) == len(found.trials) == 6
    assert all(t.metrics["parameters"] <= 4000 and t.metrics["latency_ms"] > 0 for t in found.trials)
    assert not any("test_error" in trial.metrics for trial in found.trials)
    assert found.frontier[-1].metrics["error"] == min(trial.metrics["error"] for trial in found.trials)


def test_the_result_says_what_was_gained_and_how_each_class_fares(found, stripes):
    loss, gain = {trial.number: trial.metrics["log_loss"] for trial in found.trials}, found.gain
    assert gain.anchor == 0 and loss[gain.challenger] == min(loss[number] for number in loss if number)
    assert gain.loss == pytest.approx(loss[0] - loss[gain.challenger], abs=1e-4)
    assert found.best.number == (gain.challenger if gain.loss > gain.needed else 0)
    x, y = nas.load_data(stripes, test=40).test
    assert found.per_class["level"]["recall"] == np.mean(found.model().predict(x[y == 0]) == "level")
    assert found.baseline["accuracy"] == 0.5 and found.recipe["flip"]
    assert all(text in str(found) for text in ("anchor", "were mirrored", "commonest class", "'upright'"))


def test_workers_never_get_the_test_split(stripes):
    assert Train(Request.of(nas.load_data(stripes, test=40), Limits()), None, 0).request.data.test is None


def test_a_finished_search_is_not_trained_or_tested_again(found, stripes, options, monkeypatch):
    monkeypatch.setattr(fitting.Fitting, "run", None)
    for more in ({}, {"max_latency_ms": 2000}):
        assert nas.search(stripes, store=found.store, **options | more).best.metrics == found.best.metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [({"test": 30}, "data"), ({"latency_batch_size": 8}, "batch size"), ({"epochs": 5}, "4 epochs")]
    + [({name: value}, name) for name, value in {"metric": "f1", "runtime": "onnx", "recipe": {"shift": 0}}.items()],
)
def test_a_resume_that_would_mix_results_is_refused(found, stripes, options, change, message):
    with pytest.raises(tuner.StoreError, match=message):
        nas.search(stripes, store=found.store, **options | change)


def test_other_data_of_the_same_shape_is_refused(found, stripes, options):
    x, y = stripes
    for data, message in [((255 - x, y), "the data"), ((x, np.char.upper(y)), "names of the classes")]:
        with pytest.raises(tuner.StoreError, match=message):
            nas.search(data, store=found.store, **options)


def test_a_replaced_model_is_kept_and_comes_back_when_it_wins_again(found, stripes, options, tmp_path, monkeypatch):
    store = shutil.copytree(found.store, tmp_path / "store")
    (store / "model" / "notes.txt").write_text("mine")
    batch = found.model().example(3)
    outputs = found.model()(batch)
    smaller = nas.search(stripes, store=store, **options | {"max_parameters": 3000})
    assert smaller.model().architecture == smaller.best.architecture != found.best.architecture
    assert torch.equal(nas.load_model(store / "model/earlier/1")(batch), outputs)
    assert json.loads((store / "model/earlier/1/metrics.json").read_text()) == found.best.metrics

    monkeypatch.setattr(fitting.Fitting, "run", None)
    again = nas.search(stripes, store=store, **options)
    assert again.best.metrics == found.best.metrics and torch.equal(again.model()(batch), outputs)
    assert nas.load_model(store / "model/earlier/2").architecture == smaller.best.architecture
    assert (store / "model" / "notes.txt").read_text() == "mine"


def test_asking_for_one_network_afterwards_gives_one(found, stripes, options, tmp_path):
    store = shutil.copytree(found.store, tmp_path / "store")
    assert found.model().mirrored and not nas.search(stripes, store=store, ensemble=False, **options).model().mirrored


def test_reading_a_result_needs_no_torch(found):
    script = f"import nas, sys; print(nas.load({str(found.store)!r})); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_commands_read_the_store(found, capsys, tmp_path):
    from tuner.cli import main

    assert cli.main(["show", str(found.store)]) == main(["show", str(found.store)]) == 0
    shown = capsys.readouterr().out
    assert "test_accuracy" in shown
    assert str(found.best.architecture) in shown and str(found.pareto[0].architecture) in shown.partition("Store")[2]
    titles = [section.title for section in report.sections(tuner.load(found.store))]
    assert titles == ["The model", "Networks", "Family tree", "Map"]
    assert cli.main(["search", str(tmp_path / "missing"), "--time", "1m"]) == 1
    assert "missing" in capsys.readouterr().err


def test_an_interrupted_final_training_continues_to_the_same_weights(table, tmp_path, monkeypatch):
    options = {"trials": 1, "method": "random", "test": 100, "store": tmp_path / "a", "ensemble": False, **QUICK}
    monkeypatch.setattr(fitting, "SAVE_EVERY", 1e-6)
    whole, begun = nas.Trainer.timed_epochs, []

    def cut_short(trainer, seconds, done, epoch, until):
        begun.append(epoch)
        for state in whole(trainer, seconds, done, epoch, until=until):
            yield state
            if state[1] == 2:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(nas.Trainer, "timed_epochs", cut_short)
        nas.search(table, **options)
    data, unfinished = nas.load_data(table, test=100), nas.load(tmp_path / "a")
    x, y = data.validation
    error = np.sqrt(np.mean((unfinished.model().predict(x) - y[:, 0]) ** 2))
    assert unfinished.best.metrics["error"] == pytest.approx(error, rel=1e-3)

    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("final"))
    unbroken = nas.search(table, **options | {"store": tmp_path / "b"})
    mine = [tmp_path / "a/final/thesis/kept.pt", tmp_path / "a/final/members/0/copy.pt"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    monkeypatch.setattr(nas.Trainer, "timed_epochs", cut_short)
    result = nas.search(table, **options)
    assert begun[:2] == [0, 2]
    assert {path for path in (tmp_path / "a/final").rglob("*") if path.is_file()} == set(mine)
    assert result.best.metrics["test_error"] == pytest.approx(unbroken.best.metrics["test_error"], rel=1e-5)


def test_a_store_of_format_1_opens_whole_and_goes_on(tmp_path):
    """The fixture is never written again: stores like it are in users' hands."""
    store, y = shutil.copytree(Path(__file__).with_name("store_format_1"), tmp_path / "store"), np.arange(60) % 2
    x = (np.arange(60 * 36).reshape(60, 6, 6) * 37 % 101 + 100 * y[:, None, None]).astype(np.uint8)
    options = {"max_parameters": 1500, "max_latency_ms": 1000, "test": 10, "store": store, **QUICK}
    for result in (old := nas.load(store), nas.search((x, y), trials=5, **options)):
        assert [trial.state for trial in result.trials].count("complete") == 3 and len(result.trials) == 5
        assert result.best.metrics["parameters"] == 1418 and "test_accuracy=1" in str(result)
        outputs = result.model()(result.model().example(2)).flatten().tolist()
        assert outputs == pytest.approx([-0.621605, -0.770204, -1.504517, -0.251189], abs=1e-5)
    tuner.restore(old.checkpoint(), model=nas.Model(old.best.architecture, old.model().schema))
    more = nas.search((x, y), trials=7, **options)
    assert [t.metrics for t in more.trials[:1]] == [t.metrics for t in old.trials[:1]] and len(more.trials) == 7
    assert not any(trial.error for trial in more.trials) and more.model().predict(x).shape == (60,)


def test_mirror_images_that_are_other_classes_are_told_apart(hooks, tmp_path):
    result = nas.search(hooks, trials=2, test=60, store=tmp_path, max_flops=1e6, **QUICK | {"epochs": 6})
    assert result.best.metrics["test_accuracy"] > 0.95 and not result.model().mirrored
    assert "were not mirrored" in str(result)


def test_a_rare_class_is_found_and_its_probability_stays_true(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.05
    x = rng.normal(size=(6000, 3)) + 1.0 * y[:, None]
    result = nas.search((x[:3000], y[:3000]), test=(x[3000:], y[3000:]), trials=2, store=tmp_path, **QUICK)
    assert result.per_class[True]["recall"] > 0.65 and result.best.metrics["test_balanced_accuracy"] > 0.75
    assert result.baseline["balanced_accuracy"] == 0.5 and len(result.best.architecture.decisions) > 1
    truth = 1 / (1 + 19 * np.exp(1.5 - x[3000:].sum(axis=1)))
    assert np.abs(result.model().predict_proba(x[3000:])[:, 1] - truth).mean() < 0.02


def test_the_users_own_timing_is_what_the_limit_holds_to(stripes, tmp_path):
    def on_device(model):
        return (1 + model.mirrored) * sum(p.numel() for p in model.parameters()) / 1000

    result = nas.search(stripes, trials=3, max_latency_ms=9, runtime=on_device, store=tmp_path, **QUICK)
    assert all(t.metrics["latency_ms"] == t.metrics["parameters"] / 1000 <= 9 for t in result.trials)
    assert 4 < on_device(result.model()) == result.best.metrics["latency_ms"] <= 9


def test_onnx_runtime_is_timed_and_not_torch(reshaped, stripes, monkeypatch):
    timed = []
    monkeypatch.setattr(tuner, "latency_ms", lambda run, *inputs, seconds: timed.append(run(*inputs)) or 1.0)
    Limits(batch_size=3, runtime="onnx").time(reshaped[0], nas.load_data(stripes).schema, "cpu")
    assert [(type(output), output.shape) for (output,) in timed] == [(np.ndarray, (3, 2))]


def test_a_space_a_recipe_and_the_final_length_can_be_given(table, tmp_path):
    class Widths(nas.SearchSpace):
        def sample(self, rng):
            return 8 * int(rng.integers(1, 6))

        def mutate(self, width, rng):
            return self.sample(rng)

        def graph(self, width):
            return nas.Architecture.chain([("tanh", width)] * 2, "linear")

    given = {"space": Widths(), "recipe": {"learning_rate": 0.02}, "final_epochs": 7, "ensemble": False}
    result = nas.search(table, trials=9, max_parameters=1000, metric="mae", store=tmp_path, **given, **QUICK)
    assert sorted(trial.params["architecture"] for trial in result.trials) == [8, 16, 24]
    assert result.model().architecture == result.best.architecture == Widths().graph(result.best.params["architecture"])
    assert (result.recipe["learning_rate"], result.recipe["absolute_error"]) == (0.02, True) and "7 epochs" in str(
        result
    )


def test_nasbot_keeps_to_its_own_layers_and_the_default_rate(stripes, tmp_path):
    pool = nas.starting_pool(nas.load_data(stripes), 2e5)[:2]
    result = nas.search(stripes, trials=6, method="nasbot", space=pool, store=tmp_path, **QUICK | {"epochs": 1})
    assert [trial.architecture for trial in result.trials[:2]] == pool and len(result.trials) == 6
    assert {label for t in result.trials for label in t.architecture.labels[1:-1]} <= layers.PUBLISHED | {"softmax"}
    assert len({round(trial.params["learning_rate"], 9) for trial in result.trials[4:]}) == 1


def test_too_little_time_for_a_search_still_gives_a_scored_model(table, stripes, tmp_path):
    assert nas.search(stripes, time=0.001, store=tmp_path / "c", progress=False).best.metrics["log_loss"] > 0
    result = nas.search(table, time=0.001, store=tmp_path / "a", progress=False)
    assert not result.trials
    assert result.best.metrics["error"] > 0
    assert result.model().architecture == result.best.architecture
    too_slow = nas.search(table, time=0.001, max_latency_ms=1e-9, store=tmp_path / "b", progress=False)
    assert too_slow.best is None
    with pytest.raises(tuner.TunerError, match="no model"):
        too_slow.model()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"time": None}, "when to stop"),
        ({"method": "bayes"}, "nasbot"),
        ({"max_latency_ms": -1}, "max_latency_ms"),
        ({"max_parameters": 10}, "smallest starting network"),
        ({"latency_device": "abacus"}, "latency_device"),
        ({"epochs": 0}, "epochs"),
        ({"seed": -1}, "seed"),
        ({"final_epochs": 1.5}, "final_epochs"),
        ({"metric": "accuracy"}, "rmse, mae for a regression"),
        ({"runtime": "tensorrt"}, "runtime must be"),
        ({"runtime": lambda model: None}, "latency in milliseconds"),
        ({"recipe": {"lr": 0.1}}, "learning_rate"),
        ({"recipe": {"dropout": 1}}, "dropout must be"),
        ({"start": torch.nn.Linear(1, 1)}, "not a Linear"),
        ({"space": [nas.Architecture.chain([("relu", 8)] * 2)]}, "end in linear"),
    ],
)
def test_mistakes_are_named_before_a_store_is_made(table, tmp_path, given, message):
    with pytest.raises(ValueError, match=message):
        nas.search(table, store=tmp_path / "store", **{"time": "1m", "progress": False} | given)
    assert not (tmp_path / "store").exists()


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nas", "search", "--help"], capture_output=True, text=True
    )
    assert "--max-latency-ms" in run.stdout
    assert "numpy" not in run.stderr
    assert "torch" not in run.stderr
