import pytest
import transformers

import tuner
from integrations.huggingface import TunerCallback
from integrations.optuna import TunerPruner, TunerSampler
from tests.integrations.test_lightning import ShortRunsThenTheLast
from tests.runner.support import jot, jotted
from tuner.methods import Random

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = [{"input_ids": [1 + i % 2, i % 7, 3], "labels": i % 2} for i in range(8)]


def bert():
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=8, **sizes))


def trainer(folder, *callbacks, **options):
    usual = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1, "num_train_epochs": 3}
    usual |= {"per_device_train_batch_size": 4, "use_cpu": True, "report_to": "none", "disable_tqdm": True}
    settings = transformers.TrainingArguments(str(folder), **usual | options)
    data = {"train_dataset": EXAMPLES, "eval_dataset": EXAMPLES}
    return transformers.Trainer(args=settings, model_init=bert, callbacks=list(callbacks), **data)


def test_a_paused_trial_ends_as_an_unbroken_one(tmp_path):
    class Counter(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            jot(tmp_path / "epochs", lr=args.learning_rate)

    @tuner.tune(
        space={"lr": tuner.Float(1e-3, 0.1)},
        minimize="loss",
        fidelity={"epochs": tuner.Fidelity(1, 12, resumable=True)},
    )
    def train(trial, lr, epochs):
        callbacks = TunerCallback(trial, loss="eval_loss"), Counter()
        own = trainer(trial.checkpoint_dir, *callbacks, learning_rate=lr, num_train_epochs=epochs)
        own.train(resume_from_checkpoint=trial.start > 0)

    result = train.run(trials=3, method=Random(scheduler=ShortRunsThenTheLast()), store=tmp_path / "s")
    assert jotted(tmp_path / "epochs").count({"lr": result.best.params["lr"]}) == 12
    train(unbroken := tuner.Trial(top=12), **result.best.params)
    assert result.best.metrics["loss"] == pytest.approx(unbroken.metrics["loss"], rel=1e-5)
    assert list(result.checkpoint().glob("checkpoint-24/model.safetensors"))


@pytest.mark.parametrize("saving", [{"save_strategy": "no"}, {"save_strategy": "steps", "save_steps": 500}])
def test_steps_are_reported_with_or_without_checkpoints(tmp_path, saving):
    steps, trial = [], tuner.Trial()
    trial.report = lambda step, metrics: steps.append((step, (tmp_path / f"checkpoint-{step}").exists()))
    trainer(tmp_path, TunerCallback(trial), eval_strategy="steps", eval_steps=3, **saving).train()
    assert steps == [(step, saving["save_strategy"] != "no") for step in (3, 6)]


def test_the_trainers_own_search_takes_our_sampler(tmp_path):
    sampler = TunerSampler(seed=0)
    best = trainer(tmp_path, save_strategy="no").hyperparameter_search(
        hp_space=lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 0.1, log=True)},
        backend="optuna",
        n_trials=3,
        sampler=sampler,
        pruner=TunerPruner(sampler, max_step=6),
    )
    assert 0 < best.objective < 2 and 1e-4 <= best.hyperparameters["learning_rate"] <= 0.1
