"""Methods by name. Each module loads when its method is first asked for."""

from __future__ import annotations

import pkgutil

from tuner.policy.method import Method

METHODS = {
    "auto": "tuner.policy.auto:Auto",
    "random": "tuner.policy.random_search:Random",
    "ei": "tuner.methods:EI",
    "pi": "tuner.methods:PI",
    "ucb": "tuner.methods:UCB",
    "ts": "tuner.methods:TS",
    "pes": "tuner.methods:PES",
    "lp": "tuner.methods:LP",
    "add-ucb": "tuner.methods:AddUCB",
    "boca": "tuner.methods:BOCA",
    "mf-gp-ucb": "tuner.methods:MFGPUCB",
    "eic": "tuner.methods:EIC",
    "pesc": "tuner.methods:PESC",
}


def method_from(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, or a method object, not {method!r}")
    return pkgutil.resolve_name(METHODS[method])()
