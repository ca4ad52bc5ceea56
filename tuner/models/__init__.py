"""Statistical models: the Gaussian process with its kernels and fit, output warps, and the cost model."""

from tuner.models.covariance import Covariance
from tuner.models.fit import fit
from tuner.models.gp import GP
from tuner.models.kernels import Kernel, Prior, SpaceKernel

__all__ = ["GP", "Covariance", "Kernel", "Prior", "SpaceKernel", "fit"]
