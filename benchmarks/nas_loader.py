"""Training speed, beside a plain DataLoader loop on the same network.

Run `ARENA_DATA=folder python -m benchmarks.nas_loader [--device cuda]`. The folder holds `cifar10`
(Krizhevsky, Nair and Hinton 2009).
"""

import argparse
import os
import time
from pathlib import Path

import torch
from torch.nn import functional

import nas
from nas.training.batches import resident


class Augmented(torch.utils.data.Dataset):
    """The usual work for each image: pad, crop, flip and convert."""

    def __init__(self, x, y, shift):
        self.x, self.y, self.shift = torch.from_numpy(x).permute(0, 3, 1, 2), y, shift

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        image = functional.pad(self.x[i] / 255, [self.shift] * 4, mode="reflect")
        top, left = torch.randint(2 * self.shift + 1, (2,)).tolist()
        image = image[:, top : top + self.x.shape[2], left : left + self.x.shape[3]]
        return image.flip(2) if torch.rand(()) < 0.5 else image, self.y[i]


def seconds(work, device):
    """CPU time on a CPU, so that a shared machine is fair to both sides."""
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    start = clock()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return clock() - start


def speed(data, device, rows=1280):
    recipe, architecture = nas.Recipe.default(data, device), nas.starting_pool(data, 1.5e7)[0]
    examples = Augmented(data.train.x[:rows], data.train.y[:rows], recipe.shift)
    loader = torch.utils.data.DataLoader(examples, recipe.batch_size, shuffle=True)
    plain = nas.build(architecture, (3, 32, 32), 10).to(device, memory_format=torch.contiguous_format)
    optimizer = torch.optim.SGD(plain.parameters(), 0.05, momentum=0.9)
    trainer = nas.Trainer(architecture, data, rows=rows, device=device)

    def plain_epoch():
        for x, y in loader:
            optimizer.zero_grad()
            functional.cross_entropy(plain(x.to(device)), y.to(device)).backward()
            optimizer.step()

    batches = resident(data, device).batches
    for name, ours, theirs in (
        ("batches alone", lambda: list(batches(rows, len(loader), recipe.shift, True, 0, 0)), lambda: list(loader)),
        ("training", lambda: trainer.train_epoch(0), plain_epoch),
    ):
        fast, slow = map(min, zip(*[(seconds(ours, device), seconds(theirs, device)) for _ in range(3)]))
        print(f"{name}: {rows / fast:,.0f} images a second, {slow / fast:.1f}x the DataLoader loop")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    torch.set_num_threads(1)
    speed(nas.load_data(Path(os.environ["ARENA_DATA"], "cifar10"), limit=5000), parser.parse_args().device)
