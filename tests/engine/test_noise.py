"""Repeats of the leaders, and what a search says that its winner would score again."""

import math

import numpy as np
import pytest
from scipy import stats

import tuner
from tuner import Fidelity, Float, Study

LINE = {"x": Float(0, 1)}


def truth(params):
    return max((params["x"] - 0.4) ** 2, 0.01)  # flat at the bottom, where luck alone tells trials apart


def searched(noise, seed=0, trials=None, **options):
    study, rng = Study(LINE, minimize="loss", seed=seed, **options), np.random.default_rng(seed)
    while study.history.spent < (study.budget or math.inf) and (job := study.poll(trials=trials)):
        study.tell(job, truth(job.params) + noise * rng.standard_normal(), cost=1)
    return study


def repeats(study):
    """The jobs that trained a trial again."""
    return [job.number for trial in study.history.settings for job in trial.trainings[1:]]


def test_a_function_that_repeats_exactly_is_found_out_after_one_repeat():
    study = searched(0, budget=40)
    assert repeats(study) == [34] and len(study.history.finished) == 40
    assert study.best.expected["loss"] == (study.best.metrics["loss"],) * 3
    assert "exactly the same loss" in study.result().summary()


def test_noisy_leaders_share_the_end_of_the_budget():
    study = searched(0.02, budget=40)
    assert sorted(repeats(study)) == list(range(34, 40)) and len(study.history.repeated) > 1
    mean, low, high = study.best.expected["loss"]
    assert f"expect loss={mean:.4g} (90% interval {low:.4g} to {high:.4g})" in study.result().summary()


def test_repeats_end_once_the_winner_is_clear():
    study, rng = Study({"n": tuner.Int(0, 200)}, minimize="loss", budget=60, seed=0), np.random.default_rng(0)
    while study.history.spent < 60:
        job = study.ask()
        study.tell(job, job.params["n"] + 0.01 * rng.standard_normal(), cost=1)
    assert len(repeats(study)) == 2 and list(study.history.repeated) == [study.best.number]


def test_a_count_of_trials_is_kept_and_its_repeats_come_after_it_once(tmp_path):
    with searched(0.02, trials=20, store=tmp_path) as study:
        assert len(study.result().trials) == 20 and sorted(repeats(study)) == [20, 21, 22]
    with searched(0.02, trials=20, store=tmp_path) as again:
        assert len(again.history.finished) == 23
    assert tuner.load(tmp_path).best.expected == study.best.expected
    assert len(searched(0.02, trials=30, store=tmp_path).result().trials) == 30


@pytest.mark.parametrize("options", [{"repeats": False}, {"method": "ei"}])
def test_nothing_is_repeated_if_refused_and_nothing_is_then_claimed(options):
    study = searched(0.02, budget=30, **options)
    assert not repeats(study) and "expect" not in study.result().summary()
    assert study.best.expected["loss"] == (study.best.metrics["loss"], -math.inf, math.inf)


def test_a_repeat_is_trained_in_full_and_afresh_and_a_failed_one_is_not_tried_again():
    study = Study(LINE, minimize="loss", fidelity={"steps": Fidelity(1, 9, resumable=True)}, seed=0)
    again = []
    while job := study.poll(trials=30):
        again += [job] * bool(job.repeat)
        for step in range(job.start + 1, 10):
            if not study.report(job, step, truth(job.params) + 1 / step + job.repeat, trials=30):
                break
        assert not job.repeat or (job.start, step) == (0, 9)
        study.tell(job, cost=step - job.start, error="lost" if len(again) == 1 and job.repeat else None)
    assert [job.setting for job in again].count(again[0].setting) == 1 and study.best


def test_one_repeated_trial_gets_students_prediction_interval():
    study, scores = Study(LINE, maximize="accuracy"), [0.95, 0.91, 0.92, 0.90]
    for score in scores:
        study.add({"x": 0.5}, score)
    scale = np.std(scores, ddof=1) * math.sqrt(1 + 1 / 3)  # the first score got it chosen, so the mean leaves it out
    assert study.best.expected["accuracy"] == pytest.approx((0.91, *stats.t.interval(0.9, 3, 0.91, scale)))


def test_the_expected_score_sheds_the_winners_luck_and_its_interval_covers():
    noise, seeds = 0.02, range(30)
    bests = [searched(noise, seed, budget=40).best for seed in seeds]
    lucky = [searched(noise, seed, budget=40, repeats=False).best for seed in seeds[:10]]
    truths = np.array([truth(best.params) for best in bests])
    means, lows, highs = np.array([best.expected["loss"] for best in bests]).T
    assert np.mean([truth(best.params) - best.metrics["loss"] for best in lucky]) > 1.5 * noise
    assert abs(np.mean(truths - means)) < 0.6 * noise
    covered = stats.norm.cdf(highs, truths, noise) - stats.norm.cdf(lows, truths, noise)
    assert 0.85 < covered.mean() < 0.99


@pytest.mark.parametrize(("early", "is_known"), [(0.5, True), (0.6, False)])
def test_a_tie_at_the_last_step_is_not_taken_for_an_exact_repeat_if_the_curves_differ(early, is_known):
    study = Study(LINE, minimize="error", fidelity={"steps": Fidelity(1, 2, resumable=True)})
    for first in (0.5, early):
        job = study.begin({"x": 0.5})
        study.record(job, 1, first), study.record(job, 2, 0.02)
        study.tell(job)
    assert (study.best.expected["error"].high == 0.02) == is_known


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_whoever_the_repeats_make_best_still_has_a_checkpoint(seed, workers):
    method = tuner.methods.Auto(config=tuner.Config(repeat_share=0.5))
    study, rng = Study(LINE, minimize="loss", method=method, seed=seed), np.random.default_rng(seed)
    on_disk, running = set(), []
    while running := running + [job for _ in range(workers - len(running)) if (job := study.poll(trials=30))]:
        job = running.pop(rng.integers(len(running)))
        study.tell(job, rng.standard_normal(), cost=1)  # all luck, so leaders keep falling
        on_disk = (on_disk | {job.run}) & study.runs_to_keep()
        assert study.best.run in on_disk and len(on_disk) <= 3
    luckiest = min(study.history.finished[:30], key=lambda job: job.metrics["loss"])
    assert len(repeats(study)) > 5 and study.best.metrics["loss"] > luckiest.metrics["loss"]


def test_the_summary_says_that_a_repeat_of_the_winner_failed():
    study = Study(LINE, minimize="loss")
    study.add({"x": 0.5}, 0.1)
    study.add({"x": 0.5}, error="it diverged")
    assert "leaves out a training that failed with: it diverged" in study.result().summary()
