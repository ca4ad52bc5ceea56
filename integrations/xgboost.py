"""`tune(X, y, time="2m")`: a tuned XGBoost model in one call."""

from typing import Any, ClassVar

from integrations.boosting.data import Table
from integrations.boosting.tuning import Tunable
from integrations.extras import needs_extra
from tuner.space import Array, Dimension, Float, Int, Params

with needs_extra("xgboost"):
    import xgboost

__all__ = ["tune"]

OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}


class XGBoost(Tunable):
    name = "xgboost"
    space: ClassVar[dict[str, Dimension]] = {
        "max_depth": Int(1, 14),
        "min_child_weight": Float(0.01, 200, log=True),
        "subsample": Float(0.4, 1),
        "colsample_bytree": Float(0.3, 1),
        "colsample_bynode": Float(0.15, 1),
        "lambda": Float(1e-3, 100, log=True),
        "max_cat_threshold": Int(1, 64, log=True),
    }
    default_rate = 0.3

    def fixed(self, table: Table, metric: str, threads: int | None, seed: int) -> Params:
        prefix = "m" if table.kind == "multiclass" else ""
        names = {"log_loss": f"{prefix}logloss", "error": f"{prefix}error"}
        return {
            "objective": "reg:absoluteerror" if metric == "mae" else OBJECTIVES[table.kind],
            "eval_metric": names.get(metric, metric),
            **({"num_class": len(table.classes)} if table.classes is not None and prefix else {}),
            "nthread": threads or 0,
            "seed": seed,
        }

    def binned(self, table: Table, fixed: Params, rows: Array | None = None, whole: Any = None) -> Any:
        chosen = slice(None) if rows is None else rows
        return xgboost.QuantileDMatrix(
            table.x[chosen],
            table.y[chosen],
            weight=None if table.weights is None else table.weights[chosen],
            feature_types=["c" if place in table.columns.categories else "q" for place in range(table.columns.count)],
            enable_categorical=True,
            max_bin=fixed.get("max_bin"),
            nthread=fixed["nthread"],
            ref=whole,
        )

    def start(self, params: Params, train: Any, valid: Any = None) -> Any:
        return xgboost.Booster(params, [train] if valid is None else [train, valid])

    def boost(self, booster: Any, train: Any, done: int) -> None:
        booster.update(train, done)

    def score(self, booster: Any, valid: Any) -> float:
        return float(booster.eval(valid).rpartition(":")[2])

    def first(self, booster: Any, rounds: int) -> Any:
        return booster[:rounds]

    def predict(self, booster: Any, x: Any) -> Array:
        return booster.inplace_predict(x)


tune = XGBoost().tune
