"""The same faults put to this tuner and to Optuna: python -m benchmarks.faults [--kills 200]

Each search runs in a forked process of its own, with default settings and a store on disk (for Optuna, its journal).
POSIX only. The seconds are wall time, so run it on a quiet machine.
"""

import argparse
import contextlib
import ctypes
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import optuna
import psutil
from optuna.storages.journal import JournalFileBackend, JournalStorage

import tuner
from tuner.runner import tune

TRIALS, FAULTY = 8, 3  # the search's length, and the trial that meets the fault
GIVE_UP = 12.0  # seconds after which something counts as never happening
LIMIT = 3.0  # for timeout= and time=
SPACE = {"x": tuner.Float(0, 1)}


def hang(folder: Path) -> None:
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    for pid in (child.pid, os.getpid()):
        (folder / f"pid-{pid}").touch()
    while True:
        ctypes.CDLL(None).sleep(600)


def strike(fault: str, number: int, folder: Path) -> None:
    if number != FAULTY or (folder / "struck").exists():
        return
    (folder / "struck").touch()
    faults: dict[str, Callable[[], object]] = {
        "exception": lambda: 1 / 0,
        "segfault": lambda: ctypes.string_at(0),
        "os._exit": lambda: os._exit(1),
        "out-of-memory kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "hang": lambda: hang(folder),
    }
    faults[fault]()


class Ours:
    name = "posterior-tuner"

    def search(self, folder: Path, fault: str, workers: int = 1, **limits: float) -> None:
        train = tune(SPACE, minimize="y")(lambda trial, x: strike(fault, trial.number, folder) or x)
        train.run(trials=TRIALS, workers=workers, store=folder / "store", progress=False, **limits)

    def states(self, folder: Path) -> list[str]:
        return [trial.state for trial in tuner.load(folder / "store").trials]

    def churn(self, folder: Path, told: Callable[[], object]) -> None:
        study = tuner.Study(SPACE, minimize="y", method="random", store=folder / "store")
        while True:
            study.tell(study.ask(), 1.0)
            told()


class Optuna:
    name = "Optuna"

    def study(self, folder: Path) -> optuna.Study:
        storage = JournalStorage(JournalFileBackend(str(folder / "journal")))
        sampler = optuna.samplers.RandomSampler()
        return optuna.create_study(study_name="s", storage=storage, sampler=sampler, load_if_exists=True)

    def search(self, folder: Path, fault: str, workers: int = 1, **limits: float) -> None:
        def objective(trial: optuna.Trial) -> float:
            return strike(fault, trial.number, folder) or trial.suggest_float("x", 0, 1)

        study = self.study(folder)  # it has no limit for one trial
        study.optimize(objective, TRIALS - len(study.trials), timeout=limits.get("time"), n_jobs=workers)

    def states(self, folder: Path) -> list[str]:
        storage = JournalStorage(JournalFileBackend(str(folder / "journal")))  # only read, which needs no lock
        names = {"COMPLETE": "complete", "FAIL": "failed", "RUNNING": "left running"}
        return [names[trial.state.name] for trial in optuna.load_study(study_name="s", storage=storage).trials]

    def churn(self, folder: Path, told: Callable[[], object]) -> None:
        study = self.study(folder)
        while True:
            trial = study.ask()
            study.tell(trial, trial.suggest_float("x", 0, 1))
            told()


Tool = Ours | Optuna


def fork(work: Callable[[], object], folder: Path) -> psutil.Process:
    if pid := os.fork():
        return psutil.Process(pid)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        work()
    except Exception as error:
        (folder / "error").write_text(f"{type(error).__name__}: {error}".replace(str(folder), ""))
    finally:
        os._exit(0)


def seconds_until(condition: Callable[[], object]) -> float | None:
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > GIVE_UP:
            return None
        time.sleep(0.005)
    return time.monotonic() - began


def is_dead(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def end(*processes: psutil.Process) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=0.5)


def hanging(folder: Path) -> list[psutil.Process]:
    seconds_until(lambda: len(list(folder.glob("pid-*"))) == 2)
    return [psutil.Process(int(path.name[4:])) for path in folder.glob("pid-*")]


def tally(states: list[str]) -> str:
    return ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))


def after(seconds: float | None) -> str:
    return f"never (waited {GIVE_UP:g} s)" if seconds is None else f"{seconds:.1f} s"


def trial_fault(tool: Tool, folder: Path, fault: str) -> str:
    search = fork(lambda: tool.search(folder, fault), folder)
    search.wait()
    states = tool.states(folder)
    return f"{'goes on' if len(states) == TRIALS else 'run lost'}: {tally(states)}"


def hang_past(tool: Tool, folder: Path, limit: str) -> str:
    began = time.monotonic()
    search = fork(lambda: tool.search(folder, "hang", **{limit: LIMIT}), folder)
    stuck = hanging(folder)
    over = seconds_until(lambda: is_dead(search))
    took = None if over is None else time.monotonic() - began
    left = sum(not is_dead(process) for process in stuck)
    end(search, *stuck)
    return f"run ends: {after(took)}, {left} processes left: {tally(tool.states(folder))}"


def signalled(tool: Tool, folder: Path, number: int) -> str:
    search = fork(lambda: tool.search(folder, "hang", workers=2), folder)
    stuck = hanging(folder)
    (os.killpg if number == signal.SIGINT else os.kill)(search.pid, number)  # a terminal signals the whole group
    clear = seconds_until(lambda: all(map(is_dead, [search, *stuck])))
    end(search, *stuck)
    resumed = fork(lambda: tool.search(folder, "hang"), folder)
    seconds_until(lambda: is_dead(resumed))
    end(resumed)
    return f"processes end: {after(clear)}; resumed to {tally(tool.states(folder))}"


def full_disk(tool: Tool, folder: Path) -> str:
    """A limit on the size of files stands in for it. Afterwards there is room again, and the search resumes."""

    def until_full() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        tool.churn(folder, lambda: None)

    fork(until_full, folder).wait()
    message = (folder / "error").read_text().partition(":")[0]
    before = tool.states(folder).count("complete")
    told = churn_then_kill(tool, folder, lambda: time.sleep(0.3), first_result=True)
    try:
        resumes = told and tool.states(folder).count("complete") >= before + told
    except Exception as error:
        return f"{message}; after a resume the store does not open ({type(error).__name__})"
    return f"{message}; {'resumes' if resumes else f'a resume stores nothing in {GIVE_UP:g} s'}"


def churn_then_kill(tool: Tool, folder: Path, wait: Callable[[], object], first_result: bool) -> int:
    """How many results the search had been told were stored, when it was killed."""
    receipts = folder / "receipts"
    with open(receipts, "wb", buffering=0) as file:
        search = fork(lambda: tool.churn(folder, lambda: file.write(b".")), folder)
    if first_result:
        seconds_until(lambda: receipts.stat().st_size or is_dead(search))
    wait()
    end(search)
    return receipts.stat().st_size


def random_kills(tool: Tool, folder: Path, kills: int) -> str:
    """Ten kills to a store, each during writing; the first of a store may also fall in its making."""
    rng, broken, locked, stored = random.Random(0), 0, 0, 0
    for kill in range(kills):
        place = folder / str(kill // 10)
        place.mkdir(exist_ok=True)
        stored *= kill % 10 > 0
        stored += churn_then_kill(tool, place, lambda: time.sleep(rng.uniform(0, 0.03)), first_result=kill % 10 > 0)
        if (lock := place / "journal.lock").is_symlink():  # the next writer would wait out its 30 s of grace
            locked += 1
            lock.unlink()
        try:
            broken += bool(stored) and tool.states(place).count("complete") < stored
        except Exception:
            broken += 1
    return f"{broken} lost a result or would not open; {locked} left a stale lock"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills = parser.parse_args().kills
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    tuner.Study(SPACE, minimize="y").ask()  # imports happen once, here, and not in each fork
    rows: list[tuple[str, Callable[..., str], tuple[object, ...]]] = [
        *((fault, trial_fault, (fault,)) for fault in ("exception", "segfault", "os._exit", "out-of-memory kill")),
        (f"hang, {LIMIT:g} s for a trial", hang_past, ("timeout",)),
        (f"hang, {LIMIT:g} s for the run", hang_past, ("time",)),
        ("Ctrl-C, 2 workers, one hanging", signalled, (signal.SIGINT,)),
        ("SIGTERM, the same", signalled, (signal.SIGTERM,)),
        ("kill -9, the same", signalled, (signal.SIGKILL,)),
        ("full disk", full_disk, ()),
        (f"{kills} random kills", random_kills, (kills,)),
    ]
    tools = (Ours(), Optuna())
    print(f"| Fault | {' | '.join(tool.name for tool in tools)} |\n|---|---|---|", flush=True)
    for label, scenario, arguments in rows:
        cells = []
        for tool in tools:
            with tempfile.TemporaryDirectory() as folder:
                cells.append(scenario(tool, Path(folder), *arguments))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
