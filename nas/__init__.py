"""Neural architecture search. Names load on first use, so `import nas` brings in neither torch nor POT."""

import importlib
from typing import Any

_NAMES_BY_MODULE = {
    "data": ["Data", "DataError", "load_data"],
    "distance.costs": ["LabelCosts"],
    "distance.otmann": ["otmann", "otmann_matrix"],
    "graphs.architecture": ["Architecture"],
    "graphs.counts": ["count_flops", "count_parameters"],
    "graphs.drawing": ["draw"],
    "graphs.features": ["feature_kernel", "path_features", "wl_features"],
    "graphs.graph": ["Graph", "InvalidArchitecture"],
    "graphs.mutations": ["OPERATORS", "SHAPE_OPERATORS", "mutate"],
    "graphs.pools": ["published_pool"],
    "spaces.domain": ["Architectures"],
    "spaces.evolution": ["evolve"],
    "searching.methods": ["Auto", "Evolution", "Nasbot"],
    "searching.fine_tuning": ["fine_tune"],
    "searching.result": ["SearchResult", "load"],
    "searching.search": ["search"],
    "spaces.interface": ["NetworkSpace", "SearchSpace"],
    "sizing.starting": ["affordable_flops", "starting_pool"],
    "models.inheritance": ["inherit"],
    "models.model": ["Model", "load_model"],
    "models.network": ["build"],
    "models.pretrained": ["load_pretrained"],
    "training.recipe": ["Recipe"],
    "training.trainer": ["Trainer"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nas' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"nas.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
