import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import nas


def test_any_chain_of_mutations_runs_forward_and_backward(networks, family):
    rng = np.random.default_rng(0)
    for a in networks[:4]:
        for _ in range(6):
            for _ in range(3):
                a = nas.mutate(a, rng)
            shape = tuple(rng.integers(1, [4, 12, 12]).tolist())
            network = nas.build(a, shape, 3)
            output = network(torch.randn(2, *shape))
            output.square().sum().backward()
            assert output.shape == (2, 3) and all(p.grad.isfinite().all() for p in network.parameters())
            if family == "cnn":
                torch.testing.assert_close(output.exp().sum(dim=1), torch.ones(2))


def test_counts_agree_with_torch(mutants, reshaped):
    binned = nas.Architecture.chain([("bins", 16), ("relu", 8)])
    for a in [*mutants[::6], *reshaped, binned]:
        network = nas.build(a, (2, 9, 7), 3).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 2, 9, 7))
        assert nas.count_parameters(a, (2, 9, 7), 3) == sum(p.numel() for p in network.parameters())
        assert nas.count_flops(a, (2, 9, 7), 3) == counter.get_total_flops()


def test_a_cnn_needs_an_image():
    with pytest.raises(ValueError, match="channels, height, width"):
        nas.build(nas.published_pool("cnn")[0], (9,), 1)


@pytest.mark.parametrize("operator", ["inc_single", "inc_en_masse", "skip", "dup_path"])
@pytest.mark.parametrize(
    "hidden",
    [
        [("conv3", 8), ("conv3", 8), ("max-pool",), ("conv5", 16), ("conv3", 16), ("fc", 16)],
        [("relu", 16), ("crelu", 16), ("tanh", 16), ("relu", 16), ("relu", 16)],
    ],
)
def test_a_grown_child_inherits_its_parents_function(hidden, operator):
    a, rng, x = nas.Architecture.chain(hidden), np.random.default_rng(0), torch.randn(4, 3, 6, 6)
    parent = nas.build(a, (3, 6, 6), 3)
    parent(x)  # moves batch-norm's statistics off their defaults
    for _ in range(8):
        child = nas.build(nas.mutate(a, rng, operator), (3, 6, 6), 3)
        assert 0 < nas.inherit(parent, child) <= 1
        torch.testing.assert_close(child.eval().heads(x)[0], parent.eval().heads(x)[0])


def test_any_child_can_inherit(mutants, reshaped):
    rng, x = np.random.default_rng(0), torch.randn(2, 3, 5, 5)
    shares = []
    for a in mutants[::5] + reshaped[::3]:
        parent, twin, child = (nas.build(b, (3, 5, 5), 2).eval() for b in (a, a, nas.mutate(a, rng)))
        assert nas.inherit(parent, twin) == 1 and torch.equal(parent(x), twin(x))
        shares.append(nas.inherit(parent, child))
        assert child(x).isfinite().all()
    assert np.median(shares) > 0.6


def test_pooling_first_in_training_is_the_same_function_whatever_the_signs():
    network, x = nas.build(nas.Architecture.chain([("conv3", 8), ("max-pool",)]), (3, 7, 6), 3), torch.randn(4, 3, 7, 6)
    norm = network.blocks[1].norm
    torch.nn.init.normal_(norm.weight)
    network(x)
    expected = network.eval()(x)
    network.train()
    norm.eval()
    assert (norm.weight < 0).any()
    torch.testing.assert_close(network(x), expected)


def test_a_grey_image_gets_the_response_that_the_colour_network_gave_it():
    a, grey = nas.Architecture.chain([("conv3", 8), ("res3", 8)]), torch.randn(2, 1, 6, 6)
    parent, child = (nas.build(a, (channels, 6, 6), 3).eval() for channels in (3, 1))
    nas.inherit(parent, child)
    torch.testing.assert_close(child(grey), parent(grey.expand(-1, 3, -1, -1)))
