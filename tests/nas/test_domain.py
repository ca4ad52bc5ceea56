import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import approx_fprime

import nas
import tuner
from nas import report
from nas.spaces import catalogue
from nas.spaces.kernels import OtmannKernel

OPERATIONS = ("small", "large", "<b>pool")
RATES = tuner.Float(0.01, 1.0, log=True, default=0.1)


class Branches(nas.SearchSpace):
    """Two parallel chains, so swapping a candidate's halves gives the same network."""

    costs = nas.LabelCosts({("small", "large"): 0.3})

    def __init__(self, length=3):
        self.length = length

    def sample(self, rng):
        return tuple(OPERATIONS[i] for i in rng.integers(3, size=2 * self.length))

    def mutate(self, candidate, rng):
        place = rng.integers(len(candidate))
        return (*candidate[:place], OPERATIONS[rng.integers(3)], *candidate[place + 1 :])

    def graph(self, candidate):
        graph = nx.DiGraph()
        graph.add_nodes_from((i, {"label": label}) for i, label in enumerate([*candidate, "out"]))
        for start in (0, self.length):
            nx.add_path(graph, [*range(start, start + self.length), len(candidate)])
        return graph


def loss(params):
    wrong = sum(a != b for a, b in zip(params["architecture"], itertools.cycle(OPERATIONS)))
    return wrong + 0.1 * np.log(params.get("learning_rate", 0.1) / 0.1) ** 2


def play(study, count):
    asked = []
    for _ in range(count):
        job = study.ask()
        study.tell(job, loss(job.params), cost=1.0)
        asked.append(job.params)
    return asked


def test_text_keeps_the_numbering(mutants):
    for network in mutants:
        assert nas.Architecture.from_text(network.to_text()).to_dict() == network.to_dict()
    with pytest.raises(nas.InvalidArchitecture, match="layer 1"):
        nas.Architecture.from_text("ip, relu eight, relu 8, linear, op")


@pytest.mark.parametrize("published", [False, True])
def test_kernel_gradient_and_diagonal(mutants, published):
    shape = (3, 8, 8) if mutants[0].family == "cnn" else (4,)
    domain, rng = nas.Architectures(nas.NetworkSpace(mutants[:3], shape, 2), RATES), np.random.default_rng(0)
    kernel = OtmannKernel(domain.catalogue) if published else domain.kernel()
    rows = [domain.encode({"architecture": a, "learning_rate": rng.uniform(0.01, 1)}) for a in mutants[-25:]]
    points, weights = kernel.embed(np.array(rows)), np.cov(rng.normal(size=(25, 30)))
    theta = kernel.prior.mean + rng.normal(0, 0.3, len(kernel.prior.mean))
    gram, pullback = kernel.gram(theta, points)
    numeric = approx_fprime(theta, lambda t: np.vdot(weights, kernel.gram(t, points)[0]), 1e-6)
    assert pullback(weights) == pytest.approx(numeric, rel=1e-3, abs=1e-4)
    matrix = kernel.matrix(theta, points, points)
    assert kernel.diagonal(theta, points) == pytest.approx(matrix.diagonal(), rel=1e-5)
    if published:
        raw, scaled = (nas.otmann_matrix(mutants[-25:], normalized=flag) for flag in (False, True))
        value = np.exp(theta)
        terms = [np.exp(-np.tensordot(value[2:6], raw, 1)), np.exp(-np.tensordot(value[6:], scaled**2, 1))]
        assert matrix == pytest.approx(value[0] * terms[0] + value[1] * terms[1], rel=1e-5)
        assert np.linalg.eigvalsh(gram).min() > -1e-9


@pytest.mark.parametrize(
    "method", [nas.Auto(), nas.Nasbot(), nas.Evolution(), "random"], ids=lambda method: type(method).__name__
)
def test_a_resumed_study_suggests_what_an_unbroken_one_does(method, tmp_path):
    def study(**options):
        return tuner.Study(nas.Architectures(Branches(), RATES), minimize="loss", method=method, seed=1, **options)

    with study(store=tmp_path) as first:
        asked = play(first, 5)
    with study(store=tmp_path) as second:
        asked += play(second, 3)
    assert asked == play(study(), 8)


def test_tiny_caches_change_nothing_and_stay_tiny(monkeypatch):
    def run():
        pool = [nas.Architecture.chain([("relu", 8 * k), ("tanh", 16)], "linear") for k in (1, 2, 3)]
        domain = nas.Architectures(nas.NetworkSpace(pool, (4,), 1))
        study = tuner.Study(domain, minimize="loss", seed=0)
        for _ in range(7):
            job = study.ask()
            study.tell(job, -len(job.params["architecture"]))
        return [trial.params["architecture"].to_text() for trial in study.result().trials], len(domain.catalogue)

    asked, remembered = run()
    for name, size in {"RECENT": 10, "ROWS": 40, "COLUMNS": 5}.items():
        monkeypatch.setattr(catalogue, name, size)
    again, few = run()
    assert again == asked
    assert few < 50 < remembered


@pytest.mark.parametrize("method", ["auto", nas.Evolution()], ids=["auto", "evolution"])
def test_each_allowed_network_is_tried_once_whatever_its_rate_or_numbering(method):
    class Limited(Branches):
        def allows(self, candidate):
            return candidate != ("large", "large")

    study = tuner.Study(nas.Architectures(Limited(1), RATES), minimize="loss", method=method, seed=0)
    tried = {tuple(sorted(params["architecture"])) for params in play(study, 5)}
    assert tried == set(itertools.combinations_with_replacement(sorted(OPERATIONS), 2)) - {("large", "large")}
    with pytest.raises(tuner.Exhausted):
        study.ask()


def test_the_model_finds_one_network_in_378_and_the_report_needs_no_code(tmp_path):
    with tuner.Study(
        nas.Architectures(Branches()), minimize="loss", method=nas.Auto(), seed=0, store=tmp_path
    ) as study:
        play(study, 20)
        assert study.best.metrics["loss"] == 0
    for result in (study.result(), tuner.load(tmp_path)):
        networks, tree, places = report.sections(result)
        assert "&lt;b&gt;pool" in networks.drawings[0][1]
        assert sum(x is None for x in tree.figure.data[0].x) >= 5
        assert len(places.figure.data[0].x) == 20


def test_the_map_keeps_distances_that_fit_a_plane():
    points = np.random.default_rng(0).normal(size=(6, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    places = report._scaled(distances)
    assert np.linalg.norm(places[:, None] - places, axis=2) == pytest.approx(distances)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="SearchSpace"):
        nas.Architectures(Branches)
    with pytest.raises(ValueError, match=r"nas\.Architectures"):
        tuner.Study({"x": tuner.Float(0, 1)}, minimize="loss", method=nas.Nasbot())
    with pytest.raises(TypeError, match="dump"):
        nas.Architectures(Branches()).key({"architecture": {"a set"}})
