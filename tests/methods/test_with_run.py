import pytest

import tuner


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ts", {"workers": 2, "synchronous": True}),
        (tuner.methods.PESC(optima=2), {"workers": {"train": 1, "measure": 1}}),
    ],
)
def test_run_takes_a_method_and_ends_with_a_feasible_best(method, settings, tmp_path):
    @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="loss", constraints={"size": tuner.AtMost(0.7)})
    def train(x):
        return 1 - x

    @train.measure("size")
    def size(x):
        return x

    result = train.run(trials=7, method=method, seed=0, store=tmp_path, **settings)
    assert len(result.trials) == 7 and 0.6 < result.best.params["x"] <= 0.7
