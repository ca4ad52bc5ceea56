"""Layer labels and the groups that they fall into."""

from typing import NamedTuple

# NASBOT's (Kandasamy et al., NeurIPS 2018).
INPUT, OUTPUT = "ip", "op"
CONV = ("conv3", "conv5", "conv7", "res3", "res5", "res7")
POOL = ("max-pool", "avg-pool")
FC = "fc"
RECTIFIER = ("relu", "crelu", "leaky-relu", "softplus", "elu")
SIGMOID = ("logistic", "tanh")
DECISION = ("softmax", "linear")

# Those of ResNets and MobileNets. "-se" adds squeeze-excite, and "-hs" has hard-swish in place of ReLU.
POINTWISE, EXCITE, BASIC, BOTTLENECK = "conv1", "se", "basic3", "bottle3"
DEPTHWISE = ("dw3", "dw5")
INVERTED = tuple(f"inv{kernel}{se}{hs}" for kernel in (3, 5) for se in ("", "-se") for hs in ("", "-hs"))
BLOCKS = (BASIC, BOTTLENECK, *INVERTED)  # these have inner units
BINS = "bins"  # a table's features, and ramps between their quantiles

FILTERS = frozenset((*CONV, POINTWISE, "conv1-hs", "conv3-hs", *BLOCKS))  # an image in, and `units` channels out
STRIDED = FILTERS | set(DEPTHWISE)
POOLS = frozenset((*POOL, "max-pool3"))
FCS = frozenset((FC, "fc-hs"))
ON_IMAGES = STRIDED | POOLS | {EXCITE}

CNN = ON_IMAGES | FCS
MLP = frozenset((*RECTIFIER, *SIGMOID, BINS))
PROCESSING = CNN | MLP
SIZED = FILTERS | FCS | MLP
PUBLISHED = frozenset((*CONV, *POOL, FC, *RECTIFIER, *SIGMOID))
ALL = PROCESSING | {INPUT, OUTPUT, *DECISION}


class Layer(NamedTuple):
    label: str
    units: int | None = None
    stride: int | None = None
    inner: int | None = None


def kernel_size(label: str) -> int:
    return int(label.partition("-")[0][-1])


def is_residual(label: str) -> bool:
    return label.startswith("res")


def halves(label: str, stride: int | None) -> bool:
    """Whether the layer halves the sides of the image."""
    return stride == 2 or label in POOLS


def squeezed(channels: int) -> int:
    """The hidden units of squeeze-excite, by MobileNetV3's rule: a quarter, rounded to 8 but not down by over 10%."""
    units = max(8 * int(channels / 32 + 0.5), 8)
    return units if units >= 0.9 * channels / 4 else units + 8
