"""What a model is judged by: its scores, the loss that compares it with another, and its calibration."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import rankdata

from nas.data import Data
from nas.models.model import Model
from tuner.space import Array

# Each metric, and the loss that networks are compared on. A loss has far less noise than a count of mistakes.
_FOR_CLASSES = {"accuracy": "log_loss", "log_loss": "log_loss"}
_FOR_CLASSES |= dict.fromkeys(["balanced_accuracy", "f1", "roc_auc"], "balanced_log_loss")
_FOR_VALUES = {"rmse": "error", "mae": "mae"}
_DOMINANT = 8  # times the examples of all other classes together: never naming those would score 89%


class Calibration(NamedTuple):
    scale: float
    shift: Array
    offsets: Array

    def of(self, outputs: Array) -> Array:
        """Calibrated log-probabilities."""
        return log_softmax(self.scale * outputs + self.shift, axis=1)

    def apply(self, model: Model) -> None:
        model.target_scale.fill_(self.scale)
        model.target_mean.copy_(torch.from_numpy(self.shift))
        model.offsets.copy_(torch.from_numpy(self.offsets))


@dataclass(frozen=True, eq=False)
class Metric:
    """`outputs` are values, or log-probabilities without the model's offsets. `prior` is None for a regression."""

    name: str
    prior: Array | None

    @classmethod
    def named(cls, name: str | None, data: Data) -> Metric:
        known = _FOR_VALUES if data.schema.classes is None else _FOR_CLASSES
        if name is not None and not (isinstance(name, str) and name in known):
            task = "a regression" if data.schema.classes is None else "classes"
            raise ValueError(f"metric must be one of {', '.join(known)} for {task}, not {name!r}")
        if data.schema.classes is None:
            return cls(name or "rmse", None)
        counts = np.bincount(data.train.y, minlength=data.schema.outputs)
        usual = "balanced_accuracy" if counts.max() >= _DOMINANT * (counts.sum() - counts.max()) else "accuracy"
        return cls(name or usual, (counts + 0.5) / (counts + 0.5).sum())

    @property
    def loss(self) -> str:
        return (_FOR_CLASSES | _FOR_VALUES)[self.name]

    def losses(self, outputs: Array, y: Array) -> Array:
        """For each example. Their mean is the metric's loss, or its square for the RMSE."""
        if self.prior is None:
            return (np.abs(outputs - y).astype(float) ** (2 if self.name == "rmse" else 1)).mean(axis=1)
        if self.loss == "log_loss":
            return -outputs[np.arange(len(y)), y]
        counts, balanced = np.bincount(y), log_softmax(outputs - np.log(self.prior), axis=1)
        return -balanced[np.arange(len(y)), y] * len(y) / (counts[y] * np.count_nonzero(counts))

    def scores(self, outputs: Array, y: Array, offsets: Any = 0.0) -> dict[str, float]:
        loss = float(self.losses(outputs, y).mean())
        if self.prior is None:
            rmse = float(np.sqrt(np.mean((outputs - y).astype(float) ** 2)))
            return {"error": rmse} | ({"mae": loss} if self.name == "mae" else {})
        predicted = (outputs + offsets).argmax(axis=1)
        error = float(np.mean(predicted != y))
        found = {"error": error, "accuracy": 1 - error, "log_loss": -float(outputs[np.arange(len(y)), y].mean())}
        if self.name == "roc_auc":
            found[self.name] = _roc_auc(outputs, y)
        elif self.name not in found:
            found[self.name] = _mean_over_classes(predicted, y, "f1" if self.name == "f1" else "recall")
        return found | {self.loss: loss}

    def calibration(self, outputs: Array, y: Array) -> Calibration:
        """From held-out examples: a temperature, a shift along the log prior, and the offsets that the metric wants.

        A free bias for each class would be mostly noise on a few hundred examples.
        """
        assert self.prior is not None
        outputs, log_prior = outputs.astype(float), np.log(self.prior / self.prior.max())
        targets = np.tile(self.prior / (len(y) + 2), (len(y), 1))  # as Platt's: no mistakes is not certainty
        targets[np.arange(len(y)), y] += 1 - 1 / (len(y) + 2)

        def loss(theta: Array) -> tuple[float, Array]:
            fitted = log_softmax(np.exp(theta[0]) * outputs + theta[1] * log_prior, axis=1)
            excess = np.exp(fitted) - targets
            gradient = [np.exp(theta[0]) * np.vdot(excess, outputs), excess.sum(axis=0) @ log_prior]
            return theta @ theta / 2 - np.vdot(targets, fitted), theta + gradient

        log_scale, along = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-4, 4), (-9, 9)]).x
        found = Calibration(float(np.exp(log_scale)), along * log_prior, -log_prior)
        share = float(self.name == "balanced_accuracy")
        if self.name == "f1":
            calibrated = found.of(outputs)
            share = max(
                (0.5, 0.25, 0.75, 0.0, 1.0),
                key=lambda each: _mean_over_classes((calibrated - each * log_prior).argmax(axis=1), y, "f1"),
            )
        return found._replace(offsets=share * found.offsets)

    def baseline(self, y: Array) -> dict[str, float]:
        """The scores of always naming the training split's commonest class, with its shares as the probabilities."""
        assert self.prior is not None
        return self.scores(np.tile(np.log(self.prior), (len(y), 1)), y)


def per_class(predicted: Array, y: Array, classes: int) -> dict[str, Array]:
    examples, named, hits = (np.bincount(labels, minlength=classes) for labels in (y, predicted, y[predicted == y]))
    return {
        "examples": examples,
        "precision": hits / np.maximum(named, 1),
        "recall": hits / np.maximum(examples, 1),
        "f1": 2 * hits / np.maximum(examples + named, 1),
    }


def _mean_over_classes(predicted: Array, y: Array, column: str) -> float:
    table = per_class(predicted, y, max(predicted.max(), y.max()) + 1)
    return float(table[column][table["examples"] > 0].mean())


def _roc_auc(outputs: Array, y: Array) -> float:
    """Each class against the rest, by the rank-sum formula."""
    areas = []
    for label in np.unique(y):
        own, count = y == label, np.sum(y == label)
        if count < len(y):
            areas.append((rankdata(outputs[:, label])[own].mean() - (count + 1) / 2) / (len(y) - count))
    return float(np.mean(areas)) if areas else 0.5
