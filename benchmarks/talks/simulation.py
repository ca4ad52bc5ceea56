"""Workers on a simulated clock."""

import heapq


def simulate(study, evaluate, duration, workers=1, synchronous=False):
    """`evaluate(job)` gives (metrics, seconds). Returns (time, job, metrics) for each job that ended in time."""
    now, running, finished = 0.0, [], []
    while True:
        if not (synchronous and running):
            for job in study.ask(workers - len(running)):
                metrics, seconds = evaluate(job)
                heapq.heappush(running, (now + seconds, job.number, job, metrics, seconds))
        now, _, job, metrics, seconds = heapq.heappop(running)
        if now > duration:
            return finished
        study.tell(job, metrics, cost=seconds)
        finished.append((now, job, metrics))
