"""Search methods with their settings, for `method=`."""

from tuner.methods.bayesian import EI, EIC, LP, PI, UCB, Bayesian
from tuner.methods.thompson import TS
from tuner.policy.auto import Auto
from tuner.policy.random_search import Random

__all__ = ["EI", "EIC", "LP", "PI", "TS", "UCB", "Auto", "Bayesian", "Random"]
