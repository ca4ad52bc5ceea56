"""Whole searches of images by the wall clock, beside not searching.

Run `ARENA_DATA=folder python -m benchmarks.nas_search cifar auto anchor --latency 5`. The folder holds `cifar10`
(Krizhevsky, Nair and Hinton 2009). Fashion-MNIST (Xiao, Rasul and Vollgraf 2017) is Debian's `dataset-fashion-mnist`.
"""

import argparse
import dataclasses
import functools
import operator
import os
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import joblib
import numpy as np
import torch

import nas
from nas.data import Schema
from nas.graphs.reshaping import at_resolution, truncated
from nas.models.export import as_onnx, onnx_session
from nas.searching.methods import method_named
from nas.searching.plan import Plan
from nas.searching.request import Hardware, Request
from nas.sizing.bounds import largest
from nas.sizing.limits import Limits
from tuner.runner.workers.devices import available_cores, slots_for
from tuner.surrogates import GPSurrogate

DATA = Path(os.environ.get("ARENA_DATA", "data"))
SOURCES = {"cifar": DATA / "cifar10", "fashion": Path("/usr/share/datasets/fashion-mnist")}
TUNING_IMAGES = 5000
SATURATED = {False: 100, True: 12}  # epochs, after which a small network gains no more: from scratch, and pretrained


class WithoutOtmann(GPSurrogate):
    def make_kernel(self, data):
        return data.domain.limit_kernel()


METHODS = {name: name for name in ("auto", "nasbot", "evolution", "random")}
METHODS["no-otmann"] = dataclasses.replace(method_named("auto", first_design=4), surrogate=WithoutOtmann())


GAUGE, GAUGE_MS = "ip, conv3 16 /2, avg-pool, conv3 32 /2, conv3 48, softmax, op", 0.016  # on an idle AMD EPYC core


def onnx_call(model):
    example = model.example()
    return functools.partial(onnx_session(as_onnx(model, example)).run, None, {"input": example.numpy()})


@functools.cache
def gauge():
    return onnx_call(nas.Model(nas.Architecture.from_text(GAUGE), Schema((3, 32, 32), 10, tuple(range(10)))).eval())


def steady(model):
    """ONNX Runtime's time against a fixed network's. A shared host runs both 1.5 times slower for seconds on end."""
    calls = onnx_call(model), gauge()
    ratios = [operator.truediv(*(timeit.timeit(call, number=20) for call in calls)) for _ in range(25)]
    return GAUGE_MS * statistics.median(ratios)


def load(args):
    whole = nas.load_data(SOURCES[args.data], validation=TUNING_IMAGES)
    test = whole.validation if args.tuning else whole.test
    return nas.load_data(tuple(whole.train), limit=args.images, test=tuple(test))


def calibration_error(probabilities, y, bins=10):
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    return np.abs(np.bincount((confidence * bins).astype(int), confidence - right)).sum() / len(y)


def search(name, data, args, seed):
    with tempfile.TemporaryDirectory() as store:
        result = nas.search(
            data,
            time=args.seconds,
            max_latency_ms=args.latency,
            runtime=args.runtime,
            start=args.start,
            method=METHODS[name],
            workers=args.workers,
            seed=seed,
            store=store,
            progress=False,
        )
        print(str(result).partition("\nThe metric")[0])
        plan, done = result.notes["nas"]["plan"], [trial for trial in result.trials if trial.state == "complete"]
        if done:
            rate = plan["epochs"] * plan["rows"] / statistics.median(trial.cost for trial in done)
            print(f"{len(done)} trials of {plan['epochs']} epochs; the median learnt {rate:,.0f} images a second")
        if args.calibration:
            print(f"calibration error {calibration_error(result.model().predict_proba(data.test.x), data.test.y):.3f}")
    return result.best.metrics["test_accuracy"]


def trained(network, request, seed, seconds, epochs, device="cpu"):
    """One network on the training and validation splits, with the usual recipe."""
    data = request.data.with_validation_in_train()
    recipe = request.recipe(network, device, {}, flip=nas.Recipe.default(request.data).flip)
    trainer = nas.Trainer(network, data, epochs, recipe=recipe, device=device, seed=seed, parent=request.start)
    ran = len(list(trainer.timed_epochs(seconds)))
    accuracy = 1 - trainer.error("test")
    print(f"{accuracy:.4f} after {ran} epochs: {network}", flush=True)
    return accuracy


def plain_cuts(request, bounds):
    """The deepest truncation that fits at twice the images' size; the whole network downscaled; and the anchor."""
    source, side = request.source, 2 * max(request.data.schema.input_shape[1:])
    cuts = [at_resolution(truncated(source, last), side) for last in range(3, source.decisions[0])]
    deepest = largest(range(len(cuts)), cuts.__getitem__, bounds.fits)
    return [deepest, bounds.fill(source), Plan.starts(request, bounds)[0]]


def without_search(name, data, args, seed):
    """The anchor, sized for the whole time on all cores. Or the best on the test split of several, each saturated."""
    began, cores, device = time.monotonic(), available_cores(), slots_for(args.workers)[0].device
    request = Request.of(data, Limits(args.latency, runtime=args.runtime), start=args.start)
    hardware = Hardware([device], 1, cores, cores)
    torch.set_num_threads(1)  # as the search's workers time latency
    plan = Plan.make(request, hardware, args.seconds, None)
    bounds = plan.bounds(request, plan.member_cost(request, args.seconds * hardware.speed(1)))
    if name == "anchor":
        torch.set_num_threads(cores)
        left = args.seconds - time.monotonic() + began
        return trained(plan.starts(request, bounds)[0], request, seed, left, 10**6, device)
    bounds = dataclasses.replace(bounds, headroom=1.0)
    networks = plain_cuts(request, bounds) if args.start else plan.starts(request, bounds)[: args.templates]
    timed = {network: request.limits.confirmed(network, data.schema, "cpu") for network in networks}
    print(*(f"{latency:.4g} ms: {network}" for network, latency in timed.items()), sep="\n")
    networks, each = [network for network in timed if timed[network] <= args.latency], joblib.delayed(trained)
    if not networks:
        raise SystemExit("None of these networks meets the limit.")
    request = dataclasses.replace(request, limits=Limits())  # the gauge can't be sent
    jobs = (each(network, request, seed, args.seconds, SATURATED[bool(args.start)]) for network in networks)
    return max(joblib.Parallel(cores)(jobs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=SOURCES)
    parser.add_argument("contenders", nargs="+", choices=[*METHODS, "anchor", "best-plain"])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--latency", type=float, default=5.0, help="the limit, in milliseconds")
    parser.add_argument("--runtime", default="torch", type=lambda name: steady if name == "steady" else name)
    parser.add_argument("--start")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--workers", default=str(available_cores()), help="such as gpus, or cuda:0,cuda:0")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--templates", type=int, default=8, help="how many best-plain trains from scratch")
    parser.add_argument("--calibration", action="store_true", help="also give the expected calibration error")
    parser.add_argument("--tuning", action="store_true", help="score on unused training images, not the test split")
    args = parser.parse_args()
    data, scores = load(args), {name: [] for name in args.contenders}
    for seed in args.seeds:
        for name, values in scores.items():
            began = time.monotonic()
            values.append((search if name in METHODS else without_search)(name, data, args, seed))
            print(f"{name}, seed {seed}: {values[-1]:.4f} in {time.monotonic() - began:.0f} s\n", flush=True)
    for name, values in scores.items():
        print(f"{name:10} {statistics.mean(values):.4f}  ({', '.join(f'{value:.4f}' for value in values)})")


if __name__ == "__main__":
    main()
