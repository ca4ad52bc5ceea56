"""Timing a prediction."""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

WARM_UP_CALLS, WARM_UP_SECONDS = 3, 0.02  # compilers and caches settle in the first calls, clocks a little later
LEAST_CALLS = 7  # enough for a median to shrug off three outliers
GPU_WAIT = 1e-4  # seconds; synchronising with an idle GPU takes a tenth of that
# A GPU that another process uses is lent in slices of a few milliseconds. Without one, a tiny kernel takes far less.
SLICE, QUIET, LONGEST_DRAIN = 1e-3, 0.02, 10.0


class Observer(Protocol):
    def alone(self, machine: bool) -> contextlib.AbstractContextManager[None]: ...
    def timed(self, timing: dict[str, Any]) -> None: ...


observer: Observer | None = None  # a worker puts itself here


def latency_ms(model: Callable[..., Any], *inputs: Any, seconds: float = 0.1, **named: Any) -> float:
    """The median time of `model(*inputs, **named)` in milliseconds, after a warm-up.

    A torch module is timed in evaluation and inference mode, with tensors moved to its device, and is left as found.
    Inside a search, the other workers on the same device are suspended meanwhile.

    Args:
        model: Any callable, such as a torch module or `estimator.predict`.
        *inputs, **named: Its arguments.
        seconds: How long to time it for. It is called at least 7 times.
    """
    if not callable(model):
        raise TypeError(f"latency_ms times a callable, such as a module or model.predict, not a {type(model).__name__}")
    torch = sys.modules.get("torch")  # without it, nothing here can be a module or a tensor
    with contextlib.ExitStack() as stack:
        if torch:
            inputs, named = stack.enter_context(_for_inference(model, (inputs, named)))
        allocations = _allocations()
        model(*inputs, **named)  # may compile for a long time, which others need not wait for
        gpus = _allocations()
        used = [gpu for gpu, count in gpus.items() if count != allocations.get(gpu)]

        def times(least: int, seconds: float) -> tuple[float, float]:
            return _medians(lambda: model(*inputs, **named), gpus, least, seconds)

        with observer.alone(machine=not used) if observer else contextlib.nullcontext():
            times(WARM_UP_CALLS - 1, WARM_UP_SECONDS)
            returned, finished = times(LEAST_CALLS, seconds)
    used = used or (list(gpus) if finished > returned + GPU_WAIT else [])  # a replayed CUDA graph allocates nothing
    timing: dict[str, Any] = {"batch_size": _batch_size([*inputs, *named.values()]), "device": "cpu"}
    if torch and used:
        timing["device"] = torch.cuda.get_device_name(used[0]) if used[0].type == "cuda" else used[0].type
    elif torch:
        timing["threads"] = torch.get_num_threads()
    if observer:
        observer.timed(timing | {"statistic": "median"})
    return 1000 * (finished if used else returned)


def _medians(call: Callable[[], Any], gpus: Iterable[Any], least: int, seconds: float) -> tuple[float, float]:
    """Of the seconds until a call returns, and until the GPUs have done what it asked of them."""
    times: list[tuple[float, float]] = []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(times) < least:
        call()
        returned = time.perf_counter()
        for gpu in gpus:
            sys.modules["torch"].accelerator.synchronize(gpu)
        times.append((returned - began, time.perf_counter() - began))
    return statistics.median(each[0] for each in times), statistics.median(each[1] for each in times)


def _allocations() -> dict[Any, int]:
    """Each GPU that torch uses, and its count of allocations, where it keeps one."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        counts = [
            torch.cuda.memory_stats(i).get("allocation.all.allocated", 0) for i in range(torch.cuda.device_count())
        ]
        # Other allocators than torch's own count nothing.
        return {torch.device("cuda", i): n for i, n in enumerate(counts) if n or i == torch.cuda.current_device()}
    return (
        {torch.device("mps"): 0} if torch and torch.mps.is_available() and torch.mps.current_allocated_memory() else {}
    )


def wait_until_idle() -> None:
    """A process that is suspended leaves the kernels that it had queued to run on."""
    for gpu in _allocations():
        probe = sys.modules["torch"].zeros((), device=gpu)
        began = disturbed = time.perf_counter()
        while (now := time.perf_counter()) < min(disturbed + QUIET, began + LONGEST_DRAIN):
            probe.add_(1).item()
            if time.perf_counter() > now + SLICE:
                disturbed = time.perf_counter()


def _batch_size(inputs: list[Any]) -> int | None:
    for value in inputs:
        if isinstance(value, Mapping):
            return _batch_size(list(value.values()))
        if shape := getattr(value, "shape", None):
            return int(shape[0]) if len(shape) > 1 else 1
        if isinstance(value, list):
            return len(value)
    return None


@contextlib.contextmanager
def _for_inference(model: Any, arguments: Any) -> Iterator[Any]:
    """Gives the arguments on a module's device. No gradients are kept, and no random numbers used up."""
    import torch

    owner = getattr(model, "__self__", model)  # as for model.generate
    module = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
    tensors = [*module.parameters(), *module.buffers()]
    # Lazy layers would be given inference tensors, which cannot be trained afterwards.
    is_plain = module is owner and not any(map(torch.nn.parameter.is_lazy, tensors))
    with (
        torch.random.fork_rng([gpu for gpu in _allocations() if gpu.type == "cuda"]),
        _evaluating(module),
        torch.inference_mode() if is_plain else torch.no_grad(),
    ):
        yield _moved(arguments, tensors[0].device) if tensors else arguments


def _moved(value: Any, device: Any) -> Any:
    import torch

    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return type(value)(_moved(item, device) for item in value) if type(value) in (list, tuple) else value


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode, then each layer's own mode and buffers back: some are frozen, and some count their calls."""
    import torch

    modes = [(layer, layer.training) for layer in module.modules() if hasattr(layer, "training")]  # not frozen scripts
    buffers = [
        (layer, name, buffer, buffer.data, buffer.detach().clone())
        for layer in module.modules()
        for name, buffer in layer._buffers.items()
        if buffer is not None and not torch.nn.parameter.is_lazy(buffer)
    ]
    with contextlib.suppress(NotImplementedError):  # an exported program has its mode built in
        module.eval()
    for layer, _ in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
        for layer, name, buffer, storage, value in buffers:
            if storage.layout != torch.strided or not storage.equal(value):
                storage.copy_(value)  # in place, since CUDA graphs and views hold its address
            buffer.data = storage
            layer._buffers[name] = buffer
