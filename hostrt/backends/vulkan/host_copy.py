"""Copying between NumPy's memory and mapped device memory."""

import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np

from hostrt.backends.protocol import Bytes

# One core copies at a fraction of the bus's speed, and far less into pages not yet touched.
BYTES_PER_THREAD = 2**20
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
        copies: list[Future[None]] = []
        try:
            with suppress(RuntimeError):  # the interpreter is exiting, and starts no more threads
                copies.extend(self._pool.submit(np.copyto, *piece) for piece in pieces[1:])
            for piece in (pieces[0], *pieces[1 + len(copies) :]):
                np.copyto(*piece)
            for each in copies:
                each.result()
        except BaseException:  # after Ctrl-C the memory may be reused or unmapped at once
            wait(copies)
            raise

    def close(self) -> None:
        self._pool.shutdown()
