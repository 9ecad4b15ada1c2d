"""Parquet, with a row as a list in one column. The only module that imports pyarrow."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.vq.data.arguments import is_real
from hostrt.vq.data.formats.stored import Entry, FileRows, Output, Request, StreamedRows, choose, parsing
from hostrt.vq.data.lazy import BLOCK_BYTES, block_rows


class _Column(StreamedRows):
    def __init__(
        self, path: Path, name: str, group_sizes: list[int], cell: tuple[int, ...], dtype: Any, request: Request
    ) -> None:
        super().__init__(path, (sum(group_sizes), *cell), dtype, request)
        self._name, self._rows_per_cell = name, math.prod(cell[: len(cell) - request.row_axes])
        self._entries = list(accumulate((size * self._rows_per_cell for size in group_sizes), initial=0))

    def _entry_before(self, row: int) -> int:
        return self._entries[bisect_right(self._entries, row) - 1]

    def _decode(self, entry: int) -> Iterator[Array]:
        cell, first = self.stored_shape[1:], entry // self._rows_per_cell
        with _opened(self.path) as file:
            for group in range(self._entries.index(entry), file.num_row_groups):
                for batch in file.iter_batches(block_rows(cell, self.dtype), [group], [self._name], use_threads=False):
                    values = _values(f"{self.path}: column {self._name!r}", batch.column(self._name), cell, first)
                    yield values.reshape(-1, *self.shape[1:])
                    first += len(batch)
                if first * self._rows_per_cell != self._entries[group + 1]:
                    raise ValueError(f"row group {group} does not have the rows that its footer says")


def read(path: Path, request: Request) -> FileRows:
    with _opened(path) as file:
        entries = {field.name: _entry(field.type) for field in file.schema_arrow}
        name = choose(path, entries, request)
        ndim, dtype, description = entries[name]
        if not is_real(dtype):
            raise ArgumentError(f"{path}: column {name!r} must hold real numbers, got {description}")
        group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if sum(group_sizes):
            column = next(file.iter_batches(1, columns=[name], use_threads=False)).column(name)
        else:
            column = pa.nulls(0, file.schema_arrow.field(name).type)
        cell = _cell_shape(column, ndim - 1)
        _values(f"{path}: column {name!r}", column, cell, 0)
        if len(column) and 0 in cell:
            raise ArgumentError(f"{path}: column {name!r} has no values in row 0")
    return _Column(path, name, group_sizes, cell, dtype, request)


def write(file: IO[bytes], output: Output) -> None:
    value_type = pa.from_numpy_dtype(output.dtype)
    schema = pa.schema({output.name: pa.list_(value_type, *output.row_shape) if output.row_shape else value_type})
    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for block in output.blocks:
            values = pa.array(block.reshape(-1))
            column = pa.FixedSizeListArray.from_arrays(values, *output.row_shape) if output.row_shape else values
            writer.write_table(pa.table([column], schema=schema))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file, parsing(path, "a whole Parquet file"):
        # By default pyarrow reads all of a row group at once, which may be gigabytes.
        yield pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)


def _entry(column_type: Any) -> Entry:
    kind, ndim = getattr(column_type, "storage_type", column_type), 1
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind, ndim = kind.value_type, ndim + 1
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    return Entry(ndim, np.dtype(kind.to_pandas_dtype() if is_number else object), str(column_type))


def _cell_shape(column: Any, axes: int) -> tuple[int, ...]:
    """That of the first cell, with 0 where neither the type nor the cell tells."""
    column, shape = getattr(column, "storage", column), []
    for _ in range(axes):
        length = pc.list_value_length(column)[0].as_py() if len(column) else None
        shape.append(getattr(column.type, "list_size", length or 0))
        column = column.flatten()
    return tuple(shape)


def _values(what: str, column: Any, cell: tuple[int, ...], first_row: int) -> Array:
    """The numbers of some cells, each of which must be whole and of this shape."""
    column = getattr(column, "storage", column)
    for axis, size in enumerate((*cell, None)):
        per_row = math.prod(cell[:axis])
        if column.null_count:
            place = pc.index(column.is_null(), True).as_py()
            raise ArgumentError(f"{what} has a null in row {first_row + place // per_row}")
        if size is not None:
            lengths = pc.list_value_length(column).to_numpy()
            for place in np.flatnonzero(lengths != size):
                row = first_row + place // per_row
                raise ArgumentError(f"{what} is ragged: row {row} has {lengths[place]} values, but row 0 has {size}")
            column = column.flatten()
    values: Array = column.to_numpy(zero_copy_only=False)
    values.flags.writeable = False
    return values
