"""List the recorded peers: how many tasks and seeds each has, and its CPU time."""

import json

from .. import records
from ..catalog import HOME

for suite, tasks in json.loads((HOME / "tasks.json").read_text()).items():
    rows = records.read(HOME / "peers" / f"{suite}.jsonl")
    for peer in sorted({row["contender"] for row in rows}):
        runs = records.by_task(rows, peer)
        seeds = " ".join(str(len(runs.get(task, ()))) for task in tasks)
        cpu = [row["cpu"] for task in runs.values() for row in task]
        print(f"{suite:13}{peer:29}{sum(cpu) / len(cpu):6.1f} CPU s a run   seeds by task: {seeds}")
