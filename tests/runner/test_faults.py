"""Trials, workers and drivers that die or hang, each with real processes."""

import ctypes
import errno
import os
import resource
import signal
import time
from collections import Counter

import pytest

import tuner
from tests.runner.support import (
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
from tuner.errors import StoreError, TunerError
from tuner.runner.workers import logs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
X = {"x": tuner.Float(0, 1)}


def test_each_crash_fails_its_trial_alone_and_its_process_is_not_used_again(tmp_path):
    notes = tmp_path / "notes"
    causes = {
        "segfault": "SIGSEGV",
        "exit": "exited with status 7",
        "killed": "out of memory",
        "hang": "limit of 3 s",
        "cuda": "CUDA error",
    }

    @tuner.tune(space={"fault": tuner.Choice([*causes, "none", "raise"])}, minimize="loss")
    def train(fault):
        jot(notes, fault=fault, pid=os.getpid(), child=start_sleeper())
        print("last words of", fault)
        match fault:
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(7)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                hang_in_native_code()
            case "cuda":
                raise RuntimeError("CUDA error: device-side assert triggered")
            case "raise":
                raise KeyError
        return 1.0

    result = train.run(timeout=3, store=tmp_path / "store")
    errors = {trial.params["fault"]: trial.error for trial in result.trials}
    assert result.best.params == {"fault": "none"}
    for fault, cause in causes.items():
        assert cause in errors[fault]
        assert fault == "cuda" or f"last words of {fault}" in errors[fault]
    assert "test_faults.py" in errors["segfault"]  # the Python stack
    runs = jotted(notes)
    for run, following in zip(runs, runs[1:]):  # noqa: RUF007
        assert (run["pid"] != following["pid"]) == (run["fault"] in causes)
    wait_for(lambda: not any(alive(run["pid"]) or alive(run["child"]) for run in runs))


def test_a_job_is_not_blamed_for_a_sigterm_from_outside_and_a_killed_reaper_leaves_nothing(tmp_path):
    notes = tmp_path / "notes"

    @tuner.tune(space={"fault": tuner.Choice(["term once", "term always", "reaper"])}, minimize="loss")
    def train(fault):
        jot(notes, fault=fault, pid=os.getpid())
        if fault == "term once" and not first_to_claim(tmp_path / "once"):
            return 1.0
        os.kill(os.getppid(), signal.SIGKILL if fault == "reaper" else signal.SIGTERM)
        hang_in_native_code()

    result = train.run(store=tmp_path / "store")
    causes = {trial.params["fault"]: trial.error and trial.error.partition(":")[0] for trial in result.trials}
    assert causes == {"term once": None, "term always": "Lost", "reaper": "Crash"}
    assert Counter(note["fault"] for note in jotted(notes)) == {"term once": 2, "term always": 2, "reaper": 1}
    wait_for(lambda: not any(alive(note["pid"]) for note in jotted(notes)))


def test_the_time_limit_ends_a_hanging_trial(tmp_path):
    notes = tmp_path / "notes"

    @tuner.tune(space=X, minimize="loss")
    def train(x):
        if jotted(notes):
            jot(notes, pid=start_sleeper())
            hang_in_native_code()
        jot(notes, pid=os.getpid())
        return x

    def one_second_left(status):  # however long the worker took to start
        status.clock.limit = status.seconds + 1

    began = time.monotonic()
    result = train.run(time=500, store=tmp_path / "store", callbacks=[one_second_left])
    assert time.monotonic() - began < 120
    assert [trial.state for trial in result.trials] == ["complete"]
    assert jotted(notes)[1:]
    wait_for(lambda: not any(alive(note["pid"]) for note in jotted(notes)))


def test_a_worker_that_cannot_load_the_function_says_why(tmp_path):
    class Fragile:
        def __reduce__(self):
            return open, (str(tmp_path / "absent.npy"),)

    data = Fragile()
    with pytest.raises(TunerError, match=r"(?s)could not start.*absent\.npy"):
        tuner.tune(space=X, minimize="loss")(lambda x: data).run(trials=3, store=tmp_path / "store")


def test_a_full_disk_stops_the_run_and_blames_no_trial(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(trial, x):
        if trial.number == 2:
            (trial.checkpoint_dir / "model").write_bytes(bytes(3_000_000))
        return x

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, before[1]))
    try:
        with pytest.raises(StoreError, match=r"too large.*intact"):
            train.run(trials=5, store=tmp_path / "store", progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [trial.state for trial in train.run(trials=5, store=tmp_path / "store").trials] == ["complete"] * 5


def test_another_full_disk_fails_only_its_trial(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(trial, x):
        if trial.number == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))  # as from /dev/shm, with no file's name
        return x

    result = train.run(trials=4, store=tmp_path)
    assert [trial.state for trial in result.trials] == ["complete", "complete", "failed", "complete"]
    assert "1 failed with: OSError" in str(result)


SEARCH = """
    import os, sys, time, tuner
    from tests.runner.support import hang_in_native_code, jot, jotted, start_sleeper

    epochs = tuner.Fidelity(1, 9, resumable=True)

    @tuner.tune(space={"x": tuner.Float(0, 1)}, fidelity={"epochs": epochs}, minimize="y", repeats=False)
    def train(trial, x, epochs):
        if sys.argv[1] == "hang" and trial.number >= 10:
            jot("hanging", pids=[os.getpid(), os.getppid(), start_sleeper()])
            hang_in_native_code()
        file = trial.checkpoint_dir / "step"
        assert not trial.start or file.read_text() == str(trial.start)
        for step in range(trial.start + 1, epochs + 1):
            jot("steps", x=x, step=step)
            file.write_text(str(step))
            trial.report(step, y=x + 1 / step)

    if __name__ == "__main__":
        train.run(trials=20, workers=int(sys.argv[2]), store="store", seed=0)
"""


@pytest.mark.parametrize(
    ("how", "workers", "status"), [("SIGINT", 2, -signal.SIGINT), ("SIGTERM", 1, 143), ("SIGKILL", 4, -9)]
)
def test_a_stopped_driver_leaves_no_process_and_a_resume_repeats_nothing(tmp_path, how, workers, status):
    as_in_a_terminal = "    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    driver = launch(tmp_path, as_in_a_terminal + SEARCH, "hang", workers)
    try:
        wait_for(lambda: len(jotted(tmp_path / "hanging")) == workers)
        driver.send_signal(getattr(signal, how))
        output = output_of(driver, status)
    finally:
        driver.kill()
    assert how == "SIGKILL" or "run again to resume" in output
    wait_for(lambda: not any(alive(pid) for note in jotted(tmp_path / "hanging") for pid in note["pids"]))
    finished = {note["x"] for note in jotted(tmp_path / "steps")}
    assert finished == {trial.params["x"] for trial in tuner.load(tmp_path / "store").trials}

    output_of(launch(tmp_path, SEARCH, "go", 1))
    result = tuner.load(tmp_path / "store")
    assert len(result.trials) == 20
    assert not [trial.error for trial in result.trials if trial.error]
    assert result.best.fidelity == {"epochs": 9}
    assert max(Counter((note["x"], note["step"]) for note in jotted(tmp_path / "steps")).values()) == 1


def test_a_killed_job_continues_from_its_last_whole_checkpoint(tmp_path):
    script = """
        import os, signal, sys, time, tuner
        from tests.runner.support import first_to_claim, jot, wait_for

        @tuner.tune(space={"x": tuner.Choice([1])}, fidelity={"n": tuner.Fidelity(9, 9, resumable=True)}, minimize="y")
        def train(trial, x, n):
            file = trial.checkpoint_dir / "step"
            jot("starts", start=trial.start, found=file.read_text() if trial.start else None)
            for step in range(trial.start + 1, n + 1):
                if step == 4:
                    time.sleep(tuner.runner.checkpoints.saver.LEAST_INTERVAL)
                if step == 5 and first_to_claim("killed"):
                    file.write_text("half-writ")
                    wait_for(lambda: '"step": 4' in "".join(map(Path.read_text, Path().glob("store/check*/*/*.json"))))
                    os.kill(int(os.environ["DRIVER"]), signal.SIGKILL)
                    time.sleep(600)
                file.write_text(str(step))
                trial.report(step, y=1 / step)

        from pathlib import Path
        os.environ["DRIVER"] = str(os.getpid())
        print(train.run(store="store").best.metrics)
    """
    output_of(launch(tmp_path, script), -signal.SIGKILL)
    assert str({"y": 1 / 9}) in output_of(launch(tmp_path, script))
    assert jotted(tmp_path / "starts") == [{"start": 0, "found": None}, {"start": 4, "found": "4"}]


def test_a_job_whose_last_checkpoint_was_stored_but_not_its_result_is_not_run_again(tmp_path, monkeypatch):
    @tuner.tune(space={"x": tuner.Choice([1])}, fidelity={"n": tuner.Fidelity(1, 9, resumable=True)}, minimize="y")
    def train(trial, x, n):
        for step in range(trial.start + 1, n + 1):
            jot(tmp_path / "steps", step=step)
            (trial.checkpoint_dir / "model").touch()
            trial.report(step, y=1 / step)
        return {"y": -step}

    def fail(*_, **__):
        raise StoreError("the power went")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="power"):
        patch.setattr(tuner.Study, "tell", fail)
        train.run(store=tmp_path / "store")
    assert train.run(store=tmp_path / "store").best.metrics == {"y": -9}
    assert [note["step"] for note in jotted(tmp_path / "steps")] == list(range(1, 10))


def test_a_long_log_keeps_its_start_and_its_end_and_never_grows_far(tmp_path):
    @tuner.tune(space=X, minimize="loss")
    def train(x):
        print("first λ")
        os.write(1, b"x" * 5 * logs.KEPT_BYTES)
        wait_for(lambda: os.fstat(1).st_size < 3 * logs.KEPT_BYTES, "the log to be cut")
        print("y" * logs.KEPT_BYTES, "last")
        return x

    (trial,) = train.run(trials=1, store=tmp_path).trials
    text = (tmp_path / trial.info["log"]).read_text(encoding="utf-8")
    assert trial.state == "complete" and text.startswith("first λ") and text.endswith("last\n")
    assert len(text) < 2 * logs.KEPT_BYTES + 100 and text.count("left out") == 1


def test_the_end_of_a_pool_is_not_taken_for_preemption_and_its_initializer_holds(tmp_path):
    source = """
        import multiprocessing, signal, sys, tuner
        VALUE = 0

        def set_up(value):
            global VALUE
            VALUE = value
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())

        def read():
            return VALUE

        @tuner.tune(space={"method": tuner.Choice(["fork", "spawn", "forkserver"])}, minimize="value")
        def train(method):
            with multiprocessing.get_context(method).Pool(1, set_up, [7]) as pool:
                return pool.apply(read)

        print("values:", [trial.metrics for trial in train.run(store="store").trials])
    """
    assert f"values: {[{'value': 7}] * 3}" in output_of(launch(tmp_path, source))
