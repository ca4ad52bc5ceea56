"""What the search needs of a boosting library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from integrations.boosting.data import Table
from tuner.space import Array, Dimension, Params

# The first is the default.
METRICS = {"binary": ("log_loss", "error", "auc"), "multiclass": ("log_loss", "error"), "regression": ("rmse", "mae")}
DEFAULT_ROUNDS = 100  # of both libraries' scikit-learn estimators


class Library(ABC):
    """It has no state. `data` and `booster` are the library's own objects."""

    name: ClassVar[str]
    space: ClassVar[Mapping[str, Dimension]]  # all but the learning rate and the rounds
    default_rate: ClassVar[float]
    while_tuning: ClassVar[Params] = {}  # without which a parameter of the space has no effect

    @abstractmethod
    def fixed(self, table: Table, metric: str, threads: int | None, seed: int) -> Params:
        """The parameters that every training has."""

    @abstractmethod
    def binned(self, table: Table, fixed: Params, rows: Array | None = None, whole: Any = None) -> Any:
        """The table as `data`; or these rows of it, in the bins of `whole`."""

    @abstractmethod
    def start(self, params: Params, train: Any, valid: Any = None) -> Any:
        """A booster with no trees."""

    @abstractmethod
    def boost(self, booster: Any, train: Any, done: int) -> None:
        """Add one round to the `done` that it has."""

    @abstractmethod
    def score(self, booster: Any, valid: Any) -> float: ...

    @abstractmethod
    def first(self, booster: Any, rounds: int) -> Any:
        """A booster of its first rounds, which holds no data."""

    @abstractmethod
    def predict(self, booster: Any, x: Any) -> Array: ...


# Other names of the parameters that the search sets, as the libraries' docs list them.
ALIASES = {
    "lightgbm": {
        "num_leaves": ("num_leaf", "max_leaves", "max_leaf", "max_leaf_nodes"),
        "min_data_in_leaf": ("min_child_samples", "min_data_per_leaf", "min_data", "min_samples_leaf"),
        "feature_fraction": ("colsample_bytree", "sub_feature"),
        "bagging_fraction": ("subsample", "sub_row", "bagging"),
        "bagging_freq": ("subsample_freq",),
        "lambda_l2": ("reg_lambda", "lambda", "l2_regularization"),
        "extra_trees": ("extra_tree",),
        "min_sum_hessian_in_leaf": ("min_child_weight", "min_sum_hessian_per_leaf", "min_sum_hessian", "min_hessian"),
        "objective": ("objective_type", "app", "application", "loss"),
        "metric": ("metrics", "metric_types"),
        "num_threads": ("n_jobs", "num_thread", "nthread", "nthreads"),
        "seed": ("random_state", "random_seed"),
        "verbosity": ("verbose",),
        "learning_rate": ("eta", "shrinkage_rate"),
        "rounds": ("n_estimators", "num_iterations", "num_boost_round", "num_round", "num_rounds", "num_trees"),
    },
    "xgboost": {
        "lambda": ("reg_lambda",),
        "metric": ("eval_metric",),
        "nthread": ("n_jobs",),
        "seed": ("random_state",),
        "learning_rate": ("eta",),
        "rounds": ("n_estimators", "num_boost_round", "num_round"),
    },
}


def main_name(library: str, name: str) -> str:
    return next((main for main, others in ALIASES[library].items() if name in others), name)
