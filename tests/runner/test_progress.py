import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

import tuner
from tests.runner.support import ROOT, launch

SEARCH = """
import time, tuner

def make_train(target):
    @tuner.tune(space={"x": tuner.Float(0, 1), "tag": tuner.Choice(["[red]<b>"])}, minimize="loss")
    def train(trial, x, tag):
        print("noise from the trial")
        time.sleep(0.6)
        if trial.number == 1:
            raise ValueError("bad [/luck]")
        return abs(x - target)
    return train

result = make_train(0.5).run(trials=3, store="store")
"""


def test_a_log_gets_plain_lines(tmp_path, capsys):
    train = tuner.tune(space={"x": tuner.Choice([0, 2])}, minimize="loss")(lambda x: 1 / x)
    train.run(store=tmp_path, time="1h")
    output = capsys.readouterr()
    assert not output.out
    assert "\x1b" not in output.err
    assert re.search(r"trial \d \(x=0\) failed: ZeroDivisionError", output.err)
    assert re.search(r"left\] new best: loss=0.5 with x=2", output.err)
    assert "exhausted" in output.err


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_live_display(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    ours, theirs = os.openpty()
    process = launch(tmp_path, SEARCH, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:  # Linux's end of file
            pass
    assert process.wait() == 0
    text = shown.decode()
    assert "\x1b[2K" in text  # redrawn in place
    for part in ("3/3 trials", "worker 0 (cpu)", "1 failed", "bad [/luck]", "tag=[red]<b>"):
        assert part in text
    assert "noise from the trial" not in text


def test_a_notebook_tunes_a_closure_and_updates_one_output(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [SEARCH, SEARCH.replace("trials=3", "trials=4"), "len(result.trials)", SEARCH.replace("abs(", "-abs(")]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(
        notebook, startup_timeout=300, allow_errors=True, resources={"metadata": {"path": tmp_path}}
    ).execute()
    first, _, count, changed = (cell.outputs for cell in notebook.cells)
    (page,) = (output.data["text/html"] for output in first if output.output_type == "display_data")
    assert "3/3 trials" in page
    assert "tag=[red]&lt;b&gt;" in page
    assert count[0].data["text/plain"] == "4"
    assert "were scored: the code of train." in "".join(output.get("text", "") for output in changed)
