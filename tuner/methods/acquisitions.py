"""What a Gaussian prediction is worth. Lower predictions are better, and every value is a logarithm."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr

from tuner.space import Array

Acquisition = Callable[[Array, Array, float], Array]  # mean, sd, the best score so far -> log worth

SOFTNESS = 0.1  # of the hinge that makes a confidence bound positive, in standard deviations of the results


def log_pi(mean: Array, sd: Array, best: float) -> Array:
    """The chance of improving on `best`."""
    return log_ndtr((best - mean) / sd)


def log_hinge(gain: Array) -> Array:
    """The soft-plus of a gain: it keeps the order, and can be multiplied by a chance."""
    x = gain / SOFTNESS
    return np.where(x < -30, x, np.log(np.logaddexp(0.0, np.maximum(x, -30))))


def confidence_bound(beta: float) -> Acquisition:
    return lambda mean, sd, best: log_hinge(best - mean + math.sqrt(beta) * sd)


def growing_beta(inputs: int, step: int, scale: float = 0.5) -> float:
    """The squared width of a confidence bound, which grows so that no region is given up for good."""
    return scale * inputs * math.log(2 * inputs * step + 1)
