"""A final model's scores, as the store keeps them."""

from __future__ import annotations

import time
from typing import Any

import torch

from nas.data import Data
from nas.graphs.architecture import Architecture
from nas.models.model import Model
from nas.searching.assembly import Assembly
from nas.searching.request import Request
from nas.sizing.limits import LATENCY, counts
from nas.training.fitting import Fitted
from nas.training.metrics import per_class
from tuner.study import TrialResult

_TIMED_EXAMPLES, _TEST_MARGIN = 100, 1.2


def test_seconds(data: Data, network: Architecture, mirrored: bool, device: str) -> float:
    """How long scoring the test split will take."""
    if not data.test:
        return 0.0
    model = Model(network, data.schema, mirrored).to(device)
    x, times = torch.tensor(data.test.x[:_TIMED_EXAMPLES]), []
    for _ in range(2):
        began = time.perf_counter()
        model.outputs_for(x).cpu()
        times.append(time.perf_counter() - began)
    return _TEST_MARGIN * min(times) * len(data.test.y) / len(x)


def describe(
    request: Request, leaders: list[TrialResult], assembly: Assembly, model: Model, fitted: Fitted | None
) -> dict[str, Any]:
    data, metric, offsets = request.data, request.metric, model.offsets.cpu().numpy()
    assert data.validation
    split, y = "validation", fitted.y if fitted else data.validation.y
    outputs = fitted.outputs if fitted else model.plain_outputs_for(torch.from_numpy(data.validation.x)).numpy()
    metrics = dict(leaders[0].metrics) if leaders else metric.scores(outputs, y, offsets)
    metrics |= {LATENCY: assembly.latency_ms, **counts(model.architecture, data.schema, model.mirrored)}
    if data.test:
        split, outputs, y = "test", model.plain_outputs_for(torch.from_numpy(data.test.x)).numpy(), data.test.y
        metrics |= {f"test_{name}": value for name, value in metric.scores(outputs, y, offsets).items()}
    note = {"metrics": metrics, "epochs": fitted.epochs if fitted else 0, "metric": metric.name}
    note |= {"architecture": model.architecture.to_text(), "assembly": assembly.to_dict()}
    if model.classifies:
        table = per_class((outputs + offsets).argmax(axis=1), y, data.schema.outputs)
        columns = {name: column.tolist() for name, column in table.items()}
        note["classes"] = {"split": split, "columns": columns, "baseline": metric.baseline(y)}
    return note
