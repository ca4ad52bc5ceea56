"""A mistake's message names its cause, and a summary gives no advice that can't be followed."""

import optuna
import pytest

import tuner
from tuner import cli

X = {"x": tuner.Float(0, 1)}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tuner.tune(space={"a": X, "a.x": X["x"]}, minimize="y"), "'a.x' is given twice"),
        (lambda: tuner.tune(space=X, minimise="y"), r"tune\(\) has no argument 'minimise'; did you mean 'minimize'"),
        (lambda: tuner.tune(space=X, minimize="y")(lambda x: 0).run(n_trials=3), r"run\(\) has no.*'trials'"),
    ],
)
def test_in_python(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ('x = {type = "float", low = "0", high = 1}', "low must be written as a number, without quotes"),
        ('adam.x = {type = "float", low = 0, high = 1}', "no column 'adam.x'"),
        ('x = {type = "float", low = 0, high = 1}', "--allow-outside"),
        ('"\\u001b[2J" = 3', "space.\\x1b[2J must be a table"),
    ],
)
def test_on_the_command_line(tmp_path, capsys, space, message):
    (tmp_path / "p.toml").write_text(f'minimize = "y"\nspace.{space}')
    (tmp_path / "r.csv").write_text("x,y\n2,1\n")
    assert cli.main(["suggest", str(tmp_path / "p.toml"), str(tmp_path / "r.csv")]) == 1
    assert message in capsys.readouterr().err


def test_an_optuna_study_is_a_related_search():
    earlier = optuna.create_study(direction="maximize")
    earlier.optimize(lambda trial: trial.suggest_float("x", 0, 1), 5)
    assert tuner.Study(X, minimize="y", related=earlier).ask().params == earlier.best_params


def test_a_live_store_shows_its_running_jobs(tmp_path):
    with tuner.Study(X, minimize="y", fidelity={"n": tuner.Fidelity(1, 9, resumable=True)}, store=tmp_path) as study:
        study.report(study.begin({"x": 0.5}), 9, {"y": 2.0})
        live = str(tuner.load(tmp_path))
    assert "1 running:\n  trial 0 at step 9 with y=2: x=0.5\nNo best trial yet" in live
    assert "running" not in str(tuner.load(tmp_path))


def test_only_a_bound_that_can_be_moved_is_remarked_on():
    space = {"dropout": tuner.Float(0, 0.5), "depth": tuner.Int(1, 8), "rate\x1b[2J": tuner.Float(0.1, 0.5)}
    study = tuner.Study(space, minimize="y")
    study.add({name: dimension.low for name, dimension in space.items()}, {"y": 1})
    assert [line for line in str(study.result()).splitlines() if "bound" in line] == [
        "rate\\x1b[2J sits on its lower bound, 0.1; a wider range may do better."
    ]
