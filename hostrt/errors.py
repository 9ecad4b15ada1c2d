"""The exceptions that hostrt raises."""

import importlib
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class Error(Exception):
    """Base class of every hostrt error."""


class ArgumentError(Error, ValueError):
    """An argument is missing, unknown, mistyped or out of range."""


class KernelNotFoundError(ArgumentError, LookupError):
    """No kernel has the requested name, variant and dtype."""


class IndexOutOfRangeError(ArgumentError, IndexError):
    """An index of a Tensor is past the end of its axis."""


class LaunchTooLargeError(ArgumentError):
    """A dispatch has more workgroups than the device launches."""


class CompileError(Error):
    """A Slang source could not be turned into a kernel."""


class RegistryError(Error):
    """A stored registry is missing, corrupt or too new."""


class KernelFaultError(Error):
    """Checked mode, or the guards on a software driver, found a fault in a kernel. The device stays usable.

    `kernel` is the kernel's name. `place` is the file and line, and inside one of hostrt's modules it reads like
    "storage.slang:20, near mine.slang:12". `thread` is the `SV_DispatchThreadID` of the lowest thread that faulted, or
    of one of the first if many did.
    """

    kernel: str
    thread: tuple[int, ...]  # its SV_DispatchThreadID
    place: str  # the file and line, or "" if the registry has none


class OutOfBoundsError(KernelFaultError):
    """A kernel tried to reach outside a tensor, a texture or an array.

    `argument` names it. `index` and `length` count its elements, in their stored order.
    """

    argument: str  # or the array's name
    index: Any  # in elements of the tensor's dtype, in their stored order; of a texture, x, y and z, or a level
    length: Any


class KernelAssertionError(KernelFaultError, AssertionError):
    """A kernel's `assert` failed."""


class RaceError(KernelFaultError):
    """Strict mode found a race, a read of memory that nothing has written, or a barrier that some threads miss.

    `variable` names the buffer or the `groupshared` variable, and `threads` are those that take part.
    """

    variable: str  # the buffer or the `groupshared` variable; "" for a barrier
    threads: tuple[tuple[int, ...], ...]  # `thread`, and any other that takes part


class DeviceError(Error):
    """A device cannot be opened or used."""


class OutOfMemoryError(DeviceError):
    """An allocation did not fit. The device stays usable."""


class BufferTooLargeError(OutOfMemoryError, ArgumentError):
    """One tensor is beyond the device's limit, however much memory is free."""


class DeviceLostError(DeviceError):
    """The driver dropped the device. Open a new one."""


def import_extra(module: str, need: str, packages: str) -> Any:
    """A module that rests on optional packages. `need` begins the error, as in "pictures need Pillow"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{need} ({error}): pip install {packages}") from None


def check_version(what: str, version: int, newest: int, error: type[Error] = ArgumentError) -> None:
    """Refuse what a later release stored."""
    if version > newest:
        raise error(
            f"{what} has format version {version}, newer than the version {newest} "
            "that this hostrt reads; upgrade hostrt"
        )


def suggest(name: str, known: Iterable[str]) -> str:
    """A ' Did you mean ...?' sentence with the names nearest to `name`, or nothing."""
    near = get_close_matches(name, sorted(set(known)), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def type_name(value: object) -> str:
    """With its package if that is all that tells it from one of hostrt's, as for `torch.Tensor`."""
    kind = type(value)
    return f"{kind.__module__.partition('.')[0]}." * (kind.__name__ in ("Tensor", "Texture")) + kind.__name__


def size_text(nbytes: int) -> str:
    """A byte count for a message: exact, and rounded too where that is easier to read."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20)):
        if scale <= nbytes < 2**80:
            return f"{nbytes:,} bytes ({nbytes / scale:,.1f} {unit})"
    return f"{nbytes:,} bytes"
