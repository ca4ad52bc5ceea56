import copy
import pickle
import subprocess
import sys
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest

import nas

CHAIN = {
    "labels": ["ip", "conv3", "max-pool", "conv3", "fc", "softmax", "op"],
    "units": [None, 16, None, 16, 16, None, None],
    "edges": [[i, i + 1] for i in range(6)],
}


def changed(name, index, value):
    data = copy.deepcopy(CHAIN) | {"strides": [None] * 7}
    data[name][index : index + 1] = [value]
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed("labels", 1, "conv4"), "unknown label 'conv4'"),
        (changed("labels", 4, "relu"), "can't be mixed"),
        (changed("labels", 2, "ip"), "exactly one 'ip'"),
        (changed("labels", 1, "fc"), "follows ip"),
        (changed("units", 1, 4), "8 to 1024"),
        (changed("units", 1, 16.5), "whole units"),
        (changed("units", 2, 16), "takes no units"),
        (changed("strides", 1, 3), "stride of 1 or 2"),
        (changed("edges", 6, [3, 1]), "cycle"),
        (changed("edges", 6, [1, 3]), "layer 3 .* different image sizes"),
        (changed("edges", 6, [4, 6]), "feeds op"),
        (changed("edges", 6, [1, 9]), "outside"),
        (changed("edges", 6, [1]), "pair"),
        (changed("edges", 2, [1, 3]), "layer 2 .* no child"),
        (CHAIN | {"labels": ["ip", "conv3", "max-pool", "fc", "conv3", "softmax", "op"]}, "needs an image"),
        (CHAIN | {"units": [None]}, "1 units"),
        ({"labels": []}, "'units' is missing"),
    ],
)
def test_a_broken_rule_is_named(data, message):
    with pytest.raises(nas.InvalidArchitecture, match=message):
        nas.Architecture.from_dict(data)


def test_dict_and_json_round_trip(reference, family, networks):
    for entry, a in zip(reference[family]["architectures"], networks):
        assert a.to_dict() == {name: entry[name] for name in ("labels", "units", "strides", "edges")}
        assert nas.Architecture.from_json(a.to_json()) == a


def test_travels_to_a_worker_without_its_cache():
    a = nas.Architecture.from_dict(CHAIN)
    assert nas.otmann(a, a, costs=nas.LabelCosts(masses=lambda net: net.masses)) == 0
    assert pickle.loads(pickle.dumps(a)) == a


def test_is_immutable():
    a = nas.Architecture.from_dict(CHAIN)
    assert a.graph.nodes[1] == {"label": "conv3", "units": 16, "stride": 1}
    with pytest.raises(AttributeError):
        a.units = ()
    with pytest.raises(nx.NetworkXError):
        a.graph.add_edge(0, 3)


def test_identity_is_isomorphism(mutants, renumbered):
    rng = np.random.default_rng(0)
    for a in mutants:
        b = renumbered(a, rng)
        assert (a, a.key, hash(a)) == (b, b.key, hash(b))
    graphs = [a.graph for a in mutants]
    for i, a in enumerate(mutants):
        for j in range(i):
            assert (a.key == mutants[j].key) == nx.is_isomorphic(graphs[i], graphs[j], node_match=dict.__eq__)


def test_graphs_that_refinement_cannot_separate_are_unequal():
    ring = nas.Graph("a" * 8, [(i, 4 + j % 4) for i in range(4) for j in (i, i + 1)])
    squares = nas.Graph("a" * 8, [(i, 4 + j) for i in range(4) for j in (i, i ^ 1)])
    assert len({ring, squares}) == 2


def test_import_is_light_and_keys_agree_across_processes():
    code = f"import sys, nas; print(nas.Architecture.from_dict({CHAIN}).key, nas.mutate and 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code + "; assert 'ot' not in sys.modules"], text=True)
    assert output.split() == [nas.Architecture.from_dict(CHAIN).key, "False"]


def test_drawing_has_every_layer_and_edge(mutants):
    for a in mutants[::5]:
        svg = ElementTree.fromstring(nas.draw(a))
        assert [text.text for text in svg.iterfind("{*}text")] == [a.describe(u) for u in range(len(a))]
        assert len(svg.findall("{*}path")) == len(a.edges)
        assert len({(box.get("x"), box.get("y")) for box in svg.iterfind("{*}rect")}) == len(a)


def test_drawing_keeps_labels_as_text():
    svg = ElementTree.fromstring(nas.draw(nas.Graph(["<script>&</script>", "a\0"], [(0, 1)])))
    assert [text.text for text in svg.iterfind("{*}text")] == ["<script>&</script>", "a "]
