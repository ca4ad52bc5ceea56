"""Published test functions, on the unit cube unless they say otherwise."""

import math

import numpy as np

import tuner

TOY_OPTIMUM = 0.599788
TOY_LIMITS = {"c1": tuner.AtLeast(0), "c2": tuner.AtLeast(0)}
HARTMANN_MINIMUM = {3: -3.86278, 6: -3.32237}

_HARTMANN = {
    3: (
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    6: (
        [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]],
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ],
    ),
}


def cube(inputs, low=0.0, high=1.0):
    return {f"x{k}": tuner.Float(low, high) for k in range(inputs)}


def vector(params):
    return np.array([params[f"x{k}"] for k in range(len(params))])


def toy(params):
    """The constrained problem of Gramacy et al. (2016). Only c1 is active at the optimum."""
    a, b = vector(params)
    return {"f": a + b, "c1": 0.5 * math.sin(2 * math.pi * (a**2 - 2 * b)) + a + 2 * b - 1.5, "c2": 1.5 - a**2 - b**2}


def currin(a, b):
    decay = 1 - math.exp(-1 / (2 * b)) if b > 0 else 1.0
    return decay * np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)


def cheap_currin(a, b):
    return sum(currin(a + i, max(0, b + j)) for i in (-0.05, 0.05) for j in (-0.05, 0.05)) / 4


def hartmann(x):
    widths, centres = map(np.array, _HARTMANN[len(x)])
    return float(-np.array([1, 1.2, 3, 3.2]) @ np.exp(-(widths * (x - 1e-4 * centres) ** 2).sum(1)))


def gsobol(x):
    """On [-5, 5] in each input; the minimum is 2 ** -len(x)."""
    return float(np.prod((np.abs(4 * x - 2) + 1) / 2))
