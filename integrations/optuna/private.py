"""Every use of Optuna's private names and storage formats."""

from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

CONSTRAINT_LIST = "constraints"  # the form that optuna-dashboard reads too


def all_trials(study: Study) -> list[FrozenTrial]:
    """Under HyperbandPruner the public `get_trials` shows one bracket only."""
    return study._get_trials(deepcopy=False)


def publish(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    """Keep a JSON value in a running trial's `system_attrs`, where other processes see it."""
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def enqueued_params(trial: FrozenTrial) -> dict[str, Any]:
    return trial.system_attrs.get("fixed_params", {})
