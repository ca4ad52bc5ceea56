"""Tune a Hugging Face fine-tune of a text classifier, with data size and epochs as fidelities.

    pip install ".[huggingface]"
    python examples/huggingface_finetune.py reviews.csv --time 1h --workers gpus

The table needs the columns `text` and `label`.
"""

import argparse

import pandas
import transformers

import tuner
from integrations.huggingface import TunerCallback

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("table")
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--trials", type=int, default=20)
parser.add_argument("--time")
parser.add_argument("--workers", type=lambda text: int(text) if text.isdigit() else text)
args = parser.parse_args()

table = pandas.read_csv(args.table, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
labels, classes = pandas.factorize(table["label"], sort=True)
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
tokens = tokenizer(table["text"].tolist(), truncation=True, max_length=256)["input_ids"]
examples = [{"input_ids": ids, "labels": int(label)} for ids, label in zip(tokens, labels)]
held_out, training = examples[: len(examples) // 5], examples[len(examples) // 5 :]


@tuner.tune(
    space={
        "lr": tuner.Float(5e-6, 5e-4, log=True),
        "weight_decay": tuner.Float(1e-4, 0.3, log=True),
        "batch_size": tuner.Choice([8, 16, 32]),
    },
    fidelity={
        "rows": tuner.Fidelity(len(training) // 4, len(training)),
        "epochs": tuner.Fidelity(1, args.epochs, resumable=True),
    },
    minimize="loss",
)
def finetune(trial, lr, weight_decay, batch_size, rows, epochs):
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.model, id2label=dict(enumerate(classes))
    )
    settings = transformers.TrainingArguments(
        output_dir=trial.checkpoint_dir,
        learning_rate=lr,
        weight_decay=weight_decay,
        per_device_train_batch_size=batch_size,
        num_train_epochs=epochs,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        use_cpu=trial.device == "cpu",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = transformers.Trainer(
        model,
        settings,
        train_dataset=training[:rows],
        eval_dataset=held_out,
        processing_class=tokenizer,
        callbacks=[TunerCallback(trial, loss="eval_loss")],
    )
    trainer.train(resume_from_checkpoint=trial.start > 0)


if __name__ == "__main__":
    result = finetune.run(trials=args.trials, time=args.time, workers=args.workers, seed=0)
    print(result)
    if result.best:
        print(f"Load the best model with from_pretrained({str(next(result.checkpoint().glob('checkpoint-*')))!r})")
