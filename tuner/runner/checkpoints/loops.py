"""The loops in a function's compiled code, and the variables that carry over from one pass to the next."""

import dis
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from tuner.runner.capture.bytecode import accesses, instructions, without_printing

ENDS = ("RETURN_", "RAISE_", "RERAISE")
ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")
VARIABLES = ("FAST", "DEREF", "CLOSURE", "GLOBAL")


@dataclass(frozen=True)
class Loop:
    code: CodeType
    head: int  # offsets: where a pass begins,
    end: int  # and the first after the loop
    is_for: bool

    def __contains__(self, offset: int) -> bool:
        return self.head <= offset < self.end

    @functools.cached_property
    def steps(self) -> list[dis.Instruction]:
        return [step for step in instructions(self.code) if step.offset in self]

    @functools.cached_property
    def reports(self) -> bool:
        return any(step.opcode in dis.hasname and step.argval == "report" for step in self.steps)

    @functools.cached_property
    def counter(self) -> str | None:
        """The name after `for`."""
        return next((name for kind, name in _uses(self.steps[1]) if kind == "STORE" and self.is_for), None)

    @functools.cached_property
    def header(self) -> set[str]:
        """The variables named after `in`."""
        line = _line(self.steps[0])
        before = [step for step in instructions(self.code) if step.offset < self.head and _line(step) >= line]
        return {name for step in before for _, name in _uses(step)} if self.is_for else set()

    @functools.cached_property
    def carried(self) -> set[str]:
        """The variables that may be read, from the start of a pass on, before they are assigned."""
        code, first = _flow(self.code), self.steps[self.is_for].offset
        assigned_at: dict[int, frozenset[str]] = {first: frozenset()}
        queue, found = [first], {access[0] for access in accesses(self.code)}
        for offset in queue:
            step, following = code[offset]
            assigned = assigned_at[offset]
            for kind, name in _uses(step):
                found |= {name} - assigned if kind == "LOAD" else set()
                assigned |= {name} if kind == "STORE" else set()
            for after in following:
                if code[after][0].opname == "FOR_ITER" and after > offset and step.opname != "EXTENDED_ARG":
                    after = code[after][1][0]  # an inner loop, such as over batches, runs at least once
                elif step.opname == "GET_ITER" and code[after][0].opname == "EXTENDED_ARG":
                    after = code[code[after][1][0]][1][0]
                if (merged := assigned & assigned_at.get(after, assigned)) != assigned_at.get(after):
                    assigned_at[after] = merged
                    queue.append(after)
        return found

    @functools.cached_property
    def has_exit(self) -> bool:
        return any(map(self.is_left_by, self.steps))

    def is_left_by(self, step: dis.Instruction) -> bool:
        """A `return` or a `break`."""
        leaves = step.opname == "JUMP_FORWARD" and step.argval not in self
        return leaves or step.opname.startswith("RETURN_")


def _line(step: dis.Instruction) -> int:
    return (step.positions and step.positions.lineno) or 0


def _uses(step: dis.Instruction) -> Iterator[tuple[str, str]]:
    """("LOAD" or "STORE", name). One instruction may do two of these."""
    if any(kind in step.opname for kind in VARIABLES):
        kinds = [word for word in step.opname.split("_") if word in ("LOAD", "STORE")]
        yield from zip(kinds, step.argval if isinstance(step.argval, tuple) else [step.argval])


@functools.lru_cache(256)
def _flow(code: CodeType) -> dict[int, tuple[dis.Instruction, list[int]]]:
    """Each instruction, and where control may go next while nothing is raised."""
    steps, flow = instructions(code), {}
    for step, following in zip(steps, [*steps[1:], None]):
        falls = following and not step.opname.startswith(ENDS + ALWAYS_JUMPS)
        jumps = [step.argval] if step.opcode in dis.hasjrel else []
        flow[step.offset] = step, [following.offset, *jumps] if following and falls else jumps
    return flow


def _reached(code: CodeType, first: int, loop: Loop | None = None) -> list[dis.Instruction]:
    flow, queue, seen = _flow(code), [first], {first}
    for offset in queue:
        for after in flow[offset][1]:
            if after not in seen and (loop is None or loop.head < after < loop.end):
                seen.add(after)
                queue.append(after)
    return [flow[offset][0] for offset in sorted(seen)]


@functools.lru_cache(256)
def loops_in(code: CodeType) -> list[Loop]:
    """Outer ones first."""
    steps = [step for step in instructions(code) if step.opname != "EXTENDED_ARG"]
    fors = [Loop(code, step.offset, step.argval, True) for step in steps if step.opname == "FOR_ITER"]
    ends: dict[int, int] = {}
    for step in _reached(code, 0):
        if step.opcode in dis.hasjrel and step.argval <= step.offset:
            target = next(each for each in steps if each.offset >= step.argval)
            if target.opname != "FOR_ITER":
                ends[step.argval] = step.offset + 2
    # A `continue` jumps to a `while` loop's first test, which lies before the head that its last test jumps to.
    whiles = [(h, e) for h, e in ends.items() if not any(h < head < e < end for head, end in ends.items())]
    return sorted([*fors, *(Loop(code, head, end, False) for head, end in whiles)], key=lambda loop: loop.head)


def loops_at(code: CodeType, offset: int) -> list[Loop]:
    return [loop for loop in loops_in(code) if offset in loop]


@functools.lru_cache(256)
def loop_ahead(code: CodeType, offset: int) -> Loop | None:
    """The loop still to come that reports, or else the one whose `for` line is running."""
    ahead = [loop for loop in loops_in(code) if loop.head > offset]
    line = _line(_running(code, offset))
    on_this_line = (loop for loop in ahead if _line(loop.steps[0]) <= line)
    return next((loop for loop in ahead if loop.reports), None) or next(on_this_line, None)


def _running(code: CodeType, offset: int) -> dis.Instruction:
    return next(step for step in reversed(instructions(code)) if step.offset <= offset)


@functools.lru_cache(256)
def rest_of_pass(code: CodeType, offset: int, loop: Loop | None) -> tuple[set[str], bool]:
    """After the call at `offset`, to the end of the pass or with no loop of the function: the variables that are
    used other than to print, and whether it may leave the loop or assign to something that carries over.
    """
    steps = without_printing(_reached(code, _running(code, offset).offset, loop)[1:])
    uses = {use for step in steps for use in _uses(step)}
    assigns = any(step.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL") for step in steps)
    if loop:
        assigns |= any(map(loop.is_left_by, steps)) or any(("STORE", name) in uses for name in loop.carried)
    return {name for kind, name in uses if kind == "LOAD"}, assigns
