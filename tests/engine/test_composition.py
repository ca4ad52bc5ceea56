"""One engine: any surrogate and acquisition with any scheduler, a typed state, and the retention of paused trials."""

import dataclasses
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner import methods
from tuner.history import State
from tuner.schedulers import EarlyStopping, Scheduler

SPACE = {"x": tuner.Float(0, 1), "y": tuner.Float(0, 1)}
PROBLEM = {"minimize": "loss", "fidelity": {"epochs": tuner.Fidelity(1, 27, resumable=True)}, "seed": 0}


def loss(params, epoch):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2 + 0.3 / epoch


def train(study, job, trials=None, **told):
    for epoch in range(job.start + 1, job.fidelity["epochs"] + 1):
        if not study.report(job, epoch, {"loss": loss(job.params, epoch)}, trials=trials):
            break
    study.tell(job, cost=epoch - job.start, **told)


def search(study, trials, after=lambda: None):
    jobs = []
    while job := study.poll(trials=trials):
        train(study, job, trials)
        jobs.append((job.params, job.start))
        after()
    return jobs


def ridge(x, y, rng):
    def terms(rows):
        return np.hstack([np.ones((len(rows), 1)), rows, rows**2])

    inverse = np.linalg.inv(terms(x).T @ terms(x) + 0.01 * np.eye(terms(x).shape[1]))
    weights = inverse @ terms(x).T @ y
    return lambda new: (terms(new) @ weights, 0.3 * np.sqrt(np.einsum("ij,jk,ik->i", terms(new), inverse, terms(new))))


COMPOSED = {
    "own model": methods.Auto(surrogate=ridge),
    "own acquisition": methods.Auto(acquisition=lambda mean, sd, best: best - mean + 2 * sd),
    "both": methods.Bayesian(surrogate=ridge, acquisition="pi", scheduler=EarlyStopping()),
    **{name: methods.METHODS[name](scheduler=EarlyStopping()) for name in ("random", "ucb", "ts", "lp", "add-ucb")},
    "pes": methods.PES(optima=2, scheduler=EarlyStopping()),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_any_model_and_acquisition_work_with_early_stopping(name):
    study = tuner.Study(SPACE, method=COMPOSED[name], repeats=False, **PROBLEM)
    search(study, 24)
    assert study.history.spent < 0.7 * 24 * 27
    assert study.best.metrics["loss"] < 0.05


def test_the_default_can_train_every_trial_in_full():
    study = tuner.Study(SPACE, method=methods.Auto(scheduler=Scheduler()), **PROBLEM)
    search(study, 6)
    assert [trial.state for trial in study.result().trials] == ["complete"] * 6


def test_a_model_of_your_own_outlasts_failures():
    study = tuner.Study(SPACE, minimize="loss", method=methods.Bayesian(surrogate=ridge), seed=0)
    for _ in range(20):
        job = study.ask()
        study.tell(job, None if job.params["x"] < 0.35 else loss(job.params, 27))
    assert study.history.failures and study.best.metrics["loss"] < 0.1


@pytest.mark.parametrize(
    "change", [{"surprise_chance": 0}, {"edge_penalty": 0}, {"rung_shares": (0.3,)}, {"mean_variance": 1}]
)
def test_an_ablation_is_an_argument(change):
    usual, changed = (
        tuner.Study(SPACE, method=methods.Auto(config=tuner.Config(**c)), **PROBLEM) for c in ({}, change)
    )
    assert search(usual, 12) != search(changed, 12)


def test_every_constant_is_used():
    source = "".join(path.read_text() for path in Path(tuner.__file__).parent.rglob("*.py"))
    assert not [field.name for field in dataclasses.fields(tuner.Config) if f"config.{field.name}" not in source]


def test_queries_change_nothing():
    quiet, asked = tuner.Study(SPACE, **PROBLEM), tuner.Study(SPACE, **PROBLEM)

    def look():
        before = asked.state
        asked.runs_to_keep(), asked.recommend(), asked.result(), asked.best
        assert asked.state == before

    assert search(quiet, 15) == search(asked, 15, look)


def test_a_job_is_judged_though_nothing_was_ever_asked_for():
    eager = methods.Auto(config=tuner.Config(head_start=100))
    study, rng = tuner.Study(SPACE, method=eager, **PROBLEM), np.random.default_rng(0)
    for x, y in rng.random((12, 2)):
        study.add({"x": x, "y": y}, loss({"x": x, "y": y}, 27), cost=27)
        study.add({"x": x, "y": y}, loss({"x": x, "y": y}, 1), fidelity={"epochs": 1}, cost=1)
    before = study.state
    for params, go_on in (({"x": 1.0, "y": 0.0}, False), ({"x": 0.3, "y": 0.6}, True)):
        job = study.begin(params)
        assert study.report(job, 9, {"loss": loss(params, 9)}) == go_on
        study.tell(job, cost=1)
    before.retained, before.retained_after = study.state.retained, study.state.retained_after
    assert study.state == before


def test_the_state_survives_the_store_and_that_of_format_1_is_read(tmp_path):
    with tuner.Study(SPACE, store=tmp_path / "new", **PROBLEM) as study:
        for _ in range(12):
            train(study, study.ask())
        state = study.state
    assert state.fits and state.retained
    assert tuner.Study(SPACE, store=tmp_path / "new", **PROBLEM).state == state
    assert State.from_json(json.loads(json.dumps(state.to_json(), default=vars))) == state

    old = shutil.copytree(Path(__file__).parents[1] / "runner" / "store_format_1" / "store", tmp_path / "old")
    fidelity = {"epochs": tuner.Fidelity(1, 9, resumable=True)}
    state = tuner.Study({"x": tuner.Float(0, 1)}, minimize="loss", fidelity=fidelity, store=old).state
    assert state.fits["metric loss"].count > 5 and state.retained == [0, 3, 5, 6, 7]


def test_few_paused_trials_are_retained_and_only_those_go_on():
    study = tuner.Study(SPACE, method=methods.Auto(config=tuner.Config(kept_per_rung=2)), repeats=False, **PROBLEM)
    on_disk, most, continued = set(), 0, 0
    while job := study.poll(trials=40):
        assert not job.start or job.run in on_disk
        assert job.start or len(study.history.settings[job.setting].trainings) == 1
        continued += job.start > 0
        train(study, job, 40)
        on_disk = (on_disk | {job.run}) & study.runs_to_keep()
        assert on_disk == study.runs_to_keep()
        by_step = Counter(study.history.paused[index].step for index in study.state.retained)
        most = max(most, *by_step.values(), 0)
    assert most == 2 and continued and len(study.history.paused) > 10


def test_once_a_job_says_that_it_cannot_be_continued_none_is():
    study = tuner.Study(SPACE, **PROBLEM)
    train(study, study.ask(), resumable=False)
    assert not any(start for _, start in search(study, 12)) and study.best


def test_options_for_one_call_leave_the_study_as_it_was():
    study = tuner.Study({"x": tuner.Choice([1])}, minimize="loss")
    study.tell(study.ask(), 1.0)
    study.tell(study.ask(repeats=True), 2.0)
    with pytest.raises(tuner.Exhausted):
        study.ask()
