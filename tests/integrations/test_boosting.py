import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse, stats
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import integrations.lightgbm
import integrations.xgboost
import tuner
from integrations.boosting import search
from integrations.boosting.data import Columns, Table, labels_of
from integrations.boosting.portfolio import path_of
from integrations.boosting.training import Trainer, random_folds
from integrations.sklearn import TunerSearchCV
from integrations.sklearn.candidates import Candidates
from integrations.sklearn.portfolios import related_to

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2]
Y = SIGNAL + RNG.normal(0, 1, 600)
TRAIN, TEST = slice(300), slice(300, None)
LIBRARIES = {"lightgbm": integrations.lightgbm.tune, "xgboost": integrations.xgboost.tune}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param].__self__


@pytest.fixture
def tune(library, monkeypatch):
    monkeypatch.setattr(search, "MOST_ROUNDS", 200)
    return lambda X, y, **options: library.tune(X, y, **{"time": None, "trials": 3, "threads": 1, "seed": 0, **options})


def test_it_beats_the_defaults_on_new_rows(tune, library):
    result = tune(X[TRAIN], Y[TRAIN], trials=6)
    usual = (
        lightgbm.LGBMRegressor(verbose=-1, n_jobs=1) if library.name == "lightgbm" else xgboost.XGBRegressor(n_jobs=1)
    )
    errors = [np.std(model.predict(X[TEST]) - Y[TEST]) for model in (result.model(), usual.fit(X[TRAIN], Y[TRAIN]))]
    assert errors[0] < errors[1] and result.score < result.default_score
    assert "Regression: rmse=" in str(result) and "Related runs" in str(result)


def test_params_and_rounds_make_the_same_model_in_the_library(tune, library):
    result = tune(X, Y > 0)
    if library.name == "lightgbm":
        chances = lightgbm.train(result.params, lightgbm.Dataset(X, Y > 0), result.rounds).predict(X)
    else:
        chances = xgboost.train(result.params, xgboost.QuantileDMatrix(X, Y > 0), result.rounds).inplace_predict(X)
    assert result.model().predict_proba(X)[:, 1] == pytest.approx(chances) and result.model().predict(X).dtype == bool


@pytest.mark.parametrize(
    ("metric", "classes", "reference"),
    [
        ("rmse", 0, lambda y, out: np.sqrt(np.mean((y - out) ** 2))),
        ("mae", 0, lambda y, out: np.mean(np.abs(y - out))),
        ("log_loss", 2, log_loss),
        ("log_loss", 3, log_loss),
        ("error", 3, lambda y, out: np.mean(out.argmax(1) != y)),
        ("auc", 2, lambda y, out: roc_auc_score(y, out[:, 1])),
    ],
)
def test_a_score_is_the_metric_of_the_best_round_on_the_validation_rows(library, metric, classes, reference):
    table = Table.of(X, np.digitize(Y, [0, 1][: classes - 1]) if classes else Y, None, None)
    folds, sign = random_folds(table, np.random.default_rng(0)), -1 if metric == "auc" else 1
    trainer = Trainer(library, table, library.fixed(table, metric, 1, 0), sign, folds)
    outcome, valid = trainer.validate({"learning_rate": 0.3}, 500, range(1)), folds[0][1]
    model = trainer.model(outcome.booster, outcome.rounds)
    outputs = model.predict_proba(X[valid]) if classes else model.predict(X[valid])
    assert outcome.score == pytest.approx(reference(table.y[valid], outputs), rel=1e-5)
    assert outcome.rounds < 200 and not outcome.was_improving


def test_a_table_as_people_have_it(tune):
    frame = pd.DataFrame(
        {
            "town [a:b]": np.where(X[:, 0] > 0, "Zürich", "Oslo"),
            "count": pd.array(np.where(X[:, 3] > 1, None, (X[:, 1] * 9).astype(int)), "Int64"),
            "day": pd.Timestamp("2026-01-01", tz="Europe/Oslo") + pd.to_timedelta(X[:, 2] * 99, "D"),
            7: np.where(X[:, 3] > 2, np.inf, X[:, 3]),
            "empty": None,
        }
    )
    labels = pd.Series(np.where(X[:, 0] < 0, "west", np.where(X[:, 2] > 0, "late", "early")))
    model = pickle.loads(pickle.dumps(tune(frame[TRAIN], labels[TRAIN]).model()))
    predicted = model.predict(frame[TEST])
    assert (predicted == labels[TEST]).mean() > 0.97 and model.classes_.tolist() == ["early", "late", "west"]
    reordered = frame[TEST].iloc[:, ::-1].assign(extra=1).astype({"town [a:b]": "category"})
    assert (model.predict(reordered) == predicted).all() and model.predict(frame[TEST][:1]) == predicted[0]
    assert model.predict_proba(frame[:2].assign(**{"town [a:b]": "Lima"})).sum(1) == pytest.approx(1)
    with pytest.raises(ValueError, match="lacks the column 'day'"):
        model.predict(frame.drop(columns="day"))


def test_columns_are_read_by_meaning_and_not_by_type():
    times = pd.to_datetime(["2026-01-01", "2026-01-02", None])
    clean = pd.DataFrame({"n": [1.5, np.nan, 3], "t": times, "c": ["a", None, "b"], "f": [True, False, True]})
    saved = clean.assign(n=["1.5", " ", "3"], t=times.as_unit("s").date, f=pd.array([1, 0, 1], "Int8"))
    saved["c"] = pd.Categorical(clean["c"], ["b", "a"])
    np.testing.assert_array_equal(Columns.of(clean).encode(saved), Columns.of(clean).encode(clean))
    np.testing.assert_array_equal(Columns.of(saved).encode(saved), Columns.of(clean).encode(clean))
    with pytest.raises(ValueError, match="'n' should hold numbers"):
        Columns.of(clean).encode(clean.assign(n="many"))


def test_sparse_rows_and_lists(tune):
    matrix = sparse.coo_array(np.where(X > 0, X, 0))
    for given in (matrix, matrix.toarray().tolist()):
        model = tune(given, Y.tolist()).model()
        assert np.corrcoef(model.predict(matrix), Y)[0, 1] > 0.5
        assert model.predict(matrix) == pytest.approx(model.predict(matrix.toarray()))


def test_a_category_is_the_same_whether_it_was_read_as_text_or_as_a_number():
    columns = Columns.of(pd.DataFrame({"rooms": ["1", "2", "3+"]}))
    np.testing.assert_array_equal(
        columns.encode(pd.DataFrame({"rooms": [2, 1, None, 7]}))[:, 0], [1, 0, np.nan, np.nan]
    )


def test_what_counts_as_classes():
    def count(y, task=None):
        classes = labels_of(y, 200, task)[1]
        return None if classes is None else len(classes)

    numbers = np.arange(200)
    assert [count(numbers % 30), count(numbers % 3 * 1.0), count(numbers % 40, "classification")] == [30, 3, 40]
    assert [count(numbers % 31), count(numbers % 3 / 2), count(numbers % 3, "regression")] == [None] * 3
    assert count(pd.Series(numbers % 40, dtype="category")) == 40


def test_weights_count(tune):
    flipped = np.arange(600) % 3 > 0
    model = tune(X, np.where(flipped, -Y, Y), sample_weight=np.where(flipped, 1e-9, 1e-6)).model()
    assert np.corrcoef(model.predict(X), SIGNAL)[0, 1] > 0.5


def test_given_folds_keep_groups_apart(tune):
    groups = np.arange(600) % 60
    grouped = tune(X[groups], RNG.normal(size=60)[groups], cv=GroupKFold(3).split(X, groups=groups))
    assert grouped.score > 0.7  # random folds would score about 0, by remembering each group


def test_held_params_are_not_searched_whatever_their_alias(tune, library):
    result = tune(X, Y, params={"reg_lambda": 7.0, "subsample": 1.0})
    name = "lambda_l2" if library.name == "lightgbm" else "lambda"
    assert result.params[name] == 7 and not {name, "subsample", "bagging_fraction"} & set(result.problem.domain.names)


def test_the_defaults_are_refitted_if_no_trial_beats_them(tune, library, monkeypatch):
    monkeypatch.setattr(search, "MOST_RATE", 1e-4)
    result = tune(X, SIGNAL)
    assert result.score == result.default_score and result.params.keys().isdisjoint(library.space)


def test_cheap_jobs_use_some_of_the_rows(tune, monkeypatch):
    monkeypatch.setattr(search, "FEWEST_ROWS", 100)
    assert any(job.levels["rows"] < 1 for job in tune(X, Y).history.finished)


def rounds_of(model):
    return (getattr(model.booster, "current_iteration", None) or model.booster.num_boosted_rounds)()


def test_the_model_meets_its_limit(tune, monkeypatch):
    monkeypatch.setattr(search.Limit, "measure", lambda self, model: rounds_of(model))
    result = tune(X, SIGNAL, max_latency_ms=12, trials=10)
    assert rounds_of(result.model()) == result.latency_ms <= 12
    with pytest.raises(ValueError, match="one round takes 1 ms"):
        tune(X, Y, max_latency_ms=0.5)


def test_a_refit_that_breaks_the_limit_gives_way_to_the_model_that_met_it(tune, monkeypatch):
    refits, refit = [], Trainer.refit
    monkeypatch.setattr(Trainer, "refit", lambda *given: refits.append(refit(*given)) or refits[-1])
    monkeypatch.setattr(search.Limit, "measure", lambda self, model: 9 if model in refits else 1)
    result = tune(X, Y, max_latency_ms=2)
    assert result.model() not in refits and result.latency_ms == 1 and "broke the limit" in str(result)


def test_even_no_time_gives_a_model_and_a_real_limit_is_timed(tune):
    result = tune(pd.DataFrame(X), Y, time=1e-6, trials=None, max_latency_ms=1e5, latency_rows=1000)
    assert len(result.trials) == 1 and result.latency_ms > 0 and result.model().predict(X).shape == Y.shape


def test_a_store_serves_a_later_search_and_is_never_reused(tune, tmp_path):
    first = tune(X, Y, store=tmp_path / "monday", portfolio=False, trials=5)
    second = tune(X, Y, related=tmp_path, portfolio=False)
    assert second.trials[0].params == first.best.params == tuner.load(tmp_path / "monday").best.params
    with pytest.raises(ValueError, match="related="):
        tune(X, -Y, store=tmp_path / "monday")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"y": Y[:-1]}, "one label for each of the 600 rows"),
        ({"y": np.where(np.arange(600) == 5, np.nan, Y)}, "row 5 is missing"),
        ({"y": np.ones(600)}, "every row has the label"),
        ({"y": Y.astype(str)}, "600 classes"),
        ({"y": ["a", "b"] * 300, "task": "regression"}, "needs numbers"),
        ({"y": np.arange(600) < 2, "metric": "auc"}, "both classes"),
        ({"X": X[:, 0]}, "rows and columns"),
        ({"X": "table.csv"}, "rows and columns"),
        ({"X": X[:5], "y": Y[:5]}, "at least 10 rows"),
        ({"X": pd.DataFrame(X, columns=list("aabc"))}, "two columns named 'a'"),
        ({"metric": "auc"}, "for regression"),
        ({"task": "ranking"}, "task must be"),
        ({"time": "soon"}, "time must be"),
        ({"trials": None}, "when to stop"),
        ({"threads": 0}, "threads must be"),
        ({"seed": -1}, "seed must be"),
        ({"max_latency_ms": 0}, "max_latency_ms must be"),
        ({"params": {"n_estimators": 9}}, "the search chooses it"),
        ({"sample_weight": -np.ones(600)}, "sample_weight must"),
        ({"cv": 5}, "pairs of"),
        ({"cv": [([0, 1], [600])]}, "pairs of"),
        ({"cv": [([0, 1], [1, 2])]}, "rows that it trains on"),
    ],
)
def test_bad_input_is_refused_before_any_training(tune, library, monkeypatch, given, words):
    monkeypatch.delattr(type(library), "start")
    with pytest.raises((ValueError, TypeError), match=words):
        tune(**{"X": X, "y": Y, **given})


def test_a_shipped_portfolio_fits_the_space(library):
    contents, space = json.loads(path_of(library.name).read_text()), search.space_of(library)
    assert not any(map(tuner.space.Space(space).objection, contents["settings"]))
    assert {len(table["loss"]) for table in contents["tables"].values()} == {len(contents["settings"])}


def test_search_cv_starts_from_the_portfolio_under_the_estimators_names():
    pipeline = make_pipeline(StandardScaler(), lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1))
    given = {"colsample_bytree": stats.uniform(0.1, 0.9), "num_leaves": stats.randint(2, 999), "max_bin": [7, 63]}
    space = {f"lgbmregressor__{name}": each for name, each in given.items()}
    first = TunerSearchCV(pipeline, space, n_iter=2, cv=2, random_state=0).fit(X, Y).cv_results_["params"][0]
    settings = json.loads(path_of("lightgbm").read_text())["settings"]
    values = round(first["lgbmregressor__colsample_bytree"], 4), first["lgbmregressor__num_leaves"]
    assert values in [(each["feature_fraction"], each["num_leaves"]) for each in settings]


def test_search_cv_has_no_portfolio_for_other_models_or_parameters():
    def count(model, space):
        return len(related_to(model, Candidates(space, np.random.RandomState(0))))

    assert count(xgboost.XGBRegressor(), {"max_depth": [2, 4, 8], "subsample": [None, 0.5]}) == 20
    assert count(xgboost.XGBRegressor(), {"gamma": [0, 1]}) == count(StandardScaler(), {"max_depth": [2, 4]}) == 0
    assert count(xgboost.XGBRegressor(), {"max_depth": [None]}) == 0
