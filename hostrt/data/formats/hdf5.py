"""HDF5, as ann-benchmarks ships it. The only module that imports h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import Entry, FileRows, PlainRows, Request, StreamedRows, choose, parsing
from hostrt.data.lazy import Array, block_rows
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div


class DatasetRows(StreamedRows):
    """Those of a `dataset` that only the library can decode, `step` items of its first axis at a time."""

    KIND = "hdf5"

    def _entry_before(self, row: int) -> int:
        return row - row % int(self.place["step"] * (len(self) // self.stored_shape[0]))

    def _decode(self, entry: int) -> Iterator[Array]:
        items, step = self.stored_shape[0], self.place["step"]
        for first in range(entry * items // len(self), items, step):
            # Held open between blocks, the file could not be written by h5py elsewhere in this process.
            with _opened(self.file) as root:
                block = root[self.place["dataset"]][first : first + step]
            yield block.reshape(-1, *self.shape[1:])


def read(file: DataFile, request: Request) -> list[FileRows]:
    with _opened(file) as root:
        names: list[str] = []
        root.visit(names.append)  # it follows no link to another file
        datasets = {name: root[name] for name in names if isinstance(root[name], h5py.Dataset)}
        entries = {
            name: Entry(each.ndim, each.dtype, f"{each.dtype}{list(each.shape or ())}")
            for name, each in datasets.items()
        }
        name = choose(file, entries, request._replace(key=request.key and request.key.lstrip("/")))
        dataset = datasets[name]
        if dataset.is_virtual or dataset.external:  # the library gives zeros for a source that is missing
            raise ArgumentError(f"{file}: {name!r} has its values in other files; open those")
        shape, dtype = dataset.shape or (), dataset.dtype
        array = file, shape, dtype, request.row_axes
        offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
        if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dtype):
            return [PlainRows(*array, offset=offset, fortran_order=False)]
        chunk = dataset.chunks[0] if dataset.chunks else 1
        return [DatasetRows(*array, dataset=name, step=chunk * ceil_div(block_rows(shape[1:], dtype), chunk))]


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    # Given a stream, the library takes no lock, which would fail on read-only and network mounts.
    with parsing(file, "a whole HDF5 file") as stream, h5py.File(stream) as root:
        yield root
