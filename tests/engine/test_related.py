import pickle

import numpy as np
import optuna
import pytest

import tuner
from tuner import AtMost, Choice, Config, Fidelity, Float, Int, StoreError, Study
from tuner.history import Observations
from tuner.history.related import RelatedRun
from tuner.surrogates.related.scores import _data
from tuner.surrogates.related.standing import standing

SPACE = {name: Float(0, 1) for name in "abcd"}
EPOCHS = {"epochs": Fidelity(1, 40, resumable=True)}
NEAR, FAR = np.array([0.85, 0.15, 0.8, 0.2]), np.array([0.15, 0.85, 0.2, 0.8])


def bowl(centre):
    return lambda params: float(np.square([params[name] for name in "abcd"] - centre).sum())


def search(function, trials, space=SPACE, seed=0, **options):
    with Study(space, seed=seed, **(options if "maximize" in options else {"minimize": "loss", **options})) as study:
        for _ in range(trials):
            job = study.ask()
            study.tell(job, function(job.params), cost=1.0)
        return study.result()


def sampled(function, count=40, space=SPACE, **options):
    return search(function, count, space, method="random", **options)


def models_of(study):
    return study._context(study.state).models


@pytest.fixture(scope="module")
def near():
    rng = np.random.default_rng(0)
    return [search(bowl(NEAR + rng.normal(0, 0.03, 4)), 25, seed=seed) for seed in range(3)]


@pytest.fixture(scope="module")
def far():
    return [search(bowl(FAR), 25, seed=seed) for seed in range(5)]


def test_a_few_trials_with_history_beat_three_times_as_many_without(near):
    cold = [search(bowl(NEAR), 9, seed=seed).best.metrics["loss"] for seed in range(3)]
    assert search(bowl(NEAR), 3, related=near).best.metrics["loss"] < min(cold)


def test_only_the_order_of_earlier_scores_counts():
    runs = [sampled(bowl(NEAR)), sampled(lambda params: -np.exp(9 * bowl(NEAR)(params)), maximize="gain")]
    first, second = ([t.params for t in search(bowl(NEAR), 6, related=run).trials] for run in runs)
    assert first == second


def test_the_portfolio_covers_each_kind_of_task_and_starts_with_the_commonest(near, far):
    jobs = Study(SPACE, minimize="loss", related=near + far, seed=0).ask(2)
    assert bowl(FAR)(jobs[0].params) < 0.02 and bowl(NEAR)(jobs[1].params) < 0.02


def test_the_summary_names_the_runs_that_ranked_well_and_a_store_keeps_it(near, far, tmp_path):
    result = search(bowl(NEAR), 15, related=[*far, near[0]], store=tmp_path)
    for text in (str(result), str(tuner.load(tmp_path))):
        assert "Related runs: 1 of 6 helped" in text and "related[5]" in text


def test_misleading_runs_fade(far):
    study = Study(SPACE, minimize="loss", related=far, seed=0)
    for _ in range(25):
        study.tell(job := study.ask(), bowl(NEAR)(job.params))
    assert models_of(study).standing().relevance < 0.01 and study.best.metrics["loss"] < 0.02
    assert "0 of 5" in str(study.result())


def test_runs_whose_choices_fail_lose_their_say(far):
    study = Study(SPACE, minimize="loss", related=far, seed=0)
    for _ in range(3):
        study.tell(job := study.ask(), None if bowl(FAR)(job.params) < 0.1 else 1.0)
    assert study.history.failures and not models_of(study).trusts_related


def test_evidence_matches_its_formula_and_compares_one_fidelity_at_a_time():
    results, config = Observations(1), Config()
    for trial, (value, gap) in enumerate([(1.0, 0), (2.0, 0), (-5.0, 1)]):
        results.add(trial, value, [gap])
    found = standing(results, np.array([[0.0, 3.0], [1.0, 1.0], [9.0, -9.0]]), config)
    chances = 0.05 + 0.9 / (1 + np.exp([-1.0, 2.0]))
    assert found.evidence == pytest.approx(config.related_sharpness * np.log(chances / 0.5))
    assert found.agreement.tolist() == [1, 0]


def test_the_interpolated_scores_are_those_of_each_runs_own_gaussian_process(near):
    knowledge = models_of(Study(SPACE, minimize="loss", related=near)).knowledge
    scores, rows = knowledge.scores, np.random.default_rng(1).random((50, 4))
    for place, run in enumerate(knowledge.runs):
        exact = scores._model(_data(run, knowledge.space, Config(), {}), place)
        assert scores(rows)[:, place] == pytest.approx(exact.mean(rows), abs=0.1)


def test_spaces_may_differ_in_bounds_parameters_and_choices():
    old = {"a": Float(0, 2), "gone": Int(1, 9), "kind": Choice(["x", "y", "dropped"]), "batch": Choice([1, 2])}
    earlier = sampled(lambda p: abs(p["a"] - 1.4) + {"x": 1, "y": 0, "dropped": -5}[p["kind"]], 60, old)
    new = {"a": Float(0, 1), "kind": Choice(["x", "y"]), "batch": Choice([8, 16]), "added": Float(1, 3)}
    params = Study(new, minimize="loss", related=earlier).ask().params
    assert (params["a"], params["kind"]) == (1.0, "y") and params.keys() == new.keys()


def test_conditional_parameters_carry_over():
    space = {"kind": Choice(["x", "y"]), "a": Float(0, 1, when={"kind": ["y"]})}
    earlier = sampled(lambda p: p.get("a", 2.0), 12, space)
    assert search(lambda p: p.get("a", 2.0), 5, space, related=earlier).trials[0].params == earlier.best.params


def test_where_earlier_trials_failed_or_broke_their_limit_is_avoided():
    def function(params):
        return None if params["a"] < 0.3 else {"loss": params["a"] + params["b"], "size": -params["b"]}

    earlier = sampled(function, 120, constraints={"size": AtMost(-0.3)})
    knowledge = models_of(study := Study(SPACE, minimize="loss", related=earlier)).knowledge
    sound, fails, breaks = knowledge.regrets(np.array([[0.45, 0.45], [0.1, 0.45], [0.45, 0.1]]).repeat([1, 3], 1))[:, 0]
    assert sound + 0.5 < min(fails, breaks) and study.ask().params == earlier.best.params


def test_several_objectives_start_from_the_front():
    def function(params):
        return {"p": params["a"] + params["b"], "q": 1 - params["a"] + params["b"]}

    earlier = sampled(function, 60, minimize=["p", "q"])
    result = search(function, 8, minimize=["p", "q"], related=earlier)
    assert result.trials[0].params in [trial.params for trial in earlier.pareto]


def test_a_guess_and_enqueued_trials_do_not_crowd_out_the_portfolio(near):
    study = Study(SPACE | {"a": Float(0, 1, default=0.1)}, minimize="loss", related=near[0])
    guess = study.ask()
    study.enqueue({"a": 0.2})
    assert [guess.params["a"], study.ask().params["a"]] == [0.1, 0.2] and study.ask().params == near[0].best.params


def test_where_rules_out_a_winner(near):
    study = Study(SPACE, minimize="loss", related=near, where=lambda params: params["a"] < 0.5)
    assert all(job.params["a"] < 0.5 for job in study.ask(7))


def curves(curve, trials=25, **options):
    """Every trial is trained in full."""
    study = Study(SPACE, minimize="loss", fidelity=EPOCHS, method="random", seed=0, **options)
    for job in study.ask(trials):
        for step in range(1, 41):
            study.report(job, step, curve(bowl(NEAR)(job.params), step))
        study.tell(job, cost=float(np.exp(3 * job.params["a"])))
    return study.result()


def first_step(related):
    return models_of(Study(SPACE, minimize="loss", fidelity=EPOCHS, related=related)).first_step


def test_earlier_curves_say_from_which_step_results_count():
    faithful = curves(lambda loss, step: loss + 1 / step)
    warming = curves(lambda loss, step: -loss if step < 5 else loss)
    assert first_step(faithful) == 2 and first_step(warming) == first_step(()) == 6


def test_earlier_curves_say_that_cheap_results_mislead():
    def trust(curve):
        study = Study(SPACE, minimize="loss", fidelity=EPOCHS, related=curves(curve), seed=0)
        study.add(dict.fromkeys("abcd", 0.5), 1.0, fidelity={"epochs": 6})
        return models_of(study).objective().posterior.hyperparameters.trust

    assert trust(lambda loss, step: loss if step == 40 else 3 - loss) != 1
    assert trust(lambda loss, step: loss + 1 / step) == 1


def test_earlier_costs_say_which_trials_are_dear():
    study = Study(SPACE, minimize="loss", fidelity=EPOCHS, related=curves(lambda loss, step: loss))
    cheap, dear = models_of(study).cost("train").log_cost(np.array([[0.0, 0, 0, 0], [1, 0, 0, 0]]), np.zeros(1))
    assert dear - cheap == pytest.approx(3, abs=0.2)


def test_runs_with_other_axes_serve_too(near):
    earlier = curves(lambda loss, step: loss + 1 / step)
    assert Study(SPACE, minimize="loss", related=earlier).ask().params == earlier.best.params
    study = Study(SPACE, minimize="loss", fidelity={"rows": Fidelity(10, 270)}, related=[earlier, *near], seed=0)
    for _ in range(10):
        study.tell(job := study.ask(), bowl(NEAR)(job.params) + 1 / job.fidelity["rows"], cost=job.fidelity["rows"])
    assert bowl(NEAR)(study.best.params) < 0.03


def test_outdated_results_are_a_related_run_even_if_they_lack_a_new_parameter(tmp_path):
    earlier = search(bowl(NEAR), 25, store=tmp_path)
    Study(SPACE, minimize="loss", store=tmp_path).outdate(range(25))
    result = search(bowl(NEAR), 8, SPACE | {"new": Float(0, 1)}, store=tmp_path)
    first = next(trial for trial in result.trials if trial.state == "complete")
    assert earlier.best.params.items() < first.params.items() and "Related runs" in str(result)


def test_a_folder_gives_each_store_once_and_never_the_searchs_own(tmp_path):
    search(lambda params: None, 2, store=tmp_path / "crashed")
    assert "Related" not in str(search(bowl(NEAR), 5, store=tmp_path / "first", related=tmp_path))
    search(bowl(NEAR), 5, store=tmp_path / "team" / "second")
    sampled(lambda params: params["z"], 5, {"z": Float(0, 1)}, store=tmp_path / "another model")
    for _ in range(2):
        result = search(bowl(NEAR), 5, store=tmp_path / "third", related=[tmp_path, str(tmp_path / "first")])
        assert " of 2 " in str(result)


def test_a_resumed_search_equals_an_unbroken_one(near, tmp_path):
    search(bowl(NEAR), 2, related=near, store=tmp_path)
    resumed, unbroken = search(bowl(NEAR), 8, related=near, store=tmp_path), search(bowl(NEAR), 10, related=near)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in unbroken.trials]


def test_an_optuna_study_gives_its_pruned_failed_and_infeasible_trials():
    def objective(trial):
        loss = bowl(NEAR)({name: trial.suggest_float(name, 0, 1) for name in "abcd"})
        trial.set_constraint("size", trial.params["a"] - 0.7)
        for step in range(40):
            trial.report(-loss - 1 / (step + 1), step)
            if step == 10 and loss > 0.8:
                raise optuna.TrialPruned
        return float("nan") if trial.number == 3 else -loss

    earlier = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    earlier.optimize(objective, 40)
    assert Study(SPACE, minimize="loss", related=earlier).ask().params == earlier.best_params
    assert first_step(earlier) == 2


def test_a_run_is_plain_data_that_later_results_do_not_change():
    study = Study(SPACE, minimize="loss", where=lambda params: True)
    study.add(dict.fromkeys("abcd", 0.5), 1.0, cost=1)
    run = RelatedRun.of("it", study.history)
    study.add(dict.fromkeys("abcd", 0.6), 0.0, cost=1)
    copy = pickle.loads(pickle.dumps(run))
    assert len(copy.observed["loss"]) == len(copy.costs) == len(copy.params) == 1


def test_bad_sources_are_refused_before_a_store_is_made(tmp_path):
    other = sampled(lambda params: params["z"], 3, {"z": Float(0, 1)})
    (tmp_path / "empty").mkdir()
    for related, error, words in [
        (tmp_path / "typo", StoreError, "typo is not a store"),
        (tmp_path / "empty", StoreError, "empty is not a store"),
        (other, ValueError, "no result that shares"),
        (optuna.create_study(), ValueError, "no result that shares"),
        (5, TypeError, "not 5"),
        ({"a": 0.5}, TypeError, "enqueue"),
    ]:
        with pytest.raises(error, match=words):
            Study(SPACE, minimize="loss", related=related, store=tmp_path / "new")
    assert not (tmp_path / "new").exists()
