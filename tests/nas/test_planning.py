"""Sizing and the choice of the winner, on a machine whose timings are formulas."""

from types import SimpleNamespace

import numpy as np
import pytest

import nas
from nas.graphs.reshaping import side_by_side
from nas.searching.assembly import Assembler
from nas.searching.plan import Plan
from nas.searching.request import Hardware, Request
from nas.searching.winner import LOSSES, gain_over
from nas.sizing.limits import Limits
from nas.sizing.time_model import TimeModel

TWO_CORES = Hardware(["cpu"] * 2, 2, 1, 2)


def flops(network):
    return nas.count_flops(network, (3, 32, 32), 10)


def milliseconds(network, mirrored=False):
    return 0.01 * len(network) + flops(network) * (1 + mirrored) / 1e8


@pytest.fixture(scope="module")
def data():
    return nas.load_data((np.zeros((5000, 32, 32, 3), np.uint8), np.arange(5000) % 10))


@pytest.fixture
def planned(data, monkeypatch):
    monkeypatch.setattr("nas.sizing.starting.step_seconds", lambda network, *_: 0.006 + 7e-10 * flops(network))
    monkeypatch.setattr("nas.searching.plan.probe_mirroring", lambda *_: True)
    monkeypatch.setattr(Limits, "time", lambda self, network, _, __, mirrored=False: milliseconds(network, mirrored))

    def plan(seconds, limit=None, **options):
        request = Request.of(data, Limits(limit), **options)
        return request, Plan.make(request, TWO_CORES, seconds, None)

    return plan


def assembled(request, plan, seconds, may_mirror=True):
    return Assembler(request, plan, TWO_CORES, seconds).assemble(plan.networks[:1], may_mirror)


def test_where_time_binds_the_search_is_short_and_its_winner_grows(planned):
    (request, plan), longer = planned(300), planned(3000)[1]
    assert plan.share == 0.15 and plan.growth > 2
    assert longer.epochs * flops(longer.networks[0]) > 5 * plan.epochs * flops(plan.networks[0])
    found = assembled(request, plan, 250)
    assert len(found.members) > 1 and found.mirrored and flops(found.members[0]) > 2 * flops(plan.networks[0])
    assert not assembled(request, plan, 250, may_mirror=False).mirrored
    alone = assembled(*planned(300, ensemble=False), 250)
    assert (len(alone.members), alone.mirrored) == (1, False)


def test_where_the_limit_binds_networks_fill_it_and_have_a_teacher(planned):
    request, plan = planned(300, 0.13)
    assert plan.share > 0.3 and 0.11 < milliseconds(plan.networks[0]) <= 0.13
    space, rng = plan.domain(request, "cpu", False, set()).space, np.random.default_rng(0)
    assert 0.11 < np.median([milliseconds(space.sample(rng)) for _ in range(30)]) < 0.135
    found = assembled(request, plan, 200)
    assert found.members == plan.networks[:1] and flops(found.teacher) > 3 * flops(found.members[0])
    assert assembled(request, plan, 20).teacher is None


@pytest.mark.parametrize("limit", [0.2, 0.5, 1, 2, 4])
def test_the_final_model_meets_any_limit_and_uses_most_of_it(planned, limit):
    found = assembled(*planned(300, limit), 250)
    assert 0.6 * limit < milliseconds(side_by_side(found.members), found.mirrored) == found.latency_ms <= limit


def test_a_busy_machine_does_not_shrink_a_winner_that_met_the_limit(planned, monkeypatch):
    request, plan = planned(300, 0.5)
    winner = plan.networks[0]
    slowed = 1.25 * 0.5 / milliseconds(winner)
    monkeypatch.setattr(Limits, "time", lambda self, net, _, __, mirrored=False: slowed * milliseconds(net, mirrored))
    untried = Assembler(request, plan, TWO_CORES, 20).assemble([winner], False)
    assert flops(untried.members[0]) < 0.7 * flops(winner)
    assert Assembler(request, plan, TWO_CORES, 20, winner_met_limits=True).assemble([winner], False) is None


def test_the_time_model_learns_what_a_device_is_slow_at(data, planned):
    def seconds(network):  # a layer costs far more here than the prior says
        return 4e-6 * len(network) + 2e-12 * flops(network)

    request, plan = planned(300)
    space, rng = plan.domain(request, "cpu", False, set()).space, np.random.default_rng(0)
    networks = [nas.graphs.reshaping.scaled(space.sample(rng), rng.uniform(0.3, 2)) for _ in range(60)]

    def error(count):
        model = TimeModel.fit("onnx", {network: seconds(network) for network in networks[:count]}, data.schema, 1)
        return np.median([abs(model.seconds(network, data.schema) / seconds(network) - 1) for network in networks[24:]])

    assert error(24) < min(0.08, error(1) / 2)


def test_luck_seldom_replaces_the_anchor_and_a_real_gain_does():
    rng = np.random.default_rng(0)

    def replaced(gain, growth=1.0):
        losses = rng.uniform(0.2, 2, 50) + rng.normal(0, 0.1, (20, 50))
        losses[7] -= gain
        trials = [SimpleNamespace(number=number, info={LOSSES: row}) for number, row in enumerate(losses)]
        return gain_over(trials[0], sorted(trials, key=lambda t: t.info[LOSSES].mean()), growth).replaced

    luck, real, narrow = (np.mean([replaced(*case) for _ in range(200)]) for case in [(0,), (0.1,), (0.1, 8)])
    assert luck < 0.3 and real > 0.95 and narrow < 0.05
