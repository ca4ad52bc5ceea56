"""Whole searches through the decorator, with real workers."""

import functools
import math
import os
import textwrap
import time
from collections import Counter

import numpy as np
import pytest

import tuner
from tests.runner.support import first_to_claim, jot, jotted, launch, output_of, wait_for
from tuner.errors import MissingMetric
from tuner.runner import AllTrialsFailed, drive

X = {"x": tuner.Float(0, 1)}
EPOCHS = {"epochs": tuner.Fidelity(1, 27, resumable=True)}


def test_both_fidelities_a_limit_and_checkpoints(tmp_path):
    notes = tmp_path / "notes"

    @tuner.tune(
        space=X | {"width": tuner.Int(1, 100)},
        fidelity={"rows": tuner.Fidelity(100, 2000)} | EPOCHS,
        minimize="loss",
        constraints={"size": tuner.AtMost(50)},
    )
    def train(trial, x, width, rows, epochs):
        file = trial.checkpoint_dir / "state"
        jot(notes, width=width, top=epochs)
        if trial.start:
            assert file.read_text() == f"{x} {rows} {trial.start}"
        for epoch in range(trial.start, epochs):
            time.sleep(rows / 1e6)
            file.write_text(f"{x} {rows} {epoch + 1}")
            try:
                trial.report(epoch + 1, loss=np.float32((x - 0.3) ** 2 + 1 / width + 0.1 / (epoch + 1) + 10 / rows))
            except Exception:
                return {"loss": math.nan}

    @train.measure("size", alone=False)
    def size(width):
        return width

    result = train.run(trials=40, workers=2, store=tmp_path / "store", seed=0)
    assert len(result.trials) == 40
    assert {trial.state for trial in result.trials} == {"complete", "stopped"}
    assert result.best.fidelity == {"rows": 2000, "epochs": 27}
    assert result.best.metrics["size"] == result.best.params["width"] <= 50
    assert max(note["width"] for note in jotted(notes)) <= 50
    assert {note["top"] for note in jotted(notes)} == {27}
    assert (result.checkpoint() / "state").read_text() == f"{result.best.params['x']} 2000 27"
    assert tuner.load(tmp_path / "store").best.params == result.best.params
    assert not (tmp_path / "store" / "scratch").exists()


def test_a_run_that_is_meant_to_end_early_still_gets_the_top_and_is_continued(tmp_path):
    notes = tmp_path / "notes"

    def train(trial, x, epochs):
        jot(notes, start=trial.start, epochs=epochs, files=os.listdir(trial.checkpoint_dir))
        for step in range(trial.start + 1, epochs + 1):
            (trial.checkpoint_dir / "model").touch()
            trial.report(step, loss=1 / step)

    with tuner.Study({"x": tuner.Choice([1])}, minimize="loss", fidelity=EPOCHS, store=tmp_path / "store") as study:
        study.release(study.begin({"x": 1}, fidelity={"epochs": 1}))
        best = drive(study, {"train": train}).best
    assert jotted(notes)[:2] == [
        {"start": 0, "epochs": 27, "files": []},
        {"start": 1, "epochs": 27, "files": ["model"]},
    ]
    assert [step for step, _ in best.curve] == list(range(1, 28))


def test_few_checkpoints_remain_after_500_trials(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(trial, x):
        (trial.checkpoint_dir / "model").write_text(repr(x))
        return x

    result = train.run(trials=500, store=tmp_path, method="random", progress=False)
    assert [path.read_text() for path in tmp_path.glob("checkpoints/*/model")] == [repr(result.best.params["x"])]
    assert not list(tmp_path.glob("logs/*"))


def test_a_function_with_no_checkpoint_always_starts_at_zero(tmp_path):
    @tuner.tune(space=X, fidelity=EPOCHS, minimize="loss")
    def train(trial, x, epochs):
        assert trial.start == 0
        for epoch in range(epochs):
            trial.report(epoch + 1, loss=x + 1 / (epoch + 1))

    result = train.run(trials=15, store=tmp_path, seed=0)
    assert {trial.state for trial in result.trials} == {"complete", "stopped"}
    assert result.best.metrics["loss"] == result.best.params["x"] + 1 / 27


def test_failures_are_kept_and_never_win(tmp_path):
    outcomes = {"nan": math.nan, "none": None, "minus": -math.inf, "plus": math.inf, "fine": 1.0}

    @tuner.tune(space={"kind": tuner.Choice([*outcomes, "raise", "exit"])}, minimize="loss")
    def train(kind):
        print("output of", kind)
        if kind == "exit":
            raise SystemExit(3)
        return outcomes[kind]

    result = train.run(store=tmp_path)  # a finite space needs no limit
    errors = {trial.params["kind"]: trial.error for trial in result.trials if trial.state == "failed"}
    assert result.best.params == {"kind": "fine"}
    assert errors.keys() == {"nan", "none", "minus", "plus", "raise", "exit"}
    assert "KeyError: 'raise'" in errors["raise"]
    assert "return outcomes[kind]" in errors["raise"]
    assert {path.read_text().splitlines()[0] for path in tmp_path.glob("logs/*")} == {
        f"output of {trial.params['kind']}" for trial in result.trials
    }


def test_a_function_that_never_works_stops_the_run_and_can_be_mended(tmp_path):
    broken = tuner.tune(space=X, minimize="loss")(lambda x: x.shape)
    with pytest.raises(AllTrialsFailed, match="'float' object has no attribute 'shape'"):
        broken.run(trials=100, store=tmp_path)
    assert [trial.state for trial in tuner.load(tmp_path).trials] == ["failed"] * 8
    result = tuner.tune(space=X, minimize="loss")(lambda x: x).run(trials=5, store=tmp_path)
    assert [trial.state for trial in result.trials] == ["complete"] * 5


def test_a_missing_metric_is_named_at_the_first_result(tmp_path):
    notes = tmp_path / "notes"
    train = tuner.tune(space=X, minimize="loss")(lambda x: jot(notes) or {"los": x})
    with pytest.raises(MissingMetric, match="loss"):
        train.run(trials=10, store=tmp_path / "store")
    assert len(jotted(notes)) == 1


def test_a_metric_that_goes_missing_later_fails_that_trial_alone(tmp_path):
    train = tuner.tune(space=X, minimize="loss")(lambda trial, x: [x, {"los": x}, [x, x], x][trial.number])
    trials = train.run(trials=4, store=tmp_path).trials
    assert [trial.state for trial in trials] == ["complete", "failed", "failed", "complete"]
    assert "must give the metric 'loss'" in trials[1].error
    assert "must be one number" in trials[2].error


def test_totals_hold_across_resumes(tmp_path, capsys):
    train = tuner.tune(space=X, minimize="loss")(lambda x: x)
    first = train.run(trials=3, store=tmp_path, seed=0)
    assert len(train.run(trials=3, store=tmp_path, seed=0).trials) == 3
    assert "larger trials=" in capsys.readouterr().err
    assert len(train.run(time=0.01, store=tmp_path, seed=0).trials) == 3
    assert "is used up" in capsys.readouterr().err

    second = train.run(trials=5, store=tmp_path, seed=0)
    assert [trial.params for trial in second.trials[:3]] == [trial.params for trial in first.trials]
    assert len({trial.params["x"] for trial in second.trials}) == 5


def test_callbacks_see_each_job_and_can_stop_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    seen = []

    def stop_at_four(status):
        seen.append((status.last.metrics["loss"], status.best.metrics["loss"]))
        return status.finished == 4

    train = tuner.tune(space=X, minimize="loss", where=lambda params: params["x"] > 0.5)(lambda x: x)
    result = train.run(trials=100, callbacks=[stop_at_four], progress=False)
    losses = [trial.metrics["loss"] for trial in result.trials]
    assert seen == [(loss, min(losses[: i + 1])) for i, loss in enumerate(losses)]
    assert len(losses) == 4
    assert min(losses) > 0.5
    (store,) = tmp_path.glob("runs/*")
    assert capsys.readouterr().err.splitlines() == [f"The search is stored in {store.relative_to(tmp_path)}"]


def test_a_synchronous_batch_waits_for_all_of_the_last(tmp_path):
    notes = tmp_path / "notes"

    def train(trial, x):
        jot(notes, event="start", batch=trial.number // 2)
        time.sleep(0.1 * (trial.number % 2))
        jot(notes, event="end", batch=trial.number // 2)
        return x

    result = drive(tuner.Study(X, minimize="loss"), {"train": train}, trials=6, workers=2, synchronous=True)
    assert len(result.trials) == 6
    assert [note["batch"] for note in jotted(notes)] == [0] * 4 + [1] * 4 + [2] * 4


def test_training_stands_still_while_a_timing_runs(tmp_path):
    beats, windows = tmp_path / "beats", tmp_path / "windows"

    @tuner.tune(space=X, minimize="loss", constraints={"ms": tuner.AtMost(1e6)})
    def train(x):
        for _ in range(10_000):
            timed = len(jotted(windows)) >= 2
            jot(beats, pid=os.getpid(), time=time.time())
            if timed:
                return x
            time.sleep(0.002)

    @train.measure("ms", alone=False)
    def latency(x):
        if not first_to_claim(tmp_path / "first"):
            wait_for(lambda: jotted(beats))
        times = []
        ms = tuner.latency_ms(lambda rows: times.append(time.time()) or time.sleep(0.01), np.zeros((8, 2)))
        jot(windows, pid=os.getpid(), began=times[3], ended=times[-1])
        return ms

    result = train.run(trials=2, workers=2, store=tmp_path / "store")
    window = jotted(windows)[1]
    others = [beat["time"] for beat in jotted(beats) if beat["pid"] != window["pid"]]
    assert min(others) < window["began"] < window["ended"] < max(others)
    assert not [beat for beat in others if window["began"] < beat < window["ended"]]
    assert all(word in str(result) for word in ("median", "cpu", "8"))


def test_a_lucky_timing_near_the_limit_does_not_win(tmp_path):
    notes = tmp_path / "notes"
    space = {"width": tuner.Choice([1, 2, 3])}
    train = tuner.tune(space=space, maximize="score", constraints={"ms": tuner.AtMost(10)})(lambda width: width)

    @train.measure("ms")
    def latency(width):
        jot(notes, width=width, pid=os.getpid())
        first = sum(note["width"] == width for note in jotted(notes)) == 1
        return {1: 3.0, 2: 6.0, 3: 9.9 if first else 10.5}[width]

    result = train.run(workers={"train": 1, "measure": 1}, store=tmp_path / "store")
    assert result.best.params == {"width": 2}
    counts = Counter(note["width"] for note in jotted(notes))
    assert counts[1] == counts[2] == 1 < counts[3]
    assert len({note["pid"] for note in jotted(notes)}) == 1


def test_a_first_jobs_imports_are_not_its_cost(tmp_path, monkeypatch):
    (tmp_path / "slow_import.py").write_text(
        "import time\nbegan = time.time()\ntime.sleep(3)\ntook = time.time() - began"
    )
    monkeypatch.syspath_prepend(tmp_path)

    @tuner.tune(space=X, minimize="loss")
    def train(x):
        import slow_import

        return slow_import.took

    best = train.run(trials=1, store=tmp_path / "store").best
    assert 0 < best.cost < best.metrics["loss"]


class Counted:
    """Data that leaves a note each time that it is unpickled."""

    def __init__(self, notes):
        self.notes = notes

    def __setstate__(self, state):
        jot(state["notes"])


@functools.cache
def loaded_once(notes):
    jot(notes)


def test_data_is_shipped_and_caches_fill_once_for_each_worker(tmp_path):
    data = Counted(tmp_path / "shipped")
    space = X | {"activation": tuner.Choice([abs, math.sqrt, lambda x: x * x])}
    train = tuner.tune(space=space, minimize="loss")(
        lambda x, activation: loaded_once(tmp_path / "loaded") or (data and activation(x))
    )
    result = train.run(trials=9, store=tmp_path / "store", method="random")
    assert all(trial.metrics["loss"] == trial.params["activation"](trial.params["x"]) for trial in result.trials)
    assert len(jotted(tmp_path / "shipped")) == len(jotted(tmp_path / "loaded")) == 1


def test_a_script_with_no_guard_opens_relative_paths_and_starts_children(tmp_path):
    (tmp_path / "target.txt").write_text("0.25")
    script = """
        import multiprocessing, pickle, tuner

        class Target:
            def gap(self, x):
                return abs(x - float(open("target.txt").read()))

        @tuner.tune(space={"x": tuner.Choice([0.0, 0.25])}, minimize="loss")
        def train(x):
            print("from the trial")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(pickle.loads(pickle.dumps(Target())).gap, [x])

        print("once", train.run(store="store").best.metrics)
    """
    output = output_of(launch(tmp_path, script))
    assert output.count("once {'loss': 0.0}") == 1
    assert "from the trial" not in output


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_a_trial_may_fork_data_loaders_and_pools(tmp_path):
    script = """
        import multiprocessing, torch, tuner

        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return index**2

        offset = None

        def prepare(value):
            global offset
            offset = value

        def shifted(value):
            return value + offset

        @tuner.tune(space={"x": tuner.Choice([1])}, minimize="loss")
        def train(x):
            loader = torch.utils.data.DataLoader(Squares(), num_workers=2, multiprocessing_context="fork")
            with multiprocessing.get_context("fork").Pool(1, prepare, [100]) as pool:
                return torch.tensor(pool.apply(shifted, [int(sum(loader))]))

        print(train.run(store="store").trials)
    """
    assert "metrics={'loss': 114}" in output_of(launch(tmp_path, script))


@pytest.mark.parametrize("entry", ["import experiment", "exec(open('experiment.py').read())"])
def test_children_of_each_kind_get_the_functions_and_classes_and_the_script_runs_once(tmp_path, entry):
    experiment = """
        import functools, multiprocessing, pickle, tuner
        open("imports", "a").write("x")
        OFFSET = 10

        class Box:
            def __init__(self, value):
                self.value = value

        @functools.cache
        def offset():
            return OFFSET

        def doubled(function):
            return functools.wraps(function)(lambda box: Box(2 * function(box).value))

        @doubled
        def shifted(box):
            return Box(box.value + offset())

        @tuner.tune(space={"method": tuner.Choice(["fork", "spawn", "forkserver"])}, minimize="loss")
        def train(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                box = pool.apply(shifted, [pickle.loads(pickle.dumps(Box(1)))])
                return isinstance(box, Box) * box.value + pool.apply(offset)

        trials = train.run(store="store").trials
        assert all(trial.metrics == {"loss": 32} for trial in trials), [trial.error for trial in trials]
    """
    (tmp_path / "experiment.py").write_text(textwrap.dedent(experiment))
    output_of(launch(tmp_path, entry))
    assert (tmp_path / "imports").read_text() == "x"


def test_a_job_may_import_the_rest_of_the_functions_own_module(tmp_path):
    (tmp_path / "experiment.py").write_text(
        "UNSENT = 7\nclass Sent: pass\ndef train(x):\n    import late\n    return late.value(Sent)"
    )
    (tmp_path / "late.py").write_text(
        "from experiment import *\ndef value(kind): return UNSENT * (kind is Sent) * (__loader__ is __spec__.loader)"
    )
    script = """
        import tuner, experiment
        print(tuner.tune(space={"x": tuner.Choice([1])}, minimize="y")(experiment.train).run(store="store").trials)
    """
    assert "metrics={'y': 7}" in output_of(launch(tmp_path, script))


def test_a_module_that_searches_as_it_is_imported_is_told_so(tmp_path):
    (tmp_path / "helpers.py").write_text(
        "import tuner\ndef square(x): return x * x\n"
        "tuner.tune(space={'x': tuner.Choice([1])}, minimize='y')(square).run(store='other')"
    )
    script = """
        import tuner, helpers
        tuner.tune(space={"x": tuner.Choice([1])}, minimize="y")(lambda x: helpers.square(x)).run(store="store")
    """
    assert 'under `if __name__ == "__main__":`' in output_of(launch(tmp_path, script), status=1)
