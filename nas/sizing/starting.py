"""Networks to start a search from, sized to the data, the time and the limits."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from nas.data import Data
from nas.graphs import layers
from nas.graphs.architecture import FLAT, MAX_UNITS, Architecture
from nas.graphs.counts import count_flops
from nas.graphs.graph import InvalidArchitecture
from nas.graphs.layers import Layer
from nas.graphs.reshaping import friendly, narrowed, truncated
from nas.sizing.bounds import Bounds, filled, widest
from nas.sizing.limits import Limits, counts
from nas.training.recipe import Recipe
from nas.training.trainer import Trainer

# For a fixed time, a network that affords about this many epochs beats both larger and smaller ones.
EPOCHS = {"cnn": 24, "mlp": 20}
_PARAMETERS_PER_EXAMPLE = {"cnn": 200, "mlp": 20}  # at most, however much time there is
_LEAST_PARAMETERS = 30_000
_PROBES, _PROBE_STEPS = 3, 2  # the fastest probe counts, since the first steps also choose and compile kernels
_LAST_SIDE = 3.5  # pixels, at least, before the image is averaged
_ANCHORS = 3  # the first templates, from the largest down
_HALVINGS = 3  # in each template
_RAMPS = 24  # for each numeric feature

# The best guess for each size comes first, and the shallowest last. The CNNs are for 32 pixels.
_TEMPLATES = {
    "cnn": [
        "conv3 32, max-pool, conv3 32, conv3 64, max-pool, conv3 64, conv3 128, max-pool, conv3 128",
        "conv3 16, max-pool, conv3 32 /2, conv3 48, max-pool, conv3 64",
        "conv3 32 /2, max-pool, conv3 32, conv3 48, max-pool, conv3 64",
        "conv3 32 /2, conv3 48, max-pool, conv3 80, max-pool, conv3 128",
        "conv3 32, max-pool, conv3 64, max-pool, conv3 64, conv3 128, max-pool",
        "conv3 32, max-pool, conv3 64, max-pool, basic3 64 x64, conv3 128, max-pool, basic3 128 x128",
        "conv3 32 /2, max-pool, conv3 48, max-pool, dw3, conv1 96, dw3, conv1 128",
        "conv5 32 /2, conv3 48 /2, conv3 64 /2",
    ],
    "mlp": [
        "bins 8, relu 128, relu 128, relu 128",
        "relu 128, relu 128, relu 128, relu 128",
        "bins 8, relu 192, relu 128",
        "bins 8, " + ", ".join(["leaky-relu 128"] * 5),
        "tanh 128, relu 128, relu 128, relu 128",
        "bins 8, crelu 96, crelu 96, crelu 96",
        "elu 96, elu 96, elu 96",
        "relu 64, relu 64",
    ],
}


def templates(data: Data) -> list[Architecture]:
    """At their usual widths."""
    schema, found = data.schema, []
    numeric = 0 if schema.family == "cnn" else sum(len(np.unique(column)) > 2 for column in data.train.x[:2000].T)
    for text in _TEMPLATES[schema.family]:
        whole = Architecture.from_text(f"ip, {text}, softmax, op")
        hidden = list(map(whole.layer, range(1, len(whole) - 2)))
        if schema.family == "cnn":
            hidden = _for_side(hidden, max(schema.input_shape[1:]))
        elif hidden[0].label == layers.BINS:
            hidden[0] = Layer(layers.BINS, min(friendly(_RAMPS * numeric), MAX_UNITS))
        found.append(Architecture.chain(hidden, schema.decision))
    return found


def _for_side(hidden: list[Layer], side: int) -> list[Layer]:
    """Larger images get strided layers in front, and smaller ones go without the first halvings."""
    halving = [u for u, layer in enumerate(hidden) if layers.halves(layer.label, layer.stride)]
    extra = max(int(math.log2(side / _LAST_SIDE)), 0) - len(halving)
    dropped, stem = halving[: max(-extra, 0)], [Layer("conv3", 16, 2)] * extra
    kept = [(u, layer) for u, layer in enumerate(hidden) if layer.stride or u not in dropped]
    return stem + [layer._replace(stride=1) if u in dropped else layer for u, layer in kept]


def most_parameters(data: Data) -> float:
    """More would only overfit. An MLP may always be as large as its template."""
    family = data.schema.family
    least = counts(templates(data)[0], data.schema)["parameters"] if family == "mlp" else _LEAST_PARAMETERS
    return max(_PARAMETERS_PER_EXAMPLE[family] * len(data.train.y), least)


def from_scratch(data: Data, bounds: Bounds) -> list[Architecture]:
    """Each template at its largest. The anchor comes first: the largest whose first stage the limits leave whole."""
    shapes = templates(data)

    def is_whole(shape: Architecture) -> bool:
        return (bounds.limits_only.fill(shape).units[stem] or 0) >= (shape.units[stem] or 0)

    if data.schema.family == "cnn":
        stem = 1 + max(max(shapes[0].halvings) - _HALVINGS, 0)  # after any layers for larger images
        shapes.insert(0, shapes.pop(next((i for i in range(_ANCHORS - 1) if is_whole(shapes[i])), _ANCHORS - 1)))
    return _fitting([bounds.fill(shape) for shape in shapes], bounds)


def from_trained(source: Architecture, bounds: Bounds) -> list[Architecture]:
    """Cuts of a trained network, each at its largest resolution.

    The anchor comes first: the deepest whose last images still have a few pixels, since depth is of little use without.
    """
    cuts, is_chain = [source], len(source.edges) == len(source) - 1
    for u in reversed(range(1, source.decisions[0] - 1)) if is_chain and any(source.inner) else ():
        ends_stage = source.halvings[u + 1] != source.halvings[u] or source.units[u + 1] != source.units[u]
        if source.labels[u] in layers.BLOCKS and ends_stage:
            with contextlib.suppress(InvalidArchitecture):
                cuts.append(truncated(source, u))
    within_limits = bounds.limits_only.fits  # lack of time is no reason to throw trained channels away
    if bounds.side is None:
        return [source if within_limits(source) else widest(source, within_limits, 1.0)]
    cuts = _fitting([bounds.fill(cut) for cut in cuts], bounds)
    own = max(bounds.schema.input_shape[1:])
    sides = [(cut.resolution or own) / 2 ** max(h for h in cut.halvings if h != FLAT) for cut in cuts]
    place = next((i for i, side in enumerate(sides) if side >= 0.75 * _LAST_SIDE), len(cuts) - 1)
    anchor, others = cuts[place], sorted(cuts, key=lambda cut: abs(cuts.index(cut) - place))[1:]
    variants = [bounds.fill(narrowed(anchor, factor)) for factor in (0.75, 0.5)]
    if is_chain and len(anchor) > len(cuts[-1]) + 1:
        variants.insert(0, bounds.fill(truncated(anchor, anchor.decisions[0] - 2)))
    if not within_limits(anchor):
        return [widest(anchor, within_limits, 1.0)]
    return _fitting([anchor, *variants[:2], *others[:2], *variants[2:]], bounds)


def _fitting(networks: list[Architecture], bounds: Bounds) -> list[Architecture]:
    """Where none fits, the last alone, so that a search can say by how much it misses."""
    unhurried = bounds.limits_only
    fitting = list(filter(bounds.fits, networks)) or list(filter(unhurried.fits, networks))
    return list(dict.fromkeys(fitting)) or networks[-1:]


def starting_pool(
    data: Data,
    flops: float,
    max_latency_ms: float | None = None,
    device: str | torch.device = "cpu",
    fits: Callable[[Architecture], bool] | None = None,
) -> list[Architecture]:
    """Up to eight different networks to start a search from, the most promising first.

    Each is narrowed until it meets the limits, or else left out. If none is left, the pool is the smallest network
    alone, so that a search can say by how much it misses.

    Args:
        data: From `nas.load_data`.
        flops: About how many FLOPs a network should take for one example, as from `nas.affordable_flops`.
        max_latency_ms: A limit on the time for one example.
        device: Where latency is timed.
        fits: A further limit: says whether a network is allowed.
    """
    if not flops > 0:
        raise ValueError(f"flops must be positive, got {flops}")
    sizes, pool = Limits(max_latency_ms, most_parameters(data), flops), []

    def allowed(network: Architecture) -> bool:
        if fits is not None and not fits(network):
            return False
        return max_latency_ms is None or sizes.is_fast(sizes.time(network, data.schema, str(device)))

    for shape in templates(data):
        network = filled(shape, lambda each: not sizes.excess(each, data.schema))
        if allowed(network) or allowed(network := widest(network, allowed, 1.0)):
            pool.append(network)
    return list(dict.fromkeys(pool)) or [network]


def affordable_flops(data: Data, seconds: float, device: str | torch.device = "cpu") -> float:
    """The FLOPs for one example of a network that can be trained well on `data` in `seconds`.

    It times a few training steps on `device`.
    """
    if not seconds > 0:
        raise ValueError(f"seconds must be positive, got {seconds}")
    schema, recipe = data.schema, Recipe.plain(data, device)
    usual = templates(data)[0]
    probe = usual if torch.device(device).type == "cpu" else widest(usual, bool, 4.0)  # enough to keep a GPU busy
    epoch = step_seconds(probe, data, recipe, device) * len(data.train.y) / recipe.batch_size
    return count_flops(probe, schema.input_shape, schema.outputs) * seconds / (EPOCHS[schema.family] * epoch)


def step_seconds(architecture: Architecture, data: Data, recipe: Recipe, device: str | torch.device) -> float:
    """How long training on one batch takes here, from a few steps."""
    rows = min(_PROBE_STEPS * recipe.batch_size, len(data.train.y))
    trainer, times = Trainer(architecture, data, _PROBES, rows=rows, recipe=recipe, device=device), []
    for epoch in range(_PROBES):
        start = time.perf_counter()
        trainer.train_epoch(epoch)
        times.append(time.perf_counter() - start)
    return min(times) * recipe.batch_size / rows
