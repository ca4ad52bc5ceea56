"""How to train: the settings, and their usual values for a data set."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from numbers import Integral

import torch

from nas.data import Data
from nas.training.augmentation import probe_mirroring
from tuner.space.dimensions import is_number


@dataclass(frozen=True)
class Recipe:
    """How to train. `Recipe.default(data)` gives the usual values, and `dataclasses.replace` changes some.

    Args:
        learning_rate: Muon's, for the hidden weights.
        adam_share: Adam's rate, for the other weights, as a share of `learning_rate`.
        momentum: Muon's.
        batch_size: Examples in a step.
        label_smoothing: Of the cross-entropy loss.
        shift: The most pixels that an image is moved by.
        flip: Whether images are mirrored.
        cutout: The side of a square that is blanked in each image, in pixels.
        dropout: The share of hidden values that dense layers don't see, where they read 96 or more.
        weight_decay: Of hidden dense layers, per unit of learning rate.
        sparsity: The L1 penalty on the gains of a `bins` layer, which switches useless features off.
        frozen: How many layers after the input keep their weights.
        absolute_error: Whether a regression minimises that, and not the squared error.
    """

    learning_rate: float
    adam_share: float
    momentum: float
    batch_size: int
    label_smoothing: float
    shift: int
    flip: bool
    cutout: int = 0
    dropout: float = 0.0
    weight_decay: float = 0.0
    sparsity: float = 0.0
    frozen: int = 0
    absolute_error: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, least = getattr(self, field.name), 2 if field.name == "batch_size" else 0
            if field.type == "bool":
                expected, holds = "True or False", value in (True, False)
            elif field.type == "int":
                expected, holds = (
                    f"a whole number, {least} or more",
                    isinstance(value, Integral) and int(value) >= least,
                )
            elif field.name in ("momentum", "label_smoothing", "dropout"):
                expected, holds = "from 0 to below 1", is_number(value) and 0 <= value < 1
            elif field.name == "learning_rate":
                expected, holds = "positive", is_number(value) and value > 0
            else:
                expected, holds = "a number, 0 or more", is_number(value) and value >= 0
            if not holds:
                raise ValueError(f"a recipe's {field.name} must be {expected}, not {value!r}")

    @classmethod
    def default(cls, data: Data, device: str | torch.device = "cpu", fine_tuning: bool = False) -> Recipe:
        """`plain`, with mirroring if a second's training of a small network shows that it leaves the labels true."""
        return dataclasses.replace(cls.plain(data, device, fine_tuning), flip=probe_mirroring(data))

    @classmethod
    def plain(cls, data: Data, device: str | torch.device = "cpu", fine_tuning: bool = False) -> Recipe:
        """The values that gave the most accuracy per CPU second on CIFAR-10 and six tables, without mirroring."""
        rows, on_cpu = len(data.train.y), torch.device(device).type == "cpu"
        # Large batches are cheaper for each example, as long as an epoch keeps enough steps.
        batch_size = min(max(rows // (24 if data.schema.family == "mlp" else 64), min(32, max(rows // 4, 2))), 512)
        if data.schema.family == "mlp":
            rate = 0.01 if fine_tuning else 0.035
            dropout = 0.15 if data.schema.classes else 0.05  # its noise blurs a predicted value
            return cls(rate, 0.2, 0.9, batch_size, 0.05, 0, False, dropout=dropout, weight_decay=0.3, sparsity=2e-4)
        # A regression target may be a position, which a shift would falsify.
        shift = min(data.schema.input_shape[1:]) // 14 if data.schema.classes else 0
        rate, adam_share, smoothing = (0.015, 0.3, 0.1) if fine_tuning else (0.1, 0.2, 0.2)
        return cls(rate, adam_share, 0.7, min(batch_size, 64) if on_cpu else batch_size, smoothing, shift, False)
