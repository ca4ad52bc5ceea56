"""Importing what only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports: a missing package then names the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"integrations.{extra} needs the package {error.name!r}: pip install 'posterior-tuner[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
