"""The default method where time is short, limits come from training, or a choice is large."""

import numpy as np
import pytest

import tuner
from tuner.space import Space
from tuner.surrogates.cost import CostModel

SQUARE = {"x": tuner.Float(0, 1), "y": tuner.Float(0, 1)}


def truth(x, y):
    return (x - 0.3) ** 2 + (y - 0.7) ** 2


@pytest.mark.parametrize("seed", range(6))
def test_with_time_for_one_training_the_best_that_was_tried_is_finished(seed):
    epochs, total, used = {"epochs": tuner.Fidelity(1, 27, resumable=True)}, 43, 0
    study = tuner.Study(SQUARE, fidelity=epochs, minimize="loss", seed=seed)
    while used < total and (job := study.poll(time_left=total - used, progress=used / total)):
        for epoch in range(job.start + 1, 28):
            used += 1
            loss = {"loss": truth(**job.params) + 0.1 / epoch}
            if not study.report(job, epoch, loss, time_left=total - used, progress=used / total) or used == total:
                break
        study.tell(job, cost=epoch - job.start)
    assert truth(**study.best.params) < min(truth(**trial.params) for trial in study.result().trials) + 0.05


LIMITS = {
    "the same at any size": (tuner.AtMost(0.1), lambda y, rows: y),
    "easier with more rows": (tuner.AtLeast(0.85), lambda y, rows: 1 - y - 30 / rows),
    "harder with more rows": (tuner.AtMost(0.3), lambda y, rows: y * (rows / 2700) ** 0.5),
}


@pytest.mark.parametrize("seed", [1, 5, 7])
@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_that_training_returns_is_met_without_finishing_many_that_break_it(name, seed):
    (limit, value), rows = LIMITS[name], {"rows": tuner.Fidelity(100, 2700)}
    study = tuner.Study(
        SQUARE, minimize="loss", fidelity=rows, constraints={"limited": limit}, repeats=False, seed=seed
    )
    while job := study.poll(trials=20):
        size = job.fidelity["rows"]
        metrics = {"loss": truth(**job.params) + 10 / size, "limited": value(job.params["y"], size)}
        study.tell(job, metrics, cost=size / 2700)
    assert study.best and study.history.spent < 12


def test_the_cost_model_grows_with_the_choices_that_were_tried_and_not_with_the_others():
    def predicted(count):
        space = Space({"kind": tuner.Choice(range(count))})
        model = CostModel(space, np.array([[0.0], [1.0], [1.0]]), np.zeros((3, 0)), np.array([1.0, 8.0, 8.0]))
        return model.log_cost(np.array([[0.0], [1.0], [2.0]]), np.zeros(0))

    assert predicted(100_000) == pytest.approx(predicted(3))  # a matrix over all of them would take 80 GB


def test_numpys_error_handling_is_the_callers_own():
    study = tuner.Study(SQUARE, minimize="loss", fidelity={"rows": tuner.Fidelity(1, 27)}, seed=0)
    with np.errstate(all="raise"):
        for _ in range(30):
            job = study.ask()
            study.tell(job, truth(**job.params), cost=job.fidelity["rows"])
        assert np.geterr()["under"] == "raise"
    assert truth(**study.recommend()) < 0.01
