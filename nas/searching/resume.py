"""The plan of a stored search, and what must be unchanged for it to go on."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from nas.data import Schema
from nas.graphs.architecture import Architecture
from nas.searching.plan import Plan
from nas.searching.request import Hardware, Request
from nas.sizing.time_model import TimeModel
from nas.spaces.params import RATE
from nas.training.augmentation import probe_mirroring
from tuner.errors import StoreError

_FORMAT_1_IDENTITY: dict[str, Any] = {"start": None, "space": None, "recipe": {}, "runtime": "torch"}


def resumed_plan(
    setup: dict[str, Any], fingerprint: str, request: Request, hardware: Hardware, seconds: float | None
) -> Plan:
    """From a store's `setup` note, with a new pool if the limits have changed."""
    data, limits, stored, epochs = request.data, request.limits, setup["plan"], setup["plan"]["epochs"]
    identity = stored.get("identity") or _FORMAT_1_IDENTITY | {"metric": request.metric.name}
    changes = {
        "the data or its splits": setup["data"] != fingerprint,
        "the names of the classes or columns": Schema.from_dict(setup["schema"]) != data.schema,
        "the batch size or device that latency is timed with": any(
            setup["limits"][name] != getattr(limits, name) for name in ("batch_size", "device")
        ),
        f"the length of a full training, {epochs} epochs,": request.epochs not in (None, epochs),
    } | {f"the {name}": value != identity[name] for name, value in request.identity.items()}
    for what in filter(changes.get, changes):
        raise StoreError(f"can't resume: {what} changed, so old and new results would not compare. Use a new store")
    if "identity" in stored:
        plan = Plan(**stored | {name: TimeModel(**stored[name]) for name in ("latency", "training")})
    else:
        plan = _from_format_1(stored, request, hardware, seconds)
    return plan if setup["limits"] == limits.to_dict() else plan.under_new_limits(request, hardware, seconds)


def _from_format_1(old: dict[str, Any], request: Request, hardware: Hardware, seconds: float | None) -> Plan:
    """It goes on with its objective, epochs and fidelities, so that new results compare with the stored ones."""
    least = {"epochs": math.ceil(old["epochs"] / 12)}
    if old["epoch_seconds"] > 8 and old["rows"] > 8000:
        least["rows"] = max(old["rows"] // 12, 2000)
    plan = Plan.make(dataclasses.replace(request, epochs=old["epochs"]), hardware, seconds, None)
    return dataclasses.replace(
        plan,
        objective="error",
        searched=[RATE],
        stops_early=False,
        cost=plan.training.for_one(Architecture.from_text(old["pool"][0]), request.data.schema),
        pool=old["pool"],
        report_every=1,
        flip=probe_mirroring(request.data),
        least=least,
    )
