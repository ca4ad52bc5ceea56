"""Calling a function once in a process of its own, which takes its GPU context with it when it ends."""

import contextlib
from collections.abc import Callable
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from tuner.runner.capture.captured import Captured
from tuner.runner.capture.payload import SharedPayload
from tuner.runner.capture.serializer import Serializer
from tuner.runner.workers.devices import Slot


def in_own_process[Result](function: Callable[[], Result], threads: int) -> Result:
    """It gets what it captures as a worker does, and sees every GPU. Its error is raised here."""
    with (
        contextlib.closing(SharedPayload(Serializer({"call": function}).payload)) as payload,
        ProcessPoolExecutor(1, env=Slot().environment(threads)) as process,
    ):
        return process.submit(_call, payload.path).result()


def _call(path: str) -> Any:
    captured = Captured(path)
    captured.prepare(0, repeat=False)
    return captured.functions["call"]()
