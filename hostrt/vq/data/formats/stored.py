"""What the formats share: picking a file's array, and reading its rows by memory map or in sequence."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.ops.batches import spans
from hostrt.vq.data.arguments import check_real_dtype, is_real
from hostrt.vq.data.lazy import LazyRows, Piecewise, Selection, merge_axes

MAX_LISTED = 20
MAPPED_BYTES = 2**25


class Request(NamedTuple):
    """What a file is opened for."""

    key: str | None = None
    row_axes: int = 1  # the last axes, which make a row; the others count the rows
    integers: bool = False


class Entry(NamedTuple):
    """One of a file's named arrays."""

    ndim: int
    dtype: np.dtype[Any]
    description: str


class Output(NamedTuple):
    """An array to write, which comes as blocks of rows."""

    name: str
    shape: tuple[int, ...]
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Iterable[Array]

    def stored_blocks(self) -> Iterator[Array]:
        return (np.ascontiguousarray(block, self.dtype.newbyteorder("<")) for block in self.blocks)


def choose(path: Path, entries: Mapping[str, Entry], request: Request) -> str:
    """The name that was asked for, or else that of the one array which can be meant."""
    if request.key is not None:
        if request.key not in entries:
            raise ArgumentError(f"{path} has no {request.key!r}; it has {_listed(entries)}")
        return request.key
    candidates = {
        name: entry
        for name, entry in entries.items()
        if entry.ndim > request.row_axes and (entry.dtype.kind in "iu" if request.integers else is_real(entry.dtype))
    }
    if len(candidates) > 1:
        raise ArgumentError(f"{path} has several candidates, so name one with key= or --key: {_listed(candidates)}")
    if not candidates:
        wanted = "indices" if request.integers else "rows of real numbers"
        raise ArgumentError(f"{path} has no array or column that holds {wanted}; it has {_listed(entries)}")
    return next(iter(candidates))


@contextmanager
def parsing(path: Path, expected: str) -> Iterator[None]:
    """Name the file in whatever a parser raises. Damaged bytes make them raise nearly anything."""
    try:
        yield
    except ArgumentError:
        raise
    except Exception as error:
        raise ArgumentError(f"{path} is not {expected}: {str(error) or type(error).__name__}") from error


class FileRows(LazyRows):
    """The rows of one stored array. Pickled, they are a path and a position, for a worker to read."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], request: Request) -> None:
        check_real_dtype(str(path), "the array", dtype)
        axes = max(0, len(shape) - request.row_axes)
        super().__init__((math.prod(shape[:axes]), *shape[axes:]), dtype)
        self.path, self.stored_shape = path.absolute(), shape
        status = path.stat()
        self._stamp: tuple[int, ...] = status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        status = self.path.stat()
        if (status.st_size, status.st_mtime_ns)[: len(self._stamp)] != self._stamp:
            raise ArgumentError(f"{self.path} has changed since it was opened; open it again")

    def __getstate__(self) -> dict[str, Any]:
        # Another machine may have its own copy of the file, with another time.
        return vars(self) | {"_stamp": self._stamp[:1]}


class MappedRows(FileRows):
    """Values that lie side by side in a file. Each read maps it anew, so that no pages or descriptors pile up."""

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        request: Request,
        offset: int,
        fortran_order: bool = False,
    ) -> None:
        super().__init__(path, shape, dtype, request)
        self._stored_dtype, self._offset, self._fortran_order = dtype, offset, fortran_order

    def _read(self, selection: Selection) -> Array:
        self.check_unchanged()
        if not (self._fortran_order and self.ndim == 2):
            return np.asarray(merge_axes(self._map(), self.ndim - 1)[selection])
        # A few rows may touch every page of the file, so only some columns are mapped in at a time.
        step = max(1, MAPPED_BYTES // (len(self) * self.dtype.itemsize))
        return np.hstack(
            [np.array(merge_axes(self._map()[..., span], 1)[selection]) for span in spans(self.shape[1], step)]
        )

    def _map(self) -> Array:
        shape, offset = self.stored_shape, self._offset
        return np.asarray(
            np.memmap(self.path, self._stored_dtype, "r", offset, shape, "F" if self._fortran_order else "C")
        )


class StreamedRows(FileRows, Piecewise):
    """Rows that can only be decoded in order, from certain rows on. A read goes on from the last if it can."""

    @abstractmethod
    def _entry_before(self, row: int) -> int:
        """The last row, up to this one, that decoding can start from."""

    @abstractmethod
    def _decode(self, entry: int) -> Iterator[Array | LazyRows]:
        """Blocks of the rows from there to the end."""

    def release(self) -> None:
        vars(self).pop("_cursor", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cursor"}

    def _piece_with(self, row: int) -> tuple[int, Array | LazyRows]:
        self.check_unchanged()
        # The cursor is taken out while in use, so that threads do not share one and an error leaves none.
        first, block, rest = vars(self).pop("_cursor", (len(self), (), None))
        entry = self._entry_before(row)
        if row < first or entry > first + len(block):
            first, block, rest = entry, (), self._decode(entry)
        while row >= first + len(block):
            first, block = first + len(block), next(rest, None)
            if block is None:
                raise ArgumentError(f"{self.path} is damaged: it ends after {first:,} of its {len(self):,} rows")
        self._cursor = first, block, rest if first + len(block) < len(self) else None
        return first, block


def _listed(entries: Mapping[str, Entry]) -> str:
    shown = [f"{name!r} ({entry.description})" for name, entry in entries.items()][:MAX_LISTED]
    more = f" and {len(entries) - MAX_LISTED:,} more" if len(entries) > MAX_LISTED else ""
    return ", ".join(shown) + more or "nothing"
