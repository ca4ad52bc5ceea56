"""The CPU time of a suggestion for each GP goal, over that of expected improvement on the same data.

Run `python -m benchmarks.design_speed`. Each time is the median of asks that follow a new result, so it includes
whatever fitting the method does then.
"""

import statistics
import time

import numpy as np

import tuner
from tuner import design

ASKS = 7
SIZES = [(2, 20), (3, 100), (6, 300)]  # parameters, results
GOALS = {
    "Minimize": design.Minimize("y"),
    "per context": design.Minimize("y", per=["x0"]),
    "Learn": design.Learn("y"),
    "LevelSet": design.LevelSet("y", -10.0),
    "Density": design.Density("y"),
}


def measure(params):
    x = np.array(list(params.values()))
    return float(-30 * ((x - 0.4) ** 2).sum() - 3 * np.sin(5 * x).sum())


def main():
    for width, count in SIZES:
        space, rng = {f"x{k}": tuner.Float(0, 1) for k in range(width)}, np.random.default_rng(0)
        studies = {"EI": tuner.Study(space, minimize="y", method="ei", seed=0)}
        studies |= {name: design.Study(space, goal, seed=0) for name, goal in GOALS.items()}
        seconds = {name: [] for name in studies}
        for step in range(count + ASKS):
            params = dict(zip(space, rng.random(width).tolist()))
            for name, study in studies.items():
                if step < count:
                    study.add(params, measure(params))
                    continue
                began = time.process_time()
                job = study.ask()
                seconds[name].append(time.process_time() - began)
                study.tell(job, measure(job.params))
        ei = statistics.median(seconds.pop("EI"))
        ratios = ", ".join(f"{name} {statistics.median(times) / ei:.1f}x" for name, times in seconds.items())
        print(f"{width} parameters, {count} results: EI {1e3 * ei:.1f} ms; {ratios}", flush=True)


if __name__ == "__main__":
    main()
