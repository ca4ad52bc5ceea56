import runpy
from pathlib import Path

import tuner


def test_the_quickstart_finds_a_good_network_and_gives_it_back(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quickstart.py"))
    # A limit that a busy machine meets too, and so a narrower space to keep the test short.
    space = {"lr": tuner.Float(1e-3, 1e-1, log=True), "width": tuner.Int(16, 64), "depth": tuner.Int(1, 2)}
    changes = {"space": space | {"dropout": tuner.Float(0, 0.3)}, "constraints": {"latency_ms": tuner.AtMost(1_000)}}
    result = example["train"].run(trials=5, workers=1, seed=0, store=tmp_path, progress=False, **changes)
    assert result.best.fidelity == {"n_train": 1_300, "epochs": 40} and result.best.metrics["error"] < 0.1
    assert "batch" in repr(result)
    model = example["make_model"](result.best.params["width"], result.best.params["depth"])
    tuner.restore(result.checkpoint(), model=model)
    wrong = model(example["x_valid"]).argmax(1) != example["y_valid"]
    assert wrong.float().mean().item() == result.best.metrics["error"]
