"""A table of experiments, finished or pending, as a study's history."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from tuner.history import Evaluation, History
from tuner.history.records import Metrics
from tuner.sheets import FAILED, SheetError, Table, read_table, summary_rows
from tuner.space import Choice, Dimension, Fidelity, Int, Params, Problem, Space
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels
from tuner.study.job import Job
from tuner.study.ledger import Ledger

TASK = "task"  # the column that says what a pending row waits for, in a problem with several tasks
OUTSIDE_REMEDY = "to learn from it anyway, pass --allow-outside, or strict=False"
MAX_ROWS = 200_000
TABLES_NOTE = "tables"  # each file that was read -> the numbers of its evaluations


class Row(NamedTuple):
    """One task on one trial. It is pending if it has neither metrics nor an error."""

    params: Params
    task: str
    fidelity: Levels
    metrics: Metrics
    error: str | None
    cost: float | None
    source: str
    line: int

    @property
    def pending(self) -> bool:
        return not self.metrics and self.error is None


def columns_of(problem: Problem) -> list[str]:
    return [*problem.domain.names, *problem.axes, *problem.task_of]


def read_rows(path: str | os.PathLike[str], problem: Problem, cost: str | None, strict: bool) -> list[Row]:
    """Raises SheetError, naming the row and column, for a cell that is missing, unclear or out of range."""
    if not isinstance(problem.domain, Space):
        raise TypeError("only a space of Float, Int and Choice parameters can be read from a table")
    table = read_table(path, columns_of(problem))
    if len(table) > MAX_ROWS:
        raise SheetError(f"the table has {len(table):,} rows, and the limit is {MAX_ROWS:,}", table.source)
    if not len(table):
        return []
    reader = _Reader(table, problem, problem.domain, cost, strict)
    summaries = reader.summaries()
    return [row for index in range(len(table)) if index not in summaries for row in reader.rows(index)]


class _Reader:
    def __init__(self, table: Table, problem: Problem, space: Space, cost: str | None, strict: bool) -> None:
        self.table, self.problem, self.space, self.strict, self.cost = table, problem, space, strict, cost
        self.order = list(TopologicalSorter({name: d.when for name, d in space.dimensions.items()}).static_order())
        self.cells = {name: self._values(name, dimension) for name, dimension in space.dimensions.items()}
        self.cells |= {name: self._numbers(name) for name in [*problem.axes, *([cost] if cost else [])]}
        blank = [None] * len(table)
        self.tasks = table.choices(TASK, list(problem.tasks)) if problem.side_tasks and TASK in table else blank
        # Printed suggestions have no result columns yet. Beside any other column, a missing one may be misspelt.
        only_settings = len(table.header) == len(space.names) + len(problem.axes) + (self.tasks is not blank)
        self.results = {name: blank if only_settings else self._results(name) for name in problem.task_of}

    def _numbers(self, name: str, *words: str) -> list[Any]:
        return [None if math.isnan(value) else value for value in self.table.numbers(name, words).tolist()]

    def _values(self, name: str, dimension: Dimension) -> list[Any]:
        if dimension.when and name not in self.table:
            return [None] * len(self.table)
        return self.table.choices(name, dimension.choices) if isinstance(dimension, Choice) else self._numbers(name)

    def _results(self, name: str) -> list[Any]:
        pairs = zip(self._numbers(name, FAILED), self.table.texts(name))
        return [FAILED if text.casefold() == FAILED else value for value, text in pairs]

    def summaries(self) -> set[int]:
        def numbers(cells: list[Any]) -> list[float]:
            return [cell if type(cell) in (int, float) else math.nan for cell in cells]

        inputs = {name: numbers(self.cells[name]) for name in self.space.names}
        results = {name: numbers(cells) for name, cells in self.results.items()}
        return summary_rows(self.table, inputs, results, [*self.cells, *self.results])

    def rows(self, index: int) -> Iterator[Row]:
        problem, awaited = self.problem, self.tasks[index]
        found: Metrics = {name: cells[index] for name, cells in self.results.items() if cells[index] is not None}
        if not found and all(self.cells[name][index] is None for name in self.space.names):
            return  # only notes
        params, tasks = self._params(index), [*problem.side_tasks, problem.main]
        awaited = awaited or (None if found else tasks[0])
        for task in tasks:
            given = {name: found[name] for name in problem.tasks[task] if name in found}
            if not given and task != awaited:
                continue
            failed = [name for name, value in given.items() if value == FAILED or math.isinf(value)]
            needed = [name for name in problem.tasks[task] if task != problem.main or name in problem.objectives]
            metrics = {} if failed or not set(needed) <= given.keys() else given
            trains = task == problem.main
            fidelity = {name: self._level(index, name, axis) for name, axis in problem.axes.items() if trains}
            error = f"{failed[0]}: {given[failed[0]]}" if failed else None
            pays = trains or not found.keys() & problem.tasks[problem.main]
            cost = self._cost(index) if pays else None
            yield Row(params, task, fidelity, metrics, error, cost, self.table.source, self.table.lines[index])

    def _params(self, index: int) -> Params:
        params: Params = {}
        for name in self.order:
            dimension, value = self.space.dimensions[name], self.cells[name][index]
            if not self.space.is_active(name, params):
                if value is not None:
                    raise self.table.error(index, name, f"leave this empty: it applies only when {dimension.when}")
                continue
            if value is None and not dimension.holds(None):
                raise self.table.error(index, name, "the value is missing")
            if isinstance(dimension, Int) and value.is_integer():
                value = int(value)
            if not dimension.holds(value) and (self.strict or dimension.encode(value) is None):
                remedy = "" if dimension.encode(value) is None else f"; {OUTSIDE_REMEDY}"
                raise self.table.error(index, name, f"{value!r} is outside {dimension!r}{remedy}")
            params[name] = value
        if self.strict and not self.space.allows(params):
            problem = f"the row breaks the known constraint (where=); {OUTSIDE_REMEDY}"
            raise SheetError(problem, self.table.source, self.table.lines[index])
        return {name: params[name] for name in self.space.names if name in params}

    def _level(self, index: int, name: str, axis: Fidelity) -> float:
        level = self.cells[name][index]
        if level is None:
            raise self.table.error(index, name, f"the value is missing; full fidelity is {axis.high}")
        if not (0 < level <= axis.high or level == axis.low) or (axis.whole and not level.is_integer()):
            raise self.table.error(index, name, f"{level:g} is outside {axis!r}")
        return int(level) if axis.whole else level

    def _cost(self, index: int) -> float | None:
        cost = self.cells[self.cost][index] if self.cost else None
        if cost is not None and not 0 <= cost < math.inf:
            raise self.table.error(index, str(self.cost), f"a cost must be 0 or more, not {cost:g}")
        return cost


def add_rows(ledger: Ledger, rows: list[Row], begin: Callable[..., Job], record: Callable[..., None]) -> list[Job]:
    """Each evaluation that the study had before accounts for one row at most, so real repeats still count.

    Raises SheetError, and adds nothing, if a row was edited after it was read.
    """
    if not rows:
        return []
    history, key = ledger.history, ledger.history.problem.domain.key
    before: dict[tuple[str, str], list[Evaluation]] = {}
    for evaluation in [*history.finished, *history.running.values()]:
        before.setdefault((key(history.settings[evaluation.setting].params), evaluation.task), []).append(evaluation)
    held: set[int] = set()  # the numbers of the evaluations that the rows stand for

    def claim(row: Row, done: bool) -> Evaluation | None:
        candidates = before.get((key(row.params), row.task), []) if before else []
        for e in candidates:
            if e.done == done and (e.levels if done else e.target) == row.fidelity and _agrees(e, row):
                candidates.remove(e)
                held.add(e.number)
                return e
        return None

    tables, path = ledger.notes.get(TABLES_NOTE, {}), os.path.realpath(rows[0].source)
    fresh = [row for row in rows if not row.pending and not claim(row, done=True)]
    if fresh:
        _refuse_edits(history, rows, fresh, _vanished(history, tables, path, held), bool(held))
    jobs = []
    for row in [*fresh, *(row for row in rows if row.pending)]:
        if opened := claim(row, done=False):
            job = Job.of(opened, history)
        elif row.pending and claim(row, done=True):
            continue  # its result has been told since the table was written
        else:
            job = begin(row.params, task=row.task, fidelity=row.fidelity, strict=False)
            held.add(job.number)
        if row.pending:
            jobs.append(job)
        else:
            record(job, row.metrics, row.cost, row.error)
    ledger.note({TABLES_NOTE: tables | {path: sorted(held.union(tables.get(path, ())))}})
    return jobs


def _agrees(evaluation: Evaluation, row: Row) -> bool:
    if row.pending or not evaluation.done:
        return True
    if row.error is not None or evaluation.error is not None:
        return row.error is not None and evaluation.error is not None
    return _within(row.metrics, evaluation.metrics)


def _within(some: Metrics, others: Metrics) -> bool:
    """To nine digits, since a spreadsheet drops the last ones when it saves a file."""
    return all(
        is_number(value) and is_number(others.get(name)) and math.isclose(value, others[name], rel_tol=1e-9)
        for name, value in some.items()
    )


def _vanished(history: History, tables: Mapping[str, list[int]], path: str, held: set[int]) -> list[Evaluation]:
    """The results that an earlier version of this table had, and that no row has now.

    An earlier version had this path, or else half of its results are here, as in a copy under a new name.
    """
    results = {e.number: e for e in history.finished if e.error is None}
    versions = [results.keys() & numbers for numbers in tables.values()]
    versions.append(set(results).difference(*versions))  # told by hand, or read before tables were noted
    earlier = set(tables.get(path, ())).union(*(v for v in versions if 2 * len(v & held) >= len(v)))
    return [results[number] for number in sorted(earlier - held) if number in results]


def _refuse_edits(
    history: History, rows: list[Row], fresh: list[Row], vanished: list[Evaluation], overlaps: bool
) -> None:
    """A new row in place of a vanished result is a correction: of the result, or of one parameter."""
    key, by_setting, by_result = history.problem.domain.key, defaultdict(list), defaultdict(list)
    present = defaultdict(list)
    for row in rows if vanished else ():
        present[key(row.params), row.task].append(row.metrics)
    for e in vanished:
        place = key(history.settings[e.setting].params), e.task
        metrics = {name: e.metrics[name] for name in history.problem.tasks.get(e.task, ()) if name in e.metrics}
        # A row whose other results were filled in later has not vanished.
        if not any(len(now) > len(metrics) and _within(metrics, now) for now in present[place]):
            by_setting[place].append(e)
            by_result[frozenset(metrics.items())].append(e)
    for row in fresh if by_setting else ():
        for e in by_setting.get((key(row.params), row.task), ()):
            if e.levels == row.fidelity:
                raise _edited(row, e.metrics, row.metrics or dict.fromkeys(history.problem.tasks[row.task], FAILED))
        for e in by_result.get(frozenset(row.metrics.items()), ()) if overlaps else ():
            params = history.settings[e.setting].params
            if sum(params.get(name) != value for name, value in row.params.items()) == 1:
                raise _edited(row, params, row.params)


def _edited(row: Row, old: Mapping[str, Any], new: Mapping[str, Any]) -> SheetError:
    name = next((name for name in new if name in old and old[name] != new[name]), next(iter(new)))
    problem = (
        f"this is now {new[name]!r}, but the study holds it as {old.get(name)!r}, and can't take a result back. "
        "Nothing was added. To correct it, read the table into a new study, with a new store. "
        "If it is one more measurement, give it a row of its own and put the old row back"
    )
    return SheetError(problem, row.source, row.line, name)
