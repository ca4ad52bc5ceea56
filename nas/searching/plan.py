"""Fitting a search to its time: its share, how large its networks are, and how long each trains."""

from __future__ import annotations

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nas.graphs.architecture import Architecture
from nas.searching.request import Hardware, Request
from nas.sizing import starting
from nas.sizing.bounds import Bounds
from nas.sizing.limits import Limits
from nas.sizing.time_model import TimeModel
from nas.spaces.domain import Architectures
from nas.spaces.interface import NetworkSpace
from nas.spaces.params import RATE
from nas.spaces.reshaped import ReshapedSpace
from nas.training.augmentation import probe_mirroring
from nas.training.fitting import torch_threads
from tuner.space import Fidelity, Float

NOMINAL_SECONDS = 600.0  # what networks are sized for when there is no time limit
# The search gets the time that the final training has no use for, within these shares. Doubling a CNN's training
# gains about a point, so the least costs a fifth of one.
_LEAST_SHARE, _MOST_SHARE = 0.15, {"cnn": 0.35, "mlp": 0.6, "cuts": 0.35}
_TRIALS = {"cnn": 70, "mlp": 30, "cuts": 70}  # that all of the time would be divided among
_LEAST_TRIAL_SECONDS = {"cnn": 2.5, "mlp": 0.5, "cuts": 4.0}  # shorter ones show mostly noise
_LONGEST_TRIAL = 0.06  # of the time, even so
_TRIAL_EPOCHS = {"cnn": 30, "mlp": starting.EPOCHS["mlp"], "cuts": 5}  # at most
_USUAL_EPOCHS = starting.EPOCHS | {"cuts": 8}  # that a final network is sized for
_FINAL_EPOCHS = {"cnn": 200, "mlp": starting.EPOCHS["mlp"], "cuts": 30}  # at most; more only overfit
_TAUGHT_EPOCHS = 3  # times those, since a teacher keeps a network from overfitting
_LEAST_EPOCHS, _LEAST_STEPS = 3, 20  # of a final training, and of a trial
_PROXY_EPOCHS, _LEAST_PROXY = 12, 0.5  # trials are narrowed to afford these epochs, down to this share of a template
# Trials at their final size rank as trainings this many times as long do, unlike narrowed ones.
_SOUND_SHORTENING, _SAME_SIZE = 5.0, 1.25
_MLP_MEMBERS = 5
_SLACK = 1.5  # on the predicted bounds, for mutants that are not scaled to them
_BINDING = 0.4  # of the latency limit; above it, the latency model is worth more timings
_TIMINGS, _TIMING_SHARE = 24, 0.02  # networks to learn latency from, within this share of the time
_SIZING_TRIES, _AIM = 5, 0.97  # timings of the anchor, and the share of the limit that it may take
_REPORT_SECONDS = 10.0  # between a trial's scores and checkpoints
_MUTANTS_PER_SECOND = 8  # of a trial, so that a suggestion costs a twentieth of it
_MIRRORED_EPOCHS, _PROBE_SHARE = 8, 0.01  # longer trials would overfit without mirroring; of the time, for its probe
# Around the recipe's learning rate. Small, noisy tables want far less, and so do images like a trained network's own.
_RATE_RANGE = {"cnn": (0.4, 2.0), "mlp": (0.1, 3.0), "cuts": (0.25, 3.0)}
_RANGES = {"dropout": (0.0, 0.5), "weight_decay": (0.01, 3.0), "sparsity": (1e-5, 3e-3)}


def _kind(request: Request) -> str:
    return "cuts" if request.most_side else request.data.schema.family


@dataclass(frozen=True)
class Plan:
    """Made from timings, so it is stored: a resumed search must not time again and come to other sizes."""

    identity: dict[str, Any]
    latency: TimeModel
    training: TimeModel
    usual_cost: float  # the seconds to train a network of the usual size on one example
    searched: list[str]  # fields of the recipe
    objective: str
    stops_early: bool
    share: float = 0.0  # of the time, for the search
    cost: float = math.inf  # the most seconds that a trial may take for one example
    pool: list[str] = dataclasses.field(default_factory=list)  # the anchor first
    growth: float = (
        1.0  # from the anchor's trial to a usual training of its final network, in work that may change ranks
    )
    epochs: int = 1  # of a trial
    rows: int = 0  # that it trains on
    report_every: int = 1  # epochs
    flip: bool | None = None  # the probe's verdict, where trials go by it; otherwise they don't mirror
    least: dict[str, int] = dataclasses.field(default_factory=dict)  # fidelities that a trial may be stopped at

    @classmethod
    def make(cls, request: Request, hardware: Hardware, seconds: float | None, trials: int | None) -> Plan:
        total, kind, rows = seconds or NOMINAL_SECONDS, _kind(request), len(request.data.train.y)
        plan = cls._timed(request, hardware)
        if request.limits.latency_ms:
            affordable = plan.member_cost(request, total * hardware.speed(1))
            plan = plan._with_latency(request, hardware, affordable, _TIMING_SHARE * total)
        bounds = plan.bounds(request)
        largest = plan.usual_cost * _MLP_MEMBERS if kind == "mlp" else bounds.cost(plan.starts(request, bounds)[0])
        wanted = plan.final_epochs(request, timed=True) * rows * largest / hardware.speed(1)
        share = float(np.clip(1 - wanted / total, _LEAST_SHARE, _MOST_SHARE[kind]))
        workers = hardware.workers
        each = share * total * workers / min(trials or math.inf, share * _TRIALS[kind] * max(workers / 2, 1))
        each = max(each, min(_LEAST_TRIAL_SECONDS[kind], _LONGEST_TRIAL * total))
        each *= hardware.speed(len(hardware.devices))  # a trial's seconds, as on one core
        cost = final = plan.member_cost(request, (1 - share) * total * hardware.speed(hardware.lanes))
        if kind == "cnn":
            cost = min(cost, max(_LEAST_PROXY * plan.usual_cost, each / ((request.epochs or _PROXY_EPOCHS) * rows)))
        elif kind == "mlp":
            cost = max(plan.usual_cost, each / ((request.epochs or _TRIAL_EPOCHS[kind]) * rows))
        plan = dataclasses.replace(plan, share=share, cost=cost)._with_pool(request, hardware)
        cost = bounds.cost(plan.networks[0])
        epochs = request.epochs or int(np.clip(round(each / (cost * rows)), 1, _TRIAL_EPOCHS[kind]))
        if epochs == 1 and not request.epochs:
            rows = min(max(round(each / cost), _LEAST_STEPS * plan.training.batch_size), rows)
        if kind == "cnn":
            wider = bounds.cost(plan.starts(request, plan.bounds(request, final))[0]) / cost
            longer = plan.usual_epochs(request) * len(request.data.train.y) / (epochs * rows)
            longer /= _SOUND_SHORTENING if wider < _SAME_SIZE else 1.0
            plan = dataclasses.replace(plan, growth=wider * max(longer, 1.0))
        flip = probe_mirroring(request.data, _PROBE_SHARE * (seconds or 0)) if epochs > _MIRRORED_EPOCHS else None
        every = math.ceil(_REPORT_SECONDS / (cost * rows))
        return dataclasses.replace(plan, epochs=epochs, rows=rows, report_every=every, flip=flip)

    @classmethod
    def _timed(cls, request: Request, hardware: Hardware) -> Plan:
        """From one network of the usual size."""
        data, limits, device = request.data, request.limits, hardware.devices[0]
        schema, usual = data.schema, starting.templates(data)[0]
        if request.space:
            usual = _own_starts(request)[0]
        elif request.start:
            guess = TimeModel.fit("training", {usual: 1.0}, schema, 1)
            side = request.most_side and min(request.most_side, 2 * max(*schema.input_shape[1:], 32))
            usual = starting.from_trained(request.source, Bounds(schema, Limits(), guess, guess, side=side))[0]
        recipe = request.recipe(usual, device, {})
        with torch_threads(1 if hardware.on_cpu else hardware.threads):
            seconds = {usual: starting.step_seconds(usual, data, recipe, device)}
            if not hardware.on_cpu and not request.start:  # a GPU takes as long for any small network
                wide = starting.widest(usual, bool, 4.0)
                seconds[wide] = starting.step_seconds(wide, data, recipe, device)
        training = TimeModel.fit("training", seconds, schema, recipe.batch_size)
        timing = {usual: limits.time(usual, schema, device) / 1000}
        latency = TimeModel.fit(limits.runtime_name, timing, schema, limits.batch_size)
        names = [RATE, *(_RANGES if schema.family == "mlp" else ["dropout"])]
        searched = [name for name in names if name not in request.fixed]
        cost = 1.01 * training.for_one(usual, schema)  # so that it fits this bound itself
        return cls(request.identity, latency, training, cost, searched, request.metric.loss, schema.family == "mlp")

    def _with_latency(self, request: Request, hardware: Hardware, cost: float, seconds: float) -> Plan:
        """If the limit may bind, latency is learnt from the starting networks and their mutants."""
        limits, schema, bounds = request.limits, request.data.schema, self.bounds(request, cost)
        pool, rng, began = self.starts(request, bounds), np.random.default_rng(0), time.monotonic()
        if max(map(bounds.latency_ms, pool)) < _BINDING * (limits.latency_ms or math.inf):
            return self
        space, timings = request.space or ReshapedSpace(pool, bounds, request.start is not None), {}
        for index in range(_TIMINGS):
            network: Any = pool[index] if index < len(pool) else space.graph(space.sample(rng))
            timings[network] = limits.time(network, schema, hardware.devices[0]) / 1000
            if index and time.monotonic() > began + seconds:
                break
        return dataclasses.replace(self, latency=TimeModel.fit(limits.runtime_name, timings, schema, limits.batch_size))

    def _with_pool(self, request: Request, hardware: Hardware) -> Plan:
        """The anchor is sized by its own timings: the largest that meets the limit."""
        limits, schema, bounds = request.limits, request.data.schema, self.bounds(request, self.cost)
        pool, timed = self.starts(request, bounds), dict[Architecture, float]()
        anchor, limit = pool[0], limits.latency_ms
        while limit and not request.space and anchor not in timed and len(timed) < _SIZING_TRIES:
            timed[anchor] = limits.confirmed(anchor, schema, hardware.devices[0])
            bounds = dataclasses.replace(bounds, headroom=_AIM * bounds.latency_ms(anchor) / timed[anchor])
            anchor = self.starts(request, bounds)[0]
        if timed:
            fast = [network for network in timed if limits.is_fast(timed[network] / _AIM)]
            anchor = max(fast, key=bounds.cost) if fast else min(timed, key=timed.__getitem__)
            pool = list(dict.fromkeys([anchor, *pool[1:]]))
        if not request.space and (excess := limits.excess(pool[0], schema)):
            raise ValueError(f"the limits are too tight for this data: the smallest starting network has {excess}")
        return dataclasses.replace(self, pool=[network.to_text() for network in pool])

    def under_new_limits(self, request: Request, hardware: Hardware, seconds: float | None) -> Plan:
        plan = self
        if request.limits.latency_ms:
            plan = plan._with_latency(request, hardware, plan.cost, _TIMING_SHARE * (seconds or NOMINAL_SECONDS))
        return plan._with_pool(request, hardware)

    # What follows from it

    def bounds(self, request: Request, cost: float = math.inf) -> Bounds:
        parameters = math.inf if request.start else starting.most_parameters(request.data)
        schema, limits = request.data.schema, request.limits
        return Bounds(schema, limits, self.latency, self.training, parameters, request.most_side, cost)

    @staticmethod
    def starts(request: Request, bounds: Bounds) -> list[Architecture]:
        if request.space:
            return _own_starts(request)
        if request.start:
            return starting.from_trained(request.source, bounds)
        return starting.from_scratch(request.data, bounds)

    @property
    def networks(self) -> list[Architecture]:
        return [Architecture.from_text(text) for text in self.pool]

    def usual_epochs(self, request: Request) -> int:
        return request.final_epochs or request.epochs or _USUAL_EPOCHS[_kind(request)]

    def final_epochs(self, request: Request, timed: bool, taught: bool = False) -> int:
        """At most; the clock may end the schedule sooner."""
        given = request.final_epochs or request.epochs
        most = _FINAL_EPOCHS[_kind(request)] * (_TAUGHT_EPOCHS if taught else 1)
        return most if timed and not given else self.usual_epochs(request)

    def member_cost(self, request: Request, seconds: float) -> float:
        """The seconds for one example of the network that is best to train for that long.

        Where the usual network can't have its usual epochs, size and epochs share the shortfall.
        """
        each = seconds / sum(len(split.y) for split in (request.data.train, request.data.validation) if split)
        cost = each / self.usual_epochs(request)
        if cost >= self.usual_cost or request.final_epochs or request.epochs:
            return cost
        return min(math.sqrt(cost * self.usual_cost), each / _LEAST_EPOCHS)

    def domain(self, request: Request, device: str, published: bool, tried: set[Any]) -> Architectures:
        """With `published`, NASBOT's own mutations. Networks that are in the store stay within the predicted bounds."""
        schema, bounds, pool = request.data.schema, self.bounds(request, self.cost), self.networks
        space = request.space or (
            NetworkSpace(pool, schema.input_shape, schema.outputs)
            if published
            else ReshapedSpace(pool, bounds, request.start is not None)
        )
        known = tried | set(pool)

        def allowed(network: Architecture) -> bool:
            if request.space or network in known:
                return not request.limits.excess(network, schema)
            return bounds.fits(network, _SLACK)

        usual = vars(request.recipe(pool[0], device, {}))
        low, high = _RATE_RANGE["mlp" if self.least else _kind(request)]  # format 1 had the widest for all
        ends = _RANGES | {RATE: (low * usual[RATE], high * usual[RATE])}
        ranges = {name: Float(*ends[name], log=ends[name][0] > 0, default=usual[name]) for name in self.searched}
        mutants = _MUTANTS_PER_SECOND * self.epochs * self.rows * bounds.cost(pool[0])
        return Architectures(space, mutants=int(np.clip(mutants, 20, 300)), hyperparameters=ranges, where=allowed)

    def fidelity(self) -> dict[str, Any]:
        axes = {"epochs": Fidelity(self.least.get("epochs", self.epochs), self.epochs, resumable=True)}
        return axes | ({"rows": Fidelity(self.least["rows"], self.rows)} if "rows" in self.least else {})


def _own_starts(request: Request) -> list[Any]:
    space = request.space
    assert space
    return [space.graph(each) for each in space.starts() or [space.sample(np.random.default_rng(0))]]
