"""A finer search than `Domain.maximize`, for scores whose peak is narrow or lies on a limit."""

from __future__ import annotations

import numpy as np

from tuner.policy.context import Context
from tuner.space import Array, Params, Score, Space
from tuner.space.domain import Admit

ROUNDS, STEPS = 3, 24  # rounds of random steps from the best row so far
REACH = 0.1  # the longest step; the shortest is a thousand times less


def peak(
    context: Context, score: Score, admit: Admit | None = None, seeds: Array | None = None, rounds: int = ROUNDS
) -> Params | None:
    """The admitted setting of highest score, with its continuous values refined."""
    domain, admit = context.problem.domain, admit or context.admit
    found = domain.maximize(score, context.rng, context.seeds() if seeds is None else seeds, admit, context.fixed)
    if found is None or not isinstance(domain, Space):
        return found
    free = [name for name in found if domain.continuous[domain.column[name]] and name not in context.fixed]
    if not free:
        return found
    columns = [domain.column[name] for name in free]
    for row in climb(score, np.asarray(domain.encode(found)), columns, context.rng, rounds):
        params = found | {name: domain.dimensions[name].decode(u) for name, u in zip(free, row[columns].tolist())}
        if domain.allows(params) and admit(params):
            return params
    return found


def climb(score: Score, row: Array, columns: list[int], rng: np.random.Generator, rounds: int = ROUNDS) -> list[Array]:
    """Ever better rows that differ from `row` in `columns`, best first. It needs no gradient, so a cliff is fine."""
    path: list[Array] = []
    reach, heading = REACH, np.zeros(len(columns))
    for _ in range(rounds):
        steps = rng.standard_normal((STEPS, len(columns))) * reach * 1e-3 ** rng.random((STEPS, 1)) ** 2
        steps[::2] = heading * 8 ** rng.uniform(-1, 1, (STEPS // 2, 1)) + steps[::2] * (0.3 if path else 1.0)
        steps[0] = 0.0
        rows = np.repeat(row[None], STEPS, 0)
        rows[:, columns] = np.clip(row[columns] + steps, 0.0, 1.0)
        if best := int(score(rows).argmax()):
            heading, row = rows[best, columns] - row[columns], rows[best]
            path.insert(0, row)
        reach = min(4 * float(np.abs(heading).max()), REACH) if best else reach / 3
    return path
