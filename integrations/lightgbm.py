"""`tune(X, y, time="2m")`: a tuned LightGBM model in one call."""

from typing import Any, ClassVar

from integrations.boosting.data import Table
from integrations.boosting.tuning import Tunable
from integrations.extras import needs_extra
from tuner.space import Array, Choice, Dimension, Float, Int, Params

with needs_extra("lightgbm"):
    import lightgbm

__all__ = ["tune"]


class LightGBM(Tunable):
    name = "lightgbm"
    space: ClassVar[dict[str, Dimension]] = {
        "num_leaves": Int(2, 512, log=True),
        "min_data_in_leaf": Int(1, 300, log=True),
        "feature_fraction": Float(0.15, 1),
        "bagging_fraction": Float(0.4, 1),
        "lambda_l2": Float(1e-3, 100, log=True),
        "extra_trees": Choice([False, True]),
    }
    default_rate = 0.1
    while_tuning: ClassVar[Params] = {"bagging_freq": 1}

    def fixed(self, table: Table, metric: str, threads: int | None, seed: int) -> Params:
        prefix = "binary" if table.kind == "binary" else "multi"
        names = {"log_loss": f"{prefix}_logloss", "error": f"{prefix}_error"}
        return {
            "objective": "regression_l1" if metric == "mae" else table.kind,
            "metric": names.get(metric, metric),
            **({"num_class": len(table.classes)} if table.classes is not None and prefix == "multi" else {}),
            "num_threads": threads or 0,
            "seed": seed,
            "verbosity": -1,
            "force_col_wise": True,  # or each training first times both ways
            "feature_pre_filter": False,  # so that one binning serves every min_data_in_leaf
        }

    def binned(self, table: Table, fixed: Params, rows: Array | None = None, whole: Any = None) -> Any:
        if rows is not None:
            return whole.subset(rows.tolist()).construct()
        categorical: Any = list(table.columns.categories)
        data = lightgbm.Dataset(table.x, table.y, weight=table.weights, categorical_feature=categorical, params=fixed)
        return data.construct()

    def start(self, params: Params, train: Any, valid: Any = None) -> Any:
        booster = lightgbm.Booster(params, train)
        return booster if valid is None else booster.add_valid(valid, "valid")

    def boost(self, booster: Any, train: Any, done: int) -> None:
        booster.update()

    def score(self, booster: Any, valid: Any) -> float:
        return float(booster.eval_valid()[0][2])

    def first(self, booster: Any, rounds: int) -> Any:
        return lightgbm.Booster(model_str=booster.model_to_string(rounds))

    def predict(self, booster: Any, x: Any) -> Array:
        return booster.predict(x, num_threads=booster.params.get("num_threads", 0))


tune = LightGBM().tune
