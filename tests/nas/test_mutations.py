from collections import Counter

import numpy as np
import pytest

import nas
from nas.spaces.evolution import parent_weights


@pytest.mark.parametrize("operator", nas.OPERATORS)
def test_each_operator_does_what_its_name_says(family, operator):
    rng = np.random.default_rng(0)
    for a in nas.published_pool(family)[1:4] * 10:
        b = nas.mutate(a, rng, operator)
        added, removed = (
            Counter(map(p.layer, range(len(p)))) - Counter(map(q.layer, range(len(q)))) for p, q in ((b, a), (a, b))
        )
        assert b != a
        if operator[:3] in ("inc", "dec"):
            factor = 9 / 8 if operator[:3] == "inc" else 7 / 8
            moved = [(old, new) for old, new in zip(a.units, b.units) if old != new]
            assert b.edges == a.edges and all(new == round(factor * old) for old, new in moved)
            assert len(moved) == 1 or operator.endswith("en_masse")
        elif operator == "swap_label":
            assert b.edges == a.edges and sum(old != new for old, new in zip(a.labels, b.labels)) == 1
        elif operator in ("wedge_layer", "remove_layer"):
            assert len(b) - len(a) == len(b.edges) - len(a.edges) == (1 if operator == "wedge_layer" else -1)
        else:
            assert not removed and len(b.edges) - len(a.edges) == len(b) - len(a) + 1
            if operator == "skip":
                assert {layer.label for layer in added} <= {"avg-pool"}
            else:
                assert added and set(added) <= set(map(a.layer, range(len(a))))


def test_removing_a_pool_moves_its_stride():
    a = nas.Architecture.chain([("conv3", 8), ("max-pool",), ("conv5", 8)])
    rng = np.random.default_rng(0)
    children = {nas.mutate(a, rng, "remove_layer") for _ in range(30)}
    assert nas.Architecture.chain([("conv3", 8), ("conv5", 8, 2)]) in children


def test_an_impossible_operator_returns_the_network_and_an_unknown_one_is_refused():
    a, rng = nas.Architecture.chain([("relu", 8)] * 2), np.random.default_rng(0)
    assert all(nas.mutate(a, rng, operator) is a for operator in ("dec_single", "dec_en_masse", "remove_layer"))
    with pytest.raises(ValueError, match="wedge_layer"):
        nas.mutate(a, rng, "wedge")


def test_the_same_seed_gives_the_same_mutant(networks):
    assert nas.mutate(networks[4], np.random.default_rng(3)) == nas.mutate(networks[4], np.random.default_rng(3))


def flip_a_bit(bits, rng):
    return bits ^ 1 << int(rng.integers(30))


def test_evolution_climbs_within_its_budget():
    scored = []

    def ones(batch):
        scored.extend(batch)
        return [bits.bit_count() for bits in batch]

    ranked = nas.evolve([0], flip_a_bit, ones, np.random.default_rng(0), 500)
    assert len(scored) == len(set(scored)) == 501
    assert ranked[0][1] == max(map(int.bit_count, scored))
    downhill = nas.evolve([0], flip_a_bit, lambda batch: -np.array(ones(batch)), np.random.default_rng(0), 500)
    assert ranked[0][1] > -downhill[-1][1]


def test_evolution_ends_in_a_small_space_and_leaves_out_what_it_must():
    def score(batch):
        return [{2: -np.inf, 3: np.nan}.get(value, value) for value in batch]

    ranked = nas.evolve([0], lambda _, rng: int(rng.integers(6)), score, np.random.default_rng(0), exclude=[5])
    assert ranked == [(4, 4), (1, 1), (0, 0)]


def test_parent_weights():
    np.testing.assert_allclose(parent_weights(np.array([1, 3, -np.inf])), np.array([1, np.e, 0]) / (1 + np.e))
    np.testing.assert_allclose(parent_weights(np.full(2, -np.inf)), 0.5)
