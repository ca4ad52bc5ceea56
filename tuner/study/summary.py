"""A result in a few lines of text."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from tuner.history import Evaluation, History
from tuner.space import Float, Int, Problem
from tuner.space.dimensions import is_number
from tuner.study.saving import full_cost
from tuner.study.trial_result import TrialResult

NEAR_BOUND = 0.02  # as a share of a parameter's range
CLEARLY_BETTER = 0.01  # as a share of a score
FRONT_LINES = 8
RELATED_NOTE = "related"
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={v:.4g}" if isinstance(v, float) else f"{name}={v!r}" for name, v in values.items())


def escaped(text: str) -> str:
    """With nothing that a terminal would act on, since names and errors may come from anywhere."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def job_name(task: str, trial: int) -> str:
    return f"trial {trial}" if task == "train" else f"{escaped(task)} of trial {trial}"


def cause(error: str | None) -> str | None:
    """An error's first line, which says what went wrong; a traceback may follow it."""
    return error and error.strip().partition("\n")[0]


def summarise(history: History, tried: list[TrialResult], pareto: list[TrialResult], running: list[Evaluation]) -> str:
    counts = Counter(trial.state for trial in tried)
    states = ", ".join(f"{count} {state}" for state, count in counts.items()) or "none finished"
    lines = [f"{len(tried) - counts['rejected']} trials ({states}), cost {history.spent:.4g}"]
    if running:
        lines.append(f"{len(running)} running:")
        lines += [f"  {_running(history, job)}" for job in running[:FRONT_LINES]]
    if not pareto and running:
        lines.append("No best trial yet.")
    elif not pareto:
        lines.append(f"No best trial: {explain_no_best(history.problem, tried)}")
    elif len(history.problem.objectives) == 1:
        lines += [f"Best (trial {pareto[0].number}): {listed(pareto[0].metrics)}", f"  {_params(pareto[0])}"]
    else:
        lines.append(f"Pareto front of {len(pareto)}:")
        shown = pareto[:: -(-len(pareto) // FRONT_LINES)]
        lines += [f"  trial {trial.number}: {listed(trial.metrics)}  <-  {_params(trial)}" for trial in shown]
    return escaped("\n".join([*lines, *_remarks(history, tried, pareto)]))


def _running(history: History, job: Evaluation) -> str:
    latest = "".join(f" at step {step} with {listed(metrics)}" for step, metrics in job.curve[-1:])
    return f"{job_name(job.task, job.setting)}{latest}: {listed(history.settings[job.setting].params)[:400]}"


def _params(trial: TrialResult) -> str:
    text = listed(trial.params)
    return text if len(text) <= 400 else text[:400] + " ..."


def on_related(notes: Mapping[str, Any]) -> str:
    """A line on which related runs helped, or nothing."""
    if not (note := notes.get(RELATED_NOTE)):
        return ""
    if not note["helped"]:
        return f"\nRelated runs: 0 of {note['runs']} have ranked these results clearly better than chance."
    best = ", ".join(f"{name} ({share:.0%} of pairs)" for name, share in note["best"])
    more = ", ..." if note["helped"] > len(note["best"]) else "."
    return escaped(
        f"\nRelated runs: {note['helped']} of {note['runs']} helped, by ranking these results well: {best}{more}"
    )


def explain_no_best(problem: Problem, tried: list[TrialResult]) -> str:
    if not problem.objectives:
        return f"the study learns about {', '.join(problem.observe)}, and has nothing to minimize or maximize"
    if not tried:
        return "nothing has finished yet"
    if not (tried := [trial for trial in tried if trial.state != "outdated"]):
        return "the code or data has changed, and no trial has been scored since"
    if all(trial.error is not None for trial in tried):
        return f"every trial failed; the last with: {cause(tried[-1].error)}"
    sound = [trial for trial in tried if trial.error is None]
    complete = [trial for trial in sound if trial.state == "complete"]
    for trials in (sound, complete):
        misses = [trial for trial in trials if trial.feasible is False]
        if misses and not any(trial.feasible for trial in trials):

            def excess(trial: TrialResult) -> float:
                limits = [(problem.constraints[name], trial.metrics[name]) for name in problem.broken(trial.metrics)]
                return sum(limit.excess(value) / (abs(limit.value) or 1) for limit, value in limits)

            nearest = min(misses, key=excess)
            broken = problem.broken(nearest.metrics)
            found = ", ".join(f"{n}={nearest.metrics[n]:.4g} against {problem.constraints[n]}" for n in broken)
            scope = "trial" if trials is sound else "fully trained trial"
            return f"no {scope} met the limits; the nearest, trial {nearest.number} ({_params(nearest)}), had {found}"
    if not complete:
        return "no feasible trial reached full fidelity; run again with a larger budget to finish one"
    return "the fully trained trials lie outside the present space, or lack a measurement that a limit needs"


def _remarks(history: History, tried: list[TrialResult], pareto: list[TrialResult]) -> Iterator[str]:
    """What a user might change next, and what the figures mean."""
    problem, best = history.problem, pareto[0] if pareto else None
    if best and len(problem.objectives) == 1:
        yield from _on_noise(history, best)
        yield from _on_curve(problem, best)
        yield from _on_bounds(problem, best)
        yield from _held_back(problem, tried, best)
    timings = (trial.info.get("timing") for trial in [*pareto, *tried])
    if timing := next(filter(None, timings), None):
        yield f"Timed with {listed(timing) if isinstance(timing, Mapping) else timing}."
    if best and (axis := problem.resumable) and best.fidelity[axis] < problem.top[axis]:
        yield f"The best trial ended by itself at {axis}={best.fidelity[axis]}, of {problem.top[axis]}."
    failures = Counter(cause(trial.error) for trial in tried if trial.state == "failed")
    if best and failures:
        ((error, count),) = failures.most_common(1)
        yield f"{count} failed with: {str(error)[:200]}"
    if any(trial.state == "outdated" for trial in tried):
        yield "Outdated trials were scored before a change of code or data, and can't be the best."
    spent = sum(evaluation.cost or 0.0 for evaluation in history.finished)
    if (full := full_cost(history)) and full > 1.05 * spent > 0:
        yield f"Training every trial in full would have cost about {full:.3g}: {full / spent:.1f}x as much."


def _on_noise(history: History, best: TrialResult) -> Iterator[str]:
    (metric,), trial = history.problem.objectives, history.settings[best.number]
    count, failures = len(history.complete(trial)), [job.error for job in trial.trainings if job.error]
    if failures:
        yield f"The best trial's score leaves out a training that failed with: {str(cause(failures[-1]))[:200]}"
    if (expected := best.expected.get(metric)) is None or math.isinf(expected.high):
        return
    if expected.low == expected.high:
        yield f"A repeat gave exactly the same {metric}."
    else:
        interval = f"{expected.mean:.4g} (90% interval {expected.low:.4g} to {expected.high:.4g})"
        yield f"Trained again, expect {metric}={interval}. It was trained {f'{count} times' if count > 1 else 'once'}."


def _on_curve(problem: Problem, best: TrialResult) -> Iterator[str]:
    """The best of a noisy curve's points is better than its last by chance, so the gap must stand out."""
    ((metric, sign),) = problem.objectives.items()
    points = [(sign * metrics[metric], step) for step, metrics in best.curve if is_number(metrics.get(metric))]
    if len(points) > 3:
        (peak, step), last = min(points), points[-1][0]
        bends = [abs(a[0] - 2 * b[0] + c[0]) for a, b, c in zip(points, points[1:], points[2:])]
        if last - peak > max(CLEARLY_BETTER * abs(last), 2.5 * median(bends)):
            found = f"{metric}={sign * peak:.4g} at {problem.resumable}={step}"
            yield f'The best trial was better earlier, with {found}. score="best" would judge and keep that step.'


def _on_bounds(problem: Problem, best: TrialResult) -> Iterator[str]:
    for name, dimension in problem.domain.dimensions.items():
        if isinstance(dimension, Float) and dimension.count > 3 and name in best.params:
            # Nothing lies below no dropout or one layer, or above a whole share.
            natural = {("lower", 0), ("lower", 1) if isinstance(dimension, Int) else ("upper", 1)}
            natural -= {("upper", 1)} if dimension.log or dimension.low < 0 else set()
            for side, bound in (("lower", dimension.low), ("upper", dimension.high)):
                if (side, bound) not in natural and abs(
                    (dimension.encode(best.params[name]) or 0) - (dimension.encode(bound) or 0)
                ) <= NEAR_BOUND:
                    yield f"{name} sits on its {side} bound, {bound:g}; a wider range may do better."


def _held_back(problem: Problem, tried: list[TrialResult], best: TrialResult) -> Iterator[str]:
    ((objective, sign),) = problem.objectives.items()
    for name, limit in problem.constraints.items():
        better = [
            trial
            for trial in tried
            if trial.state == "complete" and name in problem.broken(trial.metrics)
            if is_number(trial.metrics.get(objective))
            and sign * trial.metrics[objective] < sign * best.metrics[objective]
        ]
        if better:
            top = min(better, key=lambda trial: sign * trial.metrics[objective])
            found = listed({key: top.metrics[key] for key in (objective, name)})
            yield f"The limit on {name} ({limit}) holds the result back: trial {top.number} reached {found}."
        elif -limit.excess(best.metrics[name]) < 0.1 * abs(limit.value):
            yield f"The best is within 10% of the limit on {name} ({limit}), which may be holding it back."
