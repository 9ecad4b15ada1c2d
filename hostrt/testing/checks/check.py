"""One case of `hostrt check`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostrt.runtime import Device


class Check(NamedTuple):
    """Runs kernels on a device, and raises AssertionError if a result differs from its reference.

    It counts for exactly the kernels that it dispatches. Every `empty` tensor is dirty.
    """

    name: str
    run: Callable[[Device], None]


@contextmanager
def blaming(what: object) -> Iterator[None]:
    """Say which part of a check failed."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{what}: {error}") from None
