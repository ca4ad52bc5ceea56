import importlib.util
import itertools
import sys

import pytest

from tuner.runner.fingerprint import changed_names, fingerprint

SOURCE = '''
import functools

BATCH = 64
UNUSED = 1

class Net:
    def forward(self, x):
        return x * 2

@functools.cache
def load():
    return 5

def unrelated():
    return 1

def train(x):
    """Old words."""
    return Net().forward(x) + load() / BATCH
'''


@pytest.fixture
def print_of(tmp_path, monkeypatch):
    counter = itertools.count()

    def from_file(source):
        path = tmp_path / f"user{next(counter)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return fingerprint({"train": module.train})

    return from_file


def typed_at_a_prompt(source):
    exec(source, scope := {"__name__": "prompt"})
    return fingerprint({"train": scope["train"]})


EDITS = [
    ("Old words.", "New words.", []),
    ("    return Net().forward(x) + load()", "    # why\n\n    return Net(  ).forward(\n x,\n) + (load())", []),
    ("UNUSED = 1", "UNUSED = 2", []),
    ("return 1", "return 2", []),
    ("+ load()", "- load()", ["train"]),
    ("x * 2", "x * 3", ["Net.forward"]),
    ("return 5", "return 6", ["load"]),
    ("BATCH = 64", "BATCH = 32", ["BATCH"]),
]


@pytest.mark.parametrize(("old", "new", "changed"), EDITS)
@pytest.mark.parametrize("has_source", [True, False])
def test_only_edits_that_can_change_a_score_count(print_of, has_source, old, new, changed):
    make = print_of if has_source else typed_at_a_prompt
    assert old in SOURCE
    assert changed_names(make(SOURCE), make(SOURCE.replace(old, new))) == changed
