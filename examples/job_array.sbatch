#!/usr/bin/env bash
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --time=04:00:00
# One Dask worker for each task. It waits for the scheduler file, and gives up after five minutes without a search.
# SLURM's SIGTERM at the time limit blames no trial: another task continues it from its checkpoint.
exec dask worker --scheduler-file "$1" --name "task-$SLURM_ARRAY_TASK_ID" --nthreads "${SLURM_CPUS_PER_TASK:-1}" \
  --death-timeout 300 --memory-limit 0 --no-dashboard --dashboard-address 127.0.0.1:0
