"""Runs contenders over seeds, prints a table and draws the curves."""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

IMAGES = Path(__file__).parents[2] / "docs" / "img"
POINTS = 40  # on each curve


class Trace(NamedTuple):
    """What a run would have delivered at each moment, lower being better, and any counts worth printing."""

    times: list
    values: list
    extras: dict


class Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    end: float
    run: Callable  # (contender, seed) -> Trace
    contenders: dict
    log: bool = True  # whether to average and plot logarithms


def data_file(*parts):
    if "ARENA_DATA" not in os.environ:
        raise SystemExit(
            f"Set ARENA_DATA to the folder that holds {'/'.join(parts)}; docs/methods.md names its source."
        )
    return Path(os.environ["ARENA_DATA"], *parts)


def best_so_far(pairs, worst, **extras):
    """From (time, value) pairs. `worst` stands until there is a result."""
    times, values = zip((0, worst), *pairs)
    return Trace(times, np.minimum.accumulate(values), extras)


def main(name, make_panels, seeds):
    parser = argparse.ArgumentParser(f"python -m benchmarks.talks.{name}", epilog="Ctrl-C reports the finished seeds.")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--plot", type=Path, default=IMAGES / f"{name}.png")
    parser.add_argument("--keep", type=Path, help="a file of finished seeds, which a later run adds to")
    arguments, began, panels = parser.parse_args(), time.process_time(), make_panels()
    finished = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else []
    with suppress(KeyboardInterrupt):
        for seed in range(len(finished), arguments.seeds):
            finished.append({p.title: {k: p.run(c, seed) for k, c in p.contenders.items()} for p in panels})
            print(f"seed {seed} done after {time.process_time() - began:.0f} CPU seconds", flush=True)
            if arguments.keep:
                arguments.keep.write_text(json.dumps(finished, default=lambda value: value.tolist()))
    if finished:
        report(panels, finished, arguments.plot)


def report(panels, runs, path):
    figure = Figure(figsize=(3.6 * len(panels), 3.1), layout="constrained")
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0]):
        print(f"\n{panel.title}: {panel.y_label}, {'geometric ' * panel.log}mean of {len(runs)} seeds (± 1 s.e.)")
        grid, back = np.linspace(0, panel.end, POINTS + 1)[1:], np.exp if panel.log else np.array
        for label in panel.contenders:
            traces = [Trace(*run[panel.title][label]) for run in runs]
            curves = np.array([np.array(t.values)[np.searchsorted(t.times, grid, "right") - 1] for t in traces])
            curves = np.log(curves) if panel.log else curves
            error = curves.std(0, ddof=len(runs) > 1) / np.sqrt(len(runs))
            mean, low, high = (back(curves.mean(0) + k * error) for k in (0, -1, 1))
            axes.fill_between(grid, low, high, alpha=0.2, lw=0, color=axes.plot(grid, mean, label=label)[0].get_color())
            extras = defaultdict(float)
            for key, value in (pair for trace in traces for pair in trace.extras.items()):
                extras[key] += value / len(traces)
            cells = [f"at {grid[k]:g}: {mean[k]:.3g} ({low[k]:.3g} to {high[k]:.3g})" for k in (POINTS // 2 - 1, -1)]
            print(f"  {label:22}", *cells, *(f"{key} {value:.3g}" for key, value in extras.items()), sep="   ")
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label, yscale="log" if panel.log else "linear")
        axes.set_title(panel.title, fontsize=10)
        axes.legend(fontsize=7, frameon=False)
    figure.savefig(path, dpi=80)
    Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)
