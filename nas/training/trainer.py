"""Training one network, an epoch at a time, in a way that can be paused and continued exactly."""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.data import Data
from nas.graphs.architecture import Architecture
from nas.models.blocks import Bins
from nas.models.inheritance import inherit
from nas.models.model import Model
from nas.training.batches import cut_out, resident, seeded_model
from nas.training.optimizer import Optimizer
from nas.training.recipe import Recipe

_WARM_UP = 0.05  # of the schedule; the rate then falls in a straight line to zero
_CUTOUT_UNTIL = 0.9  # of the schedule, so that batch-norm ends with the statistics of whole images
_NORM_MOMENTUM = 0.1
_TEMPERATURE = 2.0  # of distillation; it brings out the teacher's view of the other classes
_ROUNDING = 1e-9

Batch = tuple[Tensor, Tensor, Tensor | None]  # inputs, labels, and the teacher's probabilities


class Trainer:
    """Trains one network, an epoch at a time.

    `model` and `optimizer` hold all the state: restore both, and the remaining epochs give the same weights as
    training without a pause.

    Args:
        architecture: The network to build.
        data: From `nas.load_data`.
        epochs: The length of the learning rate's schedule.
        rows: Train on only the first this many examples.
        recipe: By default `Recipe.default(data, device)`.
        device: Where the model and the data are held.
        seed: Seeds the weights and the batches.
        parent: A trained model to take weights from. If its classes or targets differ, the decision layers are new.
        teacher: A classifier of the same data, whose probabilities are learnt in place of the labels.
    """

    def __init__(
        self,
        architecture: Architecture,
        data: Data,
        epochs: int = 1,
        *,
        rows: int | None = None,
        recipe: Recipe | None = None,
        device: str | torch.device = "cpu",
        seed: int = 0,
        parent: Model | None = None,
        teacher: Model | None = None,
    ) -> None:
        self.epochs, self.seed, self.teacher = epochs, seed, teacher
        self.rows = len(data.train.y) if rows is None else rows
        self.first = 0  # the row that the `rows` begin at; they wrap round
        self.halted = False  # another thread may set this, to end training within a step
        if epochs < 1 or not 2 <= self.rows <= len(data.train.y):
            raise ValueError(
                f"training needs 1 or more epochs and 2 to {len(data.train.y)} rows, got {epochs} and {rows}"
            )
        if teacher is not None and not (teacher.classifies and teacher.schema == data.schema):
            raise ValueError("a teacher must be a classifier of the same inputs and classes")
        self.device = torch.device(device)
        self.recipe = recipe or Recipe.default(data, device)
        self._data = resident(data, self.device)
        self.model = seeded_model(architecture, self._data, seed)
        if parent is not None:
            self._inherit(parent)
        self.model.network.blocks[: 1 + min(self.recipe.frozen, architecture.decisions[0] - 1)].requires_grad_(False)
        # Apple's GPUs give wrong gradients for batch-norm in channels-last (PyTorch issue 175189).
        self._layout = torch.contiguous_format if self.device.type == "mps" else torch.preserve_format
        self.model.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]
        self._norms = [module for module in self.model.modules() if isinstance(module, nn.BatchNorm2d)]
        self._bins = [module for module in self.model.modules() if isinstance(module, Bins)]
        self._bf16 = architecture.family == "cnn" and has_fast_bf16(self.device)
        precision = torch.bfloat16 if self._bf16 else torch.float32
        self.optimizer = Optimizer(self.model.network, self.recipe.momentum, precision, self.recipe.weight_decay)

    def _inherit(self, parent: Model) -> None:
        model, old, new = self.model, parent.schema, self.model.schema
        if old.columns and new.columns and old.columns != new.columns:
            raise ValueError("the parent was trained on other columns or categories, so its weights don't apply")
        same_outputs = (old.outputs, old.classes, old.target) == (new.outputs, new.classes, new.target)
        inherit(parent.network, model.network, same_outputs)
        names = ["input_mean", "input_scale"] if parent.input_mean.shape == model.input_mean.shape else []
        for name in names + (["target_mean", "target_scale"] if same_outputs and not model.classifies else []):
            model.get_buffer(name).copy_(parent.get_buffer(name))
        for u in () if same_outputs else model.architecture.decisions:
            for weight in model.network.blocks[u].parameters():
                nn.init.zeros_(weight)  # a random head would send noise into trained layers

    @property
    def _steps(self) -> int:
        return max(self.rows // self.recipe.batch_size, 1)

    def train_epoch(self, epoch: int) -> float:
        """Run epoch number `epoch`, counted from 0. Returns the mean training loss."""
        if not 0 <= epoch < self.epochs:
            raise ValueError(f"epoch {epoch} is outside this schedule's 0 to {self.epochs - 1}")
        return self._run_epoch(epoch, lambda share: (epoch + share) / self.epochs)

    def train_for(self, seconds: float) -> int:
        """Run a whole schedule by the clock, in place of `epochs`. Returns the number of epochs begun."""
        if not 0 < seconds < math.inf:
            raise ValueError(f"seconds must be positive and finite, got {seconds}")
        return len(list(self.timed_epochs(seconds, most=math.inf)))

    def timed_epochs(
        self, seconds: float, done: float = 0.0, epoch: int = 0, most: float | None = None, until: float = 1.0
    ) -> Iterator[tuple[float, int]]:
        """Train until `seconds` or `most` epochs, by default `epochs`, are over, on a schedule that ends just then.

        After each epoch it yields the share of the schedule that is done and the epochs begun, to continue from. It
        stops at the share `until`.
        """
        start, before, length = time.monotonic(), done, most or self.epochs

        def progress(share: float) -> float:
            return max(before + (1 - before) * (time.monotonic() - start) / seconds, done + share / length)

        while done < until - _ROUNDING:
            self._run_epoch(epoch, progress, until)
            if self.halted:
                return
            done, epoch = min(progress(1.0), until), epoch + 1
            yield done, epoch

    def error(self, split: str = "validation") -> float:
        """On the "train", "validation" or "test" split: the share misclassified, or the RMSE in the target's units."""
        x, y = self._data.split(split)
        outputs = self.model.outputs_for(x)
        if self.model.classifies:
            return int((outputs.argmax(dim=1) != y).sum()) / len(y)
        return math.sqrt((outputs - y).cpu().double().square().mean())

    def quick_outputs(self, x: Tensor) -> Tensor:
        """`model.outputs_for` in the precision of training, on the CPU."""
        with self._autocast():
            return self.model.outputs_for(x).cpu()

    def _seed_of(self, epoch: int) -> int:
        return zlib.crc32(f"{self.seed} {epoch}".encode())  # torch's CPU generator keeps only 32 bits

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16)

    def _run_epoch(self, epoch: int, progress: Callable[[float], float], until: float = 1.0) -> float:
        """`progress` turns a share of the epoch into one of the schedule."""
        recipe, steps = self.recipe, self._steps
        generator = torch.Generator(self.device).manual_seed(self._seed_of(epoch))
        dropout = partial(_dropout, share=recipe.dropout, generator=generator) if recipe.dropout else None
        self.model.train()
        total = torch.zeros((), device=self.device)
        with torch.enable_grad():
            for index, batch in enumerate(self._batches(epoch, lambda: progress(0.0) < _CUTOUT_UNTIL)):
                if (done := progress((index + 0.5) / steps)) >= until or self.halted:
                    break
                if (step := epoch * steps + index) < 1 / _NORM_MOMENTUM or not index:
                    for norm in self._norms:  # a plain mean at first, or short jobs are scored with initial statistics
                        norm.momentum = max(1 / (step + 1), _NORM_MOMENTUM)
                rate = recipe.learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                loss = self._loss(batch, dropout)
                self.optimizer.step(loss, rate, rate * recipe.adam_share)
                total += loss.detach()
        self.model.eval()
        if not total.isfinite():
            raise FloatingPointError(f"training diverged in epoch {epoch} at learning rate {recipe.learning_rate}")
        return float(total) / steps

    def _batches(self, epoch: int, cuts: Callable[[], bool]) -> Iterator[Batch]:
        recipe, teacher = self.recipe, self.teacher
        source = self._data.batches(self.rows, self._steps, recipe.shift, recipe.flip, self.seed, epoch, self.first)
        generator = torch.Generator().manual_seed(self._seed_of(epoch))

        def prepare() -> Batch:
            x, y = next(source)
            if recipe.cutout and x.dim() == 4 and cuts():
                x = cut_out(x, recipe.cutout, self.model.input_mean, generator)
            if teacher is None:
                return x, y, None
            with torch.no_grad(), self._autocast():
                outputs = teacher.network(teacher.normalize(x.to(teacher.input_mean.device)))
            return x, y, (outputs / _TEMPERATURE).softmax(dim=1).to(self.device)

        if teacher is None:
            yield from (prepare() for _ in range(self._steps))
            return
        with ThreadPoolExecutor(1) as ahead:  # the teacher reads the next batch while this one is learnt
            coming = ahead.submit(prepare)
            for left in reversed(range(self._steps)):
                batch = coming.result()
                coming = ahead.submit(prepare) if left else coming
                yield batch

    def _loss(self, batch: Batch, dropout: Callable[[Tensor], Tensor] | None) -> Tensor:
        (x, y, taught), model, recipe = batch, self.model, self.recipe
        x = model.normalize(x).to(memory_format=self._layout)
        with self._autocast():
            heads = [head.float() for head in model.network.heads(x, dropout)]
        if taught is not None:
            losses = [functional.cross_entropy(head / _TEMPERATURE, taught) * _TEMPERATURE**2 for head in heads]
        elif model.classifies:
            losses = [functional.cross_entropy(head, y, label_smoothing=recipe.label_smoothing) for head in heads]
        else:
            distance = functional.l1_loss if recipe.absolute_error else functional.mse_loss
            losses = [distance(head, (y - model.target_mean) / model.target_scale) for head in heads]
        losses += [recipe.sparsity * bins.gain().abs().sum() for bins in self._bins]
        return sum(losses[1:], losses[0])


def _dropout(x: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """With a generator of its own, so that a continued training and those in other threads stay exact."""
    return x * (torch.rand(x.shape, device=x.device, generator=generator).ge_(share) / (1 - share)).to(x.dtype)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
