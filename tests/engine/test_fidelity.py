import math

import pytest

import tuner
from tuner import AtMost, Fidelity, Float, Int, Study

SQUARE = {"x": Float(0, 1), "y": Float(0, 1)}
EPOCHS = {"epochs": Fidelity(1, 40, resumable=True)}


def final(params):
    return (params["x"] - 0.7) ** 2 + (params["y"] - 0.3) ** 2


def honest(params, share):
    return {"loss": final(params) + 0.05 / math.sqrt(share)}


def train(study, job, curve, price=lambda share: share, **situation):
    """Plays one job; a full training costs 1."""
    top = study.problem.top
    plain = math.prod(level / top[name] for name, level in study.problem.plain(job.fidelity).items())
    if "epochs" not in top:
        return study.tell(job, curve(job.params, plain), cost=price(plain))
    for step in range(job.start + 1, job.fidelity["epochs"] + 1):
        if not study.report(job, step, curve(job.params, plain * step / top["epochs"]), **situation):
            break
    study.tell(job, cost=price(plain * (step - job.start) / top["epochs"]))


def spend(study, curve, **options):
    jobs, best = [], None
    while study.history.spent < study.budget:
        best = study.best  # as it stood within the budget
        jobs.append(study.ask())
        train(study, jobs[-1], curve, **options)
    return jobs, best


@pytest.mark.parametrize(
    "fidelity",
    [
        EPOCHS,
        {"rows": Fidelity(100, 5000)},
        {"share": Fidelity(levels=[0.05, 0.2, 1.0])},
        {"rows": Fidelity(500, 5000), **EPOCHS},
        {"rows": Fidelity(500, 5000), "size": Fidelity(8, 32), **EPOCHS},
    ],
    ids="+".join,
)
def test_cheap_runs_find_in_five_trainings_what_five_trainings_cannot(fidelity):
    study = Study(SQUARE, minimize="loss", fidelity=fidelity, budget=5, seed=0)
    jobs, best = spend(study, honest, price=lambda share: 0.01 + share)
    assert best.fidelity == study.problem.top and final(best.params) < 3e-3
    assert all(axis.holds(job.fidelity[name]) for job in jobs for name, axis in fidelity.items())
    assert all(type(job.fidelity[name]) is type(axis.high) for job in jobs for name, axis in fidelity.items())
    trials = study.result().trials
    assert len(trials) == len({job.setting for job in jobs}) > 10
    reached = [(e.setting, *e.levels.values()) for e in study.history.finished]
    assert len(reached) == len(set(reached))


@pytest.mark.parametrize("pause", [True, False])
def test_a_run_is_continued_only_at_its_own_data_size_and_only_if_the_caller_can(pause):
    fidelity = {"rows": Fidelity(1000, 4000), **EPOCHS}
    study = Study(SQUARE, minimize="loss", fidelity=fidelity, pause=pause, repeats=False, seed=2)
    continued, reached = 0, {}
    while job := study.poll(trials=14):
        assert job.start == (reached.get((job.setting, job.fidelity["rows"]), 0) if pause else 0)
        continued += job.start > 0
        train(study, job, honest, trials=14)
        level = study.history.finished[-1].levels["epochs"]
        assert level > reached.get((job.setting, job.fidelity["rows"]), 0)
        reached[job.setting, job.fidelity["rows"]] = level
    assert study.best is not None and len(study.result().trials) == 14
    assert bool(continued) == pause


@pytest.mark.parametrize("trials", [1, 2, 5])
def test_a_leader_is_finished_however_few_the_trials(trials):
    study = Study(SQUARE, minimize="loss", fidelity=EPOCHS, seed=0)
    while job := study.poll(trials=trials):
        train(study, job, honest, trials=trials)
    assert study.best.fidelity == {"epochs": 40} and len(study.result().trials) == trials


@pytest.mark.parametrize("fidelity", [EPOCHS, {"rows": Fidelity(100, 5000)}], ids="+".join)
def test_misleading_cheap_runs_are_overruled(fidelity):
    def reversed_early(params, share):
        return {"loss": final(params) if share > 0.5 else 2 - final(params)}

    _, best = spend(Study(SQUARE, minimize="loss", fidelity=fidelity, budget=20, seed=0), reversed_early)
    assert best.metrics["loss"] < 0.01


def test_cheap_runs_that_save_little_are_dropped():
    study = Study(SQUARE, minimize="loss", fidelity={"rows": Fidelity(100, 5000)}, budget=25, seed=0)
    jobs, _ = spend(study, honest, price=lambda share: 0.95 + 0.05 * share)
    assert sum(job.fidelity["rows"] == 5000 for job in jobs[10:]) > 0.8 * len(jobs[10:])


def test_steps_below_the_low_end_never_stop_a_run():
    study = Study(SQUARE, minimize="loss", fidelity={"epochs": Fidelity(5, 40, resumable=True)}, seed=0)
    for _ in range(12):
        job = study.ask()
        assert all(study.report(job, step, 1e6 * job.params["x"]) for step in range(job.start, 5))
        study.tell(job, cost=1)


def test_a_region_that_is_always_stopped_is_left_and_its_early_scores_never_win():
    study, stopped = Study(SQUARE, minimize="loss", fidelity=EPOCHS, seed=0), []
    for _ in range(50):
        job = study.ask()
        train(study, job, lambda p, share: {"loss": honest(p, share)["loss"] + 3 * (p["x"] < 0.4)})
        stopped.append(job.params["x"] < 0.4)
    assert sum(stopped[20:]) <= 3
    study.add({"x": 0.1, "y": 0.1}, -5.0, fidelity={"epochs": 2})
    assert study.best.metrics["loss"] > 0


def test_infeasible_runs_are_not_the_ones_that_get_finished():
    study = Study(SQUARE, minimize="loss", fidelity=EPOCHS, constraints={"size": AtMost(0.5)}, budget=8, seed=0)
    _, best = spend(study, lambda params, share: honest(params, share) | {"size": params["x"]})
    assert final(best.params) < 0.055
    assert all(trial.params["x"] < 0.52 for trial in study.result().trials if trial.state == "complete")


def test_two_objectives_still_stop_weak_runs_and_the_front_is_feasible_and_complete():
    limit = {"latency": AtMost(0.8)}
    study = Study(SQUARE, minimize=["loss", "latency"], fidelity=EPOCHS, constraints=limit, budget=10, seed=0)
    spend(study, lambda params, share: honest(params, share) | {"latency": params["x"]})
    result = study.result()
    assert sum(trial.state == "stopped" for trial in result.trials) > len(result.trials) / 3
    assert len(result.pareto) >= 3
    assert all(trial.fidelity == {"epochs": 40} and trial.metrics["latency"] <= 0.8 for trial in result.pareto)


def test_a_finite_space_ends_only_when_all_of_it_is_trained_in_full():
    study = Study({"x": Int(0, 2), "y": Int(0, 1)}, minimize="loss", fidelity=EPOCHS, seed=0)
    with pytest.raises(tuner.Exhausted):
        for _ in range(100):
            train(study, study.ask(), honest)
    assert [trial.state for trial in study.result().trials] == ["complete"] * 6


def test_the_search_prefers_the_inside_of_ranges_but_reaches_an_optimum_in_a_corner():
    space = {name: Float(0, 1) for name in "abcd"}

    def tried(loss, **config):
        method = tuner.methods.Auto(config=tuner.Config(**config))
        study = Study(space, minimize="loss", fidelity=EPOCHS, method=method, seed=0)
        while len(study.history.settings) < 30:
            train(study, study.ask(), lambda params, share: {"loss": loss(params) + 0.05 / share})
        return study.history.rows.array

    def cliff(params):
        return 1.0 if params["a"] > 0.6 else sum((value - 0.45) ** 2 for value in params.values())

    on_a_bound = [(abs(tried(cliff, **config) - 0.5) > 0.49).sum() for config in ({}, {"edge_penalty": 0})]
    assert on_a_bound[0] < on_a_bound[1] / 2
    assert tried(lambda params: sum(params.values())).sum(1).min() < 0.05
