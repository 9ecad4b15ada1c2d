"""Where the words and the ids of stored rows lie: on a device, in a file or in an array. Each is read by slices."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Protocol

import numpy as np

from hostrt.errors import ArgumentError, DeviceError
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.runtime import Device, Tensor
from hostrt.runtime.snapshot import Snapshot

# Rows pass through the host's memory this much at a time.
TRANSFER_BYTES = 2**24
# A process may have few files open, but a file's space is free only once all its columns are gone.
COLUMNS_PER_FILE = 128


class Column(Protocol):
    def __getitem__(self, span: slice, /) -> Array: ...


class DeviceColumn:
    """If its device is closed, it moves to the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._snapshot = tensor, Snapshot([tensor])

    def __getitem__(self, span: slice) -> Array:
        try:
            return self.tensor[span].numpy()
        except DeviceError:
            return self._snapshot.array(0)[span]


class OpenFile:
    """It stays open, so it can still be read after a save has put another file under its name.

    One with no name is temporary, and may grow.
    """

    def __init__(self, file: IO[bytes], name: str | None = None) -> None:
        self._file, self._name, self._lock = file, name, threading.Lock()
        weakref.finalize(self, file.close)
        self._stamp = self._status()
        self.size = self._stamp[0]

    def read(self, first: int, count: int) -> bytes:
        if hasattr(os, "pread"):  # which has no position that forked processes would share
            data = os.pread(self._file.fileno(), count, first)
        else:
            with self._lock:
                self._file.seek(first)
                data = self._file.read(count)
        if self._name and (self._status() != self._stamp or len(data) != count):
            raise ArgumentError(f"Index: {self._name} was changed in place after it was loaded; load it again")
        return data

    def append(self, blocks: Iterable[Array]) -> int:
        """Gives the byte at which they start."""
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.writelines(block.data for block in blocks)
            self._file.flush()
        return start

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class Bytes:
    """The content of a file, as a pickle has it."""

    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)

    def read(self, first: int, count: int) -> bytes:
        return self._data[first : first + count]


class FileColumn:
    """Rows of `row_bytes`, from the byte `start` on. They are padded with zeros to whole elements of `dtype`."""

    def __init__(self, file: OpenFile | Bytes, start: int, row_bytes: int, dtype: Any) -> None:
        self._file, self._start, self._row_bytes, self._dtype = file, start, row_bytes, np.dtype(dtype)

    def __getitem__(self, span: slice) -> Array:
        count, width = span.stop - span.start, self._row_bytes
        rows = np.frombuffer(self._file.read(self._start + span.start * width, count * width), np.uint8)
        rows, padding = rows.reshape(count, width), -width % self._dtype.itemsize
        return np.asarray((np.pad(rows, ((0, 0), (0, padding))) if padding else rows).view(self._dtype))


def transfers(span: slice, row_bytes: int) -> Iterator[slice]:
    for part in spans(span.stop - span.start, max(TRANSFER_BYTES // row_bytes, 1)):
        yield slice(span.start + part.start, span.start + part.stop)


def uploaded(device: Device, column: Column, span: slice, width: int, dtype: Any) -> Tensor:
    count = span.stop - span.start
    if isinstance(column, DeviceColumn) and column.tensor.device is device and len(column.tensor) == count:
        return column.tensor
    tensor: Tensor = device.empty((count, width), dtype)
    for part in transfers(span, width * tensor.dtype.itemsize):
        tensor[part.start - span.start : part.stop - span.start].copy_from(column[part])
    return tensor


class Spill:
    """Temporary files, for columns that have no room on the device. Each goes once none of its columns is needed."""

    def __init__(self) -> None:
        self._latest: Callable[[], OpenFile | None] = lambda: None
        self._count = 0

    def column(self, tensor: Tensor) -> Column:
        file, row_bytes = self._latest(), tensor[0].nbytes
        if file is None or self._count >= COLUMNS_PER_FILE:
            file = OpenFile(tempfile.TemporaryFile())  # noqa: SIM115 - OpenFile closes it
            self._latest, self._count = weakref.ref(file), 0
        self._count += 1
        start = file.append(tensor[part].numpy() for part in transfers(slice(0, len(tensor)), row_bytes))
        return FileColumn(file, start, row_bytes, tensor.dtype)


def gathered(column: Column, firsts: Array, ends: Array) -> Array:
    """One or more ascending spans of rows. Those that touch are read together."""
    cuts = np.flatnonzero(firsts[1:] != ends[:-1])
    runs = zip(firsts[np.r_[0, cuts + 1]].tolist(), ends[np.r_[cuts, -1]].tolist(), strict=True)
    return np.concatenate([column[first:end] for first, end in runs])
