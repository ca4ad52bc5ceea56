"""How much training a tuner needs, beside its peers, on recorded tuning data and a simulated clock."""

import os

# Before NumPy loads: runs are spread over processes, and their CPU time is reported.
for _pool in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{_pool}_NUM_THREADS", "1")
