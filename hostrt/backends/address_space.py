"""Opening a device under a limit on the address space, where drivers crash or seem to be missing."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hostrt.errors import DeviceError, OutOfMemoryError, size_text

if sys.platform != "win32":
    import resource

# What Mesa's drivers map as they start: their libraries, and the stacks of a thread or two for each core.
DRIVER_BYTES, CORE_BYTES, MAX_CORES = 320 * 2**20, 16 * 2**20, 32


class NoDriverError(DeviceError):
    """Neither the loader nor a driver says why it did not load."""


@contextmanager
def room_to_open() -> Iterator[None]:
    """Refuse to start with too little address space, and blame a limit on it for what it may have caused."""
    if sys.platform == "win32" or (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        yield
        return
    advice = f"the process may map only {size_text(limit)}; raise its limit on address space (ulimit -v)"
    needed = DRIVER_BYTES + CORE_BYTES * min(os.cpu_count() or 1, MAX_CORES)
    try:
        mmap.mmap(-1, needed, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        raise OutOfMemoryError(f"out of memory: opening a device needs {needed >> 20} MiB more, and {advice}") from None
    try:
        yield
    except (NoDriverError, MemoryError, RuntimeError) as error:  # the last, if a thread cannot start
        raise OutOfMemoryError(f"out of memory while opening a device, it seems: {advice}. {error}") from None
