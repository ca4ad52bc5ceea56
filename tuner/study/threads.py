"""Small matrices are fastest, and give the same bits everywhere, on one thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_limiting = threading.RLock()  # the limit is process-wide, so overlapping uses would restore the wrong value


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _limiting, _blas().limit(limits=1):
        yield
