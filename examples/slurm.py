"""The quickstart's search on eight GPUs of a SLURM cluster. NOT RUN ON SLURM: only a local Dask cluster was at hand.

Install dask-jobqueue, put in your own queue and sizes, and start this on a node that may submit jobs. The nodes need
the same Python and packages as the driver, but neither this folder nor the store.
"""

from dask_jobqueue import SLURMCluster
from distributed import Client
from quickstart import train

from integrations.dask import Workers

if __name__ == "__main__":
    cluster = SLURMCluster(
        queue="gpu",
        cores=8,
        processes=1,  # one Dask worker a job; it shares its cores out among its GPUs
        memory="32GB",
        walltime="04:00:00",  # a trial that this cuts off continues from its checkpoint in another job
        job_extra_directives=["--gres=gpu:2"],
        scheduler_options={"dashboard_address": "127.0.0.1:8787"},
    )
    cluster.scale(jobs=4)  # not adapt(): Dask does not see trials as its own tasks, and would scale to nothing
    with cluster, Client(cluster) as client:
        print(train.run(time="3h", workers=Workers(client, each="gpus"), timeout="30m", store="runs/digits"))
