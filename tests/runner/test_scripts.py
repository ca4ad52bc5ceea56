"""Fixed arguments, nested spaces, configs, the best step, and steering."""

import dataclasses
import time

import optuna
import pytest
import torch

import tuner
from tests.integrations.test_lightning import ShortRunsThenTheLast
from tests.runner.support import jot, jotted
from tuner import cli
from tuner.methods import Random
from tuner.runner.arguments import Arguments

X = {"x": tuner.Float(0, 1)}
EPOCHS = {"epochs": tuner.Fidelity(1, 12, resumable=True)}
PAUSING = {"trials": 3, "method": Random(scheduler=ShortRunsThenTheLast()), "progress": False}


@dataclasses.dataclass
class Adam:
    lr: float = 0.0
    beta: float = 0.9


@dataclasses.dataclass
class Setup:
    path: str
    adam: Adam
    width: int = 0


def by_class(setup: Setup):
    return setup


def by_group(adam: Adam, width, path):
    return adam, width, path


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (by_class, Setup("here", Adam(0.1, 0.5), 8)),
        (by_group, (Adam(0.1, 0.5), 8, "here")),
        (lambda config: config, {"adam": {"lr": 0.1, "beta": 0.5}, "width": 8, "path": "here", "epochs": 3}),
        (lambda adam, epochs, cfg: (adam, cfg), ({"lr": 0.1, "beta": 0.5}, {"width": 8, "path": "here"})),
        (lambda **all: all, {"adam.lr": 0.1, "adam": {"beta": 0.5}, "width": 8, "path": "here", "epochs": 3}),
    ],
)
def test_values_arrive_in_the_shape_that_the_function_asks_for(function, expected):
    values = {"adam.lr": 0.1, "width": 8, "epochs": 3}
    bound = Arguments(function).given({"path": "here", "adam": {"beta": 0.5}}, values)
    bound.check_supplied(values)
    bound.select(values | {"adam.lr": 7.0, "width": 7}, None)  # an earlier job leaves no trace
    assert bound.function(**bound.select(values, None)) == expected


def test_fixed_arguments_are_stored_and_count_as_data(tmp_path):
    @tuner.tune(space={"adam": {"lr": tuner.Float(0, 1)}}, minimize="loss")
    def train(config: Setup):
        return config.adam.lr + len(config.path)

    result = train.run(trials=2, args={"path": "abc"}, store=tmp_path)
    assert result.best.metrics["loss"] == result.best.params["adam.lr"] + 3
    assert tuner.load(tmp_path).args == {"path": "abc"} and "path='abc'" in str(result)
    assert train.run(trials=2, args={"path": "abc"}, store=tmp_path).cost == result.cost
    assert train.run(trials=2, args={"path": "abcde"}, store=tmp_path).best.metrics["loss"] >= 5


@pytest.mark.parametrize(
    ("args", "message"),
    [({}, r"needs 'path'.*args="), ({"path": 1, "x": 2}, "the search chooses"), ({"paht": 1}, "did you mean 'path'")],
)
def test_a_mistake_in_args_is_named_before_a_store_is_made(tmp_path, args, message):
    with pytest.raises(ValueError, match=message):
        tuner.tune(space=X, minimize="loss")(lambda x, path: 0).run(trials=1, args=args, store=tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_trial_has_one_number_everywhere(tmp_path, capsys):
    @tuner.tune(space=X, minimize="loss", fidelity=EPOCHS)
    def train(trial, x):
        print("I am", trial.number)
        for _ in trial.steps():
            trial.report(loss=x, number=trial.number)

    seen = []
    result = train.run(
        **PAUSING | {"progress": "lines"}, store=tmp_path, callbacks=lambda s: seen.append(s.last.number)
    )
    assert [trial.metrics["number"] for trial in result.trials] == [0, 1, 2] and seen == [0, 1, 2, 2]
    assert (tmp_path / "logs/trial-2.log").read_text() == "I am 2\n" * 2
    assert capsys.readouterr().err.count("] trial 2 (") == 2


@pytest.mark.parametrize(("peak", "diverges"), [(2, False), (7, False), (7, True)])
def test_the_best_step_is_judged_and_kept_across_a_pause(tmp_path, peak, diverges):
    @tuner.tune(space=X, minimize="loss", fidelity=EPOCHS, score="best")
    def train(trial, x):
        model = torch.nn.Linear(1, 1)
        trial.keep(model=model)
        for epoch in trial.steps():
            jot(tmp_path / "epochs", trial=trial.number, epoch=epoch)
            torch.nn.init.constant_(model.bias, value := float("nan") if diverges and epoch > 9 else epoch)
            (trial.checkpoint_dir / "epoch").write_text(str(epoch))
            trial.report(loss=abs(value - peak) + 1)

    result = train.run(**PAUSING, store=tmp_path / "s")
    assert (result.best.metrics["loss"], result.best.metrics["best_step"]) == (1, peak)
    assert [note["epoch"] for note in jotted(tmp_path / "epochs") if note["trial"] == 2] == [*range(1, 13)]
    tuner.restore(result.checkpoint(), model=(model := torch.nn.Linear(1, 1)))
    assert model.bias.item() == int((result.checkpoint() / "epoch").read_text()) == peak
    with pytest.raises(tuner.StoreError, match="score='best'"):
        tuner.tune(space=X, minimize="loss", fidelity=EPOCHS)(train.__wrapped__).run(trials=3, store=tmp_path / "s")


@pytest.mark.parametrize(("curve", "remarked"), [([5, 3, 2, 2, 2.5, 3, 3.5], True), ([5, 2, 3, 2, 3, 1.8, 3], False)])
def test_the_summary_says_when_the_winner_was_clearly_better_earlier(curve, remarked):
    study = tuner.Study(X, minimize="loss", fidelity={"epochs": tuner.Fidelity(1, 7, resumable=True)})
    job = study.begin({"x": 0.5})
    for step, loss in enumerate(curve, 1):
        study.record(job, step, loss)
    study.tell(job)
    assert ("better earlier, with loss=2 at epochs=3" in str(study.result())) == remarked


def test_a_function_can_stop_its_own_trial(tmp_path):
    @tuner.tune(space={"x": tuner.Int(0, 11)}, minimize="loss")
    def train(trial, x):
        if x == 1:
            raise optuna.TrialPruned
        return trial.stop() if x else 0.0

    failed = []
    result = train.run(store=tmp_path, callbacks=lambda status: failed.append(status.failed))
    assert (
        sorted((trial.state, trial.error) for trial in result.trials) == [("complete", None)] + [("stopped", None)] * 11
    )
    assert not any(failed)


def test_enqueued_trials_come_next_once_and_in_full(tmp_path):
    @tuner.tune(space=X | {"y": tuner.Float(0, 1)}, minimize="loss", fidelity=EPOCHS)
    def train(trial, x, y):
        for _ in trial.steps():
            trial.report(loss=x)

    def steer(status):
        if status.finished == 3:
            assert cli.main(["enqueue", str(tmp_path), "x=0.99"]) == 0
            status.study.begin({"x": 0.98, "y": 0.0})
            time.sleep(0.3)  # the driver looks for it a few times a second

    options = {"enqueue": [{"x": 1.0, "y": 1.0}, {"x": 0.97}], "store": tmp_path}
    train.run(trials=8, callbacks=steer, **options)
    trials = train.run(trials=10, **options).trials
    chosen = [(t.params["x"], t.state) for t in trials if t.params["x"] in (1.0, 0.97, 0.99)]
    assert chosen == [(x, "complete") for x in (1.0, 0.97, 0.99)] and 0.98 in [t.params["x"] for t in trials]
    assert cli.main(["enqueue", str(tmp_path), "x=2"]) == 1


def test_an_enqueued_trial_is_still_screened(tmp_path):
    train = tuner.tune(space=X, minimize="loss", constraints={"size": tuner.AtMost(0.5)})(lambda x: x)
    train.measure("size", alone=False)(lambda x: x)
    result = train.run(trials=1, enqueue=[{"x": 0.9}, {"x": 0.1}], workers={"train": 1, "measure": 1}, store=tmp_path)
    assert [trial.params for trial in result.rejected + result.trials] == [{"x": 0.9}, {"x": 0.1}]


def test_patience_counts_from_the_last_gain_and_across_resumes(tmp_path):
    train = tuner.tune(space=X, minimize="loss", repeats=False)(
        lambda trial, x: max(3 - trial.number, 0) + trial.number / 100
    )
    assert len(train.run(patience=4, store=tmp_path).trials) == 8
    assert len(train.run(patience=4, store=tmp_path).trials) == 8
    assert len(train.run(patience=6, trials=9, store=tmp_path).trials) == 9
