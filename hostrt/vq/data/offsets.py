"""Taking a large offset off a column before it is rounded to float32, which would lose what tells its rows apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.ops.arguments import Array, Operand
from hostrt.ops.batches import spans
from hostrt.ops.copy import as_float32
from hostrt.runtime import Device, Tensor
from hostrt.vq.data.arguments import is_dask_array
from hostrt.vq.data.matrices import add_scaled, look_up_rows

# A column is centred if it lies this many times farther from zero than it is wide. The subtraction is then exact.
FAR = 2**8
# Only if the first rows have such a column are all the others read, this many values at a time.
FIRST_ROWS, BLOCK_VALUES = 64, 2**22


class Centring(NamedTuple):
    offset: Array | None  # float64, and zero for most columns
    # Whether the rows differ by less than float32 can hold at that offset, so that their codes need float64.
    needs_float64: bool = False


def find_centring(parts: Sequence[Any]) -> Centring:
    """That of the rows of some matrices."""
    first = next(part for part in parts if part.shape[0])
    if offset_of(first[:FIRST_ROWS]) is None:
        return Centring(None)
    extremes = np.concatenate([_extremes(part) for part in parts if part.shape[0]])
    if (offset := offset_of(extremes)) is None:
        return Centring(None)
    is_wide = not all(np.can_cast(part.dtype, np.float32) for part in parts)
    return Centring(offset, is_wide and bool(np.ptp(extremes[:, offset != 0], axis=0).any()))


def offset_of(rows: Any) -> Array | None:
    """The middle of each column that is far from zero, or None if none is."""
    rows = np.asarray(rows)
    with np.errstate(all="ignore"):
        lowest, highest = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
        middle = lowest / 2 + highest / 2
        is_far = np.abs(middle) > FAR * (highest - lowest)
    return np.where(is_far, middle, 0) if is_far.any() else None


def split_offset(codes: Array) -> tuple[Array, Array | None]:
    """A matrix of codes as float32, and the offset that was first taken off them if they were float64."""
    offset = offset_of(codes) if codes.dtype == np.float64 else None
    return np.asarray(codes if offset is None else codes - offset, np.float32), offset


def centred(device: Device, rows: Operand, offset: Array | None) -> Tensor:
    """`rows - offset`, as float32 on the device."""
    if offset is None:
        return as_float32(device, rows)
    if not isinstance(rows, Tensor):
        with np.errstate(over="ignore"):
            return as_float32(device, np.subtract(rows, offset, out=np.empty(rows.shape, np.float32)))
    return less_terms(rows, [as_float32(device, term) for term in offset_terms(offset)])


def offset_terms(offset: Array) -> list[Array]:
    """One or two matrices of one row that add up to the offset, even once they are float32."""
    high = offset.astype(np.float32)
    return [term[None] for term in (high, offset - high) if term.any()]


def less_terms(rows: Tensor, terms: Sequence[Tensor]) -> Tensor:
    """Each row (..., D) less each of those terms in turn, as float32."""
    result, on_every_row = as_float32(rows.device, rows), rows.device.zeros(rows.shape[:-1], np.int32)
    for term in terms:
        result = add_scaled(result, look_up_rows(term, on_every_row), -1.0)
    return result


def with_offset(rows: Any, offset: Array, indices: Any) -> Any:
    """Decoded rows with the offset put back, in float64. `indices` each cover an equal group of columns."""
    return rows + np.repeat(np.greater_equal(indices, 0), len(offset) // np.shape(indices)[-1], axis=-1) * offset


def _extremes(part: Any) -> Array:
    """Rows among which each column has its least and its greatest value."""
    if is_dask_array(part):
        return np.asarray(np.stack([part.min(axis=0), part.max(axis=0)]), np.float64)
    part = part.numpy() if isinstance(part, Tensor) else part
    blocks = (part[span] for span in spans(len(part), max(BLOCK_VALUES // part.shape[1], 1)))
    return np.array([extreme for block in blocks for extreme in (block.min(axis=0), block.max(axis=0))], np.float64)
