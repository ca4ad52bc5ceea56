"""Which device and how many threads each worker gets."""

import contextlib
import itertools
import math
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.runner.ranks import DEVICES_VARIABLE

Devices = int | str | Sequence[object] | None
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",  # what n_jobs=-1 means in scikit-learn
)
GPU_VARIABLES = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"  # torch for AMD prefers the second
# Dask's nanny sets these, also in a script that makes a LocalCluster. The first slows an epoch by a third.
NANNYS_MARK = "MALLOC_TRIM_THRESHOLD_", "65536"
NANNYS_VARIABLES = {NANNYS_MARK, *((name, "1") for name in THREAD_VARIABLES[:3])}
MOST_WORKERS = 1024  # on one machine; more is a slip, and would exhaust its memory or its open files


@dataclass(frozen=True)
class Slot:
    """A place for one worker."""

    device: str = "cpu"  # as the caller numbers it
    gpu: str | None = None  # its entry in CUDA_VISIBLE_DEVICES
    ranks: tuple[str, ...] = ()  # where it runs a trial on several devices, each as the worker sees it

    @property
    def own_device(self) -> str:
        """The device as the worker sees it: a pinned GPU is its only one."""
        return "cuda:0" if self.gpu else self.device

    def environment(self, threads: int) -> dict[str, str]:
        environment = {"PYTHONIOENCODING": "utf-8"} | own_environment()  # Windows would write a log in its code page
        environment |= {name: str(min(threads, wanted_threads(environment, name))) for name in THREAD_VARIABLES}
        environment |= {DEVICES_VARIABLE: ",".join(self.ranks)}
        return environment | dict.fromkeys(GPU_VARIABLES, self.gpu) if self.gpu else environment


def own_environment() -> dict[str, str]:
    """The variables that the user has set."""
    theirs = NANNYS_VARIABLES if NANNYS_MARK in os.environ.items() else ()
    return dict(item for item in os.environ.items() if item not in theirs)


def wanted_threads(environment: Mapping[str, str], name: str) -> float:
    # Torch obeys MKL's variable before OpenMP's, so setting it must not undo a caller's OMP_NUM_THREADS.
    wanted = environment.get(name) or environment.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) else math.inf


def usual_torch_threads() -> int:
    """What torch takes here if nobody calls `set_num_threads`, or fewer."""
    cores = min(psutil.cpu_count(logical=False) or math.inf, available_cores())
    return int(min(cores, wanted_threads(os.environ, "MKL_NUM_THREADS")))


def available_cores() -> int:
    """Those that this process may use, under its affinity and a container's quota."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()  # asks NVML, so no context is left on the device


def _listing() -> tuple[str, str | None]:
    """The variable that says which GPUs torch may use, and its value."""
    import torch

    cuda, hip = GPU_VARIABLES
    name = hip if torch.version.hip and {hip, "ROCR_VISIBLE_DEVICES"} & os.environ.keys() else cuda
    return name, os.environ.get(name)


def visible_gpus() -> list[str]:
    count, listed = gpu_count(), _listing()[1]
    names = [name.strip() for name in listed.split(",")] if listed else [str(i) for i in range(count)]
    return names if count and names[0].startswith("MIG-") else names[:count]  # a process sees only one slice


def _default_device() -> str:
    """Torch takes a second to import, so it is asked only where there may be a GPU."""
    if shutil.which("nvidia-smi") or os.path.exists("/dev/kfd"):
        return "cuda" if gpu_count() else "cpu"
    return "mps" if sys.platform == "darwin" and _has_mps() else "cpu"


def _has_mps() -> bool:
    import torch

    return torch.backends.mps.is_available()


def slots_for(workers: Devices) -> list[Slot]:
    """A number of CPU workers, "gpus", or devices, one a worker. None is one worker, on a GPU if there is one."""
    workers = _default_device() if workers is None else workers
    if isinstance(workers, str):  # as typed on a command line
        workers = int(workers) if workers.isdecimal() else workers.split(",")
    count = len(workers) if isinstance(workers, Sequence) else workers
    if type(count) is not int or not 1 <= count <= MOST_WORKERS:
        raise ValueError(f'workers must be a number from 1 to {MOST_WORKERS}, "gpus" or devices, not {workers!r}')
    if not isinstance(workers, Sequence):
        return [Slot()] * count
    return [slot for device in workers for slot in _slots_on(str(device).strip())]


def default_workers(size: int) -> Devices:
    """Enough for one trial on `size` devices: the first GPUs if there are any, and otherwise CPU workers."""
    if size == 1:
        return None
    return [f"cuda:{i}" for i in range(size)] if _default_device() == "cuda" else size


def grouped(slots: Sequence[Slot], size: int) -> list[Slot]:
    """A slot for each `size` neighbours."""
    if len(slots) % size:
        raise ValueError(f"devices_per_trial={size} needs a multiple of {size} workers, and there are {len(slots)}")
    return list(slots) if size == 1 else [_joined(group) for group in itertools.batched(slots, size)]


def _joined(group: Sequence[Slot]) -> Slot:
    gpus = list(dict.fromkeys(slot.gpu for slot in group if slot.gpu))
    if {slot.device.partition(":")[0] for slot in group} not in ({"cpu"}, {"cuda"}):
        raise ValueError("the devices of one trial must all be CPU workers, or all CUDA or AMD GPUs")
    ranks = tuple(f"cuda:{gpus.index(slot.gpu)}" if slot.gpu else "cpu" for slot in group)
    return Slot(",".join(dict.fromkeys(slot.device for slot in group)), ",".join(gpus) or None, ranks)


def _slots_on(device: str) -> list[Slot]:
    if device == "cpu":
        return [Slot()]
    if device == "mps":
        if not _has_mps():
            raise ValueError("workers asks for mps, but this machine has no such GPU")
        return [Slot(device)]
    match = re.fullmatch(r"gpus|cuda|(?:cuda:)?(\d+)", device)
    if not match:
        raise ValueError(f'workers names the device {device!r}; use "gpus", "cpu", "cuda:N" or "mps"')
    gpus, index = visible_gpus(), int(match[1] or 0)
    if index >= len(gpus):
        variable, listed = _listing()
        within = "" if listed is None else f" within {variable}={listed!r}"
        raise ValueError(
            f"workers asks for {device!r}, but torch finds {len(gpus) or 'no'} GPU{'s' * (len(gpus) != 1)}{within}. "
            "For CPU workers give a number, such as workers=2."
        )
    return [Slot(f"cuda:{i}", gpus[i]) for i in (range(len(gpus)) if device == "gpus" else [index])]
