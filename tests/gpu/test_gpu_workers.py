import functools
import os
import statistics
import time

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from torch import nn

import tuner
from integrations.dask import Workers
from integrations.lightning import TunerCallback
from tests.integrations.test_lightning import Line, ShortRunsThenTheLast, fit
from tests.runner.support import first_to_claim, jot, jotted, wait_for
from tests.runner.test_ranks import check_a_continued_trial
from tuner.methods import Random
from tuner.runner.workers.devices import visible_gpus

pytestmark = pytest.mark.gpu
X = {"x": tuner.Float(0, 1)}


def share_of_the_card(share):
    return torch.empty(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")


def slow_network():
    return nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda(), torch.randn(2048, 4096, device="cuda")


@torch.no_grad()
def by_events(call):
    times = []
    for _ in range(20):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def test_two_workers_share_each_card_and_see_it_alone(tmp_path):
    notes, count = tmp_path / "notes", 2 * len(visible_gpus())

    @tuner.tune(space=X, minimize="loss")
    def train(trial, x):
        card = str(torch.cuda.get_device_properties(trial.device).uuid)
        jot(notes, pid=os.getpid(), card=card, sees=torch.cuda.device_count())
        wait_for(lambda: len(jotted(notes)) == count, "all trials at once")
        return torch.full((), x, device=trial.device) * 2

    result = train.run(trials=count, workers=["gpus"] * 2, store=tmp_path / "store")
    assert [t.metrics["loss"] for t in result.trials] == pytest.approx([2 * t.params["x"] for t in result.trials])
    cards = [str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())]
    assert sorted(note["card"] for note in jotted(notes)) == sorted(2 * cards)
    assert len({note["pid"] for note in jotted(notes)}) == count
    assert {note["sees"] for note in jotted(notes)} == {1}


def test_data_kept_on_the_card_does_not_restart_the_worker(tmp_path):
    notes, data = tmp_path / "notes", functools.cache(lambda: share_of_the_card(0.05))

    @tuner.tune(space=X, minimize="loss")
    def train(x):
        jot(notes, pid=os.getpid(), address=data().data_ptr())
        return x

    train.run(trials=4, store=tmp_path / "store")  # a GPU is the default
    assert jotted(notes) == 4 * jotted(notes)[:1]


def test_a_leak_fails_no_trial(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(x):
        torch.leaked = [*getattr(torch, "leaked", []), share_of_the_card(0.55)]
        return x

    assert [trial.state for trial in train.run(trials=2, store=tmp_path / "store").trials] == ["complete"] * 2


def test_a_fault_on_the_card_fails_that_trial_alone(tmp_path):
    @tuner.tune(space={"fault": tuner.Choice(["none", "memory", "index", "nor this"])}, minimize="loss")
    def train(trial, fault):
        share_of_the_card(2.0 if fault == "memory" else 0.3)
        return torch.ones(3, device=trial.device)[torch.tensor([99 * (fault == "index")], device=trial.device)]

    errors = {trial.params["fault"]: trial.error for trial in train.run(store=tmp_path / "store").trials}
    assert errors["none"] is None and errors["nor this"] is None
    assert "out of memory" in errors["memory"] and "device-side assert" in errors["index"]


@pytest.mark.parametrize("form", ["module", "closure", "wrapper", "graph", "exported"])
def test_latency_agrees_with_cuda_events(form):
    model, x = slow_network()
    if form == "graph":
        with torch.no_grad():
            model(x)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                model(x)
    if form == "exported":
        model = torch.export.export(model, (x,)).module()
    call, *inputs = {
        "closure": lambda: [lambda: model(x)],
        "wrapper": lambda: [lambda row: model(x + row.cuda()), torch.zeros(4096)],
        "graph": lambda: [graph.replay],
    }.get(form, lambda: [model, x])()
    assert tuner.latency_ms(call, *inputs) == pytest.approx(by_events(lambda: call(*inputs)), rel=0.2)


def test_a_timing_names_the_device_that_worked(tmp_path):
    @tuner.tune(space={"where": tuner.Choice(["numpy", "wrapper"])}, minimize="latency_ms")
    def train(where):
        model, x = slow_network()
        if where == "numpy":
            return tuner.latency_ms(np.sort, np.zeros(10))
        return tuner.latency_ms(lambda row: model(x + row.cuda()).cpu(), torch.zeros(4096))

    result = train.run(store=tmp_path / "store")
    devices = {trial.params["where"]: trial.info["timing"]["device"] for trial in result.trials}
    assert devices == {"numpy": "cpu", "wrapper": torch.cuda.get_device_name()}


def test_a_neighbours_queued_kernels_do_not_lengthen_a_timing(tmp_path):
    busy, done = tmp_path / "busy", tmp_path / "done"

    @tuner.tune(space=X, minimize="ratio")
    def train(x):
        model, batch = slow_network()
        if first_to_claim(tmp_path / "neighbour"):
            wait_for((tmp_path / "measured").exists)
            with torch.no_grad():
                while not done.exists():
                    for _ in range(100):
                        model(batch)
                    busy.touch()
            return 0.0
        wait_for((tmp_path / "neighbour").exists)
        time.sleep(2)  # for the neighbour to build its network
        alone = by_events(lambda: model(batch))
        (tmp_path / "measured").touch()
        wait_for(busy.exists)
        shared = tuner.latency_ms(model, batch)
        done.touch()
        return shared / alone

    result = train.run(trials=2, workers=["cuda:0"] * 2, store=tmp_path / "store")
    assert max(trial.metrics["ratio"] for trial in result.trials) == pytest.approx(1.0, abs=0.2)


def test_a_continued_run_ends_as_an_unbroken_one(tmp_path):
    def train(trial, lr):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 64), nn.Dropout(0.3), nn.Linear(64, 1)).to(trial.device)
        optimizer = torch.optim.AdamW(model.parameters(), lr)
        trial.keep(model=model, optimizer=optimizer)
        for epoch in trial.steps():
            optimizer.zero_grad()
            loss = (model(torch.randn(8, 3, device=trial.device)) - 1).square().mean()
            loss.backward()
            optimizer.step()
            jot(tmp_path / "epochs", lr=lr, epoch=epoch)
            trial.report(loss=loss)

    space, epochs = {"lr": tuner.Float(1e-3, 0.1)}, {"epochs": tuner.Fidelity(1, 12, resumable=True)}
    tuned = tuner.tune(space=space, minimize="loss", fidelity=epochs)(train)
    best = tuned.run(trials=3, method=Random(scheduler=ShortRunsThenTheLast()), store=tmp_path / "store").best
    assert [note["epoch"] for note in jotted(tmp_path / "epochs") if note["lr"] == best.params["lr"]] == [*range(1, 13)]
    train(unbroken := tuner.Trial(device="cuda:0", top=12), **best.params)
    assert best.metrics["loss"] == unbroken.metrics["loss"]


@pytest.mark.filterwarnings("ignore")
def test_lightning_continues_on_the_card(tmp_path):
    space, epochs = {"lr": tuner.Float(1e-3, 0.1)}, {"epochs": tuner.Fidelity(1, 12, resumable=True)}

    @tuner.tune(space=space, minimize="error", fidelity=epochs)
    def train(trial, lr, epochs):
        fit(Line(lr), TunerCallback(trial, error="val/error"), epochs=epochs, accelerator="cuda")

    best = train.run(trials=3, method=Random(scheduler=ShortRunsThenTheLast()), store=tmp_path / "store").best
    assert best.metrics["error"] == pytest.approx(abs(fit(Line(**best.params), epochs=12).weight.item() - 3), abs=1e-5)


def test_a_dask_worker_runs_its_gpus(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(trial, x):
        return {"loss": x, "on_card": torch.ones(1, device=trial.device).is_cuda}

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **loopback) as cluster, Client(cluster) as client:
        result = train.run(trials=3, workers=Workers(client, each="gpus"), store=tmp_path / "store")
    assert [trial.metrics["on_card"] for trial in result.trials] == [1] * 3


def test_a_trial_on_two_devices_continues_exactly(tmp_path):
    """With NCCL on two cards, or gloo on one."""
    check_a_continued_trial(tmp_path, "ddp", ["cuda:0", f"cuda:{min(torch.cuda.device_count() - 1, 1)}"])
