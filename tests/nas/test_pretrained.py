"""The references here are written from the papers, as functions of a file's weights."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

import nas
import tuner
from nas.graphs.reshaping import at_resolution, narrowed, truncated

MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])


class Weights(dict):
    """Makes each tensor as the reference first asks for it."""

    def tensor(self, name, *shape):
        return self.setdefault(name, torch.randn(shape) / np.prod(shape[1:]) ** 0.5)

    def conv(self, x, name, norm, units, kernel, stride=1, groups=1):
        weight = self.tensor(f"{name}.weight", units, x.shape[1] // groups, kernel, kernel)
        x = F.conv2d(x, weight, None if norm else self.tensor(f"{name}.bias", units), stride, kernel // 2, 1, groups)
        if not norm:
            return x
        variance = self.setdefault(f"{norm}.running_var", torch.rand(units) + 0.5)
        mean, scale, shift = (self.tensor(f"{norm}.{part}", units) for part in ("running_mean", "weight", "bias"))
        return F.batch_norm(x, mean, variance, scale, shift)

    def head(self, x, name):
        return F.linear(x, self.tensor(f"{name}.weight", 5, x.shape[1]), self.tensor(f"{name}.bias", 5)).log_softmax(1)


def resnet(w, x, bottleneck=False):
    x = F.max_pool2d(w.conv(x, "conv1", "bn1", 16, 7, 2).relu(), 3, 2, 1)
    for stage, width in enumerate([16, 32, 32, 48], 1):
        for index in range(2):
            p, stride, y = f"layer{stage}.{index}.", 2 if stage > 1 and not index else 1, x
            plan = (
                [(width, 1, 1), (width, 3, stride), (2 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            for i, sizes in enumerate(plan, 1):
                y = w.conv(y.relu() if i > 1 else y, f"{p}conv{i}", f"{p}bn{i}", *sizes)
            if y.shape != x.shape:
                x = w.conv(x, f"{p}downsample.0", f"{p}downsample.1", y.shape[1], 1, stride)
            x = (x + y).relu()
    return w.head(x.mean((2, 3)), "fc")


def mobilenet(w, x):
    """MobileNetV3-Small's table, with fewer blocks: kernel, expansion, output, squeezed units, stride."""
    stages = [[(3, 16, 16, 8, 2)], [(3, 72, 24, 0, 2), (3, 88, 24, 0, 1)], [(5, 96, 40, 24, 2), (5, 240, 40, 64, 1)]]
    x = F.hardswish(w.conv(x, "conv_stem", "bn1", 16, 3, 2))
    for stage, blocks in enumerate([*stages, [(5, 120, 48, 32, 1)], [(5, 288, 96, 72, 2)]]):
        for index, (kernel, inner, units, squeezed, stride) in enumerate(blocks):
            p, act = f"blocks.{stage}.{index}.", F.relu if stage < 2 else F.hardswish
            y = act(w.conv(x, p + "conv_pw", p + "bn1", inner, 1)) if stage else x
            y = act(w.conv(y, p + "conv_dw", p + ("bn2" if stage else "bn1"), inner, kernel, stride, inner))
            if squeezed:
                gate = w.conv(y.mean((2, 3), keepdim=True), p + "se.conv_reduce", None, squeezed, 1).relu()
                y = y * F.relu6(w.conv(gate, p + "se.conv_expand", None, inner, 1) + 3) / 6
            y = w.conv(y, *([p + "conv_pwl", p + "bn3"] if stage else [p + "conv_pw", p + "bn2"]), units, 1)
            x = x + y if x.shape == y.shape else y
    x = F.hardswish(w.conv(x, "blocks.5.0.conv", "blocks.5.0.bn1", 64, 1)).mean((2, 3), keepdim=True)
    return w.head(F.hardswish(w.conv(x, "conv_head", None, 32, 1)).flatten(1), "classifier")


def write(folder, network=resnet, name="resnet18"):
    torch.manual_seed(0)
    weights, x = Weights(), torch.rand(2, 3, 40, 40)
    expected = network(weights, (x - MEAN) / STD)
    save_file(dict(weights), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name}))
    return weights, x, expected


@pytest.mark.parametrize("network", [resnet, lambda w, x: resnet(w, x, True), mobilenet])
def test_the_graph_computes_what_the_original_does(network, tmp_path):
    _, x, expected = write(tmp_path, network)
    torch.testing.assert_close(nas.load_pretrained(tmp_path)(x), expected, atol=1e-4, rtol=1e-4)


def test_a_cut_keeps_its_weights_and_the_channels_that_matter(tmp_path):
    weights, x, _ = write(tmp_path)
    for name in [name for name in weights if name.startswith("layer2") and "bn1.weight" in name]:
        weights[name][:], weights[name.replace("weight", "bias")][:] = torch.arange(32) % 2, -0.1  # half are dead
    weights = {name: value for name, value in weights.items() if not name.startswith("fc")}
    save_file(weights, tmp_path / "model.safetensors")
    whole = nas.load_pretrained(tmp_path / "model.safetensors")
    cut = nas.Architecture.from_text(str(truncated(whole.architecture, 6)).replace("x32", "x16"))
    network = nas.build(cut, (3, 40, 40), 7).eval()
    nas.inherit(whole.network, network)
    torch.testing.assert_close(*(torch.nn.Sequential(*each.blocks[:7])(x) for each in (network, whole.network)))


def test_each_block_of_a_cut_continues_its_own(tmp_path):
    write(tmp_path)
    source = nas.load_pretrained(tmp_path).architecture
    cut = at_resolution(narrowed(truncated(source, 7), 0.5), 32)
    assert nas.models.inheritance.match_layers(source, cut) == {u: u for u in (0, 1, 3, 4, 5, 6, 7)} | {8: 11}


def test_a_search_cuts_the_start_to_its_limits(tmp_path, stripes, monkeypatch):
    write(tmp_path)
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: asked.append(name) or tmp_path / file)
    options = {
        "trials": 5,
        "epochs": 3,
        "max_flops": 2e6,
        "test": 40,
        "seed": 0,
        "store": tmp_path / "s",
        "progress": False,
    }
    result = nas.search(stripes, start="someone/resnet", **options)
    assert set(asked) == {"someone/resnet"} and len({trial.architecture for trial in result.trials}) == 5
    assert all(t.metrics["flops"] <= 2e6 and t.architecture.labels[1] == "conv7" for t in [*result.trials, result.best])
    assert result.best.metrics["test_accuracy"] > 0.8
    with pytest.raises(tuner.StoreError, match="the start changed"):
        nas.search(stripes, **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "can run code"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "can't start from"),
        (lambda folder: (folder / "config.json").write_text("[]"), "can't start from"),
        (lambda folder: (folder / "config.json").write_text("{,}"), "config.json is not JSON"),
        (lambda folder: write(folder, name="resnet18d"), "it is a resnet18d"),
        (lambda folder: save_file({"embedding": torch.ones(2)}, folder / "model.safetensors"), "lacks 'conv1.weight'"),
        (
            lambda folder: save_file(
                write(folder)[0] | {"layer1.0.se.weight": torch.ones(2)}, folder / "model.safetensors"
            ),
            "another kind",
        ),
    ],
)
def test_what_is_not_a_known_network_is_named(tmp_path, damage, message):
    write(tmp_path)
    damage(tmp_path)
    with pytest.raises(ValueError, match=message):
        nas.load_pretrained(tmp_path)


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    (tmp_path / "weights").mkdir()
    for name in ("weights/resnet", "resnet18", tmp_path / "a" / "b"):
        with pytest.raises(ValueError, match="neither a folder nor"):
            nas.load_pretrained(name)
