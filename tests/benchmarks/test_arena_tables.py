"""The problems that are made from our own measured curves."""

import os
from unittest import mock

import numpy as np
import pytest
from scipy.stats import spearmanr

with mock.patch.dict(os.environ):  # importing the arena limits the threads of every later subprocess
    from benchmarks.arena.catalog import load
    from benchmarks.arena.real import TABLES


@pytest.mark.parametrize("name", [path.stem for path in sorted(TABLES.glob("*.npz"))])
def test_a_problem_follows_the_runs_that_it_was_made_from(name):
    problem = load(f"own_{name}")
    table = problem.table
    outs = problem.truths([{d.name: value for d, value in zip(problem.dims, row)} for row in table["x"]])
    assert spearmanr(outs["loss"], table["error"][:, -1]).statistic > 0.9
    assert np.median(np.abs(np.log(outs["cost"] / table["seconds"]))) < 0.2
