"""Reading and converting the rows of a matrix of any kind: an array, lazy rows, a Tensor or a Dask array."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import Computed, Selection
from hostrt.operators.arguments import Array
from hostrt.operators.untraced import map_parts
from hostrt.runtime import Tensor
from hostrt.vq.arguments import is_dask_array
from hostrt.vq.frames import blocks_of
from hostrt.vq.matrices import look_up_rows

# Below this, float32 has too few digits left for the smaller values of an array.
SMALLEST_MAGNITUDE = 2.0**-100


def mapped(rows: Any, function: Callable[[Array], Array], width: int, dtype: DTypeLike) -> Any:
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
    return np.asarray(look_up_rows(rows, wanted) if isinstance(rows, Tensor) else rows[wanted], np.float64)[places]
