"""What a piece of compiled code reads, apart from what it only prints."""

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

PRINTERS = {"print", "pprint", "display"}
LOG_METHODS = {"debug", "info", "warning", "warn", "error", "exception", "critical", "success"}
# Calls that change nothing, so that printing their result is only printing. Any other may be where the training is.
PURE_CALLS = set(
    """abs bool dict enumerate float format id int isinstance len list max min range repr round set sorted str sum
    tuple type vars zip all any argmax argmin asctime astype cpu datetime detach dumps exp get get_last_lr getcwd
    getLogger getpid isoformat item items join keys ljust log log10 lower max_memory_allocated mean median
    memory_allocated monotonic norm now numel numpy parameters perf_counter process_time rjust size sqrt std strftime
    strip time timedelta tolist total_seconds upper values asdict bincount center count ctime describe dim eq
    get_num_threads get_params head isfinite isnan localtime named_parameters nunique percentile pformat quantile
    state_dict title to_dict to_string today unique value_counts var view_as""".split()  # noqa: SIM905  (a list would take 70 lines)
)
Access = tuple[Any, ...]  # a variable's name, then attribute names as text and constant keys as 1-tuples


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


@functools.lru_cache(1024)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def without_printing(steps: Sequence[dis.Instruction]) -> list[dis.Instruction]:
    """Less the statements that only print or log."""
    kept: list[dis.Instruction] = []
    statement: list[dis.Instruction] = []
    for step in steps:
        if step.opname in ("NOP", "EXTENDED_ARG"):
            continue
        statement.append(step)
        if step.opname.startswith(("POP_", "STORE_", "JUMP", "RETURN", "FOR_ITER", "RESUME")):
            kept += [] if step.opname == "POP_TOP" and _only_prints(statement) else statement
            statement = []
    return kept + statement


def _only_prints(statement: list[dis.Instruction]) -> bool:
    names = [step.argval for step in statement if step.opname.startswith("LOAD_") and step.opcode not in dis.hasconst]
    calls = sum(step.opname.startswith("CALL") for step in statement)
    prints = bool(PRINTERS.intersection(names[:1]) or LOG_METHODS.intersection(names[1:2]))
    return prints and calls <= 1 + sum(name in PURE_CALLS for name in names[1:])


def accesses(code: CodeType) -> set[Access]:
    """The global and closure variables that it reads, each as far in as the code says: `config.sizes["batch"]`."""
    found = set()
    for inner in code_objects(code):
        steps = [step for step in instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            is_free = step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
            if is_free or step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                found.add((step.argval, *_inwards(steps, index + 1)))
    return found


def _inwards(steps: list[dis.Instruction], index: int) -> Iterator[Any]:
    while index + 1 < len(steps):
        step, following = steps[index : index + 2]
        if step.opname == "LOAD_ATTR":
            yield step.argval
            index += 1
        elif step.opname == "LOAD_CONST" and (following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"):
            yield (step.argval,)
            index += 2
        else:
            return
