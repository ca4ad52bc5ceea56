"""A model as plain PyTorch source, and the facts that any export needs beside its weights."""

from __future__ import annotations

import inspect
import pprint
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from nas.data.records import WHITE, Schema
from nas.models import blocks
from nas.models.network import Network, block_makers
from nas.models.predictor import Predictor, average

_STAMP = "# Exported by posterior-tuner, checksum {:08x}\n"
_TEMPLATE = '''"""A trained network. `load()` gives it with its weights, and `Network()` untrained."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

{facts}


{helpers}

class Layers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            [
{blocks}
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
{forward}


class Network(Predictor):
    def __init__(self) -> None:
        super().__init__(Layers(), INPUT_SHAPE, {outputs}, classifies={classifies}, mirrored={mirrored})


def load(weights: str | Path = Path(__file__).with_suffix(".pt")) -> Network:
    network = Network()
    network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    return network.eval()
'''


def facts(model: Predictor, schema: Schema) -> dict[str, Any]:
    """As JSON values."""
    found: dict[str, Any] = {"input_shape": list(schema.input_shape)}
    if model.takes_images:
        layout = "float32, batch x channels x height x width"
        found["preprocessing"] = {"layout": layout, "divide_pixels_by": schema.pixel_scale}
        found["preprocessing"] |= {"divide_16_bit_files_by": schema.white} if schema.white != WHITE else {}
    else:
        found["preprocessing"] = {"layout": "float32, batch x features; NaN for a blank; a 0/1 feature a category"}
        if schema.columns:
            found["columns"] = [
                {"name": each.name, "categories": each.categories and list(each.categories)}
                | ({"features": list(each.features)} if each.dates or each.flagged else {})
                for each in schema.columns
            ]
    built_in = {name: getattr(model, f"input_{name}").flatten().tolist() for name in ("mean", "scale")}
    found["preprocessing"]["normalisation_built_in"] = built_in
    if schema.classes is not None:
        found |= {"classes": list(schema.classes), "offsets": model.offsets.tolist()}
    return found | ({"target": schema.target} if schema.target else {})


def source_of(model: Predictor, schema: Schema) -> str:
    """Users' text appears only as the repr of a string."""
    network = model.network
    assert isinstance(network, Network)
    a, used = network.architecture, {kind for module in network.modules() for kind in type(module).__mro__}
    helpers: list[Any] = [kind for kind in vars(blocks).values() if inspect.getmodule(kind) is blocks and kind in used]
    forward = ["x0 = self.blocks[0](x)"]
    for u, parents in enumerate(a.parents[1:-1], 1):
        inputs = ", ".join(f"x{p}" for p in parents)
        forward.append(f"x{u} = self.blocks[{u}]({inputs if len(parents) == 1 else f'torch.cat([{inputs}], dim=1)'})")
    forward.append(f"return average([{', '.join(f'x{u}' for u in a.decisions)}], classifies={a.classifies})")
    text = _TEMPLATE.format(
        facts="\n".join(
            f"{name.upper()} = {pprint.pformat(value, width=110, compact=True, sort_dicts=False)}"
            for name, value in facts(model, schema).items()
        ),
        helpers="\n\n".join(map(inspect.getsource, [*helpers, average, Predictor])),
        blocks="\n".join(f"{' ' * 16}{_call(make)}," for make in block_makers(a, network.input_shape, network.outputs)),
        forward="\n".join(" " * 8 + line for line in forward),
        outputs=network.outputs,
        classifies=a.classifies,
        mirrored=model.mirrored,
    )
    return _stamp(text) + text


def _call(make: partial[nn.Module]) -> str:
    arguments = [*map(repr, make.args), *(f"{name}={value!r}" for name, value in make.keywords.items())]
    prefix = "" if inspect.getmodule(make.func) is blocks else "nn."
    return f"{prefix}{make.func.__name__}({', '.join(arguments)})"


def _stamp(text: str) -> str:
    return _STAMP.format(zlib.crc32(text.encode()))


def is_unedited(path: Path) -> bool:
    """Whether the file is as `source_of` wrote it, so that replacing it loses nobody's work."""
    first, end, rest = path.read_text("utf-8", errors="replace").partition("\n") if path.exists() else ("", "", "")
    return first + end == _stamp(rest)
