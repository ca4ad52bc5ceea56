import runpy

import numpy as np
import pytest
import torch

import nas
from tests.nas.conftest import EVERY_KIND
from tests.nas.test_pretrained import write
from tests.runner.support import launch, output_of

pytestmark = pytest.mark.gpu
QUICK = {"trials": 4, "epochs": 4, "seed": 0, "progress": False, "test": 40}


@pytest.fixture(scope="module")
def found(stripes, tmp_path_factory):
    return nas.search(stripes, max_latency_ms=5, workers=["cuda:0"] * 2, store=tmp_path_factory.mktemp("nas"), **QUICK)


def test_a_search_trains_and_times_on_the_card(found, stripes):
    assert [trial.state for trial in found.trials] == ["complete"] * 4
    assert {trial.info["timing"]["device"] for trial in found.trials} == {torch.cuda.get_device_name()}
    assert found.best.metrics["test_accuracy"] > 0.9 and found.best.metrics["latency_ms"] <= 5
    on_card, here = (found.model(device).predict_proba(stripes[0]) for device in ("cuda", "cpu"))
    assert on_card == pytest.approx(here, abs=0.01)


@pytest.mark.parametrize("name", ["model.pt2", "network.py"])
def test_an_export_runs_on_the_card(found, name, tmp_path):
    model, path = found.model("cuda"), tmp_path / name
    model.export(path)
    exported = torch.export.load(path).module() if path.suffix == ".pt2" else runpy.run_path(str(path))["load"]()
    x = model.example(7)
    with torch.no_grad():
        assert torch.allclose(exported.cuda()(x), model(x), atol=0.02)


def test_a_table_is_searched(table, tmp_path):
    result = nas.search(table, store=tmp_path, **QUICK | {"epochs": 15})
    assert result.best.metrics["test_error"] < 0.5 * np.std(table[1])


def test_a_pretrained_network_is_cut_for_a_cpu_and_fine_tuned(stripes, tmp_path):
    write(tmp_path)
    result = nas.search(stripes, start=tmp_path, max_latency_ms=1, runtime="onnx", store=tmp_path / "s", **QUICK)
    assert result.best.metrics["test_accuracy"] > 0.8
    names = np.where(stripes[1] == "level", "b", "a")
    tuned = nas.fine_tune(result.model(), (stripes[0], names), device="cuda")
    assert np.mean(tuned.predict(stripes[0]) == names) > 0.8


def test_every_kind_of_layer_learns_from_a_teacher(found, stripes):
    data = nas.load_data(stripes, test=40)
    recipe = nas.Recipe(0.05, 0.2, 0.7, 16, 0.0, 1, True, cutout=2, dropout=0.1)
    options = {"recipe": recipe, "device": "cuda", "teacher": found.model("cuda")}
    trainer = nas.Trainer(nas.Architecture.from_text(EVERY_KIND), data, 12, **options)
    for epoch in range(12):
        trainer.train_epoch(epoch)
    assert trainer.error() < 0.2


def test_the_driver_leaves_the_card_to_the_workers(stripes, tmp_path):
    """A card in exclusive-process mode takes one context."""
    np.savez(tmp_path / "data.npz", x=stripes[0], y=stripes[1])
    source = """
        import nas, torch
        seen = []
        look = lambda status: seen.append(torch.cuda.is_initialized())
        nas.search("data.npz", trials=2, epochs=2, max_latency_ms=5, latency_device="cuda:0", callbacks=look)
        print("contexts:", set(seen))
    """
    assert "contexts: {False}" in output_of(launch(tmp_path, source))
