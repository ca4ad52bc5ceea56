import os

import dask
import distributed  # noqa: F401  (adds its defaults to the configuration)
import pytest
import torch

import tuner
from tests.runner.support import jot, jotted, wait_for
from tuner.runner.workers import devices


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)


def test_two_slots_on_each_visible_gpu_see_that_gpu_alone(tmp_path, two_gpus, monkeypatch):
    monkeypatch.setattr("tuner.runner.workers.pools.available_cores", lambda: 9)
    for name in devices.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    before, notes = dict(os.environ), tmp_path / "notes"

    @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="loss")
    def train(trial, x):
        threads = {os.environ[name] for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")}
        jot(notes, sees=os.environ["CUDA_VISIBLE_DEVICES"], device=trial.device, threads=int(*threads))
        wait_for(lambda: len(jotted(notes)) == 4, "four trials at once")
        return x

    result = train.run(trials=4, workers=["cuda:0", "cuda:0", "cuda:1", "cuda:1"], store=tmp_path / "store")
    assert [trial.state for trial in result.trials] == ["complete"] * 4
    assert sorted(note["sees"] for note in jotted(notes)) == ["2", "2", "5", "5"]
    assert {(note["device"], note["threads"]) for note in jotted(notes)} == {("cuda:0", 2)}
    assert dict(os.environ) == before


def test_device_lists(two_gpus):
    assert [slot.gpu for slot in devices.slots_for("gpus")] == ["2", "5"]
    assert [slot.gpu for slot in devices.slots_for(["gpus"] * 2)] == ["2", "5", "2", "5"]
    assert [slot.gpu for slot in devices.slots_for("cuda:1,cpu")] == ["5", None]
    assert len(devices.slots_for("3")) == 3
    with pytest.raises(ValueError, match="finds 2 GPUs within CUDA_VISIBLE_DEVICES='2,5'"):
        devices.slots_for(["cuda:5"])


def test_gpus_that_are_not_there_fail_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    train = tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="loss")(lambda x: x)
    with pytest.raises(ValueError, match="finds no GPUs"):
        train.run(trials=1, workers="gpus", store=tmp_path / "store")


def test_a_lower_thread_count_of_the_caller_stands(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "64")
    environment = devices.Slot().environment(threads=4)
    assert (environment["OMP_NUM_THREADS"], environment["MKL_NUM_THREADS"]) == ("2", "4")


def test_the_variables_of_dasks_nanny_are_not_the_users(monkeypatch):
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ").items():
        monkeypatch.setenv(name, str(value))
    environment = devices.Slot().environment(threads=8)
    assert {environment[name] for name in devices.THREAD_VARIABLES} == {"8"}
    assert "MALLOC_TRIM_THRESHOLD_" not in environment


def test_amd_workers_get_a_gpu_each(two_gpus, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3,4")
    seen = []
    for slot in devices.slots_for("gpus"):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", slot.environment(1))
            seen.append(torch.cuda._parse_visible_devices())
    assert seen == [[3], [4]]


def test_each_mig_slice_gets_a_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    assert [slot.gpu for slot in devices.slots_for("gpus")] == ["MIG-a", "MIG-b"]
