"""Reading and converting the rows of a matrix of any kind: an array, lazy rows, a Tensor or a Dask array."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import LazyRows, Selection
from hostrt.errors import ArgumentError
from hostrt.operators.untraced import map_parts
from hostrt.ops.arguments import LARGEST_FLOAT, Array
from hostrt.runtime import Tensor
from hostrt.vq.arguments import is_dask_array
from hostrt.vq.frames import Frame, blocks_of, is_wide, resolves
from hostrt.vq.matrices import look_up_rows

# Below this, float32 has too few digits left for the smaller values of an array.
SMALLEST_MAGNITUDE = 2.0**-100


class _Mapped(LazyRows):
    def __init__(self, rows: Any, function: Callable[[Array], Array], width: int, dtype: DTypeLike) -> None:
        super().__init__((len(rows), width), dtype)
        self._rows, self._function = rows, function

    def _read(self, selection: Selection) -> Array:
        positions = np.arange(selection.start, selection.stop) if isinstance(selection, slice) else selection
        result = np.empty((len(positions), self.shape[1]), self.dtype)
        for span in blocks_of(np.broadcast_to(0, (len(result), max(self.shape[1], self._rows.shape[1])))):
            own = positions[span]
            result[span] = self._function(
                self._rows[slice(own[0], own[-1] + 1) if isinstance(selection, slice) else own]
            )
        return result


def mapped(rows: Any, function: Callable[[Array], Array], width: int, dtype: DTypeLike) -> Any:
    """A lazy matrix in which `function` has turned each row into one of this width."""
    if is_dask_array(rows):
        return map_parts("a chunk", function, rows, [((width,), dtype)], most=sys.maxsize)
    return _Mapped(rows.numpy() if isinstance(rows, Tensor) else rows, function, width, dtype)


def rows_at(rows: Any, positions: Array) -> Array:
    """Some rows, as float64."""
    if isinstance(rows, np.ndarray):
        return np.asarray(rows[positions], np.float64)
    wanted, places = np.unique(positions, return_inverse=True)
    return np.asarray(look_up_rows(rows, wanted) if isinstance(rows, Tensor) else rows[wanted], np.float64)[places]


def in_float32(operator: str, operands: dict[str, Any]) -> dict[str, Any]:
    """The operands of an operator whose results are float32, with arrays of other dtypes rounded, or else refused."""
    results = dict(operands)
    for name, value in operands.items():
        if name != "indices" and isinstance(value, np.ndarray | LazyRows) and value.dtype.kind != "V":
            if is_wide(value):
                _check_rounding(operator, name, value, operands.get("indices") if name == "latent" else None)
            if is_wide(value) or value.dtype.kind != "f":
                is_rows = name == "latent"
                results[name] = mapped(value, np.asarray, value.shape[1], "f4") if is_rows else value.astype("f4")
    return results


def _check_rounding(operator: str, name: str, value: Any, indices: Any) -> None:
    rows, largest, totals = value if value.ndim == 2 else value[:][:, None], 0.0, np.zeros((2, 2))
    labels = indices.numpy() if isinstance(indices, Tensor) else indices
    for span in blocks_of(rows):
        block = np.asarray(rows[span], np.float64)
        together = np.where(np.isfinite(block).all(axis=1), 0, -1)
        own = together if labels is None else np.where(together < 0, -1, labels[span].astype(np.int64))
        largest = max(largest, np.abs(block[own >= 0]).max(initial=0))
        if largest <= LARGEST_FLOAT and value.ndim == 2:
            totals += [Frame().rounding(block, each, None) for each in (np.minimum(own, 0), own)]
    if largest > LARGEST_FLOAT or 0 < largest < SMALLEST_MAGNITUDE or not all(resolves(*each) for each in totals):
        raise ArgumentError(
            f"{operator}: float32 cannot resolve {name}, whose values reach {largest:.3g}, and the results are "
            "float32; subtract the rows' offset and scale them, or use vq.Codebook, which does"
        )
