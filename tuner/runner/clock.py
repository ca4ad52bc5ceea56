"""Time limits: reading them, and keeping count across resumes."""

import math
import re
import time
from datetime import timedelta
from numbers import Real

Duration = float | str | timedelta | None
UNITS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|second|sec|s|minute|min|m|hour|hr|h|day|d)s?\s*"


def parse_duration(value: Duration, name: str = "time") -> float | None:
    """Seconds, from a number, a timedelta, or text such as "90", "20m" or "1h30m"."""
    if value is None:
        return None
    seconds = math.nan
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    elif isinstance(value, str):
        text = re.sub(r"^([\d.]+)$", r"\1s", value.strip().lower())
        if re.fullmatch(f"(?:{_PART})+", text):
            seconds = sum(float(number) * UNITS[unit] for number, unit in re.findall(_PART, text))
    if not 0 < seconds < math.inf:
        raise ValueError(
            f'{name} must be a positive number of seconds, or text such as "90s" or "1h30m", not {value!r}'
        )
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


class Clock:
    def __init__(self, limit: float | None, used_before: float) -> None:
        self.limit = limit
        self._zero = time.monotonic() - used_before

    @property
    def used(self) -> float:
        return time.monotonic() - self._zero

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit - self.used
