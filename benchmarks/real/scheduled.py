"""Small networks under warm-up and cosine decay, where a fast start says little about the end."""

import math
from functools import cache
from pydoc_data.topics import topics

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn

from benchmarks.arena.problems import DATA
from benchmarks.real.tasks import cifar_data, cnn

CONTEXT, WIDTH, HEADS, CHARACTERS = 32, 48, 2, 128
SEQUENCES_A_STEP, IMAGES_A_STEP = 384, 768
VALID_SEQUENCES, VALID_IMAGES = 96, 750
WORDS, POSTS_A_STEP = 2_000, 512


class ScheduledRun:
    """Every step sees as many examples, whatever the batch. A run that diverges scores as guessing does."""

    def __init__(self, model, optimizer, data: dict, params: dict, examples: int, steps: int):
        self.model, self.data, self.batch, self.updates = model, data, params["batch"], examples // params["batch"]
        total = self.updates * steps
        warm = max(params["warmup"] * total, 1.0)

        def factor(update: int) -> float:
            return min((update + 1) / warm, 0.5 + 0.5 * math.cos(math.pi * max(update - warm, 0) / (total - warm)))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        self.kept = {"model": model, "optimizer": optimizer, "schedule": schedule}

    def _loss(self, x, y):
        return nn.functional.cross_entropy(self.model(x).flatten(0, -2), y.flatten())

    def step(self) -> None:
        x, y = self.data["train"]
        self.model.train()
        for batch in torch.randint(len(y), (self.updates, self.batch)):
            self.kept["optimizer"].zero_grad()
            self._loss(x[batch], y[batch]).backward()
            self.kept["optimizer"].step()
            self.kept["schedule"].step()

    def error(self, split: str) -> float:
        """The log loss."""
        self.model.eval()
        with torch.inference_mode():
            loss = float(self._loss(*self.data[split]))
        guessing = math.log(self.model[-1].out_features)
        return loss if loss < guessing else guessing


@cache
def text_data() -> dict:
    """The part of the language reference that comes with Python, as characters and the ones that follow them."""
    text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
    lines = np.frombuffer(text, np.uint8)[: len(text) - len(text) % (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
    lines = torch.tensor(np.random.default_rng(0).permutation(lines)).long()
    parts = lines.tensor_split([VALID_SEQUENCES, 10 * VALID_SEQUENCES])
    return {name: (part[:, :-1], part[:, 1:]) for name, part in zip(("valid", "test", "train"), parts)}


class Decoder(nn.Module):
    def __init__(self, depth: int, init: float):
        super().__init__()
        self.tokens, self.places = nn.Embedding(CHARACTERS, WIDTH), nn.Parameter(init * torch.randn(CONTEXT, WIDTH))
        nn.init.normal_(self.tokens.weight, std=init)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, x):
        return self.layers(self.tokens(x) + self.places, self.mask, is_causal=True)


def transformer(params: dict, steps: int) -> ScheduledRun:
    model = nn.Sequential(Decoder(params["depth"], params["init"]), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CHARACTERS))
    betas = 1 - params["one_minus_beta1"], 0.99
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], betas, weight_decay=params["decay"], fused=True)
    return ScheduledRun(model, optimizer, text_data(), params, SEQUENCES_A_STEP, steps)


def convolutional(params: dict, steps: int) -> ScheduledRun:
    model, data = cnn(**params).to(memory_format=torch.channels_last), cifar_data()
    optimizer = torch.optim.SGD(model.parameters(), params["lr"], 0.9, weight_decay=params["decay"], nesterov=True)
    data = data | {"valid": tuple(part[:VALID_IMAGES] for part in data["valid"])}
    return ScheduledRun(model, optimizer, data, params, IMAGES_A_STEP, steps)


@cache
def posts_data() -> dict:
    """20 Newsgroups, as the commonest words. It has few enough posts to overfit."""
    table = np.load(DATA / "newsgroups" / "counts.npz")
    counts = csr_array((table["data"], table["indices"], table["indptr"]), table["shape"])
    parts = np.split(np.random.default_rng(0).permutation(counts.shape[0])[:6_000], [1_000, 3_000])
    counts = counts[:, np.argsort(-(counts > 0).sum(0), kind="stable")[:WORDS]]
    return {
        name: (torch.tensor(counts[part].toarray()).float().log1p(), torch.tensor(table["y"][part]).long())
        for name, part in zip(("valid", "test", "train"), parts)
    }


def bag_of_words(params: dict, steps: int) -> ScheduledRun:
    width = params["width"]
    model = nn.Sequential(nn.Linear(WORDS, width), nn.ReLU(), nn.Dropout(params["dropout"]), nn.Linear(width, 20))
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], weight_decay=params["decay"], fused=True)
    return ScheduledRun(model, optimizer, posts_data(), params, POSTS_A_STEP, steps)
