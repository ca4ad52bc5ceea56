"""Log a search to MLflow: `train.run(callbacks=[Tracker()])`."""

import re
import time

from integrations.extras import needs_extra
from integrations.tracking import BaseTracker, Update

with needs_extra("mlflow"):
    import mlflow
    from mlflow.entities import Metric, Param, RunTag

_STATUS = {"complete": "FINISHED", "failed": "FAILED"}  # and otherwise KILLED, MLflow's word for stopped
_KEY_TAG = "tuner.key"


class Tracker(BaseTracker):
    """One MLflow run for each trial.

    Args:
        experiment: Its name. By default that of the store's folder.
        tracking_uri: By default MLflow's present one.
    """

    def __init__(self, experiment: str | None = None, tracking_uri: str | None = None) -> None:
        self._name, self._uri = experiment, tracking_uri or mlflow.get_tracking_uri()
        super().__init__(f"{experiment} {re.sub('//[^/]*@', '//', self._uri)}")  # no password goes into the store
        self._runs: dict[str, str] = {}

    def write(self, update: Update) -> None:
        client, now = mlflow.MlflowClient(self._uri), int(1000 * time.time())
        run = self._runs[update.key] = self._runs.get(update.key) or self._run_of(client, update)
        points = [*update.points, (0, update.result)]  # of one step, MLflow shows the latest
        metrics = [Metric(_key(name), value, now, step) for step, each in points for name, value in each.items()]
        tags = [RunTag("tuner.state", update.state), RunTag("tuner.error", (update.error or "")[:2000])]
        client.log_batch(run, metrics, tags=tags, synchronous=True)
        client.set_terminated(run, _STATUS.get(update.state, "KILLED"))

    def _run_of(self, client: mlflow.MlflowClient, update: Update) -> str:
        name = self._name or update.search
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        runs = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{update.key}'", max_results=1)
        run = runs[0] if runs else client.create_run(experiment, tags={_KEY_TAG: update.key}, run_name=update.name)
        if not run.data.params:  # they can't be changed
            params = [Param(_key(name), str(value)[:6000]) for name, value in update.params.items()]
            client.log_batch(run.info.run_id, params=params, synchronous=True)
        return str(run.info.run_id)


def _key(name: str) -> str:
    """MLflow takes only these characters, and nothing that reads as a path out of a folder."""
    return "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w. /-]", "_", name).split("/"))[:250]
