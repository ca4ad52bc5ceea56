"""Would starting children from their parent's weights make a short training a better guide to a network's worth?

Mutants of a trained parent get a short training from its weights, and one from scratch. Each is compared, by rank,
with a full training from scratch, on CIFAR-10 images that none of them trained on.
"""

import argparse

import numpy as np
from scipy.stats import spearmanr

import nas
from benchmarks.nas_search import DATA

SHORT, FULL = 2, 8  # epochs


def trained(architecture, data, epochs, parent=None):
    trainer = nas.Trainer(architecture, data, epochs, parent=parent)
    for epoch in range(epochs):
        trainer.train_epoch(epoch)
    return trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=16)
    count, rng = parser.parse_args().mutants, np.random.default_rng(0)
    data = nas.load_data(DATA / "cifar10", limit=5000, validation=2000)
    first = nas.starting_pool(data, flops=8e6)[0]
    parent, children = trained(first, data, FULL), {}
    while len(children) < count:
        child = nas.mutate(nas.mutate(first, rng), rng)
        if child != first and nas.count_flops(child, (3, 32, 32), 10) < 16e6:
            children[child] = None
    runs = [(FULL, None), (SHORT, None), (SHORT, parent.model)]
    errors = np.array([[trained(child, data, *run).error("validation") for run in runs] for child in children])
    print(f"parent's error {parent.error('validation'):.3f}; mutants' after {FULL} epochs {errors[:, 0].mean():.3f}")
    for name, short in zip(("from scratch", "inherited"), errors.T[1:]):
        print(f"{name}: error {short.mean():.3f}, rank correlation {spearmanr(short, errors[:, 0])[0]:.2f}")


if __name__ == "__main__":
    main()
