"""What the user has asked for, checked, and the hardware that there is for it."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from nas.data import Data
from nas.graphs.architecture import Architecture
from nas.graphs.draft import Draft
from nas.models.model import Model
from nas.models.pretrained import load_pretrained
from nas.sizing.limits import Limits
from nas.spaces.interface import NetworkSpace, SearchSpace
from nas.training.metrics import Metric
from nas.training.recipe import Recipe

_THREAD_GAIN = 0.8  # a network of the usual size trains threads ** this times as fast; measured with two
_UPSCALING = 4  # at most; a pretrained network gains little from more pixels than this times the data's
_GENERAL_HALVINGS = 3  # layers this many halvings before a trained network's end suit any images, and stay frozen


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[str]  # on this machine
    workers: int
    threads: int  # of each
    cores: int  # of those on this machine together

    @property
    def on_cpu(self) -> bool:
        return self.devices[0] == "cpu"

    @property
    def lanes(self) -> int:
        """How many networks can train at once without slowing each other."""
        return self.cores if self.on_cpu else len(set(self.devices))

    def speed(self, networks: int) -> float:
        """Of each of that many at once, against one alone on one core or one GPU."""
        share = self.lanes / networks
        return min(share, share**_THREAD_GAIN if self.on_cpu else 1.0)


@dataclass(frozen=True)
class Request:
    data: Data
    limits: Limits
    metric: Metric
    start: Model | None
    fixed: dict[str, Any]  # the fields of the recipe that the user has set
    space: SearchSpace | None
    epochs: int | None
    final_epochs: int | None
    ensemble: bool

    @classmethod
    def of(
        cls,
        data: Data,
        limits: Limits,
        metric: str | None = None,
        start: str | os.PathLike[str] | Model | None = None,
        recipe: Recipe | Mapping[str, Any] | None = None,
        space: SearchSpace | Sequence[Architecture] | None = None,
        epochs: int | None = None,
        final_epochs: int | None = None,
        ensemble: bool = True,
    ) -> Request:
        for name, value in (("epochs", epochs), ("final_epochs", final_epochs)):
            if value is not None and not (isinstance(value, Integral) and int(value) >= 1):
                raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
        scored, fixed, space = Metric.named(metric, data), _fixed(recipe, data), _space(space, data)
        lengths = epochs and int(epochs), final_epochs and int(final_epochs)
        return cls(data, limits, scored, _start(start, data), fixed, space, *lengths, bool(ensemble))

    def for_workers(self) -> Request:
        """They never get the test split."""
        start = self.start and copy.deepcopy(self.start).cpu()
        return dataclasses.replace(self, data=dataclasses.replace(self.data, test=None), start=start)

    @cached_property
    def source(self) -> Architecture:
        """The start's network, with decision layers that suit the data."""
        assert self.start
        draft = Draft(self.start.architecture)
        for u in self.start.architecture.decisions:
            draft.change(u, label=self.data.schema.decision)
        return draft.finish()

    @property
    def most_side(self) -> int | None:
        if not (self.start and self.data.schema.family == "cnn"):
            return None
        trained_at = self.source.resolution or max(self.start.schema.input_shape[1:])
        return min(trained_at, max(_UPSCALING * max(self.data.schema.input_shape[1:]), 64))

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a resumed search must share with the stored one, under the names that an error uses."""
        digest = hashlib.sha256()
        for tensor in self.start.state_dict().values() if self.start else ():
            digest.update(np.ascontiguousarray(tensor.cpu().numpy()).data)
        return {
            "metric": self.metric.name,
            "start": self.start and digest.hexdigest(),
            "space": self.space and type(self.space).__name__,
            "recipe": self.fixed,
            "runtime": self.limits.runtime_name,
        }

    def recipe(self, network: Architecture, device: str, params: Mapping[str, Any], **chosen: Any) -> Recipe:
        """The usual one, then a trial's searched values, then `chosen`, and above all the user's."""
        usual = Recipe.plain(self.data, device, fine_tuning=self.start is not None)
        rules: dict[str, Any] = {"frozen": self._frozen(network), "absolute_error": self.metric.name == "mae"}
        searched = {name: value for name, value in params.items() if name in vars(usual)}
        return dataclasses.replace(usual, **rules | searched | chosen | self.fixed)

    def _frozen(self, network: Architecture) -> int:
        """The first layers cost the most to train, and gain the least."""
        source, count = self.source if self.most_side else None, 0
        for u in range(1, min(len(network), len(source)) // 2) if source else ():
            assert source
            if network.layer(u) != source.layer(u) or source.halvings[u] > max(source.halvings) - _GENERAL_HALVINGS:
                break
            count = u
        return count


def _fixed(recipe: Any, data: Data) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(Recipe)]
    fixed = vars(recipe) if isinstance(recipe, Recipe) else {} if recipe is None else recipe
    if not (isinstance(fixed, Mapping) and set(fixed) <= set(names)):
        raise ValueError(f"recipe must be a nas.Recipe, or a dict of some of {', '.join(names)}; got {recipe!r}")
    dataclasses.replace(Recipe.plain(data), **fixed)
    return {name: np.asarray(value).item() for name, value in fixed.items()}


def _start(start: Any, data: Data) -> Model | None:
    if not isinstance(start, str | os.PathLike | Model | None):
        raise ValueError(f"start must be a name on the Hub, a folder or a nas.Model, not a {type(start).__name__}")
    if start is None:
        return None
    model = start if isinstance(start, Model) else load_pretrained(start)
    old, new = model.schema, data.schema
    other_columns = old.input_shape != new.input_shape or (old.columns and new.columns and old.columns != new.columns)
    if old.family != new.family or (new.family == "mlp" and other_columns):
        taken = "images" if old.family == "cnn" else f"a table of its own {old.input_shape[0]} features"
        raise ValueError(f"the start is a network for {taken}, and the data is {data}")
    return model


def _space(space: Any, data: Data) -> SearchSpace | None:
    schema = data.schema
    if isinstance(space, list | tuple) and space and all(isinstance(each, Architecture) for each in space):
        space = NetworkSpace([_suited(each, data) for each in space], schema.input_shape, schema.outputs)
    if not isinstance(space, SearchSpace | None):
        raise ValueError(f"space must be a nas.SearchSpace, or a list of architectures to start from, not {space!r}")
    for candidate in [*space.starts(), space.sample(np.random.default_rng(0))] if space else ():
        assert space
        _suited(space.graph(candidate), data)
    return space


def _suited(graph: Any, data: Data) -> Architecture:
    if not isinstance(graph, Architecture):
        raise ValueError(
            "nas.search can only train a space whose graph() gives a nas.Architecture. "
            "For other networks, pass nas.Architectures(space) to tuner.tune with a training function of your own"
        )
    if graph.classifies != (data.schema.classes is not None) or graph.family != data.schema.family:
        raise ValueError(
            f"{data} needs {data.schema.family.upper()}s that end in {data.schema.decision}, unlike {graph}"
        )
    return graph
