"""Problems that smooth surrogates leave out: diverging curves, misleading fidelities, and all features at once."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from .problems import DATA, Dim, Params, Problem, Yahpo

EPOCHS = Dim("epoch", "int", 2, 50)
SHARE = Dim("share", "float", 1 / 27, 1.0)


class TaskSet(Problem):
    """1,000 measured learning curves of Adam. A setting gets the curve of the nearest one, on logarithmic axes."""

    RANGES = (  # as TaskSet sampled them
        ("learning_rate", 1e-8, 10),
        ("one_minus_beta1", 1e-4, 1),
        ("one_minus_beta2", 1e-6, 1),
        ("epsilon", 1e-10, 1e3),
        ("l1", 1e-8, 10),
        ("l2", 1e-8, 10),
        ("linear_decay", 1e-7, 1e-4),
        ("exponential_decay", 1e-6, 1e-3),
    )

    def __init__(self, instance: str) -> None:
        super().__init__([Dim(name, "float", low, high, log=True) for name, low, high in self.RANGES], EPOCHS, True)
        table = np.load(DATA / "taskset" / f"{instance}.npz")
        settings = table["x"].astype(float)
        settings[:, 1:3] = 1 - settings[:, 1:3]
        self.span = np.log([d.high / d.low for d in self.dims])
        self.points, self.loss = np.log(settings) / self.span, table["valid_loss"]

    def evaluate(self, params, level, rng):
        point, epoch = np.log([params[d.name] for d in self.dims]) / self.span, int(level or EPOCHS.high)
        nearest = np.square(self.points - point).sum(1).argmin()
        return {"loss": float(self.loss[nearest, epoch]), "cost": float(epoch)}


class Misleading(Problem):
    """At a fraction s of full fidelity, the loss is s^2 of the real one and 1 - s^2 of a false one. It costs s.

    `axis` is `epochs` (resumable) or `share`. The false loss is `reversed`, the real one upside down, or a `decoy`,
    the real one of the mirror-image setting. Both are raised so that losses fall as training goes on.
    """

    def __init__(self, axis: str, lie: str, real: Problem) -> None:
        super().__init__(real.dims, {"epochs": EPOCHS, "share": SHARE}[axis], axis == "epochs")
        self.real, self.reversed = real, {"reversed": True, "decoy": False}[lie]
        sample = real.truths([real.decode(u) for u in np.random.default_rng(0).random((200, len(real.dims)))])
        self.ceiling = float(sample["loss"].max())

    def mirrored(self, params: Params) -> Params:
        flipped = {}
        for d in self.dims:
            value = d.low * d.high / params[d.name] if d.log else d.low + d.high - params[d.name]
            flipped[d.name] = round(value) if d.kind == "int" else value
        return flipped

    def evaluate(self, params, level, rng):
        s, real = 1.0 if level is None else level / self.fidelity.high, self.real.truth(params)["loss"]
        false = self.ceiling - real if self.reversed else self.real.truth(self.mirrored(params))["loss"]
        return {"loss": s**2 * real + (1 - s**2) * (self.ceiling + false), "cost": s}

    def truths(self, many):
        return {"loss": self.real.truths(many)["loss"], "cost": np.ones(len(many))}


class TwoAxes(Yahpo):
    """LCBench with a share of the data and a latency. Both are modelled, not measured: see README.md."""

    def __init__(self, instance: str) -> None:
        super().__init__("lcbench", instance)
        self.share = SHARE

    def measure(self, params: Params) -> float:
        """Latency in ms of a funnel of layers on 100 inputs: 0.02 a layer, and 1 for 5 million multiply-adds."""
        layers = params["num_layers"]
        widths = [100, *(params["max_units"] * (layers - i) / layers for i in range(layers))]
        return 0.02 * layers + sum(a * b for a, b in pairwise(widths)) / 5e6

    def evaluate(self, params, level, rng):
        params = dict(params)
        share, epoch = params.pop(SHARE.name, 1.0), int(level or self.fidelity.high)
        curve, seconds = self.curve(tuple(sorted(params.items())))
        loss = float(np.interp((epoch - 1) * math.sqrt(share), np.arange(len(curve)), curve))
        capacity = math.log(params["max_units"] / 64, 16)  # from 0 to 1
        loss += (1 - loss) * 0.05 * (share**-0.5 - 1) * (0.5 + capacity) * (1.5 - params["max_dropout"])
        if share < 1 and rng is not None:
            loss *= 1 + 0.01 * math.sqrt(1 / share - 1) * rng.standard_normal()
        return {"loss": loss, "cost": float(seconds[epoch - 1]) * share, "size": self.measure(params)}

    def truths(self, many):
        return {**super().truths(many), "size": np.array([self.measure(params) for params in many])}
