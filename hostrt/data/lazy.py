"""Read-only arrays whose rows are fetched when they are asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, spans

Array = NDArray[Any]
# One or more rows that exist: a slice with a start, a stop and no step, or ascending positions.
Selection = slice | Array

BLOCK_BYTES = 2**22


class LazyRows(ABC):
    """Indexing reads only the rows that it selects, into a new array. `np.asarray` reads them all."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        self.nbytes = self.size * self.dtype.itemsize

    @abstractmethod
    def _read(self, selection: Selection) -> Array:
        """The rows, in any dtype. They may be a view."""

    def release(self) -> None:  # noqa: B027 - most hold nothing
        """Let go of the open file and the buffers that make reading on from the last row fast."""

    def blocks(self) -> Iterator[Array]:
        """All the rows, a few megabytes at a time."""
        return (self[span] for span in spans(len(self), block_rows(self.shape[1:], self.dtype)))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (row for block in self.blocks() for row in block)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            first, *others = index or (slice(None),)
            if first is Ellipsis or first is None:
                return self[:][index]
            if isinstance(first, slice):
                return self[first][:, *others]
            positions = self._positions(first)
            return self._gather(positions.ravel())[np.arange(positions.size).reshape(positions.shape), *others]
        if index is Ellipsis:
            return self[:]
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step == 1 and start < stop:
                rows = self._fetch(slice(start, stop))
                return rows if rows.flags.owndata else rows.copy()
            return self._gather(np.arange(start, stop, step))
        positions = self._positions(index)
        return self._gather(positions.ravel()).reshape(positions.shape + self.shape[1:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("lazy rows are not in memory, so reading them as an array needs a copy")
        return np.asarray(self[:], dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        # These empty their file before they look at the array, and it may be the one that the rows are in.
        if function in (np.save, np.savez, np.savez_compressed, np.savetxt):
            arguments = [each[:] if isinstance(each, LazyRows) else each for each in arguments]
            options = {name: each[:] if isinstance(each, LazyRows) else each for name, each in options.items()}
        return np.empty(0).__array_function__(function, (np.ndarray,), tuple(arguments), options)

    def __repr__(self) -> str:
        return f"<lazy rows {self.dtype}{list(self.shape)}>"

    def _positions(self, index: Any) -> Array:
        positions = np.asarray(index)
        if positions.dtype == bool and positions.shape == (len(self),):
            return np.flatnonzero(positions)
        if not positions.size:
            return positions.astype(np.intp)
        if positions.dtype.kind not in "iu":
            raise IndexError(
                f"rows are picked by a slice, integers or {len(self):,} booleans, "
                f"got {positions.dtype} of shape {positions.shape}"
            )
        for position in (int(positions.min()), int(positions.max())):
            if not -len(self) <= position < len(self):
                raise IndexError(f"there is no row {position} in {len(self):,} rows")
        return np.asarray(positions.astype(np.intp) % len(self))

    def _gather(self, positions: Array) -> Array:
        result, order = np.empty((len(positions), *self.shape[1:]), self.dtype), np.argsort(positions, kind="stable")
        if len(positions):
            result[order] = self._fetch(positions[order])
        return result

    def _fetch(self, selection: Selection) -> Array:
        with np.errstate(over="ignore"):  # too large for a narrower float becomes inf, which callers handle
            return np.asarray(self._read(selection), self.dtype)


class Piecewise(LazyRows):
    """Rows that lie in consecutive pieces."""

    @abstractmethod
    def _piece_with(self, row: int) -> tuple[int, Array | LazyRows]:
        """The number of the first row of the piece that holds this row, and that piece."""

    def _read(self, selection: Selection) -> Array:
        count = selection.stop - selection.start if isinstance(selection, slice) else len(selection)
        result, done = np.empty(0), 0
        while done < count:
            if isinstance(selection, slice):
                first, piece = self._piece_with(selection.start + done)
                rows: Array = piece[selection.start + done - first : selection.stop - first]
            else:
                first, piece = self._piece_with(int(selection[done]))
                rows = piece[selection[done : np.searchsorted(selection, first + len(piece))] - first]
            if len(rows) == count:
                return rows
            if not done:  # allocated in vain, it would have the C library return and fault in every block's pages
                result = np.empty((count, *self.shape[1:]), self.dtype)
            result[done : done + len(rows)] = rows
            done += len(rows)
        return result


class Computed(LazyRows):
    """Rows that a function gives for each selection."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, function: Callable[[Selection], Array]) -> None:
        super().__init__(shape, dtype)
        self._function = function

    def _read(self, selection: Selection) -> Array:
        return self._function(selection)


def as_column(values: LazyRows) -> LazyRows:
    return Computed((len(values), 1), values.dtype, lambda selection: values[selection][:, None])


def merge_axes(array: Array | LazyRows, kept: int) -> Array | LazyRows:
    """All but the last `kept` axes as one: a view if the strides allow it, where `reshape` would copy if not."""
    axes = array.ndim - kept
    if axes == 1:
        return array
    if isinstance(array, LazyRows):
        return Computed((array.size,), array.dtype, partial(_values, array))
    moving = [axis for axis in range(axes) if array.shape[axis] > 1]
    is_view = all(
        array.strides[outer] == array.strides[inner] * array.shape[inner] for outer, inner in pairwise(moving)
    )
    shape = math.prod(array.shape[:axes]), *array.shape[axes:]
    return (
        array.reshape(shape) if is_view or not array.size else Computed(shape, array.dtype, partial(_rows, array, axes))
    )


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def block_rows(row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, BLOCK_BYTES // max(1, math.prod(row_shape) * dtype.itemsize))


def _values(matrix: LazyRows, selection: Selection) -> Array:
    """Counted in row order."""
    width = matrix.shape[1]
    if isinstance(selection, slice):
        first, skipped = divmod(selection.start, width)
        rows: Array = matrix[first : ceil_div(selection.stop, width)]
        return rows.reshape(-1)[skipped : selection.stop - first * width]
    return np.asarray(matrix[selection // width, selection % width])


def _rows(array: Array, axes: int, selection: Selection) -> Array:
    """Counted along its first `axes` axes."""
    if not isinstance(selection, slice):
        return array[np.unravel_index(selection, array.shape[:axes])]
    result = np.empty((selection.stop - selection.start, *array.shape[axes:]), array.dtype)
    _copy_rows(array, axes, selection.start, result)
    return result


def _copy_rows(array: Array, axes: int, start: int, result: Array) -> None:
    """Fill `result` from row `start` of the first `axes` axes on, in a few strided copies."""
    inner = math.prod(array.shape[1:axes])
    while len(result):
        index, offset = divmod(start, inner)
        if whole := 0 if offset else len(result) // inner:
            count = whole * inner
            result[:count].reshape(whole, *array.shape[1:])[...] = array[index : index + whole]
        else:
            count = min(len(result), inner - offset)
            _copy_rows(array[index], axes - 1, offset, result[:count])
        start, result = start + count, result[count:]
