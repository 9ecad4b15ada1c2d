"""Where the words and the ids of stored rows lie: on a device, in a file or in an array. Each is read by slices."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any, Protocol

import numpy as np

from hostrt.errors import ArgumentError, DeviceError
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.runtime import Device, Tensor
from hostrt.runtime.snapshot import Snapshot

# Rows pass through the host's memory this much at a time.
TRANSFER_BYTES = 2**24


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
    """It stays open, so it can still be read after a save has put another file under its name."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name, self._lock = file, name, threading.Lock()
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
        if self._status() != self._stamp or len(data) != count:
            raise ArgumentError(f"Index: {self.name} was changed in place after it was loaded; load it again")
        return data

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
        return (np.pad(rows, ((0, 0), (0, padding))) if padding else rows).view(self._dtype)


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


def spilled(*tensors: Tensor) -> list[Column]:
    """The matrices, in a temporary file that has no name."""
    file, starts = tempfile.TemporaryFile(), []  # noqa: SIM115 - OpenFile closes it
    try:
        for tensor in tensors:
            starts.append(file.tell())
            file.writelines(tensor[part].numpy().data for part in transfers(slice(0, len(tensor)), tensor[0].nbytes))
        file.flush()
    except BaseException:
        file.close()
        raise
    opened = OpenFile(file, "a temporary file")
    return [FileColumn(opened, start, each[0].nbytes, each.dtype) for start, each in zip(starts, tensors, strict=True)]


def gathered(column: Column, firsts: Array, ends: Array) -> Array:
    """One or more ascending spans of rows. Those that touch are read together."""
    cuts = np.flatnonzero(firsts[1:] != ends[:-1])
    runs = zip(firsts[np.r_[0, cuts + 1]].tolist(), ends[np.r_[cuts, -1]].tolist(), strict=True)
    return np.concatenate([column[first:end] for first, end in runs])
