"""One trial in several processes, with gloo on the CPU."""

import os
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tuner
from tests.integrations.test_lightning import ShortRunsThenTheLast
from tests.runner.support import alive, jot, jotted, wait_for
from tuner.methods import Random

EPOCHS = {"epochs": tuner.Fidelity(1, 12, resumable=True)}
LR = {"lr": tuner.Float(0.01, 0.1)}


def check_a_continued_trial(tmp_path, form, workers):
    def train(trial, lr):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2).to(trial.device)
        if form == "fsdp":
            fully_shard(model, mesh=dist.init_device_mesh(torch.device(trial.device).type, (trial.world_size,)))
        else:
            model = DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters(), lr)
        torch.manual_seed(trial.rank)
        if form != "files":
            trial.keep(model=model, optimizer=optimizer)
        elif (path := trial.checkpoint_dir / "state").exists():
            for each, state in zip((model, optimizer), torch.load(path)):
                each.load_state_dict(state)
        for epoch in trial.steps():
            optimizer.zero_grad()
            loss = (model(torch.randn(4, 3, device=trial.device)) - 1).square().mean()
            loss.backward()
            optimizer.step()
            jot(tmp_path / "epochs", lr=lr, epoch=epoch, rank=trial.rank)
            if trial.rank == 0:
                trial.report(loss=loss)
                if form == "files":
                    torch.save([model.state_dict(), optimizer.state_dict()], path)

    tuned, options = tuner.tune(space=LR, minimize="loss", fidelity=EPOCHS)(train), {"devices_per_trial": 2}
    paused = tuned.run(
        trials=3, method=Random(scheduler=ShortRunsThenTheLast()), workers=workers, store=tmp_path / "a", **options
    )
    assert paused.best, [trial.error for trial in paused.trials]
    for rank in (0, 1):
        own = [
            note["epoch"]
            for note in jotted(tmp_path / "epochs")
            if (note["lr"], note["rank"]) == (paused.best.params["lr"], rank)
        ]
        assert own == [*range(1, 13)]
    unbroken = tuned.run(
        trials=1, enqueue=paused.best.params, repeats=False, workers=workers, store=tmp_path / "b", **options
    )
    assert paused.best.metrics == unbroken.best.metrics


@pytest.mark.parametrize("form", ["ddp", "fsdp", "files"])
def test_all_ranks_pause_together_and_continue_exactly(tmp_path, form):
    check_a_continued_trial(tmp_path, form, 2)


def test_a_fault_in_one_rank_fails_that_trial_alone(tmp_path):
    faults = ["none", "raises", "crashes", "hangs", "leader raises", "stops", "leaves early"]

    @tuner.tune(
        space={"fault": tuner.Choice(faults)}, minimize="loss", fidelity={"n": tuner.Fidelity(3, 3, resumable=True)}
    )
    def train(trial, fault):
        jot(tmp_path / "pids", pid=os.getpid())
        for _ in trial.steps():
            match fault, trial.rank:
                case ("raises", 1) | ("leader raises", 0):
                    raise KeyError("its own cause")
                case "crashes", 1:
                    os._exit(7)
                case "hangs", 1:
                    time.sleep(600)
                case "stops", 1:
                    trial.stop()
            dist.all_reduce(total := torch.tensor(trial.rank + 1.0))
            trial.report(loss=total)
            if (fault, trial.rank) == ("leaves early", 0):
                break

    trials = {t.params["fault"]: t for t in train.run(devices_per_trial=2, timeout=4, store=tmp_path / "s").trials}
    assert [trials[fault].metrics["loss"] for fault in ("none", "leaves early")] == [3, 3]
    causes = {"raises": "Rank 1: KeyError", "crashes": "Crash", "hangs": "Timeout", "leader raises": "KeyError"}
    assert all(trials[fault].error.startswith(cause) for fault, cause in causes.items())
    assert trials["stops"].state == "stopped"
    wait_for(lambda: not any(alive(note["pid"]) for note in jotted(tmp_path / "pids")))


def test_rank_0_can_report_from_a_loop_of_its_own(tmp_path):
    @tuner.tune(space=LR, minimize="loss", fidelity=EPOCHS)
    def train(trial, lr, epochs):
        for epoch in range(1, epochs + 1):
            dist.barrier()
            if trial.rank == 0:
                trial.report(epoch, loss=lr)

    result = train.run(trials=2, method=Random(scheduler=ShortRuns()), devices_per_trial=2, store=tmp_path)
    assert [(trial.state, trial.fidelity["epochs"]) for trial in result.trials] == [("stopped", 3)] * 2


class ShortRuns(ShortRunsThenTheLast):
    def promote(self, context, last_resort):
        return None


def test_workers_must_divide_into_trials(tmp_path):
    with pytest.raises(ValueError, match="multiple of 2 workers, and there are 3"):
        tuner.tune(space=LR, minimize="loss")(lambda lr: 0).run(trials=1, workers=3, devices_per_trial=2)
