"""`nas.fine_tune`: a found model on new data, with no search."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from nas.data import load_data
from nas.graphs.reshaping import at_side
from nas.models.model import Model
from nas.searching.request import Request
from nas.sizing.limits import Limits
from nas.training.augmentation import probe_mirroring
from nas.training.fitting import Fitting, Member
from nas.training.recipe import Recipe
from tuner.runner.clock import Clock, Duration, parse_duration


def fine_tune(
    model: Model | str | os.PathLike[str],
    data: Any,
    *,
    epochs: int = 10,
    time: Duration = None,
    metric: str | None = None,
    recipe: Recipe | Mapping[str, Any] | None = None,
    device: str = "cpu",
    seed: int = 0,
    **data_options: Any,
) -> Model:
    """A calibrated copy of a model, trained on new data. It gets new decision layers if the classes or targets differ.

    Args:
        model: Anything that `nas.search` takes as its `start`. It is left as it is.
        data: As for `nas.search`. The training and validation splits are both learnt.
        epochs: Passes over the data.
        time: Ends the schedule sooner, if need be.
        metric, recipe: As for `nas.search`.
        device: Where it trains.
        seed: Seeds the new weights and the batches.
        **data_options: Those of `nas.load_data`.
    """
    clock = Clock(parse_duration(time), 0.0)
    request = Request.of(load_data(data, **data_options), Limits(), metric, model, recipe, epochs=epochs)
    assert request.start
    network, side = request.source, request.most_side
    if side:
        network = at_side(network, side, request.data.schema.input_shape)
    own = request.recipe(network, device, {}, flip=probe_mirroring(request.data))
    member, mirrored = Member(network, own, request.start), request.start.mirrored and own.flip
    fitting = Fitting([member], request.data, request.metric, epochs, [device], torch.get_num_threads(), seed, mirrored)
    return fitting.run(max(clock.left, 1.0)).model
