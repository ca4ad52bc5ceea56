"""`nas.search`: from a data set to a trained network."""

from __future__ import annotations

import dataclasses
import os
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import StoreError
from tuner.runner.clock import Clock, Duration, parse_duration

if TYPE_CHECKING:
    from nas.graphs.architecture import Architecture
    from nas.models.model import Model
    from nas.searching.plan import Plan
    from nas.searching.request import Hardware, Request
    from nas.searching.result import SearchResult
    from nas.sizing.limits import Runtime
    from nas.spaces.interface import SearchSpace
    from nas.training.recipe import Recipe
    from tuner.methods import Method
    from tuner.runner.driver.loop import Callback
    from tuner.runner.workers.pools import WorkerPools, WorkersArgument
    from tuner.study import Study
    from tuner.study.store import Contents

_STARTS = 4  # starting networks that are tried before any method chooses; the others remain candidates
_UNTIL_NOTE = "nas_until"
_LEAST_SEARCH = (8.0, 0.5)  # seconds, since workers take a few to start; but no more than this share of the time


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
    runtime: Runtime = "torch",
    metric: str | None = None,
    start: str | os.PathLike[str] | Model | None = None,
    method: str | Method = "auto",
    space: SearchSpace | Sequence[Architecture] | None = None,
    recipe: Recipe | Mapping[str, Any] | None = None,
    epochs: int | None = None,
    final_epochs: int | None = None,
    ensemble: bool = True,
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
        runtime: What latency is timed in: "torch", "onnx", or a function that takes a model and returns milliseconds.
        metric: "accuracy", "balanced_accuracy", "f1", "roc_auc" or "log_loss"; for a regression, "rmse" or "mae". By
            default the first, or the second where one class has 89% of the examples.
        start: A trained network to cut to the limits: a name on the Hugging Face Hub, a folder, or a `nas.Model`.
        method: "auto", "nasbot", "evolution", "random", or a method object.
        space: A `nas.SearchSpace` whose graphs are architectures, or a list of architectures to mutate.
        recipe: A `nas.Recipe`, or a dict of the fields to hold fixed.
        epochs: The length of each training, by default the final one's too. By default it follows from `time`.
        final_epochs: The length of the final training, which the time may still cut short.
        ensemble: False gives one network, which sees each input once.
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
    for name, value, least in (("trials", trials, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    this_call = Clock(None, 0.0)  # before the imports, since torch takes seconds of the user's time

    from nas.data import load_data
    from nas.data.records import LEFT_OUT
    from nas.searching.final import FinalTraining
    from nas.searching.methods import Nasbot, method_named
    from nas.searching.request import Request
    from nas.searching.result import SETUP_NOTE, load
    from nas.searching.tasks import Measure, Train
    from nas.sizing.limits import LATENCY, Limits
    from nas.spaces.params import stored_graph
    from nas.training.fitting import torch_threads
    from tuner.runner import Driver, new_store, open_study
    from tuner.runner.driver.loop import TIME_NOTE
    from tuner.runner.workers.pools import WorkerPools
    from tuner.space import AtMost
    from tuner.study.summary import escaped

    def say(text: str) -> None:
        if progress:
            print(escaped(text), file=sys.stderr)

    method = method_named(method, first_design=_STARTS) if isinstance(method, str) else method
    timed_on = latency_device and str(latency_device)
    limits = Limits(max_latency_ms, max_parameters, max_flops, latency_batch_size, timed_on, runtime)
    data, stored = load_data(data, **data_options), _contents(store)
    if data.validation is None:
        raise ValueError("the data has no validation split to choose a network on")
    request = Request.of(data, limits, metric, start, recipe, space, epochs, final_epochs, ensemble)
    say("\n".join([f"{data}. The metric is {request.metric.name}.", *data.notes]))
    seed = stored.notes.get("seed", secrets.randbits(32)) if seed is None else seed
    workers = _with_timing_worker(workers, timed_on)
    hardware = _hardware(WorkerPools(workers, ["train", "measure"]))
    plan = _planned(stored.notes.get(SETUP_NOTE), request, hardware, seconds, trials and int(trials))
    tasks: dict[str, Any] = {"train": Train(request, plan, seed), "measure": Measure(request)}
    driver = Driver(
        tasks, trials=trials, time=seconds, workers=workers, timeout=timeout, progress=progress, callbacks=callbacks
    )
    say(f"Each trial has {plan.epochs} epochs of {plan.rows:,} examples.")
    if store is None:
        store = new_store("nas")
        print(f"The search is stored in {store}", file=sys.stderr)
    tried = set(map(stored_graph, stored.settings))
    with (
        torch_threads(hardware.threads),
        open_study(
            Path(store),
            {},
            space=plan.domain(request, hardware.devices[0], isinstance(method, Nasbot), tried),
            minimize=plan.objective,
            observe=LATENCY,
            fidelity=plan.fidelity(),
            repeats=False,  # the winner is trained again afterwards
            constraints={LATENCY: AtMost(max_latency_ms)} if max_latency_ms else None,
            tasks={"train": [plan.objective], "measure": [LATENCY]},
            method=method,
            seed=seed,
        ) as study,
    ):
        parts = {
            "plan": dataclasses.asdict(plan),
            "limits": limits.to_dict(),
            "schema": dataclasses.asdict(data.schema),
            "left_out": [note for note in data.notes if note.startswith(LEFT_OUT)],
        }
        study.note(SETUP_NOTE, {"data": data.fingerprint} | parts)
        clock = Clock(seconds, study.notes.get(TIME_NOTE, 0.0) + this_call.used)
        study.note(TIME_NOTE, clock.used)
        driver.reserve = seconds - _search_until(study, clock, plan.share) if seconds else 0.0
        driver.run(study)
        FinalTraining(study, request, plan, hardware, clock, say).run()
    return load(store)


def _with_timing_worker(workers: WorkersArgument, device: str | None) -> WorkersArgument:
    """A worker sees only its own GPU, so one that is not every worker's gets a worker for the timing."""
    from tuner.runner.workers.devices import slots_for
    from tuner.runner.workers.pool import Pool

    if (
        device in (None, "cpu")
        or isinstance(workers, Mapping | Pool)
        or set(slots_for(workers)) == {*slots_for(device)}
    ):
        return workers
    return {"train": workers, "measure": device}


def _planned(setup: Any, request: Request, hardware: Hardware, seconds: float | None, trials: int | None) -> Plan:
    """A GPU is timed from a process that then ends, since a context and its memory would stay in the workers' way."""
    from nas.searching.plan import Plan
    from nas.searching.resume import resumed_plan
    from nas.training.fitting import torch_threads
    from tuner.runner.workers.aside import in_own_process

    fingerprint = request.data.fingerprint

    def make(request: Request) -> Plan:
        with torch_threads(hardware.threads):  # latency is timed as a worker would
            if setup:
                return resumed_plan(setup, fingerprint, request, hardware, seconds)
            return Plan.make(request, hardware, seconds, trials)

    if hardware.on_cpu and request.limits.device in (None, "cpu"):
        return make(request)
    return in_own_process(partial(make, request.for_workers()), hardware.threads)


def _search_until(study: Study, clock: Clock, share: float) -> float:
    """The search has its share of the time that was left when this limit was first given."""
    limit, until = study.notes.get(_UNTIL_NOTE, (None, 0.0))
    if limit != clock.limit:
        least, most = _LEAST_SEARCH
        until = clock.used + min(max(share * clock.left, min(least, most * clock.left)), clock.left)
        study.note(_UNTIL_NOTE, [clock.limit, until])
    return until


def _contents(store: str | os.PathLike[str] | None) -> Contents:
    from nas.searching.result import SETUP_NOTE
    from tuner.study.store import DATABASE, Contents, read

    contents = read(store) if store is not None and Path(store, DATABASE).expanduser().exists() else Contents()
    if contents.settings and SETUP_NOTE not in contents.notes:
        raise StoreError(f"{store} holds a study that nas.search did not make; use another store")
    return contents


def _hardware(pools: WorkerPools) -> Hardware:
    """The training workers' devices and threads. For a cluster, this machine stands in."""
    import torch

    from nas.searching.request import Hardware
    from tuner.runner.workers.devices import available_cores, slots_for
    from tuner.runner.workers.pool import LocalPool

    pool, threads = pools.for_task("train").pool, torch.get_num_threads()
    slots, allowed = (pool.slots, pool.threads) if isinstance(pool, LocalPool) else (slots_for(None), threads)
    threads = min(threads, allowed)
    cores = min(threads * len(slots), available_cores())
    return Hardware([slot.device for slot in slots], max(pool.size, 1), threads, cores)
