"""How well latency is foreseen for networks that were never timed, beside a fit on FLOPs alone."""

import timeit

import numpy as np
import torch
from scipy.stats import spearmanr

import nas
from nas.searching.plan import Plan
from nas.searching.request import Hardware, Request
from nas.sizing.limits import Limits

NETWORKS = 60

if __name__ == "__main__":
    torch.set_num_threads(1)
    rng = np.random.default_rng(1)
    data = nas.load_data((rng.integers(256, size=(5000, 32, 32, 3), dtype=np.uint8), np.arange(5000) % 10))
    for runtime, limit in [("onnx", 0.03), ("torch", 0.3)]:
        request = Request.of(data, Limits(limit, runtime=runtime), epochs=1)
        plan = Plan.make(request, Hardware(["cpu"], 1, 1, 1), 300, None)
        space, bounds = plan.domain(request, "cpu", False, set()).space, plan.bounds(request)
        networks = [space.sample(rng) for _ in range(NETWORKS)]
        began = timeit.default_timer()
        timed = np.array([request.limits.time(network, data.schema, "cpu") for network in networks])
        middle = timeit.default_timer()
        foreseen = np.array(list(map(bounds.latency_ms, networks)))
        ratio = (middle - began) / (timeit.default_timer() - middle)
        flops = np.array([nas.count_flops(network, (3, 32, 32), 10) for network in networks])
        for name, guess in [("model", foreseen), ("FLOPs", flops * np.median(timed / flops))]:
            error, rank = np.median(np.abs(guess / timed - 1)), spearmanr(guess, timed)[0]
            print(f"{runtime}, {name}: median error {error:.1%}, rank correlation {rank:.2f}")
        print(f"{np.mean(timed <= limit):.0%} meet the limit; foreseeing is {ratio:.0f}x as fast as timing")
