"""What the formats share: picking a file's array, and reading its rows directly or in sequence."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader, FileIO
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np

from hostrt.data.formats.file import DataFile, Items
from hostrt.data.lazy import Array, LazyRows, Piecewise, Selection, is_real
from hostrt.errors import ArgumentError

MAX_LISTED = 20
# Under this name, a file of codes holds the fingerprint of the model that made them.
MODEL_KEY = "hostrt.model"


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
    model: str | None = None

    def write_values(self, file: IO[bytes]) -> None:
        file.writelines(np.ascontiguousarray(block, self.dtype.newbyteorder("<")).data for block in self.blocks)


def choose(path: DataFile, entries: Mapping[str, Entry], request: Request) -> str:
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
def parsing(file: DataFile, expected: str) -> Iterator[BufferedReader]:
    """Open the file, and name it in whatever a parser raises. Damaged bytes make them raise nearly anything."""
    with file.path.open("rb") as stream:
        try:
            yield stream
        except ArgumentError:
            raise
        except Exception as error:
            raise ArgumentError(f"{file} is not {expected}: {str(error) or type(error).__name__}") from error


class FileRows(LazyRows):
    """The rows of one stored array, which are its last `row_axes` axes.

    `place` is what the format needs to find them, in plain values. Users' pickles hold it and the KIND.
    """

    KIND: ClassVar[str]
    KINDS: ClassVar[dict[str, type["FileRows"]]] = {}

    def __init_subclass__(cls) -> None:
        if "KIND" in vars(cls):
            cls.KINDS[cls.KIND] = cls

    def __init__(
        self,
        file: DataFile,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        row_axes: int,
        model: str | None = None,
        **place: Any,
    ) -> None:
        if not is_real(dtype):
            raise ArgumentError(f"{file}: the array must hold real numbers, got dtype {dtype}")
        axes = max(0, len(shape) - row_axes)
        super().__init__((math.prod(shape[:axes]), *shape[axes:]), dtype)
        self.file, self.stored_shape, self.stored_dtype, self.model, self.place = file, shape, dtype, model, place

    def _fetch(self, selection: Selection) -> Array:
        with self.file.unchanged():
            return super()._fetch(selection)


class PlainRows(FileRows):
    """Values that lie side by side from an `offset` on, in C order or `fortran_order`."""

    KIND = "plain"

    def _read(self, selection: Selection) -> Array:
        with FileIO(self.file.path) as stream:
            if self.place["fortran_order"]:
                return self._read_columns(stream, selection)
            return Items(selection, self.shape[1:], self.stored_dtype).read(stream, self.place["offset"])

    def _read_columns(self, stream: FileIO, selection: Selection) -> Array:
        leading, order = self.stored_shape[: len(self.stored_shape) - self.ndim + 1], np.s_[:]
        if len(leading) > 1:
            positions = np.ravel_multi_index(np.unravel_index(np.r_[selection], leading), leading, order="F")
            selection, order = np.unique(positions, return_inverse=True)  # type: ignore[assignment]
        items, width = Items(selection, (), self.stored_dtype), math.prod(self.shape[1:])
        columns = np.empty((width, items.count), self.dtype)
        for column in range(width):
            columns[column] = items.read(stream, self.place["offset"] + column * len(self) * self.dtype.itemsize)
        return columns.T[order].reshape(-1, *self.shape[1:])


class StreamedRows(FileRows, Piecewise):
    """Rows that can only be decoded in order, from certain rows on. A read goes on from the last if it can."""

    def _entry_before(self, row: int) -> int:
        """The last row, up to this one, that decoding can start from."""
        return 0

    @abstractmethod
    def _decode(self, entry: int) -> Iterator[Array | LazyRows]:
        """Blocks of the rows from there to the end."""

    def release(self) -> None:
        vars(self).pop("_cursor", None)

    def _piece_with(self, row: int) -> tuple[int, Array | LazyRows]:
        # The cursor is taken out while in use, so that threads do not share one and an error leaves none.
        first, block, rest = vars(self).pop("_cursor", (len(self), (), None))
        entry = self._entry_before(row)
        if row < first or entry > first + len(block):
            first, block, rest = entry, (), self._decode(entry)
        while row >= first + len(block):
            first, block = first + len(block), next(rest, None)
            if block is None:
                raise ArgumentError(f"{self.file} is damaged: it ends after {first:,} of its {len(self):,} rows")
        self._cursor = first, block, rest if first + len(block) < len(self) else None
        return first, block


def _listed(entries: Mapping[str, Entry]) -> str:
    shown = [f"{name!r} ({entry.description})" for name, entry in entries.items()][:MAX_LISTED]
    more = f" and {len(entries) - MAX_LISTED:,} more" if len(entries) > MAX_LISTED else ""
    return ", ".join(shown) + more or "nothing"
