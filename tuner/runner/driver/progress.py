"""The progress display: live in a terminal or a notebook, plain lines in a log, or nothing."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console, Group
from rich.jupyter import JupyterMixin
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuner.runner.clock import format_duration
from tuner.runner.driver.status import Finished, Status
from tuner.study.summary import escaped, job_name

REFRESH_SECONDS = 0.5
WORKER_ROWS = 12  # fits a small terminal; further workers are counted
BURST_LINES = 20  # a second at most; jobs that end faster than that are counted instead


class Display:
    """Shows nothing."""

    status: Status

    @contextlib.contextmanager
    def showing(self, status: Status) -> Iterator[None]:
        self.status = status
        yield

    def say(self, text: str) -> None:
        pass

    def finished(self) -> None:
        pass

    def refresh(self) -> None:
        pass


class Lines(Display):
    def __init__(self) -> None:
        self._leaders: list[int] = []
        self._second = self._lines = self._skipped = 0

    @contextlib.contextmanager
    def showing(self, status: Status) -> Iterator[None]:
        self.status, self._leaders = status, status.study.history.pareto_set().tolist()
        self.say(_opening(status))
        yield
        self.say(f"{_budget(status)}. Best: {_best(status)}")

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a full disk or a closed pipe must not end the search
            print(escaped(text), file=sys.stderr, flush=True)

    def finished(self) -> None:
        status = self.status
        if self._second != int(status.seconds):
            self._second, self._lines = int(status.seconds), 0
        self._lines += 1
        if self._lines > BURST_LINES or not status.last:
            self._skipped += 1
            return
        stamp = f"[{_budget(status)}]"
        skipped, self._skipped = self._skipped, 0
        self.say(f"{stamp} {_job(status.last)}" + (f" (after {skipped} more jobs)" if skipped else ""))
        # A repeat changes the best trial's score, which doesn't make it new.
        if (leaders := status.study.history.pareto_set().tolist()) and leaders != self._leaders:
            self._leaders = leaders
            self.say(f"{stamp} new best: {_best(status)}")


class Terminal(Display):
    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False)
        self._due = 0.0

    @contextlib.contextmanager
    def showing(self, status: Status) -> Iterator[None]:
        self.status = status
        self.say(_opening(status))
        with Live(_Panel(status), console=self._console, auto_refresh=False) as self._live:
            yield
            self._draw()

    def say(self, text: str) -> None:
        self._console.print(Text(escaped(text)))

    def refresh(self) -> None:
        if time.monotonic() >= self._due:
            self._draw()
            self._due = time.monotonic() + REFRESH_SECONDS

    def _draw(self) -> None:
        self._live.update(_Panel(self.status), refresh=True)


class Notebook(Terminal):
    """One output that is updated in place, which needs no widgets."""

    @contextlib.contextmanager
    def showing(self, status: Status) -> Iterator[None]:
        from IPython.display import display

        self.status = status
        self.say(_opening(status))
        self._output = display(_Panel(status), display_id=True)
        yield
        self._draw()

    def say(self, text: str) -> None:
        print(escaped(text), flush=True)

    def _draw(self) -> None:
        self._output.update(_Panel(self.status))


def display_for(progress: bool | str | None) -> Display:
    kinds = {"live": Terminal, "notebook": Notebook, "lines": Lines, "off": Display}
    if progress is True:
        console = Console(stderr=True)
        progress = "notebook" if console.is_jupyter else "live" if console.is_interactive else "lines"
    if (progress or "off") not in kinds:
        raise ValueError(f"progress must be True, False or one of {', '.join(map(repr, kinds))}, not {progress!r}")
    return kinds[str(progress or "off")]()


class _Panel(JupyterMixin):
    """Users' names and values go in as `Text`, so that brackets in them are not read as markup."""

    def __init__(self, status: Status) -> None:
        head = Table.grid(padding=(0, 2))
        head.add_row(ProgressBar(total=1, completed=_share(status), width=24), Text(_budget(status)))
        rows = Table.grid(padding=(0, 2))
        rows.add_column(style="bold", no_wrap=True)
        rows.add_column(overflow="fold")
        rows.add_row("best", Text(_best(status), "green" if status.best else "dim"))
        for attempt in itertools.islice(
            sorted(status.running.values(), key=lambda a: (len(a.worker), a.worker)), WORKER_ROWS
        ):
            job, axis = attempt.job, status.study.problem.resumable
            levels = {name: f"{attempt.step}/{top}" if name == axis else top for name, top in job.fidelity.items()}
            latest = attempt.reports[-1][1] if attempt.reports else {}
            doing = f"{job_name(job.task, job.setting)}, {format_duration(status.seconds - attempt.began)}  "
            detail = _pairs({**levels, **latest, **job.params} if job.task == status.study.problem.main else job.params)
            rows.add_row(Text(f"worker {attempt.worker}"), Text(doing + detail, no_wrap=True, overflow="ellipsis"))
        if len(status.running) > WORKER_ROWS or (status.running and status.idle):
            rows.add_row("workers", f"{len(status.running)} busy, {status.idle} idle")
        elif not status.running and not status.finished:
            rows.add_row("workers", "starting")
        if status.last_failure:
            rows.add_row(f"{status.failed} failed", Text(_job(status.last_failure), "red"))
        self._parts = Group(head, rows)

    def __rich__(self) -> Group:
        return self._parts


def _opening(status: Status) -> str:
    study = status.study
    where = f" in {study.folder}" if study.folder else ""
    return f"Resuming the search{where}, at {study.trained} trials" if status.resumed else f"Starting a search{where}"


def _share(status: Status) -> float:
    by_time = status.seconds / status.clock.limit if status.clock.limit else 0.0
    return min(1.0, max(by_time, status.trained / (status.trials or math.inf)))


def _budget(status: Status) -> str:
    trials = f"{status.trained}{f'/{status.trials}' if status.trials else ''} trials"
    left = f", {format_duration(max(0.0, status.clock.left))} left" if status.clock.limit else ""
    return f"{trials}, {format_duration(status.seconds)}{left}"


def _best(status: Status) -> str:
    best = status.best
    return f"{_pairs(best.metrics)} with {_pairs(best.params)}" if best else "none yet"


def _job(job: Finished) -> str:
    what = f"{job_name(job.task, job.number)} ({_pairs({**job.params, **job.fidelity})})"
    if job.error:
        return f"{what} failed: {_short(job.error.splitlines()[0], 200)}"
    return f"{what} {'gave' if job.complete else 'stopped at'} {_pairs(job.metrics)} in {format_duration(job.seconds)}"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{_short(name, 60)}={f'{v:.4g}' if isinstance(v, float) else _short(str(v), 60)}" for name, v in values.items()
    )


def _short(text: str, width: int) -> str:
    """On one line, and with no control characters for a terminal to act on."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."
