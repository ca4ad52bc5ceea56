"""What counts as a change to the code and data behind a score."""

import importlib.util
import itertools
import os
import subprocess
import sys

import pytest

import tuner
from tests.runner.support import ROOT
from tuner.runner.fingerprint.commands import CommandParts
from tuner.runner.fingerprint.files import named_inputs
from tuner.runner.fingerprint.functions import Parts
from tuner.runner.programs.command import Command
from tuner.space import Problem, Space

SOURCE = '''
import argparse, dataclasses, functools, logging, time
import numpy as np, pandas, torch

BATCH = 64
UNUSED = 1
LABEL = "run 1"
log = logging.getLogger("user")
DATA = np.arange(5000.0)
FRAME = pandas.DataFrame({"a": [1, 2], "b": ["x", "y"]})
WORDS = {"red", "green", "blue"}
ROWS = [{"text": str(n)} for n in range(300)]
MODEL = torch.nn.Sequential(torch.nn.ReLU())
MODEL.register_buffer("scale", torch.full((3,), 0.5))
OPTIONS = argparse.Namespace(depth=3, trials=10)
SETTINGS = {"rate": 0.1, "workers": 2}

@dataclasses.dataclass
class Config:
    width: int = 16

class Net:
    gain: float = 1.5

    def forward(self, x):
        return x * 2

@functools.cache
def load():
    return 5

@torch.no_grad()
def halve(x, by=2.0):
    return x / by

def build(options, config):
    return options.depth

def show(text):
    print("note:", text)

def scaled(factor):
    return lambda x: x * factor

TABLE = {"halve": halve, "round": functools.partial(round, ndigits=4), "scale": scaled(7)}
CONFIG = Config()

def unrelated():
    return 1

def train(x=0.25):
    """Old words."""
    used = len(DATA), len(FRAME), len(WORDS), len(ROWS), MODEL(x), build(OPTIONS, CONFIG), SETTINGS["rate"]
    print(LABEL)
    return Net().forward(x) + load() / BATCH + TABLE[x](used)
'''
PRINT = "    print(LABEL)\n"
HARMLESS = [
    ("Old words.", "New words."),
    ("    return Net().forward(x) + load()", "    # why\n\n    return Net(  ).forward(\n x,\n) + (load())"),
    ("UNUSED = 1", "UNUSED = 2"),
    ("return 1\n", "return 2\n"),
    ("run 1", "run 2"),
    ("trials=10", "trials=20"),
    ('"workers": 2', '"workers": 8'),
    ("x=0.25", "x=0.5"),
    ("gain: float", "gain: int | float"),
    ("def train(x=0.25)", "def train(x: float = 0.25) -> float"),
    (PRINT, ""),
    (PRINT, '    print(f"{x:.3f}", len(DATA), flush=True)\n    log.info("at %s", x)\n'),
]
HARMLESS_IN_SOURCE = [
    (PRINT, "    began = time.time()\n    if x > 1:\n        print(time.time() - began)\n"),
    (PRINT, "    import logging\n    logging.getLogger('a').warning('b')\n    show(x)\n"),
    (PRINT, "    for name, value in SETTINGS.items():\n        print(name, value)\n"),
]
CHANGES = [
    ("+ load()", "- load()", "the code of train"),
    (PRINT, "    print(halve(x))\n", "the code of train"),
    ("x * 2", "x * 3", "the code of Net.forward"),
    ("= 1.5", "= 2.5", "Net.gain"),
    ("return 5", "return 6", "the code of load"),
    ("x / by", "x // by", "the code of halve"),
    ("by=2.0", "by=4.0", "the default of by in halve"),
    ("BATCH = 64", "BATCH = 32", "BATCH"),
    ("ndigits=4", "ndigits=3", "TABLE"),
    ("scaled(7)", "scaled(8)", "factor in <lambda>"),
    ("np.arange(5000.0)", "np.arange(5000.0) * (np.arange(5000) != 4321)", "DATA"),
    ('"y"]', '"z"]', "FRAME"),
    ('"blue"', '"black"', "WORDS"),
    ("str(n)", "str(n % 299)", "ROWS"),
    ("0.5))", "0.6))", "MODEL"),
    ("ReLU", "GELU", "MODEL"),
    ("depth=3", "depth=4", "OPTIONS.depth"),
    ('"rate": 0.1', '"rate": 0.2', "SETTINGS['rate']"),
    ("Config()", "Config(32)", "CONFIG"),
]


@pytest.fixture
def from_file(tmp_path, monkeypatch):
    counter = itertools.count()

    def digests(source):
        path = tmp_path / f"user{next(counter)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location("user", path)
        monkeypatch.setitem(sys.modules, "user", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return Parts(module.train, "train", ["x"]).digests

    return digests


def typed_at_a_prompt(source):
    exec(source, scope := {"__name__": "__main__"})
    return Parts(scope["train"], "train", ["x"]).digests


@pytest.mark.parametrize("has_source", [True, False])
def test_only_edits_that_can_change_a_score_count(from_file, has_source):
    make = from_file if has_source else typed_at_a_prompt
    before = make(SOURCE)
    for old, new, *name in HARMLESS + HARMLESS_IN_SOURCE * has_source + CHANGES:
        assert SOURCE.count(old) == 1, old
        after = make(SOURCE.replace(old, new))
        assert [key for key in before.keys() & after.keys() if before[key] != after[key]] == name, new
        assert name or before == after, new


LOOP = """
import argparse, functools, logging, sys, torch, types
from tqdm import tqdm

class Model:
    pass

class Settings:
    __pydantic_fields__ = {"rate": types.SimpleNamespace(default=0.1)}

    def __new__(cls):
        return 3

GRAPH = torch.sparse_coo_tensor([[0], [1]], [2.0], (10**7, 10**7), check_invariants=True)

def fit(x, options):
    log = {}
    for batch in range(options.depth):
        loss = Model().step(batch, Settings(), GRAPH)
    log.update(loss=loss)
    return log

train = functools.partial(fit, options=argparse.Namespace(depth=3, trials=10))
"""
FOR, STEP = "    for batch in range(options.depth):\n", "        loss = Model().step(batch, Settings(), GRAPH)\n"


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("trials=10", "trials=20", False),
        (FOR + STEP, f"    total = 0.0\n{FOR}{STEP}        total += loss.item()\n    print(total / 3)\n", False),
        (FOR + STEP, f"    seen = []\n{FOR}{STEP}        seen.append(loss.item())\n    print(max(seen))\n", False),
        (FOR, "    for i, batch in enumerate(range(options.depth), 1):\n        if i % 2: print(i)\n", False),
        (FOR, "    bar = tqdm(range(options.depth))\n    for batch in bar:\n        bar.set_postfix(x=x)\n", False),
        (FOR, "    for batch in (bar := tqdm(range(options.depth))):\n        bar.set_postfix(x=x)\n", False),
        (FOR + STEP, f"    with tqdm(total=3) as t:\n    {FOR}    {STEP}            t.update(1)\n", False),
        (FOR + STEP, f"    with tqdm(range(options.depth)) as bar:\n        for batch in bar:\n    {STEP}", False),
        (FOR + STEP, f"    t = tqdm(total=3)\n{FOR}{STEP}        t.update()\n    t.close()\n", False),
        (FOR, f"    logging.getLogger('a').log(20, x.describe().to_string())\n{FOR}", False),
        ("depth=3", "depth=4", True),
        ("loss=loss", "loss=-loss", True),
        ("default=0.1", "default=0.2", True),
        ("return 3", "return 4", True),
        ("[2.0]", "[3.0]", True),
        (FOR, f"    view = x.weights\n    view += 1\n{FOR}", True),
        (FOR, f"    x += 1\n    x = 0\n{FOR}", True),
        (FOR + STEP, f"    seen = []\n{FOR}{STEP}        seen.append(x.step())\n", True),
    ],
)
def test_progress_output_in_a_training_loop_is_no_change_and_all_else_is(from_file, old, new, counts):
    assert LOOP.count(old) == 1
    assert (from_file(LOOP) != from_file(LOOP.replace(old, new))) == counts


def test_the_data_under_either_of_two_bars_counts(from_file):
    source = "A = B = [1]\ndef train(x):\n    if x: bar = tqdm(A)\n    else: bar = tqdm(B)\n    return sum(bar)"
    assert {"A", "B"} <= from_file(source).keys()


def test_an_address_in_a_fitted_object_is_no_change(from_file):
    source = (
        "from sklearn.feature_extraction.text import CountVectorizer\n"
        "WORDS = CountVectorizer(stop_words=['the']).fit(['the cat'])\ndef train(x): return WORDS"
    )
    first, module = from_file(source), sys.modules["user"]
    assert first == from_file(source) != from_file(source.replace("cat", "dog"))
    assert module.WORDS.stop_words is not sys.modules["user"].WORDS.stop_words


def test_digests_are_the_same_in_every_process(tmp_path):
    code = (
        SOURCE + "from tuner.runner.fingerprint.functions import Parts\nprint(sorted(Parts(train, '').digests.items()))"
    )
    (tmp_path / "script.py").write_text(code)
    environments = [os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, tmp_path / "script.py"], env=env) for env in environments)
    assert first == second and b"WORDS" in first


def test_a_file_that_was_edited_after_it_was_imported_does_not_speak_for_its_function(tmp_path, from_file):
    new = from_file("def train(x):\n    return x + 2")
    from_file("def train(x):\n    return x + 1")
    (tmp_path / "user1.py").write_text("def train(x):\n    return x + 2  # edited")
    assert Parts(sys.modules["user"].train, "train").digests != new


def test_modules_that_the_function_itself_imports_count(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "model.py").write_text("from .scores import score")
    monkeypatch.syspath_prepend(tmp_path)

    def train(x):
        from project import model

        return model.score(x)

    def after_writing(source):
        (tmp_path / "project" / "scores.py").write_text(source)
        importlib.invalidate_caches()
        return Parts(train, "train").digests

    first = after_writing("def score(x): return x")
    assert first == after_writing(
        '"""Scores."""\nimport logging\ndef score(x):\n    print(x)\n    return x  # as it is'
    )
    assert first["project.scores"] != after_writing("def score(x): return -x")["project.scores"]
    assert "project" not in sys.modules


def test_a_commands_fixed_words_and_scripts_count_and_its_other_printing_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "import model\nprint(f'loss={model.K}')\n"

    def digests(words="--lr {lr} --data a", script=script, model="K = 1", space=("lr",)):
        (tmp_path / "train.py").write_text(script)
        (tmp_path / "model.py").write_text(model)
        problem = Problem(Space(dict.fromkeys(space, tuner.Float(0, 1))), minimize="loss")
        return CommandParts(Command([sys.executable, "train.py", *words.split()], problem, "train"), space).digests

    first = digests()
    assert digests(script=script + "print('all done in', model)  # note") == first
    assert digests("--lr {lr} --wd {wd} --data a", space=("lr", "wd")) == first
    assert digests("--lr {lr} --data b") != first
    assert digests(script=script.replace("model.K", "-model.K")) != first
    assert digests(model="K = 2") != first


@pytest.mark.parametrize(
    "texts, expected",
    [
        (["data"], ["data/"]),
        (["data/*.csv"], ["data/"]),
        (["data/fold", ".csv"], ["data/"]),
        (["data/fold%d.csv"], ["data/"]),
        (["data", "fold1.csv"], ["data/fold1.csv"]),
        (["data/fold1.csv"], ["data/fold1.csv"]),
        (["data/loss", "*.csv", ".", "..", "/", "runs"], []),
    ],
)
def test_the_files_and_folders_that_texts_name(tmp_path, monkeypatch, texts, expected):
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "data/fold1.csv", tmp_path / "runs/store/study.sqlite"):
        path.parent.mkdir(parents=True)
        path.touch()
    assert named_inputs(texts, tmp_path / "runs/store") == [f"{tmp_path}/{name}" for name in expected]
