import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

from tuner import Choice, Float, Int
from tuner.acquisition.improvement import Front, log_ei
from tuner.config import DEFAULT
from tuner.history.pareto import nondominated
from tuner.space import Space
from tuner.surrogates.cost import CostModel
from tuner.surrogates.gp import GP, Covariance, SpaceKernel, fit
from tuner.surrogates.gp.fit import neg_log_posterior
from tuner.surrogates.gp.posterior import cholesky
from tuner.surrogates.warp import Warp

CUBE = Space({name: Float(0, 1) for name in "abc"})
MIXED = Space({"a": Float(0, 1), "n": Int(1, 9), "k": Choice(list("xyz")), "m": Float(0, 1, when={"k": ["x"]})})


def example(space, axes=0, n=25, **kernel):
    rng = np.random.default_rng(0)
    covariance = Covariance(SpaceKernel(space, **kernel), axes)
    rows = space.sample(rng, n)
    rows[-5:] = rows[:5]
    theta = covariance.prior.mean + 0.3 * rng.standard_normal(len(covariance.prior.mean))
    return covariance, theta, rows, rng.integers(0, 3, (n, axes)) * 1.2, rng.standard_normal(n)


@pytest.mark.parametrize(("shape", "reference"), [("matern52", lambda s: Matern(s, nu=2.5)), ("se", RBF)])
def test_the_posterior_agrees_with_scikit_learn(shape, reference):
    covariance, theta, rows, log_gaps, y = example(CUBE, shape=shape)
    gp = GP(covariance, theta, covariance.points(rows, log_gaps), y)
    kernel = ConstantKernel(np.exp(theta[3])) * reference(np.exp(theta[:3])) + ConstantKernel(DEFAULT.mean_variance)
    theirs = GaussianProcessRegressor(kernel, alpha=gp.noise, optimizer=None).fit(rows, y)
    new = CUBE.sample(np.random.default_rng(1), 10)
    np.testing.assert_allclose(gp.predict(new), theirs.predict(new, return_std=True), atol=1e-6)
    np.testing.assert_allclose(gp.between(new, new), theirs.predict(new, return_cov=True)[1], atol=1e-7)
    prior = 0.5 * (((theta - covariance.prior.mean) / covariance.prior.sd) ** 2).sum()
    ours = prior - neg_log_posterior(theta, covariance, gp.points, y)[0] - len(y) / 2 * np.log(2 * np.pi)
    assert ours == pytest.approx(theirs.log_marginal_likelihood_value_)


@pytest.mark.parametrize("axes", [0, 1, 2])
@pytest.mark.parametrize(
    "kernel",
    [
        {},
        {"trend": True},
        {"shape": "se"},
        {"names": ["a", "k"], "trend": True},
        {"trend": True, "choice_counts": True},
    ],
)
def test_gradients_match_finite_differences(axes, kernel):
    space = Space(MIXED.dimensions | {"j": Choice(list("zxy"), when={"k": ["x", "y"]})})
    covariance, theta, rows, log_gaps, y = example(space, axes, **kernel)
    points = covariance.points(rows, log_gaps)

    def value(at):
        return neg_log_posterior(at, covariance, points, y)[0]

    numeric = [(value(theta + step) - value(theta - step)) / 2e-5 for step in 1e-5 * np.eye(len(theta))]
    np.testing.assert_allclose(neg_log_posterior(theta, covariance, points, y)[1], numeric, rtol=1e-4, atol=1e-4)
    dense = covariance.matrix(theta, points, points)
    np.testing.assert_allclose(covariance.gram(theta, points)[0], dense + covariance.noise(theta) * np.eye(len(y)))
    np.testing.assert_allclose(covariance.diagonal(theta, points), dense.diagonal())


@pytest.mark.parametrize("trust", [1, 0, -1])
@pytest.mark.parametrize("tried", [True, False])
def test_looking_ahead_equals_conditioning_on_the_result(tried, trust):
    """An untried row is valued by what it shows of a near copy, which doesn't share its nugget."""
    covariance, theta, rows, log_gaps, y = example(CUBE, 2, trend=True)
    covariance, log_gaps[::3] = Covariance(covariance.kernel, 2, trust=trust), 0
    gp = GP(covariance, theta, covariance.points(rows, log_gaps), y)
    row, low = rows[1:2] if tried else CUBE.sample(np.random.default_rng(3), 1), np.array([[1.2, 2.4]])
    mean, sd, move = gp.look_ahead(row, low)
    after_mean, after_sd = gp.with_pending(row, low).predict(row if tried else row + 1e-12)
    np.testing.assert_allclose(after_mean, mean, atol=1e-8)
    np.testing.assert_allclose(sd**2 - after_sd**2, move**2, atol=1e-8)


def test_the_fit_finds_the_input_that_matters():
    rows = CUBE.sample(np.random.default_rng(0), 40)
    covariance, y = Covariance(SpaceKernel(CUBE)), np.sin(9 * rows[:, 1])
    theta = fit(covariance, covariance.points(rows, np.zeros((40, 0))), y / y.std())
    assert np.exp(theta[1]) * 4 < np.exp(theta[[0, 2]]).min()


def test_an_indefinite_matrix_still_factors():
    factor = cholesky(np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert (np.linalg.eigvalsh(factor @ factor.T) > 0).all()


@pytest.mark.parametrize("shift", DEFAULT.warp_shifts)
def test_a_warp_keeps_order_and_is_not_crushed_by_an_outlier(shift):
    y = np.append(np.sort(np.random.default_rng(0).random(20)), 1e30)
    warp = Warp.of(y, shift)
    z = warp(y)
    assert (np.diff(z) > 0).all() and z[19] - z[0] > 0.5
    np.testing.assert_allclose(warp.inverse(z[:20]), y[:20])


def test_the_cost_model_learns_a_power_law():
    rng = np.random.default_rng(0)
    rows, log_gaps = CUBE.sample(rng, 200), rng.uniform(0, 3, (200, 1))
    log_cost = 2 + 3 * rows[:, 0] - 0.6 * log_gaps[:, 0]
    model = CostModel(CUBE, rows, log_gaps, np.exp(log_cost))
    np.testing.assert_allclose(model.log_cost(rows, log_gaps), log_cost, atol=0.1)


@pytest.mark.parametrize("u", [-30, -5, -1, 0, 1, 9, 50])
def test_log_ei_matches_quadrature(u):
    # The integrand is scaled by the density at min(u, 0), which would underflow.
    shift = stats.norm.logpdf(min(u, 0))
    area, _ = integrate.quad(lambda z: (u - z) * np.exp(stats.norm.logpdf(z) - shift), min(u, 0) - 9, min(u, 9))
    assert log_ei(np.zeros(1), np.full(1, 2.0), 2.0 * u)[0] == pytest.approx(np.log(2 * area) + shift, abs=1e-6)


def test_log_ei_keeps_falling_far_from_the_best():
    values = log_ei(np.geomspace(1, 1e8, 50), np.ones(50), 0.0)
    assert np.isfinite(values).all() and (np.diff(values) < 0).all()


@pytest.mark.parametrize("objectives", [2, 3])
def test_hypervolume_improvement_matches_integration_over_points(objectives):
    rng = np.random.default_rng(objectives)
    front, mean, sd = rng.random((6, objectives)), np.full(objectives, 0.4), np.full(objectives, 0.2)
    points = rng.uniform(-0.6, 1.2, (400_000, objectives))
    gained = ~(front[:, None] <= points).all(2).any(0) * stats.norm.cdf(points, mean, sd).prod(1)
    found = Front(front, np.full(objectives, 1.2)).log_improvement(mean[:, None], sd[:, None])
    assert np.exp(found[0]) == pytest.approx(gained.mean() * 1.8**objectives, rel=0.02)


def test_nondominated_matches_brute_force():
    scores = np.random.default_rng(0).random((200, 3))
    expected = [i for i, row in enumerate(scores) if not (scores < row).all(1).any()]
    assert sorted(nondominated(scores)) == expected


def test_the_cost_model_finds_an_overhead_only_where_there_is_evidence():
    rows, cheap = CUBE.sample(np.random.default_rng(0), 30), np.full((30, 1), np.log(10))
    unseen = CostModel(CUBE, rows, cheap, np.ones(30))
    np.testing.assert_allclose(np.exp(unseen.log_cost(rows, np.zeros(1))), 10, rtol=0.02)
    costs = 5 + 0.1 * np.exp(8 * rows[:, 0])
    np.testing.assert_allclose(
        np.exp(CostModel(CUBE, rows, 0 * cheap, costs).log_cost(rows, np.zeros(1))), costs, rtol=0.5
    )


def layers(*choices):
    return Space({"lr": Float(0, 1)} | {f"layer{i}": Choice(list(values)) for i, values in enumerate(choices)})


def test_choice_counts_count_shared_choices_by_value_whatever_their_order():
    space = layers("abc", "cab", "xy", "bca", "abd")
    params = {"lr": 0.5, "layer0": "a", "layer1": "a", "layer2": "x", "layer3": "c", "layer4": "a"}
    embedded = SpaceKernel(space, choice_counts=True).embed(space.encode(params)[None])
    np.testing.assert_allclose(embedded[0, len(space.feature_owner) :] * np.sqrt(2 * 3), [2, 0, 1])


def test_choice_counts_carry_what_a_choice_does_in_some_layers_to_one_where_it_is_untried():
    space, rng = layers(*["abc"] * 5), np.random.default_rng(0)
    rows = space.sample(rng, 30)
    rows[:, -1] = 0
    y = (rows[:, 1:] == 1).sum(1) - 1.0 * (rows[:, 1:] == 2).sum(1)
    untried = np.repeat(rows[:1], 2, 0)
    untried[:, -1] = [1, 2]
    gaps = []
    for choice_counts in (False, True):
        covariance = Covariance(SpaceKernel(space, trend=True, choice_counts=choice_counts))
        points = covariance.points(rows, np.zeros((30, 0)))
        gaps.append(np.subtract(*GP(covariance, fit(covariance, points, y), points, y).mean(untried)))
    assert gaps == pytest.approx([0, 2], abs=0.2)


def test_the_correlation_between_depths_is_matern():
    covariance, theta, _, log_gaps, _ = example(CUBE, 2)
    expected = np.prod([Matern(np.exp(theta[k - 3]), nu=1.5)(log_gaps[:, [k]]) for k in range(2)], axis=0)
    np.testing.assert_allclose(covariance.correlation(theta, log_gaps[:, None], log_gaps), expected)


def test_of_two_runs_that_are_level_the_one_still_improving_is_expected_to_end_better():
    covariance, rows = Covariance(SpaceKernel(CUBE), 1), np.array([[0.0] * 3, [1.0] * 3])
    points = covariance.points(rows[[0, 0, 1, 1]], np.array([[3.0], [2.0], [3.0], [2.0]]))
    improving, flat = GP(covariance, covariance.prior.mean, points, np.array([0.5, 0.0, 0.0, 0.0])).mean(rows)
    assert improving < flat - 0.2
