"""Experiments chosen for a goal, by myopic posterior sampling: say what is known (models) and wanted (goals)."""

from tuner.design.findings import Findings, Prediction
from tuner.design.gaussian import GaussianProcess
from tuner.design.goal import Goal
from tuner.design.law import Law
from tuner.design.learning import Density, Estimate, Learn, LevelSet
from tuner.design.mps import MPS
from tuner.design.optimising import Maximize, Minimize
from tuner.design.penalty import Data, Penalty, Truth
from tuner.design.sampler import Mixing, MixingWarning
from tuner.design.study import Study, experiment

__all__ = [
    "MPS",
    "Data",
    "Density",
    "Estimate",
    "Findings",
    "GaussianProcess",
    "Goal",
    "Law",
    "Learn",
    "LevelSet",
    "Maximize",
    "Minimize",
    "Mixing",
    "MixingWarning",
    "Penalty",
    "Prediction",
    "Study",
    "Truth",
    "experiment",
]
