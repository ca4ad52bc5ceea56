"""An ordinary Optuna objective, with a condition, a constraint and pruning, under this project's sampler and pruner."""

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from integrations.optuna import TunerPruner, TunerSampler

EPOCHS, MAX_WEIGHTS = 20, 8_000
images, labels = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(images / 16, labels, random_state=0)


def objective(trial):
    widths = [trial.suggest_int(f"width{i}", 8, 256, log=True) for i in range(trial.suggest_int("layers", 1, 3))]
    options = {"solver": trial.suggest_categorical("solver", ["adam", "sgd"])}
    options["learning_rate_init"] = trial.suggest_float("lr", 1e-4, 1, log=True)
    if options["solver"] == "sgd":
        options["momentum"] = trial.suggest_float("momentum", 0, 0.95)

    weights = sum(a * b for a, b in zip([64, *widths], [*widths, 10]))
    trial.set_constraint("size", weights / MAX_WEIGHTS - 1)
    if weights > MAX_WEIGHTS:
        raise optuna.TrialPruned  # costs nothing, and still teaches the sampler where the limit lies

    model = MLPClassifier(widths, random_state=0, **options)
    for epoch in range(EPOCHS):
        model.partial_fit(x_train, y_train, classes=range(10))
        trial.report(error := 1 - model.score(x_valid, y_valid), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return error


if __name__ == "__main__":
    sampler = TunerSampler(seed=0)
    study = optuna.create_study(sampler=sampler, pruner=TunerPruner(sampler, max_step=EPOCHS))
    study.optimize(objective, n_trials=40)
    epochs = sum(len(trial.intermediate_values) for trial in study.trials)
    print(f"Error {study.best_value:.3f} after {epochs} of {40 * EPOCHS} epochs, with {study.best_params}")
