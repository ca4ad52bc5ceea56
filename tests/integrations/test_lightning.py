import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader

import tuner
from integrations.lightning import CHECKPOINT_FILE, TunerCallback
from tests.runner.support import first_to_claim, jot, jotted
from tuner.acquisition import Suggestion
from tuner.methods import Random
from tuner.runner import StopTrial
from tuner.schedulers import Scheduler

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)


class Line(lightning.LightningModule):
    def __init__(self, lr=0.05, extra=None):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, _):
        return ((self.weight - 3) ** 2 * batch).mean()

    def validation_step(self, batch, _):
        self.log("val/error", (self.weight - 3).abs())
        self.log("flat", 1.0)

    def on_train_epoch_end(self):
        self.log("epochs_done", self.current_epoch + 1.0)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.8, patience=0)
        steps = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
        return [optimizer], [steps, {"scheduler": plateau, "monitor": "flat", "strict": False}]


def fit(model, *callbacks, epochs=6, accelerator="cpu", **options):
    batches = DataLoader(torch.ones(2))
    trainer = lightning.Trainer(max_epochs=epochs, accelerator=accelerator, callbacks=[*callbacks], **QUIET, **options)
    trainer.fit(model, batches, batches)
    return model


class Scripted(tuner.Trial):
    start = 0

    def __init__(self, stop_at=None):
        super().__init__()
        self.stop_at, self.reports = stop_at, {}

    def report(self, step, metrics):
        super().report(step, metrics)
        self.reports[step] = self.metrics
        if step == self.stop_at:
            self.start, self.stop_at = step, None
            raise StopTrial


def test_a_paused_run_ends_exactly_as_an_unbroken_one():
    unbroken, paused = Scripted(), Scripted(stop_at=2)
    expected = fit(Line(), TunerCallback(unbroken, error="val/error")).weight
    with pytest.raises(StopTrial):
        fit(Line(), TunerCallback(paused, error="val/error"))
    paused.reports.clear()
    assert fit(Line(), TunerCallback(paused, error="val/error")).weight == expected
    assert paused.reports == {step: unbroken.reports[step] for step in range(3, 7)}
    assert [metrics["epochs_done"] for metrics in unbroken.reports.values()] == [1, 2, 3, 4, 5, 6]


def test_only_validated_epochs_are_reported():
    fit(Line(), TunerCallback(trial := Scripted()), check_val_every_n_epoch=3)
    assert list(trial.reports) == [3, 6]


def test_early_stopping_completes_a_run_with_its_last_metrics():
    fit(Line(), TunerCallback(trial := Scripted(stop_at=3)), EarlyStopping("flat", patience=2))
    assert trial.metrics["epochs_done"] == 3


def test_a_checkpoint_that_would_run_code_is_not_loaded():
    trial = Scripted(stop_at=2)
    with pytest.raises(StopTrial):
        fit(Line(extra=Fraction(1, 3)), TunerCallback(trial))
    trial.reports.clear()
    with pytest.warns(UserWarning, match="Fraction"):
        fit(Line(), TunerCallback(trial))
    assert list(trial.reports) == [1, 2, 3, 4, 5, 6]


def test_a_wrong_name_lists_what_is_logged():
    with pytest.raises(ValueError, match="val/error"):
        fit(Line(), TunerCallback(tuner.Trial(), error="val_error"))


class ShortRunsThenTheLast(Scheduler):
    def fidelity(self, context, params):
        return {"epochs": 3}

    def promote(self, context, last_resort):
        if last_resort and len(context.history.paused) == 3:
            return Suggestion(context.history.settings[-1].params, "train", {"epochs": 12})
        return None


def test_a_whole_search(tmp_path):
    epochs_run = tmp_path / "epochs"

    class Counted(Line):
        def on_train_epoch_start(self):
            with open(epochs_run, "a") as file:
                print(self.hparams.lr, self.current_epoch, file=file)

    space, epochs = {"lr": tuner.Float(1e-3, 0.3, log=True)}, {"epochs": tuner.Fidelity(1, 12, resumable=True)}

    @tuner.tune(space=space, fidelity=epochs, minimize="error")
    def train(trial, lr, epochs):
        fit(Counted(lr), TunerCallback(trial, error="val/error"), epochs=epochs)

    result = train.run(
        trials=3, method=Random(scheduler=ShortRunsThenTheLast()), store=tmp_path / "run", seed=0, progress=False
    )
    assert [trial.state for trial in result.trials] == ["stopped", "stopped", "complete"]
    lines = epochs_run.read_text().splitlines()
    assert len(lines) == len(set(lines)) == 3 + 3 + 12  # no epoch is run twice
    best = Line.load_from_checkpoint(result.checkpoint() / CHECKPOINT_FILE, weights_only=True)
    assert best.weight == fit(Line(**result.best.params), epochs=12).weight


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_continued_run_draws_what_an_unbroken_one_would(tmp_path, has_generator):
    class Noisy(Line):
        def training_step(self, batch, _):
            jot(tmp_path / "batches", lr=self.hparams.lr)
            return ((self.weight - batch - torch.rand(()) - np.random.rand()) ** 2).mean()

        def train_dataloader(self):
            generator = torch.Generator().manual_seed(1) if has_generator else None
            return DataLoader(torch.arange(6.0), batch_size=2, shuffle=True, generator=generator)

        def val_dataloader(self):
            return DataLoader(torch.ones(1))

    space, epochs = {"lr": tuner.Float(1e-3, 0.3, log=True)}, {"epochs": tuner.Fidelity(1, 12, resumable=True)}

    @tuner.tune(space=space, fidelity=epochs, minimize="error")
    def train(trial, lr, epochs):
        lightning.seed_everything(0)
        callback = TunerCallback(trial, error="val/error")
        lightning.Trainer(max_epochs=epochs, accelerator="cpu", callbacks=[callback], **QUIET).fit(model := Noisy(lr))
        return {"weight": model.weight}

    best = train.run(
        trials=3, method=Random(scheduler=ShortRunsThenTheLast()), store=tmp_path / "run", seed=0, progress=False
    ).best
    assert jotted(tmp_path / "batches").count(best.params) == 12 * 3
    assert best.metrics["weight"] == train(**best.params)["weight"].item()


@pytest.mark.parametrize("extra", ["lightgbm", "lightning", "sklearn", "xgboost"])
def test_a_missing_extra_names_the_install_command(extra):
    script = f"import sys; sys.modules[{extra!r}] = None; import integrations.{extra}"
    ran = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in ran.stderr


def test_a_run_that_is_preempted_is_tried_again(tmp_path):
    class Preempted(Line):
        def on_train_epoch_start(self):
            if self.current_epoch == 2 and first_to_claim(tmp_path / "once"):
                signal.raise_signal(signal.SIGTERM)

    @tuner.tune(space={"lr": tuner.Choice([0.05])}, minimize="error")
    def train(lr):
        return abs(fit(Preempted(lr)).weight.item() - 3)

    (trial,) = train.run(store=tmp_path / "store").trials
    assert (tmp_path / "once").exists() and trial.metrics["error"] == train(0.05)
