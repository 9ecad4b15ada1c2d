"""One case of `hostrt check`."""

from collections.abc import Callable
from typing import NamedTuple

from hostrt.runtime import Device


class Check(NamedTuple):
    """Runs kernels on a device, and raises AssertionError if a result differs from its reference.

    It counts for exactly the kernels that it dispatches. Every `empty` tensor is dirty.
    """

    name: str
    run: Callable[[Device], None]
