"""A trial's parameters as a store holds them. Reading them needs neither torch nor POT."""

from collections.abc import Mapping
from typing import Any

from nas.graphs.architecture import Architecture
from nas.graphs.graph import Graph

ARCHITECTURE, RATE, PARENT, GRAPH = "architecture", "learning_rate", "parent", "graph"


def stored_graph(stored: Mapping[str, Any]) -> Graph:
    if GRAPH not in stored:
        return Architecture.from_text(stored[ARCHITECTURE])
    return Architecture.from_dict(stored[GRAPH]) if "units" in stored[GRAPH] else Graph(**stored[GRAPH])
