"""`nas.search`: from a data set to a trained network."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import StoreError
from tuner.runner.clock import Clock, Duration, parse_duration

if TYPE_CHECKING:
    from nas.searching.result import SearchResult
    from tuner.methods import Method
    from tuner.runner.driver.loop import Callback
    from tuner.runner.workers.pools import WorkerPools, WorkersArgument

_STARTS = 4  # starting networks that are tried before any method chooses; the others remain candidates


def search(
    data: Any,
    *,
    time: Duration = None,
    trials: int | None = None,
    max_latency_ms: float | None = None,
    max_parameters: float | None = None,
    max_flops: float | None = None,
    latency_batch_size: int = 1,
    latency_device: str | None = None,
    method: str | Method = "auto",
    epochs: int | None = None,
    workers: WorkersArgument = None,
    store: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    timeout: Duration = None,
    progress: bool | str = True,
    callbacks: Iterable[Callback] | Callback = (),
    **data_options: Any,
) -> SearchResult:
    """Search for a CNN or an MLP that suits a data set, and train the winner.

    Args:
        data: A path, a pair of arrays `(x, y)`, a torch Dataset, or what `nas.load_data` returned.
        time: The time limit, as seconds or as text such as "30m". It covers everything from reading the data to the
            test, over all calls on this store.
        trials: How many networks may reach training. Give this, `time`, or both.
        max_latency_ms: A limit on the median time of a forward pass, which is measured before any training.
        max_parameters: A limit on the number of trainable values.
        max_flops: A limit on the FLOPs for one example, at two to a multiply-add.
        latency_batch_size: The batch size that latency is timed with.
        latency_device: The device that latency is timed on; by default the worker's.
        method: "auto", "nasbot", "evolution", "random", or a method object.
        epochs: The length of a full training. By default it follows from `time`.
        workers: A number of processes, "gpus", or anything else that a tuned function's `run` takes.
        store: The folder that holds the search. The same call on it resumes. By default a new one is made.
        seed: Seeds the suggestions and the training.
        timeout: The time limit of one job.
        progress: False prints no progress.
        callbacks: As for a tuned function's `run`.
        **data_options: Those of `nas.load_data`, such as `limit`, `validation`, `test` and `target`.

    Returns:
        A `SearchResult`, whose `model()` is the trained network.
    """
    seconds = parse_duration(time)
    if seconds is None and trials is None:
        raise ValueError('say when to stop, with time= or trials=, as in nas.search(data, time="30m")')
    for name, value, least in (("epochs", epochs, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    this_call = Clock(None, 0.0)  # before the imports, since torch takes seconds of the user's time

    from nas.data import load_data
    from nas.searching.final import FinalTraining
    from nas.searching.methods import method_named
    from nas.searching.plan import Plan
    from nas.searching.result import SETUP_NOTE, load
    from nas.searching.tasks import ERROR, LATENCY, Limits, Measure, Train
    from tuner.runner import Driver, new_store, open_study
    from tuner.runner.driver.loop import TIME_NOTE
    from tuner.space import AtMost

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stderr)

    method = method_named(method, first_design=_STARTS) if isinstance(method, str) else method
    limits = Limits(
        max_latency_ms, max_parameters, max_flops, latency_batch_size, latency_device and str(latency_device)
    )
    data, notes = load_data(data, **data_options), _notes(store)
    if data.validation is None:
        raise ValueError("the data has no validation split to choose a network on")
    seed = notes.get("seed", secrets.randbits(32)) if seed is None else seed
    tasks: dict[str, Any] = {"train": Train(data, seed), "measure": Measure(data.schema, limits)}
    driver = Driver(
        tasks, trials=trials, time=seconds, workers=workers, timeout=timeout, progress=progress, callbacks=callbacks
    )
    with _like_a_worker(driver.pools) as (device, count):
        if setup := notes.get(SETUP_NOTE):
            plan = Plan.resume(setup, data, limits, device, epochs)
        else:
            plan = Plan.make(data, limits, device, count, seconds, epochs and int(epochs))
    say(f"{data}. Full trainings in the search have {plan.epochs} epochs.")
    if store is None:
        store = new_store("nas")
        print(f"The search is stored in {store}", file=sys.stderr)
    with open_study(
        Path(store),
        {},
        space=plan.domain(data, limits, device),
        minimize=ERROR,
        observe=LATENCY,
        fidelity=plan.fidelity(),
        repeats=False,  # the winner is trained again afterwards
        constraints={LATENCY: AtMost(max_latency_ms)} if max_latency_ms else None,
        tasks={"train": [ERROR], "measure": [LATENCY]},
        method=method,
        seed=seed,
    ) as study:
        parts: dict[str, Any] = {"plan": plan, "limits": limits, "schema": data.schema}
        study.note(SETUP_NOTE, {"data": data.fingerprint} | {k: dataclasses.asdict(v) for k, v in parts.items()})
        clock = Clock(seconds, study.notes.get(TIME_NOTE, 0.0) + this_call.used)
        study.note(TIME_NOTE, clock.used)
        driver.reserve = plan.final_seconds(seconds) if seconds else 0.0
        driver.run(study)
        FinalTraining(study, data, plan, limits, device, clock, say).run()
    return load(store)


def _notes(store: str | os.PathLike[str] | None) -> dict[str, Any]:
    from nas.searching.result import SETUP_NOTE
    from tuner.study.store import DATABASE, Contents, read

    contents = read(store) if store is not None and Path(store, DATABASE).expanduser().exists() else Contents()
    if contents.settings and SETUP_NOTE not in contents.notes:
        raise StoreError(f"{store} holds a study that nas.search did not make; use another store")
    return contents.notes


@contextlib.contextmanager
def _like_a_worker(pools: WorkerPools) -> Iterator[tuple[str, int]]:
    """The first training worker's device and threads, and their number. For a cluster, this machine stands in."""
    import torch

    from tuner.runner.workers.devices import slots_for
    from tuner.runner.workers.pool import LocalPool

    pool, threads = pools.for_task("train").pool, torch.get_num_threads()
    slots, allowed = (pool.slots, pool.threads) if isinstance(pool, LocalPool) else (slots_for(None), threads)
    torch.set_num_threads(min(threads, allowed))
    try:
        yield slots[0].device, max(pool.size, 1)
    finally:
        torch.set_num_threads(threads)
