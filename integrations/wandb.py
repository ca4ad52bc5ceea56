"""Log a search to Weights & Biases: `train.run(callbacks=[Tracker(project="mine")])`."""

from typing import Any

from integrations.extras import needs_extra
from integrations.tracking import BaseTracker, Update

with needs_extra("wandb"):
    import wandb

_MOST_OPEN = 32  # runs of paused trials; each costs a thread, and resuming one a call to the server


class Tracker(BaseTracker):
    """One W&B run for each trial, in a group for the search.

    Args:
        **options: For `wandb.init`, such as `project`, `entity`, `tags`, `dir` and `mode`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(" ".join(str(options.get(name)) for name in ("entity", "project", "mode", "dir")))
        self._options = options
        self._open: dict[str, wandb.Run] = {}

    def write(self, update: Update) -> None:
        run = self._open[update.key] if update.key in self._open else self._begin(update)
        self._open[update.key] = run
        for step, metrics in update.points:
            run.log(metrics | {"step": step})
        run.summary.update(update.result | {"state": update.state, "error": update.error})
        if update.state not in ("stopped", "measured"):
            self._open.pop(update.key).finish(exit_code=int(update.state == "failed"))
        if len(self._open) > _MOST_OPEN:
            self._open.pop(next(iter(self._open))).finish()

    def _begin(self, update: Update) -> wandb.Run:
        # The driver's output and machine say nothing about a trial.
        settings = wandb.Settings(silent=True, console="off", x_disable_stats=True)
        usual: dict[str, Any] = {"group": update.search, "settings": settings}
        own: dict[str, Any] = {"id": update.key, "name": update.name, "resume": "allow", "reinit": "create_new"}
        run = wandb.init(**usual | self._options | own | {"config": self._options.get("config", {}) | update.params})
        run.define_metric("*", step_metric="step")  # W&B's own step may never go back, as a restarted trial's does
        return run

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()
