"""What a search learns about its cheap results: from which step they count, and whether they tell the truth."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import tuner
from tuner import Fidelity, Float, Study
from tuner.space import Space
from tuner.surrogates import GPSurrogate
from tuner.surrogates.agreement import concordance
from tuner.surrogates.gp.covariance import Covariance
from tuner.surrogates.gp.fit import log_evidence
from tuner.surrogates.gp.kernels import SpaceKernel
from tuner.surrogates.interface import Data

SQUARE = {"x": Float(0, 1), "y": Float(0, 1)}


def final(params):
    return (params["x"] - 0.7) ** 2 + (params["y"] - 0.3) ** 2


def searched(curve, top=20, end=None, budget=12, seed=0, **options):
    fidelity = {"steps": Fidelity(1, top, resumable=True)}
    study = Study(SQUARE, minimize="loss", fidelity=fidelity, budget=budget, repeats=False, seed=seed, **options)
    while study.history.spent < budget:
        job = study.ask()
        for step in range(job.start + 1, (end or top) + 1):
            if not study.report(job, step, curve(job.params, step)):
                break
        study.tell(job, cost=(step - job.start) / (end or top), complete=step == end)
    return study


def stopped_at(study):
    return [job.step for job in study.history.finished]


def test_concordance_counts_pairs_as_brute_force_does():
    rng = np.random.default_rng(0)
    for count in (2, 5, 30):
        early, later = rng.integers(5, size=count), rng.permutation(count)
        pairs = [(i, j) for i, j in itertools.permutations(range(count), 2) if later[i] < min(later[j], 0.3 * count)]
        right = [1 if early[i] < early[j] else 0.5 if early[i] == early[j] else 0 for i, j in pairs]
        assert concordance(early, later, 0.3) == pytest.approx(np.mean(right))
    assert concordance(np.arange(4), np.ones(4), 0.3) == 0.5  # all diverged: no evidence


@pytest.mark.parametrize("seed", range(3))
def test_the_first_step_is_used_only_once_it_has_agreed_with_a_later_one(seed):
    honest = stopped_at(searched(lambda p, step: final(p) + 1 / step, seed=seed))
    assert min(honest[:3]) == 3 and honest.count(1) > 5

    def warming_up(params, step):
        return 1 + (params["x"] * 1e3) % 1 if step == 1 else final(params) + 1 / step

    study = searched(warming_up, seed=seed)
    assert stopped_at(study).count(1) <= 1 and final(study.best.params) < 1e-3


def test_runs_that_end_by_themselves_far_below_the_top_are_still_stopped_early():
    ends = stopped_at(searched(lambda p, step: final(p) + 1 / step, top=1000, end=30))
    assert sum(end < 10 for end in ends) > 5


@pytest.mark.parametrize("trust", [1, 0, -1])
def test_the_evidence_is_the_gaussian_density_at_its_best_scale(trust):
    space, rng = Space(SQUARE), np.random.default_rng(0)
    covariance = Covariance(SpaceKernel(space, trend=True), 1, trust=trust)
    points, y = covariance.points(space.sample(rng, 12), rng.choice([0.0, 1.0, 3.0], (12, 1))), rng.normal(size=12)
    theta = covariance.prior.mean
    matrix = covariance.matrix(theta, points, points) + covariance.noise(theta) * np.eye(12)
    best = max(multivariate_normal(cov=scale * matrix).logpdf(y) for scale in np.geomspace(0.1, 1e3, 400))
    constant = 6 * math.log(2 * math.pi * math.e / 12)
    assert log_evidence(covariance, theta, points, y) == pytest.approx(best + constant, abs=1e-3)


@pytest.mark.parametrize("trust", [1, 0, -1])
def test_a_fit_finds_what_cheap_results_say_of_full_ones(trust):
    space, rng = Space(SQUARE), np.random.default_rng(0)
    rows = space.sample(rng, 25)
    cheap, other = np.sin(5 * rows[:, 0]) + rows[:, 1], np.cos(6 * rows[:, 1])
    full = (trust * cheap if trust else other)[:15]
    data = Data(space, np.vstack([rows, rows[:15]]), np.repeat([[0.7], [0.0]], [25, 15], 0), np.append(cheap, full))
    learned = GPSurrogate(trend=True).fit(data).hyperparameters
    assert learned.trust == trust and (learned.doubt < 0.01 if trust == 1 else learned.doubt > 0.9)
    assert GPSurrogate(learns_trust=False).fit(data).hyperparameters.trust == 1


def test_audits_are_paid_for_only_in_doubt_and_expose_a_lie():
    def lying(params, step):
        return final(params) if step == 20 else 2 - final(params)

    assert not any(searched(lambda p, step: final(p) + 1 / step, seed=seed).state.audits for seed in range(3))
    studies = [searched(lying, budget=20, seed=seed) for seed in range(3)]
    assert any(study.state.audits for study in studies)
    assert all(study.state.fits["metric loss"].hyperparameters.trust < 1 for study in studies)
    assert all(final(study.best.params) < 5e-3 for study in studies)


def test_the_best_at_a_rung_goes_on_whatever_the_model_thinks_of_it():
    def goes_on(loss, **config):
        method = tuner.methods.Auto(config=tuner.Config(head_start=1e-9, finish_bonus=1e-9, **config))
        study = Study(
            SQUARE, minimize="loss", fidelity={"steps": Fidelity(3, 20, resumable=True)}, method=method, seed=0
        )
        for x in np.linspace(0, 1, 9):
            study.add({"x": x, "y": 0.0}, final({"x": x, "y": 0.0}), fidelity={"steps": 3}, cost=0.15)
        return study.report(study.begin({"x": 0.7, "y": 0.02}), 3, loss)

    assert goes_on(0.08) and not goes_on(0.15) and not goes_on(0.08, always_continued=0)
