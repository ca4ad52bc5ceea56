import math
import pickle
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

import tuner
from integrations.optuna import TunerSampler
from integrations.optuna.mirror import Mirror
from tuner.methods import METHODS

optuna.logging.set_verbosity(optuna.logging.ERROR)
UNIT = {"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}


def point(trial):
    return trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)


def bowl(trial):
    return math.dist(point(trial), (0.8, 0.25)) ** 2


def run(objective, trials, seed=0, sampler=None, catch=(), **study_options):
    study = optuna.create_study(sampler=sampler or TunerSampler(seed=seed), **study_options)
    study.optimize(objective, n_trials=trials, catch=catch)
    return study


def params_of(study):
    return [trial.params for trial in study.trials]


def count_draws(study, monkeypatch):
    """A list that gains each name that is drawn without the model."""
    drawn, draw = [], study.sampler.sample_independent
    monkeypatch.setattr(study.sampler, "sample_independent", lambda *a: drawn.append(a[2]) or draw(*a))
    return drawn


@pytest.mark.parametrize("direction, sign", [("minimize", 1), ("maximize", -1)])
def test_finds_the_optimum(direction, sign):
    assert sign * run(lambda trial: sign * bowl(trial), 25, direction=direction).best_value < 1e-3


def test_a_seed_repeats_a_run_and_another_does_not():
    first, again, other = (params_of(run(bowl, 8, seed)) for seed in (1, 1, 2))
    assert first == again
    assert all(a != b for a, b in zip(first, other))


@pytest.mark.parametrize("stop", [1, 3, 10])
def test_a_resumed_study_does_not_replay(stop):
    study = run(bowl, stop)
    study.sampler = TunerSampler(seed=0)
    study.optimize(bowl, n_trials=4)
    assert len({tuple(params.values()) for params in params_of(study)}) == stop + 4


def test_a_pickled_study_carries_on():
    copy = pickle.loads(pickle.dumps(run(bowl, 12)))
    copy.optimize(bowl, n_trials=13)
    assert copy.best_value < 1e-3


def test_one_sampler_serves_two_studies_of_one_name():
    sampler = TunerSampler(seed=0)
    run(lambda trial: -bowl(trial), 15, sampler=sampler, study_name="same")
    assert run(bowl, 25, sampler=sampler, study_name="same").best_value < 1e-3


def branching(trial):
    kind = trial.suggest_categorical("kind", ["a", "b", "c"])
    if kind == "c":
        return 1.0
    layers = trial.suggest_int("layers", 1, 3)
    widths = [trial.suggest_float(f"width{i}", 0, 1) for i in range(layers)]
    extra = (trial.suggest_float("rate", 1e-4, 1, log=True) - 0.01) ** 2 if kind == "b" else 0.3
    return extra + np.mean([(width - 0.2) ** 2 for width in widths]) + 0.1 * (layers != 2)


def test_conditions_are_learned_from_trials_of_any_sampler():
    study = run(branching, 60, sampler=optuna.samplers.RandomSampler(0))
    conditions = TunerSampler().sync(study).learned.conditions
    assert conditions["kind"] == {}
    assert conditions["layers"] == conditions["width0"] == {"kind": ["a", "b"]}
    assert conditions["rate"] == {"kind": ["b"]}
    assert conditions["width1"] == {"layers": [2, 3]}
    assert conditions["width2"] == {"layers": [3]}


def test_conditional_parameters_come_from_the_model(monkeypatch):
    study = run(branching, 20, sampler=optuna.samplers.RandomSampler(0))
    study.sampler = TunerSampler(seed=0)
    drawn = count_draws(study, monkeypatch)
    study.optimize(branching, n_trials=30)
    assert len(drawn) <= 2
    assert study.best_value < 0.005


def test_a_condition_on_a_real_number_is_modelled_too():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return (x - 0.8) ** 2 + ((trial.suggest_float("y", 0, 1) - 0.3) ** 2 if x > 0.5 else 0.2)

    assert run(objective, 35).best_value < 2e-3


def test_old_trials_inform_a_changed_space(monkeypatch):
    study = run(bowl, 20)
    drawn = count_draws(study, monkeypatch)

    def changed(trial):
        x, y = trial.suggest_float("x", 0.5, 2), trial.suggest_float("y", 0, 1)
        return math.dist((x, y), (0.8, 0.25)) ** 2 + 0.1 * (trial.suggest_float("z", 0, 1) - 0.5) ** 2

    study.optimize(changed, n_trials=12)
    assert len(drawn) <= 4
    assert min(trial.value for trial in study.trials[20:]) < 2e-3


def test_a_parameter_that_is_no_longer_asked_for_is_dropped():
    study = run(lambda trial: bowl(trial) + 0 * trial.suggest_float("gone", 0, 1), 4)
    study.optimize(bowl, n_trials=16)
    assert study.sampler.mirror.engine.problem.domain.names == ("x", "y")


def test_a_range_that_follows_another_parameter():
    def objective(trial):
        high = trial.suggest_float("high", 1, 10)
        return (high - 7) ** 2 + (trial.suggest_float("low", 0, high) - 2) ** 2

    assert run(objective, 40).best_value < 0.05


def test_a_finite_space_is_covered_before_it_repeats():
    study = run(lambda trial: trial.suggest_int("a", 1, 4) * trial.suggest_categorical("b", [1, 2, 3]), 16)
    assert len({tuple(params.values()) for params in params_of(study)[:12]}) == 12
    assert all(trial.state == TrialState.COMPLETE for trial in study.trials)


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_awkward_choices_and_names():
    def objective(trial):
        trial.suggest_categorical("step", [None, math.nan, "None", (1, 2), 1, 1.0, 1])
        return trial.suggest_float("objective 0", 0, 1)

    assert run(objective, 12).best_value < 0.1


@pytest.mark.parametrize("ending", [ValueError, optuna.TrialPruned, math.nan, math.inf])
def test_a_failing_region_beside_the_optimum_is_left(ending):
    def objective(trial):
        x, y = point(trial)
        if x > 0.7 and isinstance(ending, type):
            raise ending
        return ending if x > 0.7 else (x - 0.72) ** 2 + (y - 0.25) ** 2

    late = [t.params["x"] > 0.7 for seed in range(3) for t in run(objective, 40, seed, catch=ValueError).trials[20:]]
    assert np.mean(late) < 0.3  # the share of random trials that fail


def constrained(trial, screen):
    x, y = point(trial)
    trial.set_constraint("sum", x + y - 0.7)
    if screen and x + y > 0.7:
        raise optuna.TrialPruned
    return (x - 0.6) ** 2 + (y - 0.6) ** 2


@pytest.mark.parametrize("screen", [False, True])
def test_the_best_feasible_setting_is_found(screen):
    study = run(lambda trial: constrained(trial, screen), 45)
    assert study.best_value == pytest.approx(0.125, abs=0.01)
    history = study.sampler.sync(study).engine.history
    assert len(history.observed["constraint sum"]) == 45
    assert history.failures == 0


def test_a_missing_constraint_is_unknown():
    study = run(lambda trial: constrained(trial, False), 12)
    study.add_trial(optuna.create_trial(params={"x": 0.6, "y": 0.6}, distributions=UNIT, value=0.0))
    assert study.sampler.sync(study).engine.best.metrics["objective 0"] >= 0.125
    study.optimize(lambda trial: constrained(trial, False), n_trials=2)


def test_constraints_func():
    sampler = TunerSampler(seed=0, constraints_func=lambda trial: [trial.params["x"] - 0.5])
    assert run(bowl, 30, sampler=sampler).best_value == pytest.approx(0.09, abs=0.01)


def test_several_objectives_reach_the_front():
    def objective(trial):
        x, y = point(trial)
        return x + (y - 0.3) ** 2, x - (y - 0.3) ** 2

    late = run(objective, 30, directions=["minimize", "maximize"]).trials[15:]
    assert np.median([abs(trial.params["y"] - 0.3) for trial in late]) < 0.1
    assert np.ptp([trial.params["x"] for trial in late]) > 0.5


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_enqueued_values_are_conditioned_on():
    def valley(trial):
        x, y = point(trial)
        return (x - y) ** 2 + 0.1 * x

    study = run(valley, 30, sampler=optuna.samplers.RandomSampler(0))
    study.sampler = TunerSampler(seed=0)
    for params in ({"x": 0.9}, {"x": 3.0}, {"x": 0.1, "y": 0.1}, {"other": 1}):
        study.enqueue_trial(params)
    study.optimize(valley, n_trials=5)
    assert study.trials[30].params["y"] == pytest.approx(0.9, abs=0.15)
    assert len(study.sampler.sync(study).engine.history.finished) == 35


def test_trials_that_run_together_are_apart_even_in_separate_samplers():
    study = run(bowl, 5)
    points = []
    for _ in range(6):
        study.sampler = TunerSampler(seed=0)  # as in another process
        trial = study.ask()
        trial.suggest_float("x", 0, 1)  # y is known only from the published proposal
        points.append(tuple(trial.relative_params[name] for name in "xy"))
    assert min(math.dist(a, b) for a, b in combinations(points, 2)) > 0.005
    assert len(study.sampler.sync(study).engine.history.running) == 6


def test_threads():
    study = optuna.create_study(sampler=TunerSampler(seed=0))
    study.optimize(branching, n_trials=40, n_jobs=4)
    history = study.sampler.sync(study).engine.history
    assert (len(history.finished), len(history.running)) == (40, 0)


def test_processes_on_one_storage(tmp_path):
    url = f"sqlite:///{tmp_path}/shared.db"
    study = optuna.create_study(storage=url, study_name="shared")
    script = (
        "import optuna; from integrations.optuna import TunerSampler\n"
        f"study = optuna.load_study(storage={url!r}, study_name='shared', sampler=TunerSampler(seed=0))\n"
        "study.optimize(lambda t: (t.suggest_float('x', 0, 1) - 0.8) ** 2 + t.suggest_float('y', 0, 1), n_trials=8)"
    )
    workers = [subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 16
    assert len({trial.params["x"] for trial in study.trials}) > 10
    assert study.best_value < 0.02


def test_costs_steer_only_when_asked():
    def cost(trial):
        return 1000 ** trial.params["y"]

    def spent(**options):
        flat_in_y = lambda trial: math.sin(9 * point(trial)[0])  # noqa: E731
        studies = [run(flat_in_y, 20, sampler=TunerSampler(seed=seed, **options)) for seed in range(3)]
        return np.mean([trial.params["y"] for study in studies for trial in study.trials[5:]])

    assert spent(cost=cost) < spent() - 0.1


def test_durations_are_the_costs():
    study = run(bowl, 5, sampler=TunerSampler(cost="duration"))
    costs = [evaluation.cost for evaluation in study.sampler.sync(study).engine.history.finished]
    assert costs == [trial.duration.total_seconds() for trial in study.trials]


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"boca", "mf-gp-ucb"}))
def test_named_methods(method):
    study = run(lambda trial: constrained(trial, False), 7, sampler=TunerSampler(seed=0, method=method))
    assert study.sampler.mirror.engine.method is study.sampler.options.method
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 7


def test_a_method_that_cannot_serve_the_study_says_so():
    with pytest.raises(ValueError, match="fidelity"):
        run(bowl, 3, sampler=TunerSampler(method="boca"))


@pytest.mark.parametrize("options", [{"method": "best"}, {"seed": -1}, {"cost": "time"}, {"budget": 0}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TunerSampler(**options)


def test_each_finished_trial_is_read_once(monkeypatch):
    read, close = [], Mirror._close
    monkeypatch.setattr(Mirror, "_close", lambda *a: read.append(a[2].number) or close(*a))
    run(bowl, 30)
    assert read == list(range(29))


def test_related_studies_choose_the_first_trial_and_speed_up_the_rest():
    def objective(trial, centre=0.9):
        return sum((trial.suggest_float(name, 0, 1) - centre) ** 2 for name in "abcd")

    def search(trials, objective=objective, **options):
        study = optuna.create_study(sampler=pickle.loads(pickle.dumps(TunerSampler(seed=0, **options))))
        study.optimize(objective, trials)
        return study

    earlier = search(30, lambda trial: objective(trial, 0.85))
    warm = search(12, lambda trial: objective(trial) + 0.01 * trial.suggest_int("new", 0, 3), related=earlier)
    assert earlier.best_params.items() < warm.trials[0].params.items()
    assert warm.best_value < warm.trials[0].value < search(6).best_value


def test_a_related_result_is_cut_to_the_ranges_that_trials_ask_for_even_in_parallel():
    def result(x):
        study = tuner.Study({"x": tuner.Float(0, 10), "kind": tuner.Choice(["p", "q"])}, minimize="loss")
        for value in np.linspace(0, 10, 11):
            study.add({"x": value, "kind": "q"}, abs(value - x))
        return study.result()

    study = optuna.create_study(sampler=TunerSampler(seed=0, related=[result(9), result(9), result(1)]))
    first = study.ask()
    assert first.suggest_float("x", 0, 8) == 8 and first.suggest_categorical("kind", ["r"]) == "r"
    assert len({study.ask().suggest_float("x", 0, 8) for _ in range(8)}) == 8
