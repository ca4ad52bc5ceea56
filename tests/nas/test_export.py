import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import nas
from nas.data import Schema

CLASSES = ("cat", 'say "hi"\n""" + __import__("os").abort() #', "{x} \\ é")
MLP = "ip, bins 8, crelu 8, tanh 8 <- [0, 2], linear, op"


def some_model(architecture, schema, mirrored=False):
    torch.manual_seed(0)
    model = nas.Model(architecture, schema, mirrored)
    for buffer in model.buffers():
        if buffer.is_floating_point():
            buffer.uniform_(0.5, 1.5)
    return model.eval()


@pytest.fixture(params=["published", "every kind", "table"])
def model(request, reference, reshaped):
    if request.param == "table":
        return some_model(nas.Architecture.from_text(MLP), Schema((3,), 2))
    two_heads = nas.Architecture.from_dict(reference["cnn"]["architectures"][5])
    architecture = two_heads if request.param == "published" else reshaped[0]
    return some_model(architecture, Schema((3, 9, 7), 3, CLASSES, 255.0), mirrored=request.param == "every kind")


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_file_computes_the_same_for_any_batch(model, suffix, tmp_path):
    path, batch = tmp_path / f"model{suffix}", model.example(7)
    if not model.takes_images:
        batch[0, 0] = np.nan
    model.export(path)
    if suffix == ".pt2":
        output = torch.export.load(path).module()(batch)
    else:
        session = onnxruntime.InferenceSession(path)
        output = torch.tensor(session.run(None, {"input": batch.numpy()})[0])
        facts = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
        assert facts["input_shape"] == list(model.schema.input_shape)
        if model.takes_images:
            assert tuple(facts["classes"]) == CLASSES and facts["preprocessing"]["divide_pixels_by"] == 255
    torch.testing.assert_close(output, model(batch), atol=1e-4, rtol=1e-4)
    assert list(tmp_path.iterdir()) == [path]


def test_source_runs_and_trains_with_nothing_of_ours(model, tmp_path):
    model.export(tmp_path / "network.py")
    torch.save([batch := model.example(3), model(batch), model.schema.classes], tmp_path / "expected.pt")
    script = """
import sys, torch
sys.modules["nas"] = sys.modules["tuner"] = None
import network
batch, expected, classes = torch.load("expected.pt")
torch.testing.assert_close(network.load()(batch), expected)
assert tuple(getattr(network, "CLASSES", ())) == (classes or ())
fresh = network.Network()
fresh(batch).sum().backward()
assert all(p.grad is not None for p in fresh.parameters())
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_source_replaces_only_an_unedited_export(tmp_path):
    model, path = some_model(nas.Architecture.from_text(MLP), Schema((3,), 2)), tmp_path / "network.py"
    for _ in range(2):
        model.export(path)
    path.write_text(edited := path.read_text() + "# mine\n")
    (tmp_path / "other.pt").write_text("mine")
    for name in ("network.py", "other.py"):
        with pytest.raises(FileExistsError, match="another name"):
            model.export(tmp_path / name)
    assert path.read_text() == edited and (tmp_path / "other.pt").read_text() == "mine"


def test_a_wrong_export_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr("nas.models.export._write_program", lambda *_: lambda batch: torch.zeros(len(batch), 2))
    (path := tmp_path / "model.pt2").write_text("old")
    with pytest.raises(RuntimeError, match="outputs differ"):
        some_model(nas.Architecture.from_text(MLP), Schema((3,), 2)).export(path)
    assert path.read_text() == "old"


def test_a_saved_model_keeps_its_mirroring_and_calibration(reshaped, tmp_path):
    model = some_model(reshaped[0], Schema((3, 9, 7), 3, CLASSES), mirrored=True)
    model.save(tmp_path)
    again, batch = nas.load_model(tmp_path), model.example(4)
    torch.testing.assert_close(again(batch.flip(3)), model(batch))
    np.testing.assert_allclose(again.predict_proba(batch.clamp(0, 1)).sum(axis=1), 1, rtol=1e-5)
