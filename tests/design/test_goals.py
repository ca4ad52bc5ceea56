"""What each goal makes a study do."""

import numpy as np
import pytest
from scipy import stats

import tuner
from tuner import design

LINE = {"x": tuner.Float(0, 1)}
SQUARE = {"x": tuner.Float(0, 1), "z": tuner.Float(0, 1)}


def run(study, measure, count, **asking):
    tried = []
    for _ in range(count):
        job = study.ask(**asking)
        study.tell(job, measure(**job.params))
        tried.append(job.params)
    return tried


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_optimising_chooses_what_thompson_sampling_does(direction):
    space = SQUARE | {"kind": tuner.Choice(["a", "b"])}
    limit = {"constraints": {"size": tuner.AtMost(1.2)}} if direction == "maximize" else {}

    def measure(x, z, kind):
        return {"y": np.sin(5 * x) + (z - 0.3) ** 2 + (kind == "b") / 4, "size": x + z}

    goal = getattr(design, direction.title())("y")
    ours = run(design.Study(space, goal, seed=3, **limit), measure, 12)
    theirs = run(tuner.Study(space, method="ts", seed=3, **{direction: "y"}, **limit), measure, 12)
    for one, other in zip(ours, theirs):
        assert one == pytest.approx(other, abs=1e-4)


def test_learning_fills_the_gap_in_the_data():
    study = design.Study(LINE, design.Learn("y"), seed=0)
    for x in np.linspace(0, 0.5, 10):
        study.add({"x": x}, np.sin(9 * x))
    assert all(params["x"] > 0.55 for params in run(study, lambda x: np.sin(9 * x), 2))
    run(study, lambda x: np.sin(9 * x), 5)
    x = np.linspace(0, 1, 50)
    assert study.findings.predict("y", {"x": x}).value == pytest.approx(np.sin(9 * x), abs=0.1)
    assert study.best is None and "nothing to minimize" in str(study.result())


def test_level_set_experiments_gather_at_the_boundary():
    study = design.Study(SQUARE, design.LevelSet("y", 20.0), {"y": design.GaussianProcess(log=True)}, seed=0)

    def measure(x, z):
        return 20 * np.exp(np.tanh(6 * (x**2 + z**2 - 0.5)))

    for x, z in np.random.default_rng(0).random((40, 2)):
        study.add({"x": x, "z": z}, measure(x, z))
    tried = run(study, measure, 15)  # random ones would lie about 0.22 from it
    assert np.median([abs(np.hypot(p["x"], p["z"]) - 0.5**0.5) for p in tried]) < 0.11


def test_estimating_a_slope_measures_at_the_far_end_with_no_first_design():
    law = design.Law(lambda x, slope: slope * x, {"slope": stats.norm(0, 1)}, noise=0.5)
    goal = design.Estimate("y", lambda slope: 2 * slope)

    def useless(**options):
        method = design.MPS(goal, {"y": law}, **options)
        return sum(design.Study(LINE, method, seed=seed).ask().params["x"] < 0.3 for seed in range(12))

    assert useless() <= 1 and useless(draws=1) >= 3


def test_density_recovers_a_gaussian_posterior_with_its_prior():
    space = {"x": tuner.Float(-5, 5), "z": tuner.Float(-5, 5)}
    study = design.Study(space, design.Density("y", prior={"x": stats.norm(0, 0.5)}), seed=0)
    run(study, lambda x, z: -2 * (x - 1) ** 2 - 2 * (z + 1) ** 2, 25)
    grid = {"x": np.linspace(-5, 5, 61)[:, None], "z": np.linspace(-5, 5, 61)}
    density = study.findings.density("y", grid)
    assert [(density * values).sum() for values in grid.values()] == pytest.approx([0.5, -1], abs=0.1)
    assert (density * (grid["z"] + 1) ** 2).sum() ** 0.5 == pytest.approx(0.5, rel=0.15)


def test_density_puts_no_mass_where_the_likelihood_was_zero():
    study = design.Study(LINE, design.Density("y"), seed=0)
    for x in np.linspace(0, 1, 16):
        study.add({"x": x}, -np.inf if x > 0.5 else x)
    x = np.linspace(0, 1, 101)
    assert study.findings.density("y", {"x": x})[x > 0.6].sum() < 1e-9


def test_own_penalty_steers_to_what_it_cares_about():
    def error_on_the_right(truth, data):
        assert len(data.inputs["x"]) == len(data.results["y"]) == len(truth.tried["y"])
        return np.mean((truth.values["y"] - data.estimates["y"])[truth.points["x"] > 0.8] ** 2)

    study = design.Study(LINE, design.Penalty(error_on_the_right, "y", candidates=18), seed=0)
    for x in np.linspace(0.35, 0.65, 6):
        study.add({"x": x}, np.sin(12 * x))
    assert all(job.params["x"] > 0.7 for job in study.ask(2))


def test_weights_decide_between_goals():
    def first_choice(goal):
        study = design.Study(LINE, goal, seed=0)
        for x in np.linspace(0, 0.6, 8):
            study.add({"x": x}, {"left": np.sin(12 * x)})
            study.add({"x": 1 - x}, {"right": np.sin(12 * x)})
        return study.ask().params["x"]

    assert first_choice(1e4 * design.Learn("left") + design.Learn("right")) > 0.6
    assert first_choice(sum([design.Learn("left"), design.Learn("right", weight=1e4)])) < 0.4


def test_a_job_leaves_alone_what_open_jobs_will_show():
    def next_choice(seed, running):
        study = design.Study(LINE, design.Learn("y"), seed=seed)
        for x in np.linspace(0.3, 0.7, 8):
            study.add({"x": x}, np.sin(15 * x))
        for x in running:
            study.begin({"x": x})
        return study.ask().params["x"]

    for seed in range(4):
        assert next_choice(seed, running=[0.0, 0.1, 0.2]) > 0.7
        assert next_choice(seed, running=[0.8, 0.9, 1.0]) < 0.3


@pytest.mark.parametrize("given_by_the_world", [True, False])
def test_the_best_choice_is_found_for_each_context(given_by_the_world):
    study, rng = design.Study(SQUARE, design.Minimize("y", per=["z"]), seed=0), np.random.default_rng(0)
    for _ in range(25):
        fixed = {"z": rng.random()} if given_by_the_world else {}
        (params,) = run(study, lambda x, z: (x - z) ** 2 + z / 4, 1, fixed=fixed)
        assert fixed.items() <= params.items()
    for z in (0.2, 0.5, 0.8):
        assert study.recommend(fixed={"z": z}) == pytest.approx({"x": z, "z": z}, abs=0.12)


def test_recommendation_uses_the_law():
    law = design.Law(lambda x, peak: -((x - peak) ** 2), {"peak": stats.uniform(0, 1)}, noise=0.001)
    study = design.Study(LINE, design.Maximize("y"), {"y": law}, seed=0)
    study.add({"x": 0.0}, -0.49)
    assert study.recommend()["x"] == pytest.approx(0.7, abs=0.01)
    assert study.ask().params["x"] == pytest.approx(0.7, abs=0.01)


def test_conditional_spaces_known_constraints_and_failures():
    space = LINE | {"kind": tuner.Choice(["a", "b"]), "n": tuner.Int(1, 9, when={"kind": "b"})}
    goal = design.Learn("y") + design.Maximize("y", per=["kind"])
    study = design.Study(space, goal, where=lambda p: p["x"] > 0.2, seed=0)
    tried = run(study, lambda x, kind, n=0: np.nan if x > 0.9 else x + n, 14)
    assert all(p["x"] > 0.2 and ("n" in p) == (p["kind"] == "b") for p in tried)
    settings = [{"x": 0.5, "kind": "a"}, {"x": 0.5, "kind": "b", "n": 5}]
    assert study.findings.predict("y", settings).value == pytest.approx([0.5, 5.5], abs=1)
    with pytest.raises(ValueError, match="'n' is missing"):
        study.findings.predict("y", {"x": 0.5, "kind": "b"})


@pytest.mark.parametrize("values", [[2.0] * 5, [0.0] * 5, [1, 2, 1e30, 3, 4]])
def test_awkward_results_still_give_a_suggestion(values):
    for goal in (design.Learn("y"), design.LevelSet("y", 2.5), design.Density("y")):
        study = design.Study(LINE, goal, seed=0)
        for x, value in zip([0.1, 0.1, 0.5, 0.6, 0.9], values):
            study.add({"x": x}, value)
        assert 0 <= study.ask().params["x"] <= 1


def test_a_resumed_design_goes_on_as_if_unbroken_and_looking_changes_nothing(tmp_path):
    law = design.Law(lambda x, rate: np.exp(-rate * x), {"rate": stats.uniform(1, 4)}, noise=0.3)

    def opened(store):
        return design.Study(LINE, design.Estimate("y"), {"y": law}, seed=1, store=store)

    def measure(x):
        return np.exp(-3 * x)

    unbroken = run(opened(None), measure, 5)
    with opened(tmp_path) as study:
        tried = run(study, measure, 3)
        study.findings.parameters("y")
    with opened(tmp_path) as study:
        assert tried + run(study, measure, 2) == unbroken
    assert len(tuner.load(tmp_path).trials) == 5


def test_workers_run_a_design_asynchronously_then_in_batches(tmp_path):
    @design.experiment(LINE, design.Learn("y"))
    def square(x):
        return x * x

    square.run(trials=6, workers=2, store=tmp_path, seed=0, progress=False)
    result = square.run(trials=10, workers=2, store=tmp_path, synchronous=True, progress=False)
    assert [trial.state for trial in result.trials] == ["complete"] * 10
    assert square.findings(tuner.load(tmp_path)).predict("y", {"x": 0.5}).value == pytest.approx(0.25, abs=0.02)


def law(function=lambda x, a: a * x, prior=None, **options):
    return {"y": design.Law(function, prior or {"a": stats.norm()}, **options)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: design.Study(LINE, design.Estimate("y")), "give 'y' a Law"),
        (lambda: design.Study(LINE, design.Estimate("y", ["b"]), law(noise=1)), "names 'b'"),
        (lambda: design.Study(LINE, design.Learn("w"), law(noise=1)), "models names 'y'"),
        (lambda: design.Study(LINE, design.Learn("y"), law(lambda t, a: t, noise=1)), "needs 't'"),
        (lambda: design.Study(LINE, design.Learn("y"), law(lambda x, a: max(x, 0.5), noise=1)), "work on arrays"),
        (lambda: design.Study(LINE, design.Learn("x")), "both a parameter"),
        (lambda: design.Study(LINE, design.Learn("y"), fidelity={"n": tuner.Fidelity(1, 9)}), "no fidelity"),
        (lambda: design.Study({"x": tuner.Int(0, 5)}, design.Density("y")), "Float range"),
        (lambda: design.Study(LINE, design.Maximize("y", per=["w"])), "per names 'w'"),
        (lambda: tuner.Study(LINE, observe="y"), "needs minimize"),
        (lambda: law(), "noise= or likelihood="),
        (lambda: law(prior={"a": stats.norm(0, -1)}, noise=1), "valid arguments"),
        (lambda: -1 * design.Learn("y"), "weight"),
        (lambda: design.LevelSet("y", []), "levels"),
    ],
)
def test_mistakes_are_named_before_any_experiment(make, message):
    with pytest.raises(ValueError, match=message):
        make()
