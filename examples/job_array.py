"""The quickstart's search, on the tasks of a job array. They may join and leave at any time.

    python examples/job_array.py --host NAME_THAT_THE_NODES_REACH --scheduler-file /shared/scheduler.json
    sbatch examples/job_array.sbatch /shared/scheduler.json

Whoever can reach a Dask scheduler can run code on its workers, so give an address on the cluster's own network.
"""

import argparse
from pathlib import Path

from distributed import Client, LocalCluster
from quickstart import train

from integrations.dask import Workers

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--scheduler-file", type=Path, default="scheduler.json")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--store", default="runs/array")
    args = parser.parse_args()
    scheduler = {"host": args.host, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **scheduler) as cluster, Client(cluster) as client:
        client.write_scheduler_file(str(args.scheduler_file))
        try:
            print(train.run(trials=args.trials, workers=Workers(client), store=args.store))
        finally:
            args.scheduler_file.unlink()
            client.shutdown()  # which ends the array's tasks
