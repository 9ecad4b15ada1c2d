"""The exceptions that hostrt raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """Base class of every hostrt error."""


class ArgumentError(Error, ValueError):
    """An argument is missing, unknown, mistyped or out of range."""


class KernelNotFoundError(ArgumentError, LookupError):
    """No kernel has the requested name, variant and dtype."""


class IndexOutOfRangeError(ArgumentError, IndexError):
    """An index of a Tensor is past the end of its axis."""


class CompileError(Error):
    """A Slang source could not be turned into a kernel."""


class RegistryError(Error):
    """A stored registry is missing, corrupt or too new."""


class OutOfBoundsError(Error):
    """In checked mode, a kernel tried to reach outside a tensor. The device stays usable."""

    kernel: str
    argument: str
    index: int  # in elements of the tensor's dtype, in their stored order
    length: int
    thread: tuple[int, ...]  # its SV_DispatchThreadID


class DeviceError(Error):
    """A device cannot be opened or used."""


class OutOfMemoryError(DeviceError):
    """An allocation did not fit. The device stays usable."""


class BufferTooLargeError(OutOfMemoryError, ArgumentError):
    """One tensor is beyond the device's limit, however much memory is free."""


class DeviceLostError(DeviceError):
    """The driver dropped the device. Open a new one."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A ' Did you mean ...?' sentence with the names nearest to `name`, or nothing."""
    near = get_close_matches(name, sorted(set(known)), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def size_text(nbytes: int) -> str:
    """A byte count for a message: exact, and rounded too where that is easier to read."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20)):
        if scale <= nbytes < 2**80:
            return f"{nbytes:,} bytes ({nbytes / scale:,.1f} {unit})"
    return f"{nbytes:,} bytes"
