"""Resuming after the code or the data has changed."""

import functools
import shutil
import sys
from pathlib import Path

import optuna
import pytest

import tuner
from integrations.optuna import to_study
from tests.runner.support import jot, jotted, launch, output_of
from tuner import report
from tuner.cli import main

X = {"x": tuner.Float(0, 1)}
FORMAT_1 = Path(__file__).parent / "store_format_1"


def score(trial, x, target):
    (trial.checkpoint_dir / "model").write_text(f"{x} {target}")
    return (x - target) ** 2 + target


def search(store, target, trials=8, **options):
    function = functools.partial(score, target=target)
    return tuner.tune(space=X, minimize="loss", repeats=False)(function).run(
        trials=trials, store=store, seed=0, **options
    )


def jobs(result):
    return len(result.history.finished) + len(result.history.outdated)


def test_old_leaders_earn_the_best_again_and_going_back_restores_it(tmp_path, capsys):
    first = search(tmp_path, 0.3)
    second = search(tmp_path, 0.31)
    assert "Changed since" in capsys.readouterr().err
    leaders = sorted(first.trials, key=lambda trial: trial.metrics["loss"])
    again = [job.setting for job in second.history.finished]
    assert again == [trial.number for trial in leaders[: len(again)]] and 3 <= len(again) < 8
    assert second.best.metrics["loss"] == (second.best.params["x"] - 0.31) ** 2 + 0.31
    assert (second.checkpoint() / "model").read_text().endswith(" 0.31")
    assert [trial.state for trial in second.trials].count("outdated") == 8 - len(again)
    loaded = tuner.load(tmp_path)
    assert loaded.trials == second.trials
    report.write_html(loaded, tmp_path / "report.html")
    assert len(to_study(loaded).get_trials(states=[optuna.trial.TrialState.COMPLETE])) == len(again)

    back = search(tmp_path, 0.3)
    assert jobs(back) == jobs(second) and back.best.metrics == first.best.metrics
    assert (back.checkpoint() / "model").read_text().endswith(" 0.3")
    assert len(search(tmp_path, 0.31, trials=10).trials) == 10


def test_the_user_may_say_that_the_old_scores_hold(tmp_path):
    first = search(tmp_path, 0.3)
    assert search(tmp_path, 0.4, allow_code_change=True).trials == first.trials
    assert search(tmp_path, 0.4).trials == first.trials
    assert len(search(tmp_path, 0.5).history.outdated) == 8
    assert not search(tmp_path, 0.5, allow_code_change=True).history.outdated


def test_a_store_whose_time_is_used_up_still_gets_a_best(tmp_path):
    search(tmp_path, 0.3)
    with tuner.Study(X, minimize="loss", store=tmp_path) as study:
        study.note("seconds_used", 100)
    result = search(tmp_path, 0.6, trials=None, time=100)
    assert result.best.metrics["loss"] >= 0.6 and len(result.trials) == 8


def test_an_edited_choice_outdates_only_its_own_trials(tmp_path):
    def run(*factors):
        space = {"scale": tuner.Choice([lambda x, k=k: k * x for k in factors]), "x": tuner.Choice([1, 2])}
        return tuner.tune(space=space, minimize="loss")(lambda scale, x: scale(x)).run(store=tmp_path)

    run(1, 5)
    result = run(9, 5, 7)
    assert len(result.history.outdated) == 2 and jobs(result) == 8
    assert sorted(trial.metrics["loss"] for trial in result.trials) == [5, 7, 9, 10, 14, 18]


@pytest.mark.parametrize("changed", ["train", "measure"])
def test_a_change_to_one_task_leaves_the_others_results(tmp_path, changed):
    def run(train=1, measure=1):
        tuned = tuner.tune(space=X, maximize="y", constraints={"size": tuner.AtMost(0.9)})(lambda x: x * train)
        tuned.measure("size", alone=False)(lambda x: x * measure)
        return tuned.run(trials=8, store=tmp_path, seed=0, method="random")

    run()
    result = run(**{changed: 2})
    assert {job.task for job in result.history.outdated} == {changed}
    assert result.best.metrics["y" if changed == "train" else "size"] == 2 * result.best.params["x"]
    assert len(result.trials) == 8 and result.best.metrics["size"] <= 0.9


def test_a_file_that_is_read_counts_and_one_that_is_written_does_not(tmp_path, capsys):
    def train(x):
        jot(tmp_path / "notes")
        return x + float((tmp_path / "data.txt").read_text())

    def run(trials):
        return tuner.tune(space=X, minimize="loss")(train).run(trials=trials, store=tmp_path / "store")

    (tmp_path / "notes").touch()
    (tmp_path / "data.txt").write_text("0")
    run(2), run(3)
    assert len(jotted(tmp_path / "notes")) == 3
    (tmp_path / "data.txt").write_text("9")
    assert run(3).best.metrics["loss"] > 9
    assert "data.txt." in capsys.readouterr().err


@pytest.mark.parametrize(
    "path, counts",
    [("data/a/1.txt", True), ("data/b/new.txt", True), ("data/.DS_Store", False), ("other/unread.txt", False)],
)
def test_a_folder_that_is_listed_counts_whole_and_one_that_is_written_does_not(tmp_path, monkeypatch, path, counts):
    def train(x):
        Path("out", str(x)).touch()
        return x + sum(float(file.read_text()) for file in [*Path("data").rglob("*.txt"), Path("other", "k.txt")])

    def run():
        return tuner.tune(space=X, minimize="loss")(train).run(trials=3, store="store")

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    monkeypatch.chdir(tmp_path)
    for name in ("data/a/1.txt", "other/k.txt", "out/earlier"):
        write(name, "0")
    run()
    write(path, "9")
    result = run()
    assert (result.best.metrics["loss"] >= 9, bool(result.history.outdated)) == (counts, counts)


def test_a_program_that_is_edited_in_mid_search_is_not_mixed_with_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text('minimize = "loss"\n[space.x]\ntype = "float"\nlow = 0\nhigh = 1\n')
    Path("train.py").write_text(
        "import sys\nprint('loss =', sys.argv[1])\nopen('runs', 'a').write('x')\n"
        "if len(open('runs').read()) == 3: open('train.py', 'w').write('print(\"loss=5\")')"
    )
    assert main(["run", "p.toml", "--trials", "6", "--store", "s", "--", sys.executable, "-S", "train.py", "{x}"]) == 0
    assert tuner.load("s").best.metrics == {"loss": 5}


def test_a_winners_checkpoint_outlasts_a_mistyped_bound(tmp_path):
    first = search(tmp_path, 0.9, trials=4)
    function = functools.partial(score, target=0.9)
    tuner.tune(space={"x": tuner.Float(0, 0.09)}, minimize="loss")(function).run(trials=6, store=tmp_path)
    assert search(tmp_path, 0.9, trials=6).checkpoint() == first.checkpoint()


def test_a_resume_leaves_the_users_files_in_the_store(tmp_path):
    copy = shutil.copytree(search(tmp_path, 0.3, trials=1).checkpoint(), tmp_path / "checkpoints" / "best so far")
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "notes").touch()
    search(tmp_path, 0.3)
    assert (copy / "model").exists() and (tmp_path / "scratch" / "notes").exists()


def test_a_store_of_format_1_keeps_its_scores_and_continues_its_runs(tmp_path):
    """The fixture is never written again: stores like it are in users' hands."""
    store, script = shutil.copytree(FORMAT_1 / "store", tmp_path / "store"), (FORMAT_1 / "search.py").read_text()
    before = tuner.load(store)
    output_of(launch(tmp_path, script, 16))
    after = tuner.load(store)
    assert not after.history.outdated and len(after.trials) == 16
    assert (after.checkpoint(after.trials[before.best.number]) / "kept.pt").exists()
    new = after.history.finished[len(before.history.finished) :]
    assert any(job.setting < 8 and job.start and job.curve[0][0] == job.start + 1 for job in new)
    for job in new:
        x = after.history.settings[job.setting].params["x"]
        assert job.metrics["loss"] == (x - 0.3) ** 2 + 1 / job.step


def test_a_store_of_format_1_notices_changed_code(tmp_path):
    shutil.copytree(FORMAT_1 / "store", tmp_path / "store")
    script = (FORMAT_1 / "search.py").read_text().replace("TARGET = 0.3", "TARGET = 5.0")
    assert "were scored: TARGET." in output_of(launch(tmp_path, script, 8))
    assert tuner.load(tmp_path / "store").best.metrics["loss"] > 16
