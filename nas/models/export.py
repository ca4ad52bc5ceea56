"""Export to torch.export, ONNX and source. A file appears only after it has been reloaded and its outputs checked."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import io
import json
import os
import runpy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nas.data import Schema
from nas.models import source
from nas.models.predictor import Predictor
from tuner.errors import TunerError

Reloaded = Callable[[Tensor], Tensor]
_OPSET = 17  # has every operator that the layers need, and runtimes since 2022 read it
_TOLERANCE = 1e-4  # of the largest output: float32 sums taken in another order


class MissingExtra(ImportError, TunerError):
    pass


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        yield Path(folder, path.name)
        os.replace(Path(folder, path.name), path)


def export(model: Predictor, schema: Schema, example: Tensor, path: Path) -> None:
    writers = {".pt2": _write_program, ".onnx": _write_onnx, ".py": _write_source}
    if path.suffix not in writers:
        raise ValueError(f"the file name must end in .pt2 (torch.export), .onnx or .py, got {path.name!r}")
    weights = path.with_suffix(".pt")
    if path.suffix == ".py" and not source.is_unedited(path):
        for taken in filter(Path.exists, (path, weights)):
            raise FileExistsError(f"{taken} is not from Model.export, or has been edited; export to another name")
    model, example = _portable(model), example.cpu()
    with replacing(path) as draft, torch.no_grad():
        reloaded = writers[path.suffix](model, schema, example, draft)
        for batch in (example[:1], example):
            expected = model(batch)
            gap = (reloaded(batch) - expected).abs().max()
            if not gap <= _TOLERANCE * expected.abs().max():
                raise RuntimeError(f"the exported model's outputs differ by {gap:.3g}, so {path} was not written")
        if path.suffix == ".py":
            os.replace(draft.with_name(weights.name), weights)


def _portable(model: Any) -> Any:
    """Tracing channels-last weights would tie a program to one memory layout."""
    return copy.deepcopy(model).cpu().eval().to(memory_format=torch.contiguous_format)


def _write_program(model: Predictor, _schema: Schema, example: Tensor, path: Path) -> Reloaded:
    program = torch.export.export(model, (example[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, path)
    return torch.export.load(path).module()


def _write_source(model: Predictor, schema: Schema, _example: Tensor, path: Path) -> Reloaded:
    path.write_text(source.source_of(model, schema), encoding="utf-8")
    torch.save(model.state_dict(), path.with_suffix(".pt"))
    return runpy.run_path(str(path))["load"]()


def _write_onnx(model: Predictor, schema: Schema, example: Tensor, path: Path) -> Reloaded:
    require_onnx()
    import onnx

    graph = onnx.load_from_string(as_onnx(model, example))
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in source.facts(model, schema).items()})
    path.write_bytes(graph.SerializeToString())
    session = onnx_session(path.read_bytes())
    return lambda batch: torch.from_numpy(session.run(None, {"input": batch.numpy()})[0])


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        raise MissingExtra('ONNX needs its extra: run pip install ".[onnx]" in your clone of posterior-tuner')


def as_onnx(model: nn.Module, example: Tensor) -> bytes:
    """By the tracing exporter: a search times each candidate as it would be exported, and the newer one takes 1 s."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _portable(model),
            (example.cpu(),),
            file,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in ("input", "output")},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


def onnx_session(graph: bytes) -> Any:
    """On one CPU thread, which is the fastest for small networks, and does not depend on the machine's cores."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
