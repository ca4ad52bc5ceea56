"""Throughput, worker use and store size: python -m benchmarks.scale [throughput] [workers] [store] [memory] [live]"""

import argparse
import gc
import heapq
import itertools
import math
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import tuner
from tuner.runner import clock, drive
from tuner.runner.messages import Ended, JobSpec, Ready
from tuner.runner.workers.pool import Emit
from tuner.runner.workers.pools import WorkerPools

SPACE = {f"x{i}": tuner.Float(0, 1) for i in range(6)}
JOB_SECONDS = 10.0


def loss(**params: float) -> float:
    return sum((x - 0.3) ** 2 + 0.1 * math.sin(9 * x) for x in params.values())


def by_ask_and_tell(folder: Path, trials: int) -> None:
    with tuner.Study(SPACE, minimize="loss", method="random", store=folder) as study:
        for _ in range(trials):
            job = study.ask()
            study.tell(job, loss(**job.params))


def by_decorator(folder: Path, trials: int) -> None:
    tuner.tune(SPACE, minimize="loss")(loss).run(
        trials=trials, workers=2, method="random", store=folder, progress=False
    )


def by_decorator_with_data(folder: Path, trials: int) -> None:
    data = np.ones(500_000_000 // 8)
    tuner.tune(SPACE, minimize="loss")(lambda **params: loss(**params) * data[:1000].mean()).run(
        trials=trials, workers=2, method="random", store=folder, progress=False
    )


def by_optuna(folder: Path, trials: int) -> None:
    storage = JournalStorage(JournalFileBackend(str(folder / "journal")))
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
    study.optimize(lambda trial: loss(**{name: trial.suggest_float(name, 0, 1) for name in SPACE}), trials)


def throughput(trials: int = 2000, rounds: int = 3) -> None:
    ways = {"Optuna, journal": by_optuna, "ask and tell": by_ask_and_tell, "decorator, 2 workers": by_decorator}
    ways["the same, 500 MB captured"] = by_decorator_with_data
    rates: dict[str, list[np.ndarray]] = {name: [] for name in ways}
    for _, (name, way) in itertools.product(range(rounds), ways.items()):
        with tempfile.TemporaryDirectory() as folder:
            began = wall_and_cpu()
            way(Path(folder), trials)
            rates[name].append(trials / (wall_and_cpu() - began))
    print(f"Durable trials a second, start-up included; median of {rounds} rounds of {trials}")
    for name, values in rates.items():
        rate, ratio = np.median(values, 0), np.median(np.divide(values, rates["Optuna, journal"]), 0)
        print(f"  {name:26} wall {rate[0]:5.0f}, {ratio[0]:.1f}x; CPU {rate[1]:5.0f}, {ratio[1]:.1f}x")


def wall_and_cpu() -> np.ndarray:
    return np.array([time.perf_counter(), sum(os.times()[:4])])  # with the workers' CPU time


class Simulation:
    """Workers whose jobs take no real time. The clock is the driver's CPU time, plus the waits that are skipped."""

    def __init__(self, size: int) -> None:
        self.size, self._skipped = size, 0.0
        self.spans: list[tuple[float, float]] = []
        self._ending: list[tuple[float, int, Simulated, Ended]] = []
        self._rng = np.random.default_rng(0)

    def monotonic(self) -> float:
        return time.thread_time() + self._skipped

    def open(self, parcel: object, scratch: Path, emit: Emit) -> None:
        self._emit = emit
        for number in range(self.size):
            emit(Simulated(str(number), self), Ready())

    def stop(self) -> None:
        pass

    join = stop

    def start(self, worker: "Simulated", order: JobSpec) -> None:
        now, seconds = self.monotonic(), JOB_SECONDS * self._rng.uniform(0.5, 1.5)
        ended = Ended({"loss": loss(**pickle.loads(order.params))}, complete=True, seconds=seconds)
        heapq.heappush(self._ending, (now + seconds, order.number, worker, ended))
        self.spans.append((now, now + seconds))

    def let_pass(self, wait: float) -> None:
        if self._ending:
            self._skipped += min(wait, max(0.0, self._ending[0][0] - self.monotonic()))
        else:
            self._skipped += wait
        while self._ending and self._ending[0][0] <= self.monotonic():
            self._emit(*heapq.heappop(self._ending)[2:])


@dataclass(eq=False)
class Simulated:
    name: str
    simulation: Simulation
    host = device = "simulated"

    def start(self, order: JobSpec) -> None:
        self.simulation.start(self, order)


def worker_use(size: int, seconds: float, method: str = "auto") -> tuple[float, int]:
    """The share of workers' time that is spent on jobs, and how many jobs there were."""
    simulation, take = Simulation(size), WorkerPools.take

    def take_simulated(pools: WorkerPools, wait: float = 0.0) -> object:
        simulation.let_pass(0.0)
        return take(pools) or simulation.let_pass(wait) or take(pools)

    with (
        tempfile.TemporaryDirectory() as folder,
        tuner.Study(SPACE, minimize="loss", method=method, seed=0, store=folder) as study,
        mock.patch.object(clock, "time", simulation),
        mock.patch.object(WorkerPools, "take", take_simulated),
    ):
        began = simulation.monotonic()

        def long_enough(_: object) -> bool:  # in place of time=, whose last seconds are idle by design
            return simulation.monotonic() > began + seconds

        drive(study, {"train": loss}, workers=simulation, progress=False, callbacks=[long_enough])
    starts, ends = np.minimum(np.array(simulation.spans) - began, seconds).T
    return (ends - starts).sum() / (size * seconds), len(starts)


def workers() -> None:
    print(f"Worker use on jobs of {JOB_SECONDS:g} s (5 to 15), from the start of a search")
    for size, seconds in ((8, 300), (64, 300), (256, 60), (1024, 60)):
        use, jobs = worker_use(size, seconds)
        print(f"  {size:5} workers, {seconds} s, {jobs:5} jobs: {use:.1%}", flush=True)


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """CPU seconds, then in a second pass the peak of memory in MB."""
    began = time.process_time()
    work()
    seconds = time.process_time() - began
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def memory(trials: int = 4000) -> None:
    """What the process gains over the second half of a search: the history alone, and then with the driver."""
    held: list[int] = []

    def note(finished: int) -> None:
        if finished in (trials // 2, trials):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    with tempfile.TemporaryDirectory() as folder:
        with tuner.Study(SPACE, minimize="loss", method="random", store=Path(folder, "told")) as study:
            for finished in range(1, trials + 1):
                job = study.ask()
                study.tell(job, loss(**job.params), info={"worker": "0 (cpu)"})
                note(finished)
        with tuner.Study(SPACE, minimize="loss", method="random", store=Path(folder, "driven")) as study:
            drive(study, {"train": loss}, trials=trials, progress=False, callbacks=[lambda s: note(s.finished)])
    tracemalloc.stop()
    alone, driven = np.diff(held)[::2] / (trials / 2)
    print(f"Bytes gained a trial: {alone:.0f} by the history alone, {driven:.0f} with the driver")


def store() -> None:
    print("Opening a store: CPU seconds and peak MB")
    with tempfile.TemporaryDirectory() as name:
        folder, filled = Path(name), 0
        for trials in (1_000, 10_000, 100_000):
            by_ask_and_tell(folder, trials - filled)
            filled, size = trials, sum(path.stat().st_size for path in folder.iterdir()) / 1e6
            loading = measured(lambda: tuner.load(folder))
            resuming = measured(lambda: tuner.Study(SPACE, minimize="loss", store=folder).close())
            figures = "load {:.2f} s, {:.1f} MB; resume {:.2f} s, {:.1f} MB".format(*loading, *resuming)
            print(f"  {trials:7} trials, {size:5.1f} MB on disk: {figures}", flush=True)


def live(trials: int = 10_000, more: int = 3000) -> None:
    """An update of the served page, and what a reader who asks for one every second costs a search."""
    with tempfile.TemporaryDirectory() as name:
        by_ask_and_tell(folder := Path(name), trials)
        command = [sys.executable, "-m", "tuner", "report", name, "--serve"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            url, over = server.stdout.readline().strip(), threading.Event()

            def fetch() -> float:
                began = time.perf_counter()
                urllib.request.urlopen(url).read()
                return time.perf_counter() - began

            def follow() -> None:
                while not over.wait(1):
                    fetch()

            first, updates, rates = fetch(), [], {False: [], True: []}
            for _ in range(5):
                by_ask_and_tell(folder, 10)
                time.sleep(2 * max([first, *updates][-1], 1))
                updates.append(fetch())
            for watched in (False, True, True, False):
                over.clear()
                (reader := threading.Thread(target=follow if watched else None)).start()
                with tuner.Study(SPACE, minimize="loss", method="random", store=folder) as study:
                    began = time.perf_counter()
                    for _ in range(more):
                        study.tell(job := study.ask(), loss(**job.params))
                    rates[watched].append(more / (time.perf_counter() - began))
                over.set()
                reader.join()
            server.terminate()
    print(f"At {trials:,} trials the first page takes {first:.2f} s, and an update {np.median(updates):.2f} s")
    print(f"Trials a second: {np.mean(rates[False]):.0f} unwatched, {np.mean(rates[True]):.0f} watched")


def main() -> None:
    parts = {"throughput": throughput, "workers": workers, "store": store, "memory": memory, "live": live}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
