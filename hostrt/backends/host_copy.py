"""Copying between NumPy's memory and mapped device memory."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hostrt.backends.protocol import Bytes

# One core copies at a fraction of the bus's speed, and far less into pages not yet touched.
BYTES_PER_THREAD = 2 * 2**20
MAX_THREADS = 8


class HostCopier:
    """Splits large copies over a few threads, which start on first use."""

    def __init__(self) -> None:
        self._threads = min(os.cpu_count() or 1, MAX_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="hostrt-copy")

    def copy(self, target: Bytes, source: Bytes) -> None:
        parts = min(source.size // BYTES_PER_THREAD, self._threads)
        if parts < 2:
            target[:] = source
            return
        pieces = list(zip(np.array_split(target, parts), np.array_split(source, parts), strict=True))
        try:
            copies = [self._pool.submit(np.copyto, *piece) for piece in pieces[1:]]
        except RuntimeError:  # the interpreter is exiting, and starts no more threads
            copies, pieces = [], [(target, source)]
        np.copyto(*pieces[0])
        for each in copies:
            each.result()

    def close(self) -> None:
        """Wait for copies that an interrupt left running, before their memory is unmapped."""
        self._pool.shutdown()
