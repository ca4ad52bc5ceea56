"""The examples' problems, briefly."""

import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks.design import experiments_to_reach
from examples import design_electrolyte, design_logistic, design_phase_map, design_supernova
from tuner import design


@pytest.mark.parametrize(
    ("example", "count", "enough"),
    [(design_logistic, 30, 0.1), (design_electrolyte, 16, 5), (design_phase_map, 40, 0.2)],
)
def test_an_example_learns_from_data_and_suggests_more(example, count, enough):
    study, rng = design.Study(example.SPACE, example.GOAL, example.MODELS, seed=0), np.random.default_rng(0)
    for _ in range(count):
        params = {name: rng.uniform(d.low, d.high) for name, d in example.SPACE.items()}
        study.add(params, example.measure(params, rng))
    job = study.ask()
    study.tell(job, example.measure(job.params, rng))
    assert 0 < example.penalty(study) < enough


def test_supernova_likelihood_matches_adaptive_quadrature(tmp_path):
    (path := tmp_path / "sky.csv").write_text("z,mu,sigma\n1.5,45.0,0.2\n")
    integral = integrate.quad(lambda t: (0.1 * (1 + t) ** 4 + 0.2 * (1 + t) ** 3 + 0.7) ** -0.5, 0, 1.5)[0]
    exact = stats.norm(5 * np.log10(299_792.458 * 2.5 * integral / 70) + 25, 0.2).logpdf(45.0)
    assert design_supernova.Supernovae(path).truth(70, 0.2, 0.7)["log_likelihood"] == pytest.approx(exact, abs=1e-3)


def test_a_curve_reaches_a_target_only_when_it_stays_below():
    counts = np.array([10, 20, 30, 40])
    assert experiments_to_reach(0.1, counts, np.array([0.05, 1.0, 0.01, 0.01])) == pytest.approx(25)
    assert experiments_to_reach(0.1, counts, np.array([1.0, 0.01, 0.01, 0.2])) == np.inf
