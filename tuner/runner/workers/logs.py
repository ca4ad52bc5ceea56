"""A job's log: its size, and its end for an error message."""

import contextlib
import re
from pathlib import Path

KEPT_BYTES = 2**22  # of a long log's start, and as many of its end
TAIL_BYTES = 2000  # of a dead worker's output, about a screenful
_GAP = b"\n[... the middle of this log was left out ...]\n"


def size_of(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0


def read_end(log: Path, size: int) -> bytes:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, size_of(log) - size))
            return file.read(size)
    except FileNotFoundError:
        return b""


def cut_middle(log: Path) -> None:
    """In place, since the job appends to the open file."""
    if size_of(log) > 2 * KEPT_BYTES + len(_GAP):
        with contextlib.suppress(OSError), open(log, "r+b") as file:  # a full disk is the job's to report
            end = read_end(log, KEPT_BYTES)
            file.seek(KEPT_BYTES)
            file.write(_GAP + end)
            file.truncate()


def tail(log: Path) -> str:
    # After a crash, Python lists its C stack and every extension module, which would crowd out all else.
    text = read_end(log, 20 * TAIL_BYTES).decode(errors="replace")
    text = re.split(r"\n(?:Current thread's C stack trace|Extension modules:)", text)[0].strip()
    return f"\nThe end of its output:\n{text[-TAIL_BYTES:]}" if text else ""
