"""ResNets and MobileNetV3s from safetensors files, as graphs with their weights. No code of theirs is run."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nas.data import Schema
from nas.graphs import layers
from nas.graphs.architecture import Architecture
from nas.graphs.layers import Layer
from nas.models.blocks import InvertedResidual, ResNetBlock
from nas.models.model import Model, holds_model, load_model

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "input_size": (3, 224, 224)}
_FAMILIES = "resnet18, resnet34, resnet50 and their like, mobilenetv3_small and mobilenetv3_large"
# What the shapes of the weights leave open. Other variants have the same shapes but other padding or activations.
_PLAIN = re.compile(r"(tv_|wide_)?resnet\d+(_2)?|mobilenetv3_(small|large)_\d+")
_RELU_STAGES = {"small": 2, "large": 3}  # of a MobileNetV3; later ones have hard-swish
_HALVING_STAGES = {"small": (0, 1, 2, 4), "large": (1, 2, 3, 5)}
# From the names of the transformers library to those of timm and torchvision.
_RENAMES: list[tuple[str, Any]] = [
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d+)\.layers\.", lambda m: f"layer{int(m[1]) + 1}."),
    (r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1\.", "fc."),
]

Weights = dict[str, Tensor]
Parts = dict[str, str]  # a module of our block, and its name in the file


def load_pretrained(source: str | os.PathLike[str]) -> Model:
    """A trained model in evaluation mode, whose classes are numbered. Raises ValueError if it can't be read.

    Args:
        source: A name on the Hugging Face Hub, such as "timm/resnet18.a1_in1k", which is downloaded once. Or a folder
            with such a model's model.safetensors and config.json, that file itself, or what `Model.save` wrote.
    """
    path = Path(source).expanduser()
    if path.is_dir() and holds_model(path):
        return load_model(path)
    if not path.exists():
        path = _download(str(source))
    file = path / _WEIGHTS if path.is_dir() else path
    if file.suffix != ".safetensors" or not file.exists():
        raise ValueError(f"{source} holds no {_WEIGHTS}; other formats of weights can run code, and are not read")
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        config = json.loads(file.with_name(_CONFIG).read_bytes()) if file.with_name(_CONFIG).exists() else {}
        return _model(load_file(file), config).eval()
    except json.JSONDecodeError as error:
        raise ValueError(f"{file.with_name(_CONFIG)} is not JSON: {error}") from None
    except (SafetensorError, ValueError, TypeError, KeyError, RuntimeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"can't start from {source}: {cause}. The known networks are {_FAMILIES}") from error


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).parent.exists():
        raise ValueError(f'{name} is neither a folder nor a name on the Hub, such as "timm/resnet18.a1_in1k"')
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(name, file)) for file in (_CONFIG, _WEIGHTS)][-1]
    except OSError as error:
        raise ValueError(f"{name} is no folder here, and downloading it failed: {error}") from error


def _model(weights: Weights, config: dict[str, Any]) -> Model:
    if not _PLAIN.fullmatch(name := config.get("architecture", "resnet0")):
        raise ValueError(f"it is a {name}")
    if config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck"):
        raise ValueError("its strides are not in the usual places")
    for pattern, replacement in _RENAMES:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    rows = list(_mobilenet(weights) if "conv_stem.weight" in weights else _resnet(weights))
    head, usual = rows[-1][1]["map"], _IMAGENET | config.get("pretrained_cfg", {})
    classes = len(weights[f"{head}.bias"]) if f"{head}.bias" in weights else 2  # a backbone alone gets a fresh head
    schema = Schema(tuple(map(int, usual["input_size"])), classes, tuple(range(classes)), pixel_scale=255.0)
    model = Model(Architecture.chain([layer for layer, _ in rows[:-1]]), schema)
    with torch.no_grad():
        for block, (layer, parts) in zip(model.network.blocks[1:], rows, strict=True):
            if layer.label != "softmax" or f"{head}.weight" in weights:
                _fill(block, parts, weights)
            _sort_inner_channels(block)
        model.input_mean.view(-1).copy_(torch.tensor(usual["mean"]))
        model.input_scale.view(-1).copy_(torch.tensor(usual["std"]))
    if left := [key for key in weights if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"it has layers of another kind, such as {left[0]}")
    return model


def _fill(block: nn.Module, parts: Parts, weights: Weights) -> None:
    for key, tensor in block.state_dict().items():
        module, _, name = key.rpartition(".")
        if tensor.dim():
            given = weights.pop(theirs := f"{parts[module]}.{name}")
            if given.squeeze().shape != tensor.squeeze().shape:
                raise ValueError(f"{theirs} has the shape {tuple(given.shape)}, not {tuple(tensor.shape)}")
            tensor.copy_(given.view(tensor.shape))


def _convolutions(prefix: str, **names: tuple[str, str]) -> Parts:
    """Each of our `Convolution` modules has a convolution and a batch-norm in the file."""
    pairs = ((own, part, name) for own, both in names.items() for part, name in zip(("map", "norm"), both))
    return {part if own == "whole" else f"{own}.{part}": prefix + name for own, part, name in pairs}


def _blocks(weights: Weights, stem: str) -> list[tuple[int, int]]:
    found = (re.match(rf"{re.escape(stem)}(\d+)\.(\d+)\.", key) for key in weights)
    return sorted({(int(match[1]), int(match[2])) for match in found if match})


def _resnet(weights: Weights) -> Iterator[tuple[Layer, Parts]]:
    yield Layer("conv7", len(weights["conv1.weight"]), 2), _convolutions("", whole=("conv1", "bn1"))
    yield Layer("max-pool3"), {}
    for stage, index in _blocks(weights, "layer"):
        prefix = f"layer{stage}.{index}."
        last = 3 if f"{prefix}conv3.weight" in weights else 2
        inner, units = (len(weights[f"{prefix}conv{i}.weight"]) for i in (1, last))
        names = {own: (f"conv{i}", f"bn{i}") for own, i in (("first", 1), ("middle", 2), ("last", last))}
        layer = Layer(layers.BOTTLENECK if last == 3 else layers.BASIC, units, 1 + (stage > 1 and not index), inner)
        yield layer, _convolutions(prefix, project=("downsample.0", "downsample.1"), **names)
    yield Layer("softmax"), {"map": "fc"}


def _mobilenet(weights: Weights) -> Iterator[tuple[Layer, Parts]]:
    yield Layer("conv3-hs", len(weights["conv_stem.weight"]), 2), _convolutions("", whole=("conv_stem", "bn1"))
    *blocks, (last, _) = _blocks(weights, "blocks.")
    size = {5: "small", 6: "large"}[last]
    for stage, index in blocks:
        prefix, names = f"blocks.{stage}.{index}.", {"middle": ("conv_dw", "bn1"), "last": ("conv_pw", "bn2")}
        if expands := f"{prefix}conv_pwl.weight" in weights:
            names = {"first": ("conv_pw", "bn1"), "middle": ("conv_dw", "bn2"), "last": ("conv_pwl", "bn3")}
        inner, _, kernel, _ = weights[f"{prefix}conv_dw.weight"].shape
        label = f"inv{kernel}" + "-se" * (f"{prefix}se.conv_reduce.bias" in weights)
        layer = Layer(
            label + "-hs" * (stage >= _RELU_STAGES[size]),
            len(weights[f"{prefix}{names['last'][0]}.weight"]),
            1 + (stage in _HALVING_STAGES[size] and not index),
            inner if expands else None,
        )
        gate = {"gate.squeeze": f"{prefix}se.conv_reduce", "gate.excite": f"{prefix}se.conv_expand"}
        yield layer, _convolutions(prefix, **names) | gate
    prefix = f"blocks.{last}.0."
    yield Layer("conv1-hs", len(weights[f"{prefix}conv.weight"]), 1), _convolutions(prefix, whole=("conv", "bn1"))
    yield Layer("fc-hs", len(weights["conv_head.weight"])), {"map": "conv_head"}
    yield Layer("softmax"), {"map": "classifier"}


def _sort_inner_channels(block: nn.Module) -> None:
    """The most important first, which leaves the function as it is. A narrower block then keeps those."""
    if isinstance(block, InvertedResidual) and not isinstance(block.first, nn.Identity):
        links = [([block.first, block.middle], block.last)]
    elif isinstance(block, ResNetBlock):
        chain = [part for part in (block.first, block.middle, block.last) if part is not None]
        links = [([maker], reader) for maker, reader in itertools.pairwise(chain)]
    else:
        return
    noise = torch.special.ndtri((torch.arange(32) + 0.5) / 32)[:, None]
    for makers, reader in links:
        # Batch-norm's output is about normal, which gives each channel's spread with no data.
        norm = makers[-1].norm
        spread = makers[-1].activation(noise * norm.weight + norm.bias).std(dim=0)
        after: Any = reader.norm
        effect = reader.map.weight.square().sum(dim=(2, 3)).T @ (
            after.weight.square() / (after.running_var + after.eps)
        )
        order = (spread * effect.sqrt()).argsort(descending=True, stable=True)
        gate: Any = getattr(block, "gate", None)
        gated = hasattr(gate, "excite")
        for module in [*makers, *([gate.excite] if gated else [])]:
            for tensor in module.state_dict().values():
                tensor.copy_(tensor[order] if tensor.dim() else tensor)
        for weight in [reader.map.weight, *([gate.squeeze.weight] if gated else [])]:
            weight.copy_(weight[:, order])
