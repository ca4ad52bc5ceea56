import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tuner
from tuner.cli import main
from tuner.runner.programs.saves import Saves

PROBLEM = 'minimize = "loss"\nseed = 0\n[space.x]\ntype = "float"\nlow = 0\nhigh = 1\n'
EPOCHS = "[fidelity.epochs]\nlow = 1\nhigh = 9\nresumable = true\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(problem, code, *words, options=("--trials", "2")):
        Path("problem.toml").write_text(problem)
        Path("train.py").write_text(f"import os, sys\nx, *words = sys.argv[1:]\n{code}")
        program = [sys.executable, "-S", "train.py", "{x}", *words]
        return main(["run", "problem.toml", *options, "--store", "s", "--workers", "1", "--", *program])

    return run


@pytest.fixture
def trial(tmp_path):
    (tmp_path / "kept").mkdir()
    return SimpleNamespace(scratch=tmp_path / "scratch", checkpoint_dir=tmp_path / "kept")


def test_a_program_that_cannot_resume_always_starts_clean_and_its_model_is_kept(run):
    code = """
assert not os.listdir(words[0]) and words[0].startswith(os.path.abspath("s"))
for epoch in range(1, 10):
    open(f"{words[0]}/{epoch}", "w").close()
    print(f"Epoch {epoch}/9\\ntrain error 9, held-out error {float(x) + 1 / epoch}")
open(words[0] + "/model.bin", "w").write(x)
"""
    options = ["--trials", "8", "--pattern", r"loss=held-out error (\S+)"]
    assert run(PROBLEM + EPOCHS, code, "{checkpoint_dir}", options=options) == 0
    result = tuner.load("s")
    assert {trial.state for trial in result.trials} == {"complete", "stopped"}
    assert result.best.metrics["loss"] == pytest.approx(result.best.params["x"] + 1 / 9)
    assert float((result.checkpoint() / "model.bin").read_text()) == result.best.params["x"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("print('loss=1')", "reported no step"),
        ("print('epochs=1 Loss 0.5')", "To read 'epochs=1 Loss 0.5', give --pattern"),
        ("print('Epoch 1 train loss: 1\\nEpoch 1 val loss: 2')", "'train loss' and 'val loss'"),
        ("for epoch in range(9): print(f'Epoch {epoch} loss=1')", "count from 1"),
    ],
)
def test_output_that_cannot_be_read_stops_the_search_at_the_first_trial(run, capsys, code, words):
    assert run(PROBLEM + EPOCHS, code) == 1
    assert words in capsys.readouterr().err and len(list(Path("s/logs").glob("trial-*.log"))) == 1


def test_a_step_is_copied_and_the_programs_folder_is_left_alone(trial):
    saves = Saves(trial, resumes=True)
    for step in (1, 2):
        (saves.folder / str(step)).write_text(f"step {step}")
        saves.keep_step(step)
    (saves.folder / "2").write_text("overwritten")
    saves.keep_step(3)
    assert {path.name: path.read_text() for path in trial.checkpoint_dir.iterdir()} == {"2": "step 2"}
    assert sorted(path.name for path in saves.folder.iterdir()) == ["1", "2"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("longer")])
def test_a_save_that_changes_while_it_is_copied_is_passed_over(trial, monkeypatch, change):
    saves, copy = Saves(trial, resumes=True), shutil.copy
    for name in "12":
        (saves.folder / name).write_text(name)
    saves.keep_step(1)
    monkeypatch.setattr(shutil, "copy", lambda source, target: (change(source), copy(source, target)))
    saves.keep_step(2)
    assert [path.name for path in trial.checkpoint_dir.iterdir()] == ["1"]


def test_a_link_to_the_latest_save_still_leads_there(trial):
    saves = Saves(trial, resumes=False)
    (saves.folder / "9").write_text("weights")
    (saves.folder / "latest").symlink_to(saves.folder / "9")
    saves.keep_all()
    assert (trial.checkpoint_dir / "latest").read_text() == "weights"


def test_related_stores_choose_the_first_trial(run):
    with tuner.Study({"x": tuner.Float(0, 1)}, minimize="loss", store="earlier/monday") as study:
        study.add({"x": 0.875}, 1.0)
    assert run(PROBLEM, "print('loss=' + x)", options=["--trials", "2", "--related", "earlier"]) == 0
    assert tuner.load("s").trials[0].params == {"x": 0.875}
