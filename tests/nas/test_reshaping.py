import itertools

import numpy as np
import pytest

import nas
from nas.graphs import layers
from nas.graphs.reshaping import at_resolution, friendly, scaled, side_by_side

PLAIN = nas.Architecture.from_text("ip, conv3 32, max-pool, conv3 32, basic3 32 x32, conv3 64 /2, softmax, op")


def children(operator):
    rng = np.random.default_rng(0)
    return {str(nas.mutate(PLAIN, rng, operator))[4:-13] for _ in range(150)}


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("scale_stage", "conv3 32, max-pool, conv3 48, basic3 48 x48, conv3 64 /2"),
        ("repeat_layer", "conv3 32, max-pool, conv3 32, basic3 32 x32, conv3 64 /2, conv3 64"),
        ("move_stride", "conv3 32, conv3 32, max-pool, basic3 32 x32, conv3 64 /2"),
        ("move_stride", "conv3 32 /2, conv3 32, basic3 32 x32, conv3 64 /2"),
        ("move_stride", "conv3 32, max-pool, conv3 32, basic3 32 /2 x32, conv3 64"),
        ("toggle_stride", "conv3 32, conv3 32, basic3 32 x32, conv3 64 /2"),
        ("separate", "conv3 32, max-pool, conv3 32, basic3 32 x32, dw3 /2, conv1 96"),
        ("swap_block", "conv3 32, max-pool, inv5 32 x128, basic3 32 x32, conv3 64 /2"),
        ("excite", "conv3 32, max-pool, conv3 32, se, basic3 32 x32, conv3 64 /2"),
        ("narrow_blocks", "conv3 32, max-pool, conv3 32, basic3 32 x16, conv3 64 /2"),
        ("drop_block", "conv3 32, max-pool, conv3 32, conv3 64 /2"),
        ("truncate", "conv3 32, max-pool, conv3 32, basic3 32 x32"),
    ],
)
def test_an_operator_reaches_what_its_name_says(operator, expected):
    assert expected in children(operator)


def test_moving_a_stride_keeps_the_number_of_halvings():
    assert {
        max(nas.Architecture.from_text(f"ip, {text}, softmax, op").halvings) for text in children("move_stride")
    } == {2}


def test_text_dicts_and_keys_hold_inner_units_and_resolution(reshaped):
    for a in reshaped:
        assert nas.Architecture.from_text(a.to_text()) == nas.Architecture.from_json(a.to_json()) == a
        assert at_resolution(a, 20) != a
    assert nas.mutate(PLAIN, np.random.default_rng(0), "narrow_blocks").key != PLAIN.key


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ip, dw3, conv1 8, softmax, op", "follows ip"),
        ("ip, conv3 8 x8, conv1 8, softmax, op", "takes no inner units"),
        ("ip, conv3 8, basic3 8, softmax, op", "whole inner units"),
        ("ip @8, relu 8, relu 8, softmax, op", "only a CNN has a resolution"),
        ("ip, conv3 8 @8, conv1 8, softmax, op", "only the first layer"),
        ("ip, relu 8, bins 8, softmax, op", "ip must be its only parent"),
    ],
)
def test_a_broken_rule_is_named(text, message):
    with pytest.raises(nas.InvalidArchitecture, match=message):
        nas.Architecture.from_text(text)


def test_scaled_widths_fill_vector_registers():
    assert [friendly(width) for width in (1, 11, 13, 23, 25, 100)] == [8, 8, 16, 16, 32, 96]
    assert str(scaled(PLAIN, 1.4)) == "ip, conv3 48, max-pool, conv3 48, basic3 48 x48, conv3 96 /2, softmax, op"


def test_members_side_by_side_add_up():
    members, sizes = [PLAIN, scaled(PLAIN, 0.5)], ((3, 8, 8), 4)
    assert nas.count_flops(side_by_side(members), *sizes) == sum(nas.count_flops(a, *sizes) for a in members)


def test_otmann_is_still_a_metric_and_puts_like_blocks_close(reshaped):
    distances = nas.otmann_matrix(reshaped[:15], nu=[0.5])[0]
    assert np.all(distances[:, None] <= distances[:, :, None] + distances[None] + 1e-6)
    cost = nas.distance.costs.CNN_COSTS.cost
    assert all(cost(a, c) <= cost(a, b) + cost(b, c) + 1e-9 for a, b, c in itertools.permutations(layers.STRIDED, 3))
    assert cost("inv3", "inv3-se") < cost("inv3", "dw3") < cost("inv3", "conv3")
