"""CNN and MLP architectures, and the rules that make one valid."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from nas.graphs import layers
from nas.graphs.graph import Graph, InvalidArchitecture
from nas.graphs.layers import Layer

# NASBOT's limits.
MIN_LAYERS, MAX_LAYERS = 5, 60
MIN_UNITS, MAX_UNITS = 8, 1024
MAX_EDGES = 200
MAX_PARENTS = 5
MAX_WIDE_UNITS = 4096  # for the labels that NASBOT lacks; ResNet-50 has 2,048
MAX_RESOLUTION = 1024

FLAT = -1  # in place of a number of halvings, for a layer whose output is a vector

_LAYER_TEXT = re.compile(r"([a-z][\w-]*)(?: (\d+))?( /2)?(?: x(\d+))?(?: @(\d+))?(?: <- (\[\d+(?:, ?\d+)*\]))?")


class Architecture(Graph):
    """A valid CNN or MLP. It is immutable, and equality and hash ignore how its layers are numbered.

    Layers are held in topological order, from `ip` to `op`. `family` is "cnn" or "mlp". `halvings` says how often
    the image has been halved at each layer's output, or is FLAT.

    Args:
        labels: Each layer's kind, such as "ip", "conv3", "max-pool", "relu", "softmax" or "op".
        units: Each layer's channels or units; None where it has none.
        edges: Pairs of layer numbers, (parent, child).
        strides: 1 or 2 for each convolution, and None for other layers. By default every stride is 1.
        inner: The inner channels of each residual or inverted block, and None for other layers.
        resolution: The longer side that a CNN resizes its input to. By default it is left as it is.

    Raises:
        InvalidArchitecture: With the rule that the network breaks.
    """

    units: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    inner: tuple[int | None, ...]
    resolution: int | None
    family: str
    halvings: tuple[int, ...]

    def __init__(
        self,
        labels: Sequence[str],
        units: Sequence[int | None],
        edges: Iterable[Sequence[int]],
        strides: Sequence[int | None] | None = None,
        inner: Sequence[int | None] | None = None,
        resolution: int | None = None,
    ) -> None:
        if not MIN_LAYERS <= len(labels) <= MAX_LAYERS:
            raise InvalidArchitecture(
                f"a network has {MIN_LAYERS} to {MAX_LAYERS} layers, counting ip and op; this one has {len(labels)}"
            )
        strides, inner = ([None] * len(labels) if column is None else column for column in (strides, inner))
        for name, column in (("units", units), ("strides", strides), ("inner units", inner)):
            if len(column) != len(labels):
                raise InvalidArchitecture(f"there are {len(labels)} labels but {len(column)} {name}")
        checked = zip(*map(_checked_layer, range(len(labels)), labels, units, strides, inner))
        columns = dict(zip(("labels", "units", "strides", "inner"), checked))
        self._arrange(edges, **columns, _given_numbers=range(len(labels)))
        self._check_wiring()
        vars(self)["family"] = self._checked_family()
        vars(self)["halvings"] = self._checked_halvings()
        if resolution is not None and not (self.family == "cnn" and resolution in range(1, MAX_RESOLUTION + 1)):
            raise InvalidArchitecture(f"only a CNN has a resolution, of 1 to {MAX_RESOLUTION}; got {resolution!r}")
        vars(self)["resolution"] = resolution and int(resolution)

    @classmethod
    def chain(
        cls, hidden: Iterable[Sequence[Any]], decision: str = "softmax", resolution: int | None = None
    ) -> Architecture:
        """A network without branches.

        Args:
            hidden: `(label, units, stride, inner)`, or the first few of those, for each layer after the input.
            decision: "softmax" to classify, or "linear" to predict values.
            resolution: The longer side that the input is resized to.
        """
        rows = [(layers.INPUT,), *hidden, (decision,), (layers.OUTPUT,)]
        return cls.of([Layer(*row) for row in rows], [(i, i + 1) for i in range(len(rows) - 1)], resolution)

    @classmethod
    def of(cls, rows: Iterable[Layer], edges: Iterable[Sequence[int]], resolution: int | None) -> Architecture:
        labels, units, strides, inner = zip(*rows)
        return cls(labels, units, edges, strides, inner, resolution)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Architecture:
        """The inverse of `to_dict`. Unknown keys are ignored, and a missing stride is 1."""
        for name in ("labels", "units", "edges"):
            if name not in data:
                raise InvalidArchitecture(f"an architecture needs 'labels', 'units' and 'edges'; {name!r} is missing")
        return cls(data["labels"], data["units"], data["edges"], *map(data.get, ("strides", "inner", "resolution")))

    def to_dict(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""
        return {
            "labels": list(self.labels),
            "units": list(self.units),
            "strides": list(self.strides),
            "edges": [list(edge) for edge in self.edges],
            **({"inner": list(self.inner)} if any(self.inner) else {}),
            **({"resolution": self.resolution} if self.resolution else {}),
        }

    @classmethod
    def from_json(cls, text: str) -> Architecture:
        return cls.from_dict(json.loads(text))

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @property
    def decisions(self) -> tuple[int, ...]:
        return self.parents[-1]

    @property
    def classifies(self) -> bool:
        return self.labels[self.decisions[0]] == "softmax"

    @cached_property
    def masses(self) -> tuple[float, ...]:  # type: ignore[override]
        return self.layer_masses()

    def layer_masses(
        self, fc_factor: float = 0.1, res_factor: float = 1.0, end_share: float = 0.1, end_floor: float = 100.0
    ) -> tuple[float, ...]:
        """OTMANN's measure of the computation in each layer. The defaults are those of the authors' code.

        Args:
            fc_factor: Scales the mass of `fc` layers.
            res_factor: Scales the mass of residual layers.
            end_share: The mass of `ip`, of `op` and of the decision layers together, each as a share of the others'.
            end_floor: The least for each of those three.
        """
        widths, masses = [1] * len(self), [0.0] * len(self)
        for u, (label, units) in enumerate(zip(self.labels, self.units)):
            if label in layers.PROCESSING:
                incoming = sum([widths[p] for p in self.parents[u]])
                widths[u] = units or incoming
                if inner := self.inner[u]:
                    masses[u] = inner * (incoming + widths[u]) / 2
                elif label == layers.EXCITE:
                    masses[u] = fc_factor * 2 * incoming * layers.squeezed(incoming)
                else:
                    factor = fc_factor if label in layers.FCS else res_factor if layers.is_residual(label) else 1.0
                    masses[u] = factor * incoming * (units or 1)
        masses[0] = masses[-1] = max(end_share * sum(masses), end_floor)
        for u in self.decisions:
            masses[u] = masses[0] / len(self.decisions)
        return tuple(masses)

    def layer(self, u: int) -> Layer:
        return Layer(self.labels[u], self.units[u], self.strides[u], self.inner[u])

    def describe(self, u: int) -> str:
        """A layer in short, such as "conv3 64 /2"."""
        label, units, stride, inner = self.layer(u)
        parts = {"": units, "/": stride == 2 and 2, "x": inner, "@": not u and self.resolution}
        return " ".join([label, *(f"{mark}{number}" for mark, number in parts.items() if number)])

    @classmethod
    def from_text(cls, text: str) -> Architecture:
        """The inverse of `to_text`."""
        found = [_LAYER_TEXT.fullmatch(part.strip()) for part in re.split(r",(?![^\[]*\])", text)]
        rows = [match.groups() for match in found if match]
        if len(rows) < len(found):
            raise InvalidArchitecture(f"layer {found.index(None)} is not written like 'conv3 64 /2 <- [1, 2]': {text}")
        *columns, resolutions, parents = zip(*rows)
        edges = [(p, u) for u, given in enumerate(parents) if u for p in (json.loads(given) if given else [u - 1])]
        if any(resolutions[1:]):
            raise InvalidArchitecture(f"only the first layer takes a resolution, as in 'ip @64': {text}")
        read = [
            Layer(label, units and int(units), halved and 2, inner and int(inner))
            for label, units, halved, inner in zip(*columns)
        ]
        return cls.of(read, edges, resolutions[0] and int(resolutions[0]))

    def __repr__(self) -> str:
        return f"<Architecture {self.to_text()}>"

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self) -> str:
        """The layers in order. One that does not just follow the last lists its parents, as in "fc 64 <- [2, 4]"."""

        def shown(u: int) -> str:
            parents = self.parents[u]
            return self.describe(u) + ("" if parents in ((), (u - 1,)) else f" <- {list(parents)}")

        return ", ".join(map(shown, range(len(self))))

    def _node_columns(self) -> dict[str, tuple[Any, ...]]:
        columns: dict[str, tuple[Any, ...]] = {"label": self.labels, "units": self.units, "stride": self.strides}
        # Only where they are used, since stores hold keys.
        if any(self.inner):
            columns["inner"] = self.inner
        if self.resolution:
            columns["resolution"] = (self.resolution, *[None] * (len(self) - 1))
        return columns

    def _fault(self, u: int, problem: str) -> InvalidArchitecture:
        return InvalidArchitecture(f"layer {vars(self)['_given_numbers'][u]} ({self.labels[u]}) {problem}")

    def _check_wiring(self) -> None:
        for end in (layers.INPUT, layers.OUTPUT):
            if self.labels.count(end) != 1:
                raise InvalidArchitecture(f"a network has exactly one {end!r} layer, not {self.labels.count(end)}")
        if len(self.edges) > MAX_EDGES:
            raise InvalidArchitecture(f"a network has at most {MAX_EDGES} edges, not {len(self.edges)}")
        output = self.labels.index(layers.OUTPUT)
        for u, (label, parents, children) in enumerate(zip(self.labels, self.parents, self.children)):
            if not parents and label != layers.INPUT:
                raise self._fault(u, "has no parent, so it is not on a path from ip")
            if not children and label != layers.OUTPUT:
                raise self._fault(u, "has no child, so it is not on a path to op")
            if len(parents) > MAX_PARENTS:
                raise self._fault(u, f"has {len(parents)} parents, and the limit is {MAX_PARENTS}")
            if label == layers.BINS and [self.labels[p] for p in parents] != [layers.INPUT]:
                raise self._fault(u, "reads the table's features, so ip must be its only parent")
            if label in layers.DECISION:
                if children != (output,):
                    raise self._fault(u, "is a decision layer, so op must be its only child")
            elif output in children:
                raise self._fault(u, "feeds op, which only softmax and linear layers may do")

    def _checked_family(self) -> str:
        used = set(self.labels)
        if used.issuperset(layers.DECISION):
            raise InvalidArchitecture("decision layers must be all softmax or all linear")
        if used & layers.CNN and used & layers.MLP:
            raise InvalidArchitecture(
                f"CNN layers {sorted(used & layers.CNN)} and MLP layers {sorted(used & layers.MLP)} can't be mixed"
            )
        return "cnn" if used & layers.CNN else "mlp"

    def _checked_halvings(self) -> tuple[int, ...]:
        halvings = [FLAT] * len(self)
        if self.family == "mlp":
            return tuple(halvings)
        for u in self.children[0]:
            if self.labels[u] not in layers.FILTERS:
                raise self._fault(u, "follows ip, which in a CNN only full convolutions and blocks may do")
        halvings[0] = 0
        for u in range(1, len(self)):
            label, incoming = self.labels[u], halvings[self.parents[u][0]]
            for p in self.parents[u]:
                if halvings[p] != incoming:
                    sizes = ["flat" if halvings[p] == FLAT else f"1/{2 ** halvings[p]}" for p in self.parents[u]]
                    raise self._fault(u, f"joins parents of different image sizes: {', '.join(sizes)}")
            if label in layers.ON_IMAGES:
                if incoming == FLAT:
                    raise self._fault(u, "needs an image, but follows an fc layer")
                halvings[u] = incoming + layers.halves(label, self.strides[u])
        return tuple(halvings)


def _checked_layer(u: int, label: Any, units: Any, stride: Any, inner: Any) -> Layer:
    if not isinstance(label, str) or label not in layers.ALL:
        raise InvalidArchitecture(f"layer {u} has the unknown label {label!r}; labels are {sorted(layers.ALL)}")
    most = most_units(label)
    # An inverted block without inner units has no expansion.
    has_inner = label in layers.BLOCKS and not (inner is None and label in layers.INVERTED)
    for name, count, wanted in (("units", units, label in layers.SIZED), ("inner units", inner, has_inner)):
        if not wanted and count is not None:
            raise InvalidArchitecture(f"layer {u} ({label}) takes no {name}, got {count!r}")
        if wanted and count not in range(MIN_UNITS, most + 1):
            raise InvalidArchitecture(f"layer {u} ({label}) needs {MIN_UNITS} to {most} whole {name}, got {count!r}")
    if label in layers.STRIDED:
        if stride not in (None, 1, 2):
            raise InvalidArchitecture(f"layer {u} ({label}) needs a stride of 1 or 2, got {stride!r}")
        stride = int(stride or 1)
    elif stride is not None:
        raise InvalidArchitecture(f"layer {u} ({label}) takes no stride, got {stride!r}")
    return Layer(str(label), units and int(units), stride, inner and int(inner))


def most_units(label: str) -> int:
    return MAX_UNITS if label in layers.PUBLISHED else MAX_WIDE_UNITS
