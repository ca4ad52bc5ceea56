import math
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tuner
from tuner import AtLeast, AtMost, Choice, Float, Int, Study

SQUARE = {"x": Float(0, 1), "y": Float(0, 1)}
SCREENED = {"constraints": {"size": AtMost(0.5)}, "tasks": {"train": ["loss"], "measure": ["size"]}}


def bowl(params):
    return (params["x"] - 0.7) ** 2 + (params["y"] - 0.3) ** 2


def drive(study, function, count):
    jobs = []
    for _ in range(count):
        jobs.append(study.ask())
        study.tell(jobs[-1], function(jobs[-1].params), cost=1.0)
    return [job.params for job in jobs]


@pytest.mark.parametrize("seed", range(3))
def test_the_default_beats_what_random_search_could_expect(seed):
    study = Study(SQUARE, maximize="score", seed=seed)
    drive(study, lambda params: -bowl(params), 25)
    assert study.best.metrics["score"] > -1e-3  # 25 random points get this close one time in 13
    assert bowl(study.recommend()) < 2e-3


@pytest.mark.parametrize("method", ["auto", "random"])
def test_a_finite_space_is_tried_once_and_then_ends(method):
    space = {"a": Int(0, 3), "b": Choice(list("pqrs")), "c": Float(0, 0.3, step=0.1)}
    study = Study(space, minimize="loss", method=method, seed=0)
    tried = drive(study, lambda params: params["a"] + params["c"], 64)
    assert len({tuple(params.values()) for params in tried}) == 64
    with pytest.raises(tuner.Exhausted, match="exhausted"):
        study.ask()


def test_repeats_are_made_when_asked_for_and_averaged():
    study, results = Study({"a": Choice([0])}, minimize="loss", repeats=True, seed=0), iter([1.0, 2.0, 6.0])
    drive(study, lambda _: next(results), 3)
    assert study.best.metrics == {"loss": 3.0} and len(study.result().trials) == 1


def test_late_trials_avoid_a_failing_region_beside_the_optimum():
    failed = 0
    for seed in range(3):
        study = Study(SQUARE, minimize="loss", seed=seed)
        tried = drive(study, lambda params: math.nan if params["x"] > 0.7 else bowl(params), 40)
        failed += sum(params["x"] > 0.7 for params in tried[20:])
        assert study.best.metrics["loss"] < 0.01
    assert failed < 0.3 * 60


@pytest.mark.parametrize("told", [0, 6, 15])
@pytest.mark.parametrize("method", ["auto", "ei", "ucb"])
def test_open_jobs_are_well_apart(method, told):
    study = Study(SQUARE, minimize="loss", method=method, seed=0)
    drive(study, bowl, told)
    points = [list(study.ask().params.values()) for _ in range(8)]
    assert min(math.dist(a, b) for a, b in combinations(points, 2)) > 0.03


def test_known_constraints_hold_on_the_exact_values():
    def allowed(params):
        return params["width"] % params["heads"] == 0 and params["width"] * params["x"] <= 20

    space = {"width": Int(8, 128, log=True), "heads": Int(2, 8), "x": Float(0, 1)}
    study = Study(space, minimize="loss", where=allowed, seed=0)
    assert all(map(allowed, drive(study, lambda params: -params["width"] * params["x"], 30)))
    assert study.best.metrics["loss"] < -19
    with pytest.raises(tuner.Exhausted, match="where="):
        Study({"a": Int(0, 9)}, minimize="loss", where=lambda _: False).ask()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "results", [[1.0] * 12, [0.0] * 11 + [1.0], [*range(11), 1e30], [*range(11), -1e30], [1e-300, 1e300, -1e300] * 4]
)
@pytest.mark.parametrize("repeated", [False, True])
def test_degenerate_results_still_give_a_suggestion(results, repeated):
    study, rng = Study(SQUARE, minimize="loss", seed=0), np.random.default_rng(0)
    for index, result in enumerate(results):
        x, y = rng.random(2) if not repeated or index < 6 else (0.5, 0.5)
        study.add({"x": x, "y": y}, result)
    assert all(0 <= value <= 1 for value in study.ask().params.values())


@pytest.mark.parametrize("bad", [math.nan, None, math.inf, -math.inf, np.float32("nan")])
@pytest.mark.parametrize("position", [0, 2])
def test_a_result_that_is_not_a_number_fails_and_never_wins(bad, position):
    study, results = Study(SQUARE, minimize="loss", seed=0), [3.0, 2.0]
    results.insert(position, bad)
    drive(study, lambda _: {"loss": results.pop(0)}, 3)
    assert study.best.metrics["loss"] == 2.0
    assert study.result().trials[position].state == "failed"


def test_a_missing_metric_is_named_and_the_job_can_still_be_told():
    study = Study(SQUARE, minimize="loss", constraints={"size": AtMost(1)})
    job = study.ask()
    with pytest.raises(tuner.MissingMetric, match="'size'"):
        study.tell(job, {"loss": 1.0})
    study.tell(job, {"loss": np.float32(1.0), "size": np.array([0.5])})
    assert study.best.metrics == {"loss": 1.0, "size": 0.5}
    with pytest.raises(tuner.TunerError, match="told already"):
        study.tell(job, {"loss": 0.0, "size": 0.0})


def test_every_view_names_the_same_feasible_best(tmp_path):
    study = Study(SQUARE, minimize="loss", constraints={"recall": AtLeast(0.5)}, store=tmp_path)
    study.add({"x": 0.1, "y": 0.1}, {"loss": 0.0})  # unknown is not feasible
    study.add({"x": 0.2, "y": 0.2}, {"loss": 1.0, "recall": 0.4})
    assert study.best is None and "recall=0.4" in study.result().why_no_best
    study.add({"x": 0.3, "y": 0.3}, {"loss": 2.0, "recall": 0.5})
    loaded = tuner.load(tmp_path)
    assert study.best == loaded.best and loaded.best.number == 2
    assert "Best (trial 2)" in repr(loaded) and "holds the result back" in repr(loaded)
    assert loaded.to_dataframe().query("best").trial.tolist() == [2]


def test_a_limit_from_training_is_approached_from_inside():
    study = Study(SQUARE, minimize="loss", constraints={"size": AtMost(0.5)}, seed=0)
    drive(study, lambda params: {"loss": bowl(params), "size": params["x"]}, 30)
    assert 0.04 <= study.best.metrics["loss"] < 0.05
    assert 0.45 < study.recommend(0.99)["x"] <= 0.5


def test_a_setting_that_breaks_a_measured_limit_is_never_trained():
    study, measured = Study(SQUARE, minimize="loss", seed=0, **SCREENED), []
    while job := study.poll(trials=15):
        if job.task == "measure":
            measured.append(job.params)
            study.tell(job, job.params["x"])
        else:
            assert job.params in measured and job.params["x"] <= 0.5
            study.tell(job, bowl(job.params))
    result = study.result()
    assert len(result.trials) == 15 and len(result.rejected) == len(measured) - 15
    assert result.best.metrics["loss"] < 0.055


def test_a_measurement_serves_every_setting_that_shares_its_parameters():
    space = {"x": Choice([0.2, 0.4, 0.9]), "y": Float(0, 1)}
    study, measured = Study(space, minimize="loss", depends={"measure": ["x"]}, seed=0, **SCREENED), []
    while job := study.poll(trials=12):
        measured += [job.params["x"]] * (job.task == "measure")
        study.tell(job, job.params["x"] if job.task == "measure" else bowl(job.params))
    assert len(measured) == len(set(measured)) and study.best.params["x"] == 0.4


def test_an_impossible_limit_ends_the_search_and_reports_the_nearest_miss():
    study = Study({"x": Int(1, 10_000)}, minimize="loss", seed=0, **SCREENED)
    while job := study.poll(trials=5):
        study.tell(job, {"size": job.params["x"]})
    result = study.result()
    assert result.best is None and not result.trials
    assert "size=1 against at most 0.5" in repr(result)


def test_each_resource_gets_only_its_own_task():
    study = Study(SQUARE, minimize="loss", seed=0, **SCREENED)
    assert study.poll("train") is None
    first = study.ask(task="measure")
    study.tell(first, 0.1)
    assert study.ask(task="measure").params != first.params
    assert study.poll("train").params == first.params


def test_fixed_values_are_passed_exactly():
    study = Study({**SQUARE, "lr": Float(1e-4, 1, log=True)}, minimize="loss", seed=0)
    for _ in range(10):
        job = study.ask(fixed={"lr": 0.003})
        assert job.params["lr"] == 0.003
        study.tell(job, bowl(job.params))
    with pytest.raises(ValueError, match="outside"):
        study.ask(fixed={"lr": 5})


def test_two_objectives_give_a_spread_front():
    study = Study(SQUARE, minimize="a", maximize="b", seed=0)
    drive(study, lambda p: {"a": p["x"] ** 2 + p["y"], "b": -((1 - p["x"]) ** 2) - p["y"]}, 30)
    front = study.result().pareto
    assert len(front) >= 10 and np.median([trial.params["y"] for trial in front]) < 0.02
    assert np.ptp([trial.params["x"] for trial in front]) > 0.7


def test_a_guess_and_a_related_run_are_tried_first():
    space = {"x": Float(0, 1, default=0.7), "y": Float(0, 1, default=0.25)}
    earlier = Study(space, minimize="loss", seed=0)
    assert drive(earlier, bowl, 3)[0] == {"x": 0.7, "y": 0.25}
    assert Study(SQUARE, minimize="loss", related=earlier.result()).ask().params == earlier.best.params


def test_a_long_history_is_modelled_by_a_bounded_subset_that_keeps_the_best():
    study = Study(SQUARE, minimize="loss", seed=0)
    for x, y in np.random.default_rng(0).random((1500, 2)):
        study.add({"x": x, "y": y}, bowl({"x": x, "y": y}))
    before = study.best.metrics["loss"]
    drive(study, bowl, 5)
    assert study.best.metrics["loss"] < before


def test_the_callers_thread_settings_are_left_alone():
    with threadpool_limits(2):
        before = threadpool_info()
        drive(Study(SQUARE, minimize="loss"), bowl, 6)
        assert threadpool_info() == before


def test_a_study_loads_nothing_heavy():
    code = "import sys, tuner; tuner.Study({'x': tuner.Int(0, 1)}, minimize='y').ask(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded and not {"torch", "optuna", "pandas", "networkx", "nas"} & set(loaded)


def test_each_related_run_lends_its_best_setting_cut_to_this_space():
    def run(*xs):
        study = Study({"x": Float(0, 2)}, minimize="loss")
        for loss, x in enumerate(xs):
            study.add({"x": x}, loss)
        return study.result()

    study = Study(SQUARE, minimize="loss", related=[run(0.11, 0.12, 0.13), run(1.5, 0.9, 0.8)], seed=0)
    first = [job.params["x"] for job in study.ask(3)]
    assert sorted(first[:2]) == [0.11, 1.0] and first[2] not in (0.12, 0.13, 0.8)


@pytest.mark.parametrize("seed", range(2))
def test_cheap_measurements_of_an_erratic_limit_do_not_crowd_out_training(seed):
    space = {f"layer{i}": Int(0, 4) for i in range(6)}
    jitter = np.random.default_rng(0).exponential(2.0, (5,) * 6)
    tasks, limit = {"train": ["loss"], "measure": ["ms"]}, {"ms": AtMost(10)}
    study, longest = Study(space, minimize="loss", constraints=limit, tasks=tasks, budget=15, seed=seed), 0
    while study.trained < 15:
        job = study.ask()
        sizes = tuple(job.params.values())
        if job.task == "measure":
            study.tell(job, sum(sizes) + jitter[sizes], cost=1e-4)
        else:
            study.tell(job, -sum(sizes), cost=1)
        longest = max(longest, study.history.rejected_in_a_row)
        assert longest < 60
