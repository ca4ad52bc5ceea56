"""Fast PESC at four values of gamma. Evaluations take simulated time, and thinking takes the CPU time it really does.

The paper's f, c1 and c2 take 0, 2 and 60 seconds of 900. All are a hundredth of that here, where a full update takes
under a tenth of a second: at the paper's scale no gamma of these four but 0 would ever hold one back.
"""

import math
import time
from collections import Counter
from unittest.mock import patch

from benchmarks.talks.constraints import TASKS, WORST, toy_study, utility_gap
from benchmarks.talks.functions import TOY_OPTIMUM, toy
from benchmarks.talks.harness import Panel, Trace, main
from tuner.methods import PESC

SECONDS, DURATION, CHECKS = {"f": 0.0, "c1": 0.02, "c2": 0.6}, 9.0, 8


@patch("tuner.study.thinking.perf_counter", time.process_time)  # so that other load on the machine doesn't count
def run(settings, seed):
    study, counts = toy_study(PESC(**settings, costs=SECONDS), seed, TASKS), Counter()
    times, gaps = [0.0], [WORST - TOY_OPTIMUM]
    while times[-1] < DURATION:
        job = study.ask()
        ends = study.thinking.seconds + study.history.spent + SECONDS[job.task]
        while (check := len(times) * DURATION / CHECKS) < ends and times[-1] < DURATION:
            times.append(check)
            gaps.append(utility_gap(study, 0.9999))
        study.tell(job, toy(job.params)[job.task], cost=SECONDS[job.task])
        counts[job.task] += 1
    return Trace(times, gaps, {**counts, "thinking / evaluating": study.thinking.seconds / study.history.spent})


def panels():
    contenders = {f"gamma = {gamma:g}": {"gamma": gamma} for gamma in (math.inf, 1, 0.1, 0)}
    contenders["gamma = 0.1, strict"] = {"gamma": 0.1, "strict": True}
    return [Panel("timed toy problem", "seconds", "utility gap", DURATION, run, contenders)]


if __name__ == "__main__":
    main("fast_pesc", panels, seeds=3)
