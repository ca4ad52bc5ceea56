"""Optuna's distributions as the engine's dimensions, and back."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.space import Choice, Dimension, Float, Int
from tuner.space.dimensions import When


def dimension_of(distribution: BaseDistribution, when: When = None) -> Dimension:
    if isinstance(distribution, CategoricalDistribution):
        # Optuna records equal choices, such as 1 and 1.0, as the first of them.
        choices = enumerate(distribution.choices)
        return Choice([value for index, value in choices if distribution.to_internal_repr(value) == index], when=when)
    if isinstance(distribution, IntDistribution):
        return Int(distribution.low, distribution.high, log=distribution.log, step=distribution.step, when=when)
    if isinstance(distribution, FloatDistribution):
        return Float(distribution.low, distribution.high, log=distribution.log, step=distribution.step, when=when)
    raise TypeError(f"{distribution!r} is not a float, integer or categorical distribution")


def distribution_of(dimension: Float) -> BaseDistribution:
    """Optuna has no log scale with steps, and wants `high` on the grid."""
    high = dimension.at(int(dimension.count) - 1) if dimension.step else dimension.high
    step = None if dimension.log else dimension.step
    if isinstance(dimension, Int):
        return IntDistribution(dimension.low, high, log=dimension.log, step=step or 1)
    return FloatDistribution(dimension.low, high, log=dimension.log, step=step)
