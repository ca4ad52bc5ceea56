"""One callback that lets a search watch, stop and continue a Hugging Face `Trainer`."""

import math
from typing import Any

from integrations.extras import needs_extra
from tuner.errors import UsageError
from tuner.runner.trial import Trial

with needs_extra("huggingface"):
    from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments


class TunerCallback(TrainerCallback):
    """Reports each evaluation's metrics. It counts epochs, or optimiser steps where `eval_strategy` is "steps".

    To continue paused trials, set `output_dir=trial.checkpoint_dir`, and call
    `trainer.train(resume_from_checkpoint=trial.start > 0)`.

    Args:
        trial: The tuned function's `trial` argument.
        **names: The search's name for a metric, as in `TunerCallback(trial, loss="eval_loss")`.
    """

    def __init__(self, trial: Trial, /, **names: str) -> None:
        if not isinstance(trial, Trial):
            raise TypeError(f"TunerCallback needs the tuned function's `trial` argument, not {trial!r}")
        self._trial, self._names = trial, names
        self._metrics: dict[str, Any] = {}
        self._training = False

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.eval_strategy == "no":
            raise UsageError('TunerCallback has nothing to report: set eval_strategy to "epoch" or "steps"')
        self._training = True

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **more: Any) -> None:
        if self._training and state.global_step:
            self._metrics |= more["metrics"]  # there is a call for each evaluation set
            # A paused trial goes on from the checkpoint of its last report.
            control.should_save = args.save_strategy != "no"

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._report(args, state)

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._report(args, state)  # if nothing is saved

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._report(args, state)
        self._training = False

    def _report(self, args: TrainingArguments, state: TrainerState) -> None:
        metrics, self._metrics = self._metrics, {}
        if not metrics:
            return
        if missing := [name for name in self._names.values() if name not in metrics]:
            raise UsageError(
                f"TunerCallback expects the metric {missing[0]!r}, but the Trainer gives {sorted(metrics)}"
            )
        step = state.global_step if args.eval_strategy == "steps" else math.ceil(round(state.epoch or 0, 6))
        self._trial.report(step, metrics | {name: metrics[source] for name, source in self._names.items()})
