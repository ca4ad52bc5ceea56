"""Evidence on whether an augmentation leaves the labels true.

A network that has never seen it is scored on held-out images with and without it. A short training with it would say
less, since every augmentation loses at first.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from nas.data import Data
from nas.graphs.architecture import Architecture
from nas.models.model import Model
from nas.training.batches import cut_out, resident, seeded_model
from nas.training.optimizer import Optimizer

_LEAST_LEARNT = 0.05  # of the labels' entropy; a network that has learnt less can tell nothing
_MIRROR_LOSS = 0.15  # of what it has learnt, at most. Photographs lose under 0.07, clothes 0.4, digits and letters all
_CLASS_LOSS, _CLASS_ERRORS = 0.3, 3.0  # nats that one class may lose, beyond this many standard errors
_CUTOUT_LOSS = 0.5  # it always hides something, but must leave most labels readable
_CUTOUT_SIDE = 0.3  # of the image's shorter side
_MOST_IMAGES = 2000
_PROBE = [("conv3", 16, 2), ("conv3", 32), ("max-pool",), ("conv3", 32), ("max-pool",), ("conv3", 48)]
_PROBE_SIDE, _PROBE_BATCH, _PROBE_RATE = 32, 32, 0.08
_PROBE_STEPS, _PROBE_EPOCHS, _MOST_PROBE_SECONDS = 200, 8, 10.0  # steps in about a second, and the most epochs in those
_PROBED: weakref.WeakKeyDictionary[Data, dict[int, bool]] = weakref.WeakKeyDictionary()


def _losses(model: Model, x: Tensor, y: Tensor, change: Callable[[Tensor], Tensor]) -> tuple[Tensor, float] | None:
    """What each image loses by the change, and what the network has learnt, in nats. None if that is too little."""
    x, y = x[:_MOST_IMAGES], y[:_MOST_IMAGES].cpu()
    plain, changed = (
        functional.nll_loss(model.plain_outputs_for(images), y, reduction="none") for images in (x, change(x))
    )
    entropy = float(torch.special.entr(y.bincount() / len(y)).sum())
    learnt = entropy - float(plain.mean())
    return (changed - plain, learnt) if learnt > _LEAST_LEARNT * entropy else None


def allows_mirroring(model: Model, x: Tensor, y: Tensor) -> bool:
    """`x` and `y` are held-out examples, laid out as in a `Split`."""
    if not (found := _losses(model, x, y, lambda images: images.flip(2))):
        return False
    lost, learnt = found
    by_class = [lost[y[: len(lost)].cpu() == label] for label in y.unique().tolist()]
    surely = [own.mean() - _CLASS_ERRORS * own.std() / math.sqrt(len(own)) for own in by_class if len(own) > 4]
    return bool(lost.mean() < _MIRROR_LOSS * learnt) and all(each < _CLASS_LOSS for each in surely)


def allowed_cutout(model: Model, x: Tensor, y: Tensor) -> int:
    """The side of a square that may be blanked, or 0."""
    side, generator = round(_CUTOUT_SIDE * min(x.shape[1:3])), torch.Generator().manual_seed(0)

    def blanked(images: Tensor) -> Tensor:
        fill = model.input_mean * (255 if images.dtype == torch.uint8 else 1)
        return cut_out(images.permute(0, 3, 1, 2), side, fill.to(images), generator).permute(0, 2, 3, 1)

    found = _losses(model, x, y, blanked)
    return side if found and found[0].mean() < _CUTOUT_LOSS * found[1] else 0


def probe_mirroring(data: Data, seconds: float = 0.0) -> bool:
    """`allows_mirroring` for a small network that is trained here, on the CPU, the same way each time.

    It takes about a second, or up to `seconds`, in which it can learn finer distinctions.
    """
    if data.schema.family != "cnn" or data.schema.classes is None:
        return False
    steps = int(min(max(seconds, 1.0), _MOST_PROBE_SECONDS) * _PROBE_STEPS)
    if steps not in (known := _PROBED.setdefault(data, {})):
        held, side = resident(data, torch.device("cpu")), max(data.schema.input_shape[1:])
        (x, y), rows = held.split("train"), min(round(0.8 * len(data.train.y)), steps * _PROBE_BATCH)
        architecture = Architecture.chain(_PROBE, resolution=_PROBE_SIDE if side > _PROBE_SIDE else None)
        model, count = seeded_model(architecture, held, 0), max(rows // _PROBE_BATCH, 1)
        optimizer, epochs = (
            Optimizer(model.network, 0.7, torch.float32),
            min(steps // count, _PROBE_EPOCHS * steps // _PROBE_STEPS),
        )
        batches = (batch for epoch in range(epochs) for batch in held.batches(rows, count, side // 14, False, 0, epoch))
        with torch.enable_grad():
            for step, (images, labels) in enumerate(batches):
                rate = _PROBE_RATE * (1 - step / (epochs * count))
                optimizer.step(functional.cross_entropy(model(images), labels, label_smoothing=0.05), rate, rate / 5)
        known[steps] = allows_mirroring(model, x[rows:], y[rows:])
    return known[steps]
