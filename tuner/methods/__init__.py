"""Search methods with their settings, for `method=`."""

from tuner.methods.additive import AddUCB
from tuner.methods.bayesian import EI, EIC, LP, PI, UCB, Bayesian
from tuner.methods.boca import BOCA
from tuner.methods.entropy import PES, PESC
from tuner.methods.mf_gp_ucb import MFGPUCB
from tuner.methods.thompson import TS
from tuner.policy.auto import Auto
from tuner.policy.random_search import Random

__all__ = [
    "BOCA",
    "EI",
    "EIC",
    "LP",
    "MFGPUCB",
    "PES",
    "PESC",
    "PI",
    "TS",
    "UCB",
    "AddUCB",
    "Auto",
    "Bayesian",
    "Random",
]
