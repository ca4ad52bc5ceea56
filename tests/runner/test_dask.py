"""A real Dask cluster on loopback, whose workers are processes with folders of their own."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from distributed import Client, LocalCluster

import tuner
from integrations.dask import Workers
from tests.runner.support import (
    ROOT,
    alive,
    first_to_claim,
    hang_in_native_code,
    jot,
    jotted,
    launch,
    output_of,
    start_sleeper,
    wait_for,
)
from tuner.errors import TunerError
from tuner.runner.checkpoints.saver import LEAST_INTERVAL

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
X = {"x": tuner.Float(0, 1)}
WORKER = """
import asyncio, sys, distributed
async def main():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], name=sys.argv[2], nthreads=1, local_directory=".", **loopback) as worker:
        await worker.finished()
asyncio.run(main())
"""


class Cluster:
    def __init__(self, client, folder):
        self.client, self.folder, self.processes = client, folder, {}

    def add(self, name):
        (self.folder / name).mkdir()
        command = [sys.executable, "-c", WORKER, self.client.scheduler.address, name]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "MACHINE": name}
        self.processes[name] = subprocess.Popen(command, cwd=self.folder / name, env=environment)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, processes=False, **loopback) as scheduler, Client(scheduler) as client:
        cluster = Cluster(client, tmp_path_factory.mktemp("machines"))
        try:
            cluster.add("a")
            cluster.add("b")
            client.wait_for_workers(2, timeout=300)
            yield cluster
        finally:
            for process in cluster.processes.values():
                process.kill()
                process.wait()


class Data:
    def __init__(self, notes):
        self.notes = notes

    def __setstate__(self, state):
        jot(state["notes"], machine=os.environ["MACHINE"])


def test_tasks_run_where_they_are_sent_and_checkpoints_and_logs_come_back(cluster, tmp_path):
    data, notes, store = Data(tmp_path / "shipped"), tmp_path / "notes", tmp_path / "store"

    @tuner.tune(
        space=X,
        fidelity={"epochs": tuner.Fidelity(1, 9, resumable=True)},
        minimize="loss",
        constraints={"ms": tuner.AtMost(1e6)},
    )
    def train(trial, x, epochs):
        jot(notes, task="train", machine=os.environ["MACHINE"])
        print("a line for the log", data and "")
        file = trial.checkpoint_dir / "step"
        assert not file.is_relative_to(store)
        assert not trial.start or file.read_text() == f"{x} {trial.start}"
        for step in range(trial.start + 1, epochs + 1):
            file.write_text(f"{x} {step}")
            trial.report(step, loss=x + 1 / step)

    @train.measure("ms")
    def latency(x):
        jot(notes, task="measure", machine=os.environ["MACHINE"])
        return tuner.latency_ms(abs, x, seconds=0.01)

    workers = {"train": Workers(cluster.client, only="a"), "measure": Workers(cluster.client, only="b")}
    result = train.run(trials=8, workers=workers, store=store, seed=0)
    assert [trial.error for trial in result.trials] == [None] * 8
    assert {(note["task"], note["machine"]) for note in jotted(notes)} == {("train", "a"), ("measure", "b")}
    assert sorted(note["machine"] for note in jotted(tmp_path / "shipped")) == ["a", "b"]
    assert (result.checkpoint() / "step").read_text() == f"{result.best.params['x']} 9"
    assert "a line for the log" in (store / result.best.info["log"]).read_text()
    wait_for(lambda: not list(cluster.folder.rglob("tuner-*")))


def test_a_hang_and_a_crash_cost_no_dask_worker(cluster, tmp_path):
    @tuner.tune(space={"fault": tuner.Choice(["hang", "crash", "none"])}, minimize="loss")
    def train(fault):
        return hang_in_native_code() if fault == "hang" else os._exit(3) if fault == "crash" else 1.0

    result = train.run(workers=Workers(cluster.client), timeout=3, store=tmp_path)
    causes = {trial.params["fault"]: trial.error and trial.error.partition(":")[0] for trial in result.trials}
    assert causes == {"hang": "Timeout", "crash": "Crash", "none": None}
    assert [cluster.processes[name].poll() for name in "ab"] == [None, None]


def test_a_request_that_cannot_be_met_is_named(cluster, tmp_path):
    train = tuner.tune(space=X, minimize="loss")(lambda x: x)
    with pytest.raises(ValueError, match=r"names none of the Dask workers \['a', 'b'\]"):
        train.run(trials=1, workers=Workers(cluster.client, only="z"), store=tmp_path)
    with pytest.raises(TunerError, match="the device 'tpu'"):
        train.run(trials=1, workers=Workers(cluster.client, ["tpu"]), store=tmp_path)


def test_a_late_result_from_a_worker_that_was_cut_off_does_no_harm(cluster, tmp_path):
    notes, pids = tmp_path / "notes", {name: process.pid for name, process in cluster.processes.items()}

    @tuner.tune(space={"x": tuner.Choice([1, 2])}, minimize="loss")
    def train(x):
        if x == 1 and first_to_claim(tmp_path / "cut"):
            jot(notes, pid=(pid := pids[os.environ["MACHINE"]]), trial=os.getpid())
            os.kill(pid, signal.SIGSTOP)
            return -100.0
        return x

    def reconnect_once_the_job_is_redone(status):
        if status.last.params == {"x": 1}:
            os.kill(jotted(notes)[0]["pid"], signal.SIGCONT)
            wait_for(lambda: not alive(jotted(notes)[0]["trial"]))

    try:
        workers = Workers(cluster.client, patience=5)
        result = train.run(workers=workers, store=tmp_path / "store", callbacks=[reconnect_once_the_job_is_redone])
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGCONT)
    assert sorted(trial.metrics["loss"] for trial in result.trials) == [1, 2]


def test_trials_end_when_the_driver_is_killed(cluster, tmp_path):
    script = """
        import os, sys, distributed, tuner
        from integrations.dask import Workers
        from tests.runner.support import hang_in_native_code, jot, start_sleeper

        notes = os.path.abspath("notes")

        @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="y")
        def train(x):
            jot(notes, pids=[os.getpid(), start_sleeper()])
            hang_in_native_code()

        train.run(trials=1, store="store", workers=Workers(distributed.Client(sys.argv[1]), only="a"))
    """
    with launch(tmp_path, script, cluster.client.scheduler.address) as driver:
        try:
            (note,) = wait_for(lambda: jotted(tmp_path / "notes"))
        finally:
            driver.kill()
    wait_for(lambda: not any(map(alive, note["pids"])))


def test_a_job_outlives_its_machine_and_continues_on_one_that_joins(cluster, tmp_path):
    notes, store = tmp_path / "notes", tmp_path / "store"

    @tuner.tune(space={"x": tuner.Choice([1])}, fidelity={"n": tuner.Fidelity(9, 9, resumable=True)}, minimize="y")
    def train(trial, x, n):
        machine, file = os.environ["MACHINE"], trial.checkpoint_dir / "step"
        jot(notes, machine=machine, found=trial.start and file.read_text(), pids=[os.getpid(), start_sleeper()])
        for step in range(trial.start + 1, n + 1):
            if machine == "b" and step >= 4:
                time.sleep(LEAST_INTERVAL if step == 4 else 600)
            file.write_text(str(step))
            trial.report(step, y=1 / step)

    def replace_the_machine():
        wait_for(lambda: '"step": 4' in "".join(path.read_text() for path in store.glob("checkpoints/*/*.json")))
        cluster.processes["b"].kill()
        cluster.add("c")

    threading.Thread(target=replace_the_machine, daemon=True).start()
    result = train.run(workers=Workers(cluster.client, only=["b", "c"]), store=store, time=300)
    assert result.best.metrics == {"y": 1 / 9}
    assert [(note["machine"], note["found"]) for note in jotted(notes)] == [("b", 0), ("c", "4")]
    wait_for(lambda: not any(alive(pid) for note in jotted(notes) for pid in note["pids"]))


def test_under_a_nanny_a_trial_has_its_workers_threads(tmp_path):
    source = """
        import os, tuner
        from distributed import Client, LocalCluster
        from integrations.dask import Workers

        @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="threads")
        def train(x):
            return {"threads": int(os.environ["OMP_NUM_THREADS"]), "trims": "MALLOC_TRIM_THRESHOLD_" in os.environ}

        if __name__ == "__main__":
            loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
            with LocalCluster(n_workers=1, threads_per_worker=8, host="127.0.0.1", **loopback) as cluster:
                with Client(cluster) as client:
                    print("remote:", train.run(trials=1, workers=Workers(client)).best.metrics)
                print("local:", bool(train.run(trials=1).best.metrics["trims"]))
    """
    output = output_of(launch(tmp_path, source))
    assert "remote: {'threads': 8" in output and "local: False" in output


def test_the_tasks_of_a_job_array_join_a_search_and_end_with_it(tmp_path):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

    def start(*command, **variables):
        return subprocess.Popen(
            command, env=os.environ | {"PYTHONPATH": str(ROOT), "PATH": path} | variables, **options
        )

    processes = [start(sys.executable, ROOT / "examples/job_array.py", "--trials", "3")]
    try:
        wait_for((tmp_path / "runs/array").exists)
        processes.append(start("bash", ROOT / "examples/job_array.sbatch", "scheduler.json", SLURM_ARRAY_TASK_ID="5"))
        driver, _ = map(output_of, processes)
        assert "3 trials" in driver
    finally:
        for process in processes:
            process.kill()
    assert {trial.info["worker"] for trial in tuner.load(tmp_path / "runs/array").trials} == {"task-5/0 (cpu)"}


def test_a_dask_worker_runs_a_trial_on_two_devices(cluster, tmp_path):
    train = tuner.tune(space=X, minimize="size")(lambda trial, x: trial.world_size)
    result = train.run(trials=1, workers=Workers(cluster.client, 2, only="a"), devices_per_trial=2, store=tmp_path)
    assert result.best.metrics == {"size": 2}
