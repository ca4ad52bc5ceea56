"""A network with its normalisation: the thing that a search hands over."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nas.data import Schema
from nas.data.prepare import new_inputs
from nas.graphs.architecture import Architecture
from nas.graphs.counts import resized
from nas.models import export
from nas.models.network import Network
from nas.models.predictor import Predictor

_FORMAT = 2
MODEL_FILES = _DESCRIPTION, _WEIGHTS = "model.json", "weights.pt"
_VALUES_AT_ONCE = 2**18  # input values in a batch for evaluation: 85 CIFAR images, whose activations stay in cache
_MAX_ROWS_AT_ONCE = 2048


class Model(Predictor):
    """A network with its normalisation and calibration. Its outputs follow `schema.classes`.

    Args:
        architecture: The network, which is built untrained.
        schema: Of the data.
        mirrored: Whether it averages over each image and its mirror image.
    """

    network: Network

    def __init__(self, architecture: Architecture, schema: Schema, mirrored: bool = False) -> None:
        if architecture.classifies != (schema.classes is not None):
            raise ValueError(f"this data needs {schema.decision} decision layers, unlike {architecture}")
        network = Network(architecture, schema.input_shape, schema.outputs)
        super().__init__(network, schema.input_shape, schema.outputs, architecture.classifies, mirrored)
        self.architecture, self.schema = architecture, schema
        self.register_load_state_dict_pre_hook(_from_format_1)

    def example(self, batch_size: int = 1) -> Tensor:
        """A fixed random batch on the data's scale, for timing and tracing."""
        noise = torch.randn(batch_size, *self.schema.input_shape, generator=torch.Generator().manual_seed(0))
        return self.input_mean + self.input_scale * noise.to(self.input_mean.device)

    def outputs_for(self, x: Tensor) -> Tensor:
        """Outputs in evaluation mode for any number of examples, laid out as in a `Split`."""
        device = self.input_mean.device
        values = max(x.shape[1:].numel(), math.prod(resized(self.schema.input_shape, self.architecture.resolution)))
        size = min(max(_VALUES_AT_ONCE // values, 1), _MAX_ROWS_AT_ONCE) * (1 if device.type == "cpu" else 8)
        with self._evaluating(), torch.no_grad():
            return torch.cat([self(as_input(batch.to(device))) for batch in x.split(size)])

    def plain_outputs_for(self, x: Tensor) -> Tensor:
        """`outputs_for` on the CPU. A classifier's are calibrated log-probabilities, without the metric's offsets."""
        outputs = self.outputs_for(x)
        return ((outputs - self.offsets).log_softmax(dim=1) if self.classifies else outputs).cpu()

    def predict(self, inputs: Any) -> np.ndarray:
        """Labels or target values for inputs like the training data's.

        A table is a CSV file, a DataFrame or an array. Images are files, PIL images or arrays, one or a list of them,
        or a folder, whose files are taken in the order of their paths.
        """
        y = self._outputs_from(inputs).cpu().numpy()
        if self.schema.classes is not None:
            return np.array(self.schema.classes)[y.argmax(axis=1)]
        return y[:, 0] if self.schema.outputs == 1 else y

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Examples x classes: calibrated probabilities in the order of `schema.classes`, for what `predict` takes."""
        if not self.classifies:
            raise ValueError("the model predicts values, not classes; use predict")
        return self.probabilities(self._outputs_from(inputs)).cpu().numpy()

    def _outputs_from(self, inputs: Any) -> Tensor:
        x = new_inputs(inputs, self.schema)
        return self.outputs_for(torch.from_numpy(np.require(x, requirements=["C", "W"])))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write model.json and weights.pt to `folder`, for `nas.load_model`. They replace only a saved model's."""
        if (taken := [name for name in MODEL_FILES if Path(folder, name).exists()]) and not holds_model(folder):
            raise FileExistsError(f"{Path(folder, taken[0])} is not from Model.save; save to another folder")
        description = {
            "format": _FORMAT,
            "architecture": self.architecture.to_dict(),
            "mirrored": self.mirrored,
            **dataclasses.asdict(self.schema),
        }
        with export.replacing(Path(folder, _DESCRIPTION)) as text, export.replacing(Path(folder, _WEIGHTS)) as weights:
            text.write_text(json.dumps(description), encoding="utf-8")
            torch.save({name: value.cpu() for name, value in self.state_dict().items()}, weights)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a `.pt2` (torch.export), `.onnx` or `.py` file, for any batch size, once its outputs are checked equal.

        A `.py` file is plain PyTorch source, with its weights beside it in a `.pt` file of the same name.
        """
        export.export(self, self.schema, self.example(5), Path(path))

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(training)


def _from_format_1(model: Model, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.setdefault(f"{prefix}offsets", torch.zeros_like(model.offsets))


def as_input(x: Tensor) -> Tensor:
    """A batch from a `Split` as a model takes it. Images stay channels-last in memory."""
    if x.dim() == 2:
        return x
    return (x / 255 if x.dtype == torch.uint8 else x).permute(0, 3, 1, 2)


def holds_model(folder: str | os.PathLike[str]) -> bool:
    try:
        description = json.loads(Path(folder, _DESCRIPTION).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return isinstance(description, dict) and description.keys() >= {"format", "architecture", "input_shape"}


def load_model(folder: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """The model that `Model.save` wrote to `folder`, on `device` and in evaluation mode. No stored code is run."""
    try:
        description = json.loads(Path(folder, _DESCRIPTION).read_text(encoding="utf-8"))
        if description["format"] not in (1, _FORMAT):
            raise ValueError(f"its format is {description['format']}, and this version reads up to {_FORMAT}")
        architecture = Architecture.from_dict(description["architecture"])
        model = Model(architecture, Schema.from_dict(description), bool(description.get("mirrored")))
        model.load_state_dict(torch.load(Path(folder, _WEIGHTS), map_location="cpu", weights_only=True))
    except (KeyError, TypeError, ValueError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"{folder} does not hold a saved model: {error}") from error
    return model.to(device).eval()
