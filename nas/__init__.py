"""Neural architecture search. Names load on first use, so `import nas` brings in neither torch nor POT."""

import importlib
from typing import Any

_NAMES_BY_MODULE = {
    "architecture": ["Architecture"],
    "costs": ["LabelCosts"],
    "counts": ["count_flops", "count_parameters"],
    "data": ["Data", "DataError", "load_data"],
    "distance": ["otmann", "otmann_matrix"],
    "domain": ["Architectures"],
    "drawing": ["draw"],
    "evolution": ["evolve"],
    "features": ["feature_kernel", "path_features", "wl_features"],
    "graph": ["Graph", "InvalidArchitecture"],
    "inheritance": ["inherit"],
    "methods": ["Auto", "Evolution", "Nasbot"],
    "model": ["Model", "load_model"],
    "mutations": ["OPERATORS", "mutate"],
    "network": ["build"],
    "pools": ["published_pool"],
    "result": ["SearchResult", "load"],
    "searching": ["search"],
    "spaces": ["NetworkSpace", "SearchSpace"],
    "starting": ["affordable_flops", "starting_pool"],
    "training": ["Recipe", "Trainer"],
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
