import json
import threading

import mlflow
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import integrations.mlflow
import integrations.tensorboard
import integrations.wandb
import tuner
from integrations import tracking
from tuner.acquisition import Suggestion
from tuner.methods import Random
from tuner.schedulers import Scheduler


class PauseThenFinishTheFirst(Scheduler):
    def fidelity(self, context, params):
        return {"epochs": 2}

    def promote(self, context, last_resort):
        if last_resort and context.trials == 3 and 0 in context.history.paused:
            return Suggestion(context.history.settings[0].params, "train", {"epochs": 4})
        return None


@tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="loss", fidelity={"epochs": tuner.Fidelity(1, 4, resumable=True)})
def train(trial, x, label):
    (trial.checkpoint_dir / "model").touch()
    for epoch in trial.steps():
        (trial.checkpoint_dir / "model").write_text(str(epoch))
        trial.report({"loss": 8 / epoch / (trial.number != 2), "top@5 (%)": 1})


def search(store, tracker):
    """Trial 0 is paused, and finished after a resume; 1 stays stopped; 2 fails."""
    options = {"args": {"label": "a"}, "method": Random(scheduler=PauseThenFinishTheFirst()), "progress": False}
    train.run(trials=2, store=store, callbacks=tracker(), **options)
    return train.run(trials=3, store=store, callbacks=tracker(), **options)


CURVE = [(epoch, pytest.approx(8 / epoch)) for epoch in (1, 2, 3, 4)]


def test_mlflow(tmp_path):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    result, client = (
        search(tmp_path / "s", lambda: integrations.mlflow.Tracker(tracking_uri=uri)),
        mlflow.MlflowClient(uri),
    )
    runs = sorted(client.search_runs([client.get_experiment_by_name("s").experiment_id]), key=lambda r: r.info.run_name)
    states = [(run.info.run_name, run.info.status) for run in runs]
    assert states == [("trial-0", "FINISHED"), ("trial-1", "KILLED"), ("trial-2", "FAILED")]
    assert runs[0].data.params == {"x": str(result.best.params["x"]), "label": "a"}
    assert runs[0].data.metrics["result/loss"] == 2 and "ZeroDivision" in runs[2].data.tags["tuner.error"]
    assert sorted((each.step, each.value) for each in client.get_metric_history(runs[0].info.run_id, "loss")) == CURVE


def test_tensorboard(tmp_path):
    search(tmp_path / "s", lambda: integrations.tensorboard.Tracker(tmp_path / "board"))
    runs = [EventAccumulator(str(folder)).Reload() for folder in sorted(tmp_path.glob("board/*/*"))]
    assert [(each.step, each.value) for each in runs[0].Scalars("loss")] == CURVE
    states = [run.Tensors("state/text_summary")[-1].tensor_proto.string_val[0] for run in runs]
    assert states == [b"complete", b"stopped", b"failed"]
    assert b"label" in runs[0].PluginTagToContent("hparams")["_hparams_/session_start_info"]


def records_in(data):
    """A short LevelDB log: after the file's header, each record has a checksum, a length and a type."""
    at = 7
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        yield Record.FromString(data[at + 7 : end])
        at = end


def test_wandb(tmp_path):
    search(tmp_path / "s", lambda: integrations.wandb.Tracker(dir=tmp_path, mode="offline"))
    records = {}
    for path in sorted(tmp_path.glob("wandb/offline-*/*.wandb")):
        records.setdefault(path.stem, []).extend(records_in(path.read_bytes()))
    first, _, last = (records[key] for key in sorted(records))
    rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in r.history.item} for r in first]
    assert [(row["step"], row["loss"]) for row in rows if "loss" in row] == CURVE
    assert {r.run.display_name for r in first if r.HasField("run")} == {"trial-0"}
    assert [[r.exit.exit_code for r in run if r.HasField("exit")][-1] for run in (first, last)] == [0, 1]


@pytest.mark.parametrize("fault", ["down", "hangs"])
def test_a_faulty_tracker_costs_no_trial_and_catches_up(tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setattr(tracking, "LAST_WAIT", 0.5)
    written, over = [], threading.Event()

    class Own(tracking.BaseTracker):
        works = False

        def write(self, update):
            if not self.works:
                over.wait(0 if fault == "down" else None)
                raise ConnectionError
            written.append((update.number, update.state, len(update.points)))

    try:
        assert search(tmp_path, lambda: Own("here")).best.number == 0 and "3 trials have not reached" in caplog.text
    finally:
        over.set()
    monkeypatch.setattr(tracking, "LAST_WAIT", 60)
    (working := Own("here")).works = True
    search(tmp_path, lambda: working)
    assert {number: state for number, state, _ in written} == {0: "complete", 1: "stopped", 2: "failed"}
    assert sum(points for *_, points in written) == 6
