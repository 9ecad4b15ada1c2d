"""Parquet, with a row as a list in one column. The only module that imports pyarrow."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import MODEL_KEY, Entry, FileRows, Output, Request, StreamedRows, choose, parsing
from hostrt.data.lazy import BLOCK_BYTES, Array, block_rows, is_real
from hostrt.errors import ArgumentError

KEPT_FOOTERS = 64


class ColumnRows(StreamedRows):
    """Those of a `column`, whose row groups have `group_sizes` cells.

    A cell is nested lists of these `lengths`. Its values have the shape `cell`, and are then transposed by `axes`.
    """

    KIND = "parquet"

    @cached_property
    def _first_cells(self) -> list[int]:
        return list(accumulate(self.place["group_sizes"], initial=0))

    @property
    def _rows_per_cell(self) -> int:
        return len(self) // self.stored_shape[0]

    def _group_with(self, row: int) -> int:
        return bisect_right(self._first_cells, row // self._rows_per_cell) - 1

    def _entry_before(self, row: int) -> int:
        return self._first_cells[self._group_with(row)] * self._rows_per_cell

    def _decode(self, entry: int) -> Iterator[Array]:
        name, lengths, cell, axes = (self.place[each] for each in ("column", "lengths", "cell", "axes"))
        first = entry // self._rows_per_cell
        with _opened(self.file) as reader:
            for group in range(self._group_with(entry), reader.num_row_groups):
                for batch in reader.iter_batches(block_rows(cell, self.dtype), [group], [name], use_threads=False):
                    values = _values(f"{self.file}: column {name!r}", batch.column(name), lengths, first)
                    cells = values.reshape(-1, *cell).transpose(0, *(1 + axis for axis in axes))
                    yield cells.reshape(-1, *self.shape[1:])
                    first += len(batch)
                if first != self._first_cells[group + 1]:
                    raise ValueError(f"row group {group} does not have the rows that its footer says")


def read(file: DataFile, request: Request) -> list[FileRows]:
    """Nothing for a table without rows whose column cannot be told: its writer had no values to take a type from."""
    with _opened(file) as reader:
        schema, footer = reader.schema_arrow, reader.metadata
        group_sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        entries = {field.name: _entry(field.type) for field in schema}
        try:
            name = choose(file, entries, request)
            if not is_real(entries[name].dtype):
                raise ArgumentError(f"{file}: column {name!r} must hold real numbers, got {entries[name].description}")
        except ArgumentError:
            if any(group_sizes):
                raise
            return []
        if schema.names.count(name) > 1:
            raise ArgumentError(f"{file} has several columns named {name!r}")
        if any(group_sizes):
            column = next(reader.iter_batches(1, columns=[name], use_threads=False)).column(name)
        else:
            column = pa.nulls(0, schema.field(name).type)
        lengths, cell, axes = _cell_layout(column)
        _values(f"{file}: column {name!r}", column, lengths, 0)
        if len(column) and 0 in cell:
            raise ArgumentError(f"{file}: column {name!r} has no values in row 0")
        model = (schema.metadata or {}).get(MODEL_KEY.encode(), b"").decode() or None
    shape = (sum(group_sizes), *(cell[axis] for axis in axes))
    place = {"column": name, "group_sizes": group_sizes, "lengths": lengths, "cell": cell, "axes": axes}
    return [ColumnRows(file, shape, entries[name].dtype, request.row_axes, model, **place)]


def write(file: IO[bytes], output: Output) -> None:
    value_type = pa.from_numpy_dtype(output.dtype)
    schema = pa.schema({output.name: pa.list_(value_type, *output.row_shape) if output.row_shape else value_type})
    if output.model:
        schema = schema.with_metadata({MODEL_KEY: output.model})
    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for block in output.blocks:
            values = pa.array(block.reshape(-1))
            column = pa.FixedSizeListArray.from_arrays(values, *output.row_shape) if output.row_shape else values
            writer.write_table(pa.table([column], schema=schema))


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    with parsing(file, "a whole Parquet file") as stream:
        # By default pyarrow reads all of a row group at once, which may be gigabytes.
        yield pq.ParquetFile(
            stream, metadata=_footer(file), buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True
        )


@lru_cache(KEPT_FOOTERS)
def _footer(file: DataFile) -> Any:
    """It describes every row group, so parsing it for each random read would take quadratic time."""
    with file.path.open("rb") as stream:
        return pq.read_metadata(stream)


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _entry(column_type: Any) -> Entry:
    kind, ndim = column_type, 1
    while _is_list(storage := getattr(kind, "storage_type", kind)):
        kind, ndim = storage.value_type, ndim + (len(kind.shape) if isinstance(kind, pa.FixedShapeTensorType) else 1)
    is_number = pa.types.is_floating(storage) or pa.types.is_integer(storage) or pa.types.is_boolean(storage)
    return Entry(ndim, np.dtype(storage.to_pandas_dtype() if is_number else object), str(column_type))


def _cell_layout(column: Any) -> tuple[tuple[int, ...], ...]:
    """The first cell's `lengths`, `cell` and `axes`, with 0 where neither the type nor the cell tells a size."""
    lengths, cell, axes = list[int](), list[int](), list[int]()
    while _is_list((lists := getattr(column, "storage", column)).type):
        length = pc.list_value_length(lists)[0].as_py() if len(lists) else None
        lengths.append(getattr(lists.type, "list_size", length or 0))
        shape = column.type.shape if isinstance(column.type, pa.FixedShapeTensorType) else lengths[-1:]
        axes += [len(cell) + axis for axis in getattr(column.type, "permutation", None) or range(len(shape))]
        cell += shape
        column = lists.flatten()
    return tuple(lengths), tuple(cell), tuple(axes)


def _values(what: str, column: Any, cell: tuple[int, ...], first_row: int) -> Array:
    """The numbers of some cells, each of which must be whole and of this shape."""
    for axis, size in enumerate((*cell, None)):
        column, per_row = getattr(column, "storage", column), math.prod(cell[:axis])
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
    return values
