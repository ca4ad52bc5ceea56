"""What `tune` gives."""

from integrations.boosting.model import Model
from tuner.space import Params
from tuner.study import Result
from tuner.study.summary import escaped, listed


class BoostingResult(Result):
    """The search's `Result`, with the final model.

    Attributes:
        params, rounds: With these, the library's `train` makes the final model.
        score: The winner's metric in validation. Being the best of many, it is a little optimistic.
        default_score: That of the library's defaults on the same folds, with early stopping.
        latency_ms: Of the final model, if there was a limit.
    """

    def __init__(
        self,
        search: Result,
        model: Model,
        params: Params,
        rounds: int,
        score: float,
        default_score: float,
        latency_ms: float | None,
        is_refitted: bool,
    ) -> None:
        super().__init__(search.history, search.store, search.notes)
        self._model, self._is_refitted, self.params, self.rounds = model, is_refitted, params, rounds
        self.score, self.default_score, self.latency_ms = score, default_score, latency_ms

    def model(self) -> Model:
        """It has `predict`, `predict_proba` and the library's own `booster`."""
        return self._model

    def summary(self) -> str:
        model, (metric,) = self._model, self.problem.objectives
        task = "Regression" if model.classes_ is None else f"Classification into {len(model.classes_)} classes"
        rows = "all rows" if self._is_refitted else "the first fold, as a refit on all rows broke the limit"
        chosen = {name: v for name, v in self.params.items() if name in (*model.library.space, "learning_rate")}
        lines = [
            f"{task}: {metric}={self.score:.4g} in validation, against {self.default_score:.4g} for the defaults.",
            f"The model has {self.rounds} rounds on {rows}, with {listed(chosen)}.",
            *([f"It predicts in {self.latency_ms:.3g} ms."] if self.latency_ms else []),
        ]
        return "\n".join([escaped("\n".join(lines)), super().summary()])
