"""Deciding what to try next, as a function of history."""

from tuner.policy.context import Context, Suggestion
from tuner.policy.history import History
from tuner.policy.method import Method
from tuner.policy.records import Evaluation, Setting

__all__ = ["Context", "Evaluation", "History", "Method", "Setting", "Suggestion"]
