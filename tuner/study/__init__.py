"""A search in progress, its store, and its results."""

from tuner.study.job import Job
from tuner.study.result import Result, TrialResult, load
from tuner.study.study import Study

__all__ = ["Job", "Result", "Study", "TrialResult", "load"]
