import time
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import tuner
from integrations.sklearn import TunerSearchCV
from integrations.sklearn.candidates import Candidates
from integrations.sklearn.subsets import Subsets

X, y = make_classification(3000, 8, n_informative=5, random_state=0)
ALPHA = {"alpha": stats.loguniform(1e-2, 1e6)}


class Scripted(ClassifierMixin, BaseEstimator):
    """Scores `quality`, and more on few rows; sleeps when predicting if `quality` is above `slow_above`."""

    sizes: ClassVar = []

    def __init__(self, quality=0.0, slow_above=1.0, fails_above=1.0):
        self.quality, self.slow_above, self.fails_above = quality, slow_above, fails_above

    def fit(self, X, y):
        if self.quality > self.fails_above:
            raise RuntimeError("too good")
        self.rows_, self.classes_ = len(X), np.unique(y)
        self.sizes.append(len(X))
        return self

    def predict(self, X):
        if self.quality > self.slow_above:
            time.sleep(0.004)
        return np.zeros(len(X))

    def score(self, X, y):
        return self.quality + 200 / self.rows_ - 200 / 1500


def scripted(n_iter=12, estimator=None, **options):
    space = {"quality": stats.uniform()}
    return TunerSearchCV(estimator or Scripted(), space, n_iter=n_iter, cv=2, random_state=0, **options).fit(X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [Ridge(), RidgeClassifier()])
def test_passes_the_estimator_checks(estimator):
    check_estimator(TunerSearchCV(estimator, {"alpha": [0.1, 1.0]}, n_iter=2, cv=2, error_score="raise"))


def test_the_best_score_is_that_of_a_full_cross_validation():
    search = TunerSearchCV(RidgeClassifier(), ALPHA, n_iter=8, cv=3, random_state=0).fit(X, y)
    assert search.best_score_ == cross_val_score(RidgeClassifier(**search.best_params_), X, y, cv=3).mean()
    theirs = RandomizedSearchCV(RidgeClassifier(), ALPHA, n_iter=8, cv=3, random_state=0).fit(X, y)
    assert search.cv_results_.keys() >= theirs.cv_results_.keys()
    assert len(pd.DataFrame(search.cv_results_)) == 8
    assert search.score(X, y) > theirs.score(X, y) - 0.01


def test_fits_start_small_and_a_flattering_small_fit_never_wins():
    Scripted.sizes.clear()
    search = scripted(20)
    table = search.cv_results_
    assert Scripted.sizes[0] < 200
    assert table["mean_test_score"].max() > search.best_score_ > 0.95
    assert (table["n_resources"][search.best_index_], table["rank_test_score"][search.best_index_]) == (3000, 1)
    chosen = scripted(20, refit=lambda results: int(np.argmax(results["mean_test_score"])))
    assert chosen.best_index_ == search.best_index_


def test_random_state_repeats_a_search():
    assert scripted().cv_results_["params"] == scripted().cv_results_["params"]


def test_the_prediction_time_limit_holds():
    search = scripted(12, Scripted(slow_above=0.6), max_predict_ms=2)
    assert 0.3 < search.best_params_["quality"] <= 0.6
    assert search.cv_results_["predict_ms"].max() > 4


def test_an_impossible_limit_names_the_fastest_time():
    with pytest.raises(ValueError, match=r"fastest of 3.* ms"):
        scripted(3, Scripted(slow_above=-1), max_predict_ms=1)


def test_a_time_limit_still_ends_with_a_full_cross_validation():
    search = scripted(None, max_time=1e-3)
    assert search.cv_results_["n_resources"][search.best_index_] == 3000


@pytest.mark.filterwarnings("ignore:One or more")
def test_failed_settings_are_listed_or_raised():
    with pytest.warns(FitFailedWarning, match="too good"):
        search = scripted(12, Scripted(fails_above=0.7))
    failed = np.isnan(search.cv_results_["mean_test_score"])
    assert list(failed) == [params["quality"] > 0.7 for params in search.cv_results_["params"]]
    assert search.cv_results_["rank_test_score"][failed].min() > search.cv_results_["rank_test_score"][~failed].max()
    with pytest.raises(RuntimeError, match="too good"):
        scripted(12, Scripted(fails_above=0.7), error_score="raise")
    with pytest.raises(ValueError, match="fits failed"), pytest.warns(FitFailedWarning):
        scripted(3, Scripted(fails_above=-1))


def test_a_setting_that_needs_many_rows_gets_them():
    search = TunerSearchCV(KNeighborsClassifier(), {"n_neighbors": [500]}, cv=2, error_score="raise")
    assert search.fit(X[:1200], y[:1200]).best_score_ > 0.6


def test_pipelines_frames_branches_and_several_metrics():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", GaussianNB())])
    branches = [
        {"model": [GaussianNB()], "scale": ["passthrough", StandardScaler()]},
        {"model": [LogisticRegression()], "model__alpha": tuner.Float(1e-3, 10, log=True)},
    ]
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(3000)[::-1])
    options = {"cv": KFold(2).split(X), "scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "random_state": 0}
    search = TunerSearchCV(pipeline, branches, n_iter=8, return_train_score=True, **options)
    search.fit(frame, pd.Series(np.array(["no", "yes"])[y]))
    assert {len(params) for params in search.cv_results_["params"]} == {2}
    assert search.best_score_ == search.cv_results_["mean_test_roc_auc"][search.best_index_] > 0.8
    assert set(search.predict(frame)) == {"no", "yes"}


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_their_places(routing):
    weights = np.where(y == 1, 100.0, 1.0)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = RidgeClassifier()
        model = model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True) if routing else model
        search = TunerSearchCV(model, ALPHA, n_iter=4, cv=GroupKFold(2), max_predict_ms=1e3, random_state=0)
        search.fit(X, y, groups=np.arange(3000) % 6, sample_weight=weights)
    assert search.predict(X).mean() > 0.9


def test_precomputed_kernels_and_batches(monkeypatch):
    monkeypatch.setattr("integrations.sklearn.search_cv.effective_n_jobs", lambda _: 6)
    search = TunerSearchCV(SVC(kernel="precomputed"), {"C": stats.loguniform(1e-3, 1)}, n_iter=7, cv=2)
    search.set_params(max_predict_ms=1e3, random_state=0).fit(X[:800] @ X[:800].T, y[:800])
    assert len(search.cv_results_["params"]) == 7
    assert search.best_score_ > 0.7


def test_distributions_give_legal_values():
    given = {"a": stats.randint(2, 5), "b": stats.norm(), "c": stats.poisson(3), "d": [1, 1.0, 1], "e": [8, 1, 4]}
    candidates = Candidates(given, np.random.RandomState(0))
    jobs = tuner.Study(candidates.space, minimize="loss", method="random", seed=0).ask(200)
    table = pd.DataFrame([candidates.params(job.params) for job in jobs], dtype=object)
    assert (set(table.a), set(table.e), set(map(type, table.d))) == ({2, 3, 4}, {1, 4, 8}, {int, float})
    assert stats.kstest(table.b.astype(float), "norm").pvalue > 0.01
    assert set(table.c) <= set(range(20))


def test_subsets_are_nested_balanced_and_ordered():
    labels = np.repeat([0, 1, 2], [900, 98, 2])
    subsets, kept = Subsets(None, 1000, labels, np.random.RandomState(0)), {}
    for subsets.share in (0.1, 0.5):
        kept[subsets.share] = subsets.of(np.arange(1000))
    assert list(np.bincount(labels[kept[0.1]])) == [90, 10, 1]
    assert set(kept[0.1]) < set(kept[0.5])
    assert list(kept[0.5]) == sorted(kept[0.5])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"n_iter": None}, "when to stop"),
        ({"param_distributions": {"alpha": 3}}, "alpha"),
        ({"param_distributions": {"alfa": [3]}}, "alfa"),
        ({"method": "best"}, "method"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TunerSearchCV(Ridge(), ALPHA).set_params(**options).fit(X, y)


def test_the_ends_of_a_distribution_are_never_tried():
    candidates = Candidates({"share": stats.uniform(0, 1)}, np.random.RandomState(0))
    ((name, dimension),) = candidates.space.items()
    assert all(0 < candidates.params({name: end})["share"] < 1 for end in (dimension.low, dimension.high))
