import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
import torch

import nas
from nas.training.batches import cut_out, resident
from nas.training.fitting import BestEpoch, Fitting, Member
from nas.training.metrics import Metric
from nas.training.optimizer import orthogonalize

CNN = nas.Architecture.chain([("conv3", 8), ("max-pool",), ("res3", 16)])
MLP = nas.Architecture.chain([("relu", 32), ("crelu", 32)], "linear")


def trained(architecture, data, epochs, **options):
    trainer = nas.Trainer(architecture, data, epochs, **options)
    for epoch in range(epochs):
        trainer.train_epoch(epoch)
    return trainer


def test_learns_images_and_reloads(stripes, tmp_path):
    x, y = stripes
    trainer = trained(CNN, nas.load_data(stripes, test=20), 3)
    assert trainer.error() <= 0.05 and trainer.error("test") <= 0.05
    trainer.model.save(tmp_path / "model")
    model = nas.load_model(tmp_path / "model")
    batch = torch.tensor(x).permute(0, 3, 1, 2) / 255
    assert torch.equal(model(batch), trainer.model(batch)) and model.schema == trainer.model.schema
    for inputs in (x, batch, x.astype(float)):
        assert (model.predict(inputs) == y).mean() >= 0.95
    with pytest.raises(TypeError, match=r"\[0, 1\]"):
        model(torch.tensor(x).permute(0, 3, 1, 2))
    (tmp_path / "model" / "weights.pt").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="does not hold a saved model"):
        nas.load_model(tmp_path / "model")


@pytest.mark.parametrize("name", ["weights.pt", "model.json"])
def test_saving_replaces_only_a_saved_model(stripes, tmp_path, name):
    model = nas.Trainer(CNN, nas.load_data(stripes)).model
    for _ in range(2):
        model.save(tmp_path / "model")
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match=name):
        model.save(tmp_path)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_learns_a_table_in_its_own_units(table):
    data = nas.load_data(table)
    trainer = trained(MLP, data, 15)
    x, y = data.validation
    assert trainer.error() < 0.2 * y.std()
    assert trainer.error() == pytest.approx(np.sqrt(np.mean((trainer.model.predict(x) - y[:, 0]) ** 2)), rel=1e-4)
    assert nas.Trainer(MLP, data, parent=trainer.model, seed=1).error() == trainer.error()
    with pytest.raises(ValueError, match="no 'test' split"):
        trainer.error("test")
    with pytest.raises(ValueError, match="needs linear"):
        nas.Trainer(nas.Architecture.chain([("relu", 8)] * 2), data)


def test_a_csv_model_predicts_by_column_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=200), "colour": rng.choice(["red", "blue"], 200), "fixed": 1})
    frame["label"] = np.where(frame["colour"] == "red", "yes", "no")
    frame.loc[::9, "size"] = np.nan
    frame.to_csv(tmp_path / "train.csv")
    trained(nas.Architecture.chain([("relu", 8)] * 2), nas.load_data(tmp_path / "train.csv"), 10).model.save(tmp_path)
    shuffled = frame[["colour", "fixed", "size"]]
    shuffled.to_csv(tmp_path / "new.csv", index=False)
    for inputs in (tmp_path / "new.csv", shuffled):
        assert nas.load_model(tmp_path).predict(inputs).tolist() == frame["label"].tolist()


def test_a_continued_run_equals_an_unbroken_one(stripes):
    data = nas.load_data(stripes)
    options = {"rows": 70, "recipe": dataclasses.replace(nas.Recipe.default(data), dropout=0.2, cutout=3)}
    first, second = (nas.Trainer(CNN, data, 3, **options) for _ in range(2))
    first.train_epoch(0)
    file = io.BytesIO()
    torch.save([first.model.state_dict(), first.optimizer.state_dict()], file)
    for part, state in zip(
        (second.model, second.optimizer), torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    ):
        part.load_state_dict(state)
    second.train_epoch(1)
    second.train_epoch(2)
    torch.testing.assert_close(
        second.model.state_dict(), trained(CNN, data, 3, **options).model.state_dict(), rtol=0, atol=0
    )


def test_training_by_the_clock(table, monkeypatch):
    ticks = iter(range(10_000))
    trainer = nas.Trainer(MLP, nas.load_data(table))
    monkeypatch.setattr("nas.training.trainer.time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    assert trainer.train_for(200) > 5 and next(ticks) < 205
    assert trainer.error() < 0.2 * table[1].std()


def test_batches_are_shifted_and_alternately_mirrored_originals():
    x = np.random.default_rng(0).integers(256, size=(20, 8, 6, 3), dtype=np.uint8)
    data = nas.load_data((x, np.arange(20) + 0.5), validation=2)
    mirrored, shifts = {}, set()
    for epoch in range(2):
        for images, targets in resident(data, torch.device("cpu")).batches(10, 3, 1, True, 0, epoch):
            for image, target in zip((images * 255).round().permute(0, 2, 3, 1).numpy(), targets):
                padded = np.pad(x[int(target)], ((1, 1), (1, 1), (0, 0)), mode="reflect")
                [(i, j, step)] = [
                    (i, j, step)
                    for i, j in np.ndindex(3, 3)
                    for step in (1, -1)
                    if np.array_equal(padded[i : i + 8, j : j + 6][:, ::step], image)
                ]
                mirrored.setdefault(float(target), []).append(step)
                shifts.add((i, j))
    assert set(mirrored) == set(data.train.y[:10, 0].tolist()) and len(shifts) > 4
    assert all(sorted(steps) == [-1, 1] for steps in mirrored.values())


def test_images_are_mirrored_only_where_the_class_allows(stripes, hooks):
    x, y = stripes
    assert nas.Recipe.default(nas.load_data(stripes)).flip
    assert not nas.Recipe.default(nas.load_data(hooks)).flip
    assert not nas.Recipe.default(nas.load_data((x, np.random.default_rng(0).permutation(y)))).flip


def test_orthogonalize_keeps_directions_and_evens_out_sizes():
    matrix = torch.randn(40, 8, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 6, 8)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert core.diag().min() > 0.6 and core.diag().max() < 1.25


def test_the_bfloat16_path_learns(stripes, monkeypatch):
    monkeypatch.setattr("nas.training.trainer.has_fast_bf16", lambda device: True)
    assert trained(CNN, nas.load_data(stripes), 3).error() <= 0.1


def test_a_new_head_is_made_for_other_classes_and_the_rest_is_kept(stripes):
    x, y = stripes
    parent = trained(CNN, nas.load_data(stripes), 3).model
    child = nas.Trainer(CNN, nas.load_data((x, np.where(y == "level", "z", "a"))), parent=parent).model
    assert torch.equal(child.network.blocks[3].map.weight, parent.network.blocks[3].map.weight)
    assert not child.network.blocks[4].map.weight.any()


def test_fine_tuning_learns_new_classes_and_leaves_the_model_alone(stripes):
    x, y = stripes
    parent = trained(CNN, nas.load_data(stripes), 3).model
    before, bright = parent(parent.example(2)), np.arange(200) % 4 < 2
    grey = (x.mean(axis=3) / 2 + 100 * (bright & (y == "level"))[:, None, None]).astype(np.uint8)
    labels = np.where(y == "level", np.where(bright, "bright", "dark"), "other")
    tuned = nas.fine_tune(parent, (grey, labels), epochs=25)
    assert tuned.schema.classes == ("bright", "dark", "other") and (tuned.predict(grey) == labels).mean() > 0.9
    assert torch.equal(parent(parent.example(2)), before)


def test_a_student_learns_from_its_teacher_and_not_the_labels(stripes):
    x, y = stripes
    teacher = trained(CNN, nas.load_data(stripes), 3).model
    shuffled = nas.load_data((x, np.random.default_rng(0).permutation(y)))
    assert (trained(CNN, shuffled, 4, teacher=teacher).model.predict(x) == y).mean() > 0.9
    with pytest.raises(ValueError, match="same inputs and classes"):
        nas.Trainer(CNN, nas.load_data((x, np.char.upper(y))), teacher=teacher)


def test_frozen_layers_keep_their_weights(stripes):
    data = nas.load_data(stripes)
    recipe = dataclasses.replace(nas.Recipe.plain(data), frozen=1, cutout=4, dropout=0.2)
    fresh, after = nas.Trainer(CNN, data, recipe=recipe).model, trained(CNN, data, 1, recipe=recipe).model
    same = [torch.equal(*(model.network.blocks[u].map.weight for model in (fresh, after))) for u in (1, 3)]
    assert same == [True, False]


def test_bins_learn_a_threshold_deep_inside_a_skewed_feature():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.exp(4 * rng.normal(size=1500)), rng.integers(2, size=1500)])
    data = nas.load_data((x, (x[:, 0] > 0.5) & (x[:, 0] < 8)))
    binned, plain = (nas.Architecture.chain([first, ("relu", 32)]) for first in [("bins", 48), ("relu", 48)])
    assert trained(binned, data, 5).error() < 0.06 < trained(plain, data, 5).error()


def test_cutout_blanks_one_square_in_each_image():
    blanked = cut_out(torch.ones(50, 2, 9, 12), 5, torch.zeros(2, 1, 1), torch.Generator().manual_seed(0)) == 0
    heights, widths = (blanked[:, 0].any(dim=axis).sum(dim=1) for axis in (2, 1))
    assert torch.equal(blanked.sum(dim=(1, 2, 3)), 2 * heights * widths)
    assert (heights.min(), heights.max(), widths.min(), widths.max()) == (3, 5, 3, 5)


def test_members_are_joined_into_the_mean_of_their_predictions_each_stopped_on_its_own_rows(table):
    data = nas.load_data(table)
    members = [Member(a, nas.Recipe.plain(data)) for a in (MLP, nas.Architecture.chain([("tanh", 16)] * 2, "linear"))]
    fitting = Fitting(members, data, Metric.named(None, data), 6, ["cpu"], 1, 0)
    fitted, batch = fitting.run(np.inf), torch.tensor(data.train.x[:9])
    first, second = (trainer.model for trainer in fitting._trainers)
    torch.testing.assert_close(fitted.model(batch), (first(batch) + second(batch)) / 2)
    assert len(np.unique(fitted.y)) == 2 * 600 // 8
    for trainer in fitting._trainers:
        seen = torch.cat([y for _, y in trainer._data.batches(525, 1, 0, False, 0, 0, trainer.first)])
        assert not np.isin(fitting._examples(trainer)[1], seen).any()


def test_the_best_epoch_comes_back(table):
    data = nas.load_data(table)
    trainer, best, (x, y) = trained(MLP, data, 5), BestEpoch(), map(torch.tensor, data.validation)
    error = trainer.error()
    for _ in range(2):
        best.consider(trainer.model, Metric.named(None, data), x, y)
        trainer.model.target_mean += 100
    best.restore(trainer.model)
    assert trainer.error() == error
