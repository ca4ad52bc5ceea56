"""Reading users' files: a table beside pandas, and photos with the memory that they take.

Run `python -m benchmarks.nas_files table`, or `ARENA_DATA=folder python -m benchmarks.nas_files photos --count 5000`.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import nas
import tuner
from benchmarks.nas_search import SOURCES

ROWS = 300_000


def table(folder, _):
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(ROWS, 20)).round(5)).add_prefix("x")
    mixed = numbers.iloc[:, :12].mask(rng.random((ROWS, 12)) < 0.02).assign(id=np.arange(ROWS))
    mixed = mixed.assign(**{f"c{i}": rng.choice(["red", "green", "dark blue", "grey"], ROWS) for i in range(5)})
    mixed["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=ROWS), "D")
    mixed["label"] = rng.choice(["yes", "no"], ROWS)
    path = folder / "table.csv"
    for name, frame, form in (
        ("numbers", numbers, {}),
        ("decimal commas", numbers, {"sep": ";", "decimal": ","}),
        ("mixed", mixed, {}),
    ):
        frame.to_csv(path, index=False, **form)
        readers = lambda: nas.load_data(path), lambda: pd.read_csv(path, **form)  # noqa: B023
        ours, theirs = np.min([[timeit.timeit(read, number=1) for read in readers] for _ in range(3)], axis=0)
        print(f"{name}: {ours:.2f} s, {ours / theirs:.1f}x pandas.read_csv")


def memory():
    """Of this process and its workers, with shared pages counted once."""
    return sum(each.memory_full_info().pss for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def photos(folder, args):
    """CIFAR-10 images, enlarged to JPEG files of 400 x 300 pixels. Past 1,000 they are links to the same files."""
    x, y = nas.load_data(SOURCES["cifar"]).train
    paths = [folder / "photos" / str(y[i % 1000]) / f"{i}.jpg" for i in range(args.count)]
    for i, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[i]).resize((400, 300)).save(path) if i < 1000 else path.hardlink_to(paths[i % 1000])
    began = time.perf_counter()
    for path in paths[:1000]:
        np.asarray(Image.open(path).resize((224, 168), Image.Resampling.BILINEAR))
    plain, before, began = (time.perf_counter() - began) / 1000 * args.count, memory(), time.perf_counter()
    data = nas.load_data(folder / "photos")
    seconds, size = time.perf_counter() - began, data.train.x.nbytes + data.validation.x.nbytes
    print(f"{data}: {seconds:.1f} s, {plain / seconds:.1f}x as fast as a Pillow loop")
    print(f"{size / 2**30:.2f} GiB of data took {(memory() - before) / size:.2f} times that in memory")
    network = nas.Architecture.from_text("ip, conv3 8 /2, conv3 16 /2, conv3 32 /2, conv3 32 /2, softmax, op")
    trainer, began = nas.Trainer(network, data, recipe=nas.Recipe.plain(data)), time.perf_counter()
    trainer.train_epoch(0)
    print(f"A first epoch of a small network: {time.perf_counter() - began:.1f} s")
    before, peaks = memory(), []
    read_all = tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="y")(lambda x: x + data.train.x.max())
    options = {"store": folder / "store", "progress": False, "callbacks": lambda _: peaks.append(memory())}
    read_all.run(trials=8, workers=4, synchronous=True, **options)
    print(f"Four workers that read it all added {(max(peaks) - before) / 2**30:.2f} GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["table", "photos"])
    parser.add_argument("--count", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"table": table, "photos": photos}[arguments.kind](Path(scratch), arguments)
