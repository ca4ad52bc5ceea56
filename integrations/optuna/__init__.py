"""A sampler and pruner for Optuna studies, and conversion of whole studies in both directions."""

from integrations.optuna.exporting import to_study
from integrations.optuna.importing import from_study
from integrations.optuna.pruner import TunerPruner
from integrations.optuna.sampler import TunerSampler

__all__ = ["TunerPruner", "TunerSampler", "from_study", "to_study"]
