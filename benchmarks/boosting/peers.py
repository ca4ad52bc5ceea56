"""The peers of `tune`, on one thread. Each takes a library's name, a table, seconds and a seed, and gives a model."""

import lightgbm
import optuna
import xgboost
from sklearn.model_selection import train_test_split

from .tables import Table

ROUNDS, PATIENCE, REPORT_EVERY = 2000, 50, 10


def estimator(library: str, table: Table, seed: int, **params):
    kind = "Regressor" if table.task == "regression" else "Classifier"
    if library == "lightgbm":
        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1, random_state=seed, **params)
    return getattr(xgboost, f"XGB{kind}")(n_jobs=1, enable_categorical=True, random_state=seed, **params)


def defaults(library: str, table: Table, seconds: float, seed: int):
    return estimator(library, table, seed).fit(table.x, table.y)


def flaml(library: str, table: Table, seconds: float, seed: int):
    from flaml import AutoML

    search = AutoML(mlflow_logging=False)
    search.fit(
        table.x.copy(),
        table.y,
        task=table.task,
        metric="rmse" if table.task == "regression" else "log_loss",
        estimator_list=["lgbm" if library == "lightgbm" else "xgboost"],
        time_budget=seconds,
        n_jobs=1,
        seed=seed,
        verbose=0,
    )
    return search


def _suggest(library: str, trial) -> dict:
    shared = {
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1),
        "reg_lambda": trial.suggest_float("reg_lambda", 1e-3, 100, log=True),
    }
    if library == "lightgbm":
        return shared | {
            "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
            "min_child_samples": trial.suggest_int("min_child_samples", 2, 100, log=True),
            "subsample_freq": 1,
        }
    return shared | {
        "max_depth": trial.suggest_int("max_depth", 2, 12),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.01, 100, log=True),
    }


def tpe(library: str, table: Table, seconds: float, seed: int):
    """The median pruner and early stopping on a fifth of the rows. The last trial and the refit come on top."""
    stratify = None if table.task == "regression" else table.y
    x, x_valid, y, y_valid = train_test_split(table.x, table.y, test_size=0.2, random_state=seed, stratify=stratify)

    def objective(trial):
        def report(step: int, loss: float) -> None:
            if step % REPORT_EVERY == 0:
                trial.report(loss, step)
                if trial.should_prune():
                    raise optuna.TrialPruned

        class Report(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                report(epoch, next(iter(evals_log["validation_0"].values()))[-1])
                return False

        params = _suggest(library, trial) | {"n_estimators": ROUNDS}
        if library == "lightgbm":
            stop = lightgbm.early_stopping(PATIENCE, verbose=False)
            callbacks = [stop, lambda env: report(env.iteration, env.evaluation_result_list[0][2])]
            model = estimator(library, table, seed, **params)
            model.fit(x, y, eval_X=x_valid, eval_y=y_valid, callbacks=callbacks)
            rounds, loss = model.best_iteration_, next(iter(model.best_score_["valid_0"].values()))
        else:
            model = estimator(library, table, seed, **params, early_stopping_rounds=PATIENCE, callbacks=[Report()])
            model.fit(x, y, eval_set=[(x_valid, y_valid)], verbose=False)
            rounds, loss = model.best_iteration + 1, model.best_score
        trial.set_user_attr("params", params | {"n_estimators": rounds})
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.MedianPruner(n_warmup_steps=PATIENCE)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(objective, timeout=seconds)
    return estimator(library, table, seed, **study.best_trial.user_attrs["params"]).fit(table.x, table.y)
