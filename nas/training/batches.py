"""Data held on the training device, and shuffled, augmented batches of it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nas.data import Data, Split
from nas.graphs.architecture import Architecture
from nas.models.blocks import Bins
from nas.models.model import Model, as_input

_SAMPLE_VALUES = 2**23  # enough pixels for statistics: 2,700 CIFAR images
_SAMPLE_ROWS = 20_000  # enough for quantiles
_RESIDENT: weakref.WeakKeyDictionary[Data, dict[torch.device, Resident]] = weakref.WeakKeyDictionary()


def resident(data: Data, device: torch.device) -> Resident:
    """One copy for each device, shared by all trainings for as long as `data` lives."""
    copies = _RESIDENT.setdefault(data, {})
    if device not in copies:
        copies[device] = Resident(data, device)
    return copies[device]


class Resident:
    def __init__(self, data: Data, device: torch.device) -> None:
        self.device, self.schema = device, data.schema
        self._arrays: dict[str, Split | None] = {"train": data.train, "validation": data.validation, "test": data.test}
        self._tensors: dict[str, tuple[Tensor, Tensor]] = {}
        x, y = data.train
        self._sample = x[:_SAMPLE_ROWS]
        self.statistics: dict[str, Tensor] = {}
        self._ramps: dict[int, np.ndarray] = {}
        if x.ndim == 4:
            count = max(_SAMPLE_VALUES // x[0].size, 200)
            sample = as_input(torch.tensor(x[:count]))
            self._measure("input", sample.permute(0, 2, 3, 1).flatten(0, 2).numpy())
        else:
            self._measure("input", x)
        if data.schema.classes is None:
            self._measure("target", y)

    def _measure(self, name: str, rows: np.ndarray) -> None:
        pairs = []
        for column in rows.T:
            values = column[~np.isnan(column)].astype(float)
            pairs.append((values.mean(), values.std()) if len(values) else (0.0, 0.0))
        mean, spread = torch.tensor(pairs, dtype=torch.float32).T
        self.statistics[f"{name}_mean"] = mean
        self.statistics[f"{name}_scale"] = torch.where(spread > 1e-7 * mean.abs(), spread, 1.0)

    def ramps(self, count: int) -> np.ndarray:
        """Up to `count` ramps over the normalised features with over two values: rows of feature, centre and slope."""
        if count not in self._ramps:
            x = torch.tensor(self._sample)
            columns = ((x - self.statistics["input_mean"]) / self.statistics["input_scale"]).nan_to_num().numpy().T
            numeric = [(i, c, values) for i, c in enumerate(columns) if len(values := np.unique(c)) > 2]
            rows: list[tuple[int, float, float]] = []
            # Features with few values go first, and leave their unused share to the others.
            for place, (i, column, values) in enumerate(sorted(numeric, key=lambda each: len(each[2]))):
                edges = _edges(column, values, (count - len(rows)) // (len(numeric) - place))
                rows += [(i, (low + high) / 2, 1 / (high - low)) for low, high in itertools.pairwise(edges)]
            self._ramps[count] = np.array(rows).reshape(-1, 3)
        return self._ramps[count]

    def split(self, name: str) -> tuple[Tensor, Tensor]:
        if name not in self._tensors:
            arrays = self._arrays.get(name)
            if arrays is None:
                present = [key for key, split in self._arrays.items() if split]
                raise ValueError(f"the data has no {name!r} split, only {' and '.join(present)}")
            x, y = (torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device) for array in arrays)
            self._tensors[name] = x, y
        return self._tensors[name]

    def batches(
        self, rows: int, count: int, shift: int, flip: bool, seed: int, epoch: int, first: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """`rows` examples from `first` on, in `count` near-equal batches. A seed and an epoch fix the batches."""
        x, y = self.split("train")
        rng = np.random.default_rng([seed, epoch])
        order = (rng.permutation(rows) + first) % len(y)
        if x.dim() == 2:
            for chosen in self._on_device(order).tensor_split(count):
                yield x.index_select(0, chosen), y.index_select(0, chosen)
            return
        _, height, width, channels = x.shape
        down, across = _shifted(height, shift), _shifted(width, shift)
        # Each image is mirrored in every other epoch, which shows more distinct images than tossing a coin.
        mirrored = (np.random.default_rng(seed).integers(2, size=len(y))[order] + epoch) % 2 * flip
        offsets = rng.integers(len(down), size=(2, rows))
        plan = self._on_device(np.stack([order, offsets[0], offsets[1] + mirrored * len(across)]))
        row_starts, columns = self._on_device(down * width), self._on_device(np.vstack([across, across[:, ::-1]]))
        for chosen, row_offset, column_offset in plan.tensor_split(count, dim=1):
            # One gather picks, shifts and mirrors the whole batch.
            starts = chosen[:, None] * (height * width) + row_starts[row_offset]
            places = starts[:, :, None] + columns[column_offset][:, None, :]
            pixels = x.view(-1, channels).index_select(0, places.flatten())
            yield as_input(pixels.view(-1, height, width, channels)), y.index_select(0, chosen)

    def _on_device(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _shifted(side: int, shift: int) -> np.ndarray:
    """For each shift from -shift to shift, where each pixel comes from. The edges are reflected."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(side), shift, mode="reflect"), side)


def _edges(column: np.ndarray, values: np.ndarray, most: int) -> np.ndarray:
    """Half are quantiles of the rows, and half of the distinct values, which splits a column that is mostly zero."""
    if len(values) <= most + 1:
        return values
    levels = np.linspace(0, 1, most // 2 + 1)
    return np.unique([np.quantile(each, levels, method="nearest") for each in (column, values)])


def cut_out(images: Tensor, side: int, fill: Tensor, generator: torch.Generator) -> Tensor:
    """With a random square of each image set to `fill`. Images are batch x channels x height x width."""
    down, across = (
        ((torch.arange(size) - torch.randint(size, (len(images), 1), generator=generator)).abs() < side / 2)
        for size in images.shape[2:]
    )
    return torch.where((down[:, None, :, None] & across[:, None, None, :]).to(images.device), fill, images)


def seeded_model(architecture: Architecture, data: Resident, seed: int) -> Model:
    """An untrained model on the CPU, with the data's statistics."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = Model(architecture, data.schema)
    for name, values in data.statistics.items():
        model.get_buffer(name).view(-1).copy_(values)
    for bins in (block for block in model.network.blocks if isinstance(block, Bins)):
        for buffer, values in zip((bins.feature, bins.centre, bins.slope), data.ramps(len(bins.feature)).T):
            buffer[: len(values)] = torch.from_numpy(values)
    return model
