"""Problems made from real experiments: models' learning curves, and chemical reactions."""

from __future__ import annotations

import json
import math
import zlib
from functools import lru_cache
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from .problems import DATA, Dim, Params, Problem, Table

TABLES = Path(__file__).resolve().parent / "tables"  # written by measure.py


def unit(dims: list[Dim], values: Any) -> np.ndarray:
    """Each value's place in its range, from 0 to 1. The last axis runs over `dims`."""
    places = [
        np.log(v / d.low) / math.log(d.high / d.low) if d.log else (v - d.low) / (d.high - d.low)
        for d, v in zip(dims, np.transpose(values))
    ]
    return np.transpose(places)


class Curves(Problem):
    """Large models under warm-up and decay, read at each twentieth of the run. Cost goes with `epochs`.

    The surface is a kernel regression on the normal scores of hundreds of real runs. Each trial also gets the
    residual curve of a real run that ended about as well, always the same one, so curves are noisy and cross.
    """

    folder = DATA / "curves"

    def __init__(self, family: str, model: str) -> None:
        self.table = table = np.load(self.folder / f"{model}.npz")
        self.dims = [Dim(**d) for d in json.loads(str(table["dims"]))]
        self.fidelity, self.resumable = Dim("step", "int", 1, 20), True
        self.scales, self.weights, self.residuals = table["scales"], table["weights"], table["residuals"]
        self.points, self.errors = self.place(table["x"]), np.sort(table["error"], 0)
        self.scores = np.array([NormalDist().inv_cdf((i + 0.5) / len(self.points)) for i in range(len(self.points))])
        self.fitted = np.array([self.surface(point)[-1] for point in self.points])
        self.curve = lru_cache(4096)(self._curve)

    def place(self, values: Any) -> np.ndarray:
        return unit(self.dims, values) / self.scales

    def surface(self, point: np.ndarray) -> np.ndarray:
        r = np.sqrt(5 * np.square(self.points - point).sum(1))
        return ((1 + r + r * r / 3) * np.exp(-r)) @ self.weights

    def _curve(self, values: tuple, noisy: bool) -> np.ndarray:
        z = self.surface(self.place(values))
        if noisy:
            alike = np.argsort(np.abs(self.fitted - z[-1]), kind="stable")[:32]
            z = z + self.residuals[alike[zlib.crc32(np.array(values, float).tobytes()) % 32]]
        # Past the best real run, errors go on falling as they did among the best sixteen.
        slope = (self.errors[15] - self.errors[0]) / (self.scores[15] - self.scores[0])
        within = [np.interp(score, self.scores, errors) for score, errors in zip(z, self.errors.T)]
        return within + slope * np.minimum(z - self.scores[0], 0)

    def evaluate(self, params, level, rng):
        curve, step = self.curve(tuple(params[d.name] for d in self.dims), rng is not None), int(level or 20)
        return {"loss": float(curve[step - 1]), "cost": self.cost(params) * step / 20}

    def cost(self, params: Params) -> float:
        return params["epochs"]


class OwnCurves(Curves):
    """Small models that `measure.py` trained. The logarithm of cost is a quadratic fit to their CPU seconds."""

    folder = TABLES

    def __init__(self, model: str) -> None:
        super().__init__("own", model)
        self.slopes = np.linalg.lstsq(self._terms(self.table["x"]), np.log(self.table["seconds"]))[0]
        self.seconds = lru_cache(4096)(lambda values: math.exp(self._terms([values])[0] @ self.slopes))

    def _terms(self, values: Any) -> np.ndarray:
        units = unit(self.dims, values)
        return np.hstack([np.ones((len(units), 1)), units, units**2])

    def cost(self, params: Params) -> float:
        return self.seconds(tuple(params[d.name] for d in self.dims))


class Reaction(Table):
    """A full grid of chemical reactions, each run once. The loss is the yield that was missed."""

    def __init__(self, family: str, name: str) -> None:
        table = np.load(DATA / family / f"{name}.npz")
        self.dims = [
            Dim(axis, "int", 0, len(values) - 1)
            if values[0][0].isdigit()
            else Dim(axis, "choice", choices=tuple(values))
            for axis, values in json.loads(str(table["axes"])).items()
        ]
        self.loss, self.size = 1 - table["yields"][..., None] / 100, None
