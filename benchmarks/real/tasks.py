"""Real trainings. Each makes a run, which takes one step at a time and scores itself on a named split."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

import tuner
from benchmarks.arena.problems import DATA

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass(frozen=True)
class Task:
    space: dict
    start: Callable  # (params, rows, steps) -> a run
    rows: int | None  # None if the data's size is not a fidelity
    steps: int
    latency: Callable | None = None  # params -> milliseconds
    limit_ms: float | None = None


class NetworkRun:
    def __init__(self, model, data: dict, params: dict, rows: int, steps: int):
        import torch

        self.model, self.data, self.rows, self.batch = model, data, rows, params["batch"]
        optimizer = torch.optim.AdamW(model.parameters(), params["lr"], weight_decay=params["decay"], fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        self.kept = {"model": model, "optimizer": optimizer, "schedule": schedule}

    def step(self) -> None:
        import torch

        x, y = self.data["train"]
        self.model.train()
        for batch in torch.randperm(self.rows).split(self.batch):
            self.kept["optimizer"].zero_grad()
            torch.nn.functional.cross_entropy(self.model(x[batch]), y[batch]).backward()
            self.kept["optimizer"].step()
        self.kept["schedule"].step()

    def error(self, split: str) -> float:
        import torch

        x, y = self.data[split]
        with torch.inference_mode():
            guesses = torch.cat([self.model.eval()(part).argmax(1) for part in x.split(250)])
        return float((guesses != y).float().mean())


def _tensors(train, test, rows: int, valid: int) -> dict:
    import torch

    parts = {"train": [a[:rows] for a in train], "valid": [a[rows : rows + valid] for a in train], "test": test}
    return {name: (torch.tensor(x).float() / 128 - 1, torch.tensor(y).long()) for name, (x, y) in parts.items()}


@cache
def fashion_data() -> dict:
    def read(prefix: str):
        images, labels = (gzip.decompress((FASHION / f"{prefix}-{n}-ubyte.gz").read_bytes()) for n in IDX_NAMES)
        return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784), np.frombuffer(labels, np.uint8, offset=8)

    return _tensors(read("train"), read("t10k"), 27_000, 4_000)


IDX_NAMES = ("images-idx3", "labels-idx1")


def mlp(width: int, depth: int, dropout: float = 0.0, **_):
    from torch import nn

    blocks = [(nn.Linear(n, width), nn.ReLU(), nn.Dropout(dropout)) for n in [784] + [width] * (depth - 1)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(width, 10))


def mlp_latency(width: int, depth: int, **_) -> float:
    return tuner.latency_ms(mlp(width, depth), fashion_data()["valid"][0][:32])


@cache
def cifar_data() -> dict:
    train, test = (np.load(DATA / "cifar10" / f"{name}.npz") for name in ("train", "test"))
    return _tensors(*((part["x"].transpose(0, 3, 1, 2), part["y"]) for part in (train, test)), 4_500, 1_500)


def cnn(width: int, dropout: float, **_):
    from torch import nn

    layers = []
    for inputs, outputs in [(3, width), (width, 2 * width), (2 * width, 4 * width)]:
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.Linear(64 * width, 10))


@cache
def protein_data() -> dict:
    table = np.load(DATA / "uci_regression" / "protein.npz")
    parts = np.split(np.random.default_rng(0).permutation(len(table["y"])), [36_000, 40_000])
    return {name: (table["x"][part], table["y"][part]) for name, part in zip(("train", "valid", "test"), parts)}


class BoostingRun:
    """The error is the root mean square. It saves no checkpoints."""

    def __init__(self, params: dict, rows: int, steps: int, trees_a_step: int = 30):
        import lightgbm

        data, self.kept, self.trees = protein_data(), {}, trees_a_step
        train = lightgbm.Dataset(data["train"][0][:rows], data["train"][1][:rows])
        self.booster = lightgbm.Booster({**params, "metric": "rmse", "verbose": -1, "num_threads": 1}, train)
        self.booster.add_valid(train.create_valid(*data["valid"]), "valid")

    def step(self) -> None:
        for _ in range(self.trees):
            self.booster.update()

    def error(self, split: str) -> float:
        if split == "valid":
            return self.booster.eval_valid()[0][2]
        x, y = protein_data()[split]
        return float(np.sqrt(np.mean((self.booster.predict(x, num_threads=1) - y) ** 2)))


def start_mlp(params: dict, rows: int, steps: int) -> NetworkRun:
    return NetworkRun(mlp(**params), fashion_data(), params, rows, steps)


def start_cnn(params: dict, rows: int, steps: int) -> NetworkRun:
    return NetworkRun(cnn(**params), cifar_data(), params, rows, steps)


def start_scheduled(kind: str, params: dict, rows: None, steps: int):
    from benchmarks.real import scheduled  # it imports torch, which the trees must not pay for

    return getattr(scheduled, kind)(params, steps)


def start_trees(params: dict, rows: None, steps: int) -> BoostingRun:
    return BoostingRun(params, 20_000, steps, trees_a_step=10)


OPTIMISER = {
    "lr": tuner.Float(1e-5, 1e-1, log=True),
    "decay": tuner.Float(1e-5, 1.0, log=True),
    "batch": tuner.Int(32, 512, log=True),
    "dropout": tuner.Float(0, 0.7),
}
MLP = {**OPTIMISER, "width": tuner.Int(16, 512, log=True), "depth": tuner.Int(1, 4)}
TREES = {
    "learning_rate": tuner.Float(1e-3, 1.0, log=True),
    "num_leaves": tuner.Int(4, 512, log=True),
    "min_data_in_leaf": tuner.Int(2, 200, log=True),
    "feature_fraction": tuner.Float(0.2, 1.0),
    "lambda_l2": tuner.Float(1e-3, 1e3, log=True),
}
TRANSFORMER = {
    "lr": tuner.Float(1e-4, 1.0, log=True),
    "warmup": tuner.Float(0, 0.5),
    "decay": tuner.Float(1e-3, 3.0, log=True),
    "one_minus_beta1": tuner.Float(0.01, 0.5, log=True),
    "init": tuner.Float(0.01, 3.0, log=True),
    "batch": tuner.Int(8, 64, log=True),
    "depth": tuner.Int(1, 2),
}
CONVOLUTIONAL = {
    "lr": tuner.Float(1e-3, 10.0, log=True),
    "warmup": tuner.Float(0, 0.5),
    "decay": tuner.Float(1e-5, 0.1, log=True),
    "batch": tuner.Int(32, 128, log=True),
    "dropout": tuner.Float(0, 0.7),
    "width": tuner.Int(8, 24, log=True),
}
BAG_OF_WORDS = {
    **OPTIMISER,
    "decay": tuner.Float(1e-3, 30.0, log=True),
    "batch": tuner.Int(16, 128, log=True),
    "warmup": tuner.Float(0, 0.5),
    "width": tuner.Int(16, 128, log=True),
}
TASKS = {
    "fashion-limit": Task(MLP, start_mlp, 27_000, 9, mlp_latency, 0.2),
    "fashion": Task(MLP, start_mlp, 27_000, 9),
    "cifar": Task({**OPTIMISER, "width": tuner.Int(8, 48, log=True)}, start_cnn, 4_500, 9),
    "protein": Task(TREES, BoostingRun, 36_000, 9),
    "transformer": Task(TRANSFORMER, partial(start_scheduled, "transformer"), None, 20),
    "cnn": Task(CONVOLUTIONAL, partial(start_scheduled, "convolutional"), None, 20),
    "text": Task(BAG_OF_WORDS, partial(start_scheduled, "bag_of_words"), None, 20),
    "trees": Task(TREES, start_trees, None, 20),
}
