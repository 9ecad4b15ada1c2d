"""Small steps on matrices: Tensors, and for `mapped` and `rows_at` also arrays, lazy rows and Dask arrays."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import Computed, Selection
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.kernels import builtin
from hostrt.operators.kinds import is_dask_array
from hostrt.operators.transfers import narrowed, resident
from hostrt.operators.untraced import map_parts
from hostrt.runtime import Tensor
from hostrt.runtime.spec import short_name

MAX_THREADS_PER_ROW = 64
BLOCK_VALUES = 2**20


def look_up_rows(matrix: Tensor, indices: Operand) -> Tensor:
    """The rows of a matrix of any height."""
    flat = narrowed(resident(matrix.device, indices)).view(indices.size)
    rows: Tensor = builtin("vq_lookup", short_name(matrix.dtype))(codebook=matrix, indices=flat)
    return rows.view((*indices.shape, matrix.shape[1]))


@operator(rows="matrix")
def unit_rows(matrix: Tensor) -> Any:
    """Each row of a float32 matrix at length 1, unless it is all zeros."""
    return builtin("vq_unit_rows")(source=matrix, lanes=threads_per_row(matrix.shape[1]))


def distinct(rows: Array) -> Array:
    """The position of each row that is the first of its value, in order."""
    rows = np.ascontiguousarray(rows + np.float32(0))  # adding 0 drops the sign of -0
    checksums = np.sort(rows.view(f"u{min(rows.itemsize, 4)}").sum(axis=1, dtype=np.uint32))
    if (checksums[1:] != checksums[:-1]).all():  # which is far quicker than sorting the rows
        return np.arange(len(rows))
    return np.sort(np.unique(rows.view(f"V{rows.itemsize * rows.shape[1]}"), return_index=True)[1])


def threads_per_row(code_dim: int) -> int:
    """For a kernel whose threads each take four columns at a time."""
    return min(MAX_THREADS_PER_ROW, 1 << (ceil_div(code_dim, 4) - 1).bit_length())


def blocks_of(rows: Any) -> list[slice]:
    """Spans of a matrix that are small enough to work on in float64."""
    return list(spans(rows.shape[0], max(BLOCK_VALUES // rows.shape[1], 1)))


def mapped(rows: Any, function: Callable[[Array], Any], width: int, dtype: DTypeLike) -> Any:
    """A lazy matrix in which `function` has turned each row into one of this width."""
    if is_dask_array(rows):
        return map_parts("a chunk", function, rows, [((width,), dtype)], most=sys.maxsize)
    source = rows.numpy() if isinstance(rows, Tensor) else rows

    def read(selection: Selection) -> Array:
        positions = np.r_[selection]
        result = np.empty((len(positions), width), dtype)
        for span in blocks_of(np.broadcast_to(0, (len(result), max(width, source.shape[1])))):
            own = positions[span]
            result[span] = function(source[slice(own[0], own[-1] + 1) if isinstance(selection, slice) else own])
        return result

    return Computed((len(source), width), dtype, read)


def rows_at(rows: Any, positions: Array) -> Array:
    """Some rows, as float64."""
    if isinstance(rows, np.ndarray):
        return np.asarray(rows[positions], np.float64)
    wanted, places = np.unique(positions, return_inverse=True)
    found = look_up_rows(rows, wanted.astype(np.int32)) if isinstance(rows, Tensor) else rows[wanted]
    return np.asarray(found, np.float64)[places]
