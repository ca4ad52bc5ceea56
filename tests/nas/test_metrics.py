import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics

import nas
from nas.training.metrics import Metric, per_class

PRIOR = np.array([0.9, 0.07, 0.03])


@pytest.fixture(scope="module")
def truth():
    """Exact posterior log-probabilities of three Gaussian classes, and the labels."""
    rng = np.random.default_rng(0)
    y = rng.choice(3, 20_000, p=PRIOR)
    x = 1.5 * np.eye(3)[y] + rng.normal(size=(len(y), 3))
    return log_softmax(1.5 * x + np.log(PRIOR), axis=1), y


def test_scores_agree_with_scikit_learn(truth):
    outputs, y = truth
    predicted, probabilities = outputs.argmax(axis=1), np.exp(outputs)
    for name, expected in {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "f1": metrics.f1_score(y, predicted, average="macro"),
        "roc_auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, probabilities),
    }.items():
        assert Metric(name, PRIOR).scores(outputs, y)[name] == pytest.approx(expected)
    table = per_class(predicted, y, 3)
    ours = [table[name] for name in ("precision", "recall", "f1", "examples")]
    np.testing.assert_allclose(ours, metrics.precision_recall_fscore_support(y, predicted, average=None))
    assert Metric("mae", None).scores(np.array([[1.0], [5.0]]), np.array([[2.0], [2.0]])) == {"error": 5**0.5, "mae": 2}


def test_calibration_undoes_a_temperature_and_a_wrong_prior(truth):
    outputs, y = truth
    distorted = log_softmax(0.4 * outputs - 0.2 * np.log(PRIOR), axis=1)
    found = Metric("accuracy", PRIOR).calibration(distorted, y)
    assert np.abs(np.exp(found.of(distorted)) - np.exp(outputs)).mean() < 0.005
    assert found.scale == pytest.approx(2.5, rel=0.05) and not found.offsets.any()


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1"])
def test_a_metric_moves_the_decision_in_its_favour(truth, name):
    outputs, y = truth
    metric = Metric(name, PRIOR)
    offsets = metric.calibration(outputs, y).offsets
    assert metric.scores(outputs, y, offsets)[name] > metric.scores(outputs, y)[name] + 0.02
    assert metric.baseline(y)["accuracy"] == pytest.approx(np.mean(y == 0))


def test_no_mistakes_on_few_examples_is_not_certainty():
    y = np.arange(20) % 2
    outputs = np.log(np.where(np.eye(2)[y], 0.9, 0.1))
    assert 0.9 < np.exp(Metric("accuracy", np.full(2, 0.5)).calibration(outputs, y).of(outputs)).max() < 0.99


def test_the_default_follows_the_balance():
    def default(y):
        return Metric.named(None, nas.load_data((np.zeros((200, 2)), y))).name

    rows = np.arange(200)
    assert [default(y) for y in (rows < 50, rows < 10, rows + 0.5)] == ["accuracy", "balanced_accuracy", "rmse"]
