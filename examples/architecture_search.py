"""Search for a fast CNN in two minutes, with nothing to download: python examples/architecture_search.py

The images are scikit-learn's handwritten digits (Alpaydin and Kaynak 1998), each placed at random on a noisy canvas.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import nas
import tuner

SIDE = 16


def scattered_digits():
    digits, rng = load_digits(), np.random.default_rng(0)
    canvas = rng.uniform(0, 0.6, (len(digits.images), SIDE, SIDE))
    for image, digit, (top, left) in zip(canvas, digits.images, rng.integers(SIDE - 7, size=(len(canvas), 2))):
        image[top : top + 8, left : left + 8] += digit / 16
    return canvas.clip(0, 1), digits.target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="2m")
    parser.add_argument("--store")
    args = parser.parse_args()

    images, labels = scattered_digits()
    result = nas.search((images, labels), test=0.2, time=args.time, max_latency_ms=1.0, workers=2, store=args.store)
    print(result)

    model = result.model()
    print("Predicted", model.predict(images[:10]), "for", labels[:10])
    model.export(result.store / "model.pt2")
    tuner.report.write_html(result, result.store / "report.html")
    print(f"model.pt2 and report.html are in {result.store}")
