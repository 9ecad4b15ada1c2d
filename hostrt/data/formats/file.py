"""A file that rows are read from. It is never mapped: a map changes with its file, and crashes if that shrinks."""

import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import BLOCK_BYTES, Array, Selection
from hostrt.errors import ArgumentError

# Two writes within one tick of the system's clock leave a file with the same times.
TICK_NS = 20_000_000
# Reading past this many bytes costs about as much as another call.
GAP_BYTES = 2**15


class DataFile:
    """A path, and the `stamp` of what was there: its size and time of writing, then what a copy would not keep."""

    def __init__(self, path: Path, stamp: tuple[int, ...]) -> None:
        self.name, self.path, self.stamp = str(path), path.absolute(), stamp
        self.size = stamp[0]

    @classmethod
    def at(cls, path: Path) -> "DataFile":
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ArgumentError(f"{path} must be a regular file, since its rows are read in any order")
        file, age = cls(path, _stamp(path)), time.time_ns() - status.st_ctime_ns
        if 0 <= age < TICK_NS:
            time.sleep((TICK_NS - age) / 1e9)
        return file

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever the block read or raised is void if the file changed meanwhile."""
        self._check()
        try:
            yield
        finally:
            self._check()

    def __str__(self) -> str:
        return self.name

    def _check(self) -> None:
        try:
            stamp = _stamp(self.path)
        except FileNotFoundError:
            raise ArgumentError(f"{self.path} was opened as rows, but is no longer there") from None
        if stamp[: len(self.stamp)] != self.stamp:
            raise ArgumentError(f"{self.path} has changed since it was opened; open it again")
        self.stamp = stamp


class Items:
    """Some items of a stored array, and the fewest reads that are worth making to get them."""

    def __init__(self, selection: Selection, item_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._item_shape, self._dtype = item_shape, dtype
        self._item_bytes = np.empty(item_shape, dtype).nbytes
        self._runs: list[tuple[int, slice, Array | None]]  # the first item, where it goes, and the items to keep
        if isinstance(selection, slice):
            self.count: int = selection.stop - selection.start
            self._runs = [(selection.start, slice(None), None)]
            return
        self.count, self._runs, starts = len(selection), [], selection * self._item_bytes
        is_cut = (np.diff(starts) > self._item_bytes + GAP_BYTES) | (np.diff(starts // BLOCK_BYTES) > 0)
        for start, stop in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), self.count]):
            first = int(selection[start])
            self._runs.append((first, slice(start, stop), selection[start:stop] - first if stop > start + 1 else None))

    def read(self, stream: FileIO, offset: int) -> Array:
        """Those of the array that starts at this byte."""
        result = np.empty((self.count, *self._item_shape), self._dtype)
        for first, span, kept in self._runs:
            run = result[span] if kept is None else np.empty((kept[-1] + 1, *self._item_shape), self._dtype)
            stream.seek(offset + first * self._item_bytes)
            unread = run.reshape(-1).view(np.uint8).data
            while unread:
                if not (count := stream.readinto(unread)):
                    raise ArgumentError(f"{stream.name} ends before its rows do")
                unread = unread[count:]
            if kept is not None:
                result[span] = run[kept]
        return result


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
