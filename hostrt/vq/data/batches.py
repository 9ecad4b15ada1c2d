"""Putting rows on the device as float32, a piece at a time if they are a large array."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.ops.arguments import Operand
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CONTIGUOUS, SHORT_NAMES
from hostrt.vq.data.arguments import Array

MAX_BATCH_BYTES = 2**29
# A piece leaves room for its temporaries and for Kompute's host copies.
PIECES_IN_MEMORY = 16
# Narrow rows are counted as this wide, since the scratch kept for each row is.
NARROWEST_ROW = 8


def batch_rows(device: Device, width: int) -> int:
    """How many rows of `width` values to put on the device at once."""
    nbytes = min(MAX_BATCH_BYTES, device.info.max_buffer_bytes, device.info.memory_bytes // PIECES_IN_MEMORY)
    return max(1, nbytes // (4 * max(width, NARROWEST_ROW)))


def spans(rows: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def in_batches(device: Device, width: int, *operands: Any) -> Iterator[tuple[Any, ...]]:
    """Matching pieces of operands that have a row each. A Tensor among them keeps them all whole."""
    if any(isinstance(each, Tensor) for each in operands) or not len(operands[0]):
        yield operands
        return
    for span in spans(len(operands[0]), batch_rows(device, width)):
        yield tuple(None if each is None else each[span] for each in operands)


def map_rows(
    device: Device, function: Callable[[Any], Tensor], rows: Operand, tail: tuple[int, ...], dtype: DTypeLike
) -> Operand:
    """Run a function that makes a row of shape `tail` from each row. An array gives an array."""
    if isinstance(rows, Tensor):
        return function(rows)
    result = np.empty((len(rows), *tail), dtype)
    for span in spans(len(rows), batch_rows(device, max((*rows.shape[1:], *tail), default=1))):
        result[span] = function(rows[span]).numpy()
    return result


def as_float32(device: Device, value: Operand) -> Tensor:
    if not isinstance(value, Tensor):
        with np.errstate(over="ignore"):  # too large for float32 becomes inf, which callers handle
            return device.tensor(value, np.float32, layout=CONTIGUOUS)
    if value.dtype == np.float32:
        return value
    result = device.empty(value.shape)
    device.dispatch(builtin("vq_widen", SHORT_NAMES[value.dtype]), source=value, result=result, count=value.size)
    return result


def add_scaled(base: Tensor, term: Tensor, factor: float = 1.0) -> Tensor:
    """base + factor * term."""
    result = base.device.empty(base.shape)
    base.device.dispatch(builtin("vq_add_scaled"), base=base, term=term, result=result, count=base.size, factor=factor)
    return result


def copy_columns(source: Tensor, result: Tensor, columns: int, source_first: int = 0, result_first: int = 0) -> None:
    """Between two matrices. A vector counts as one column."""
    source.device.dispatch(
        builtin("vq_copy_columns"),
        source=source,
        result=result,
        rows=len(source),
        columns=columns,
        source_width=math.prod(source.shape[1:]),
        source_first=source_first,
        result_width=math.prod(result.shape[1:]),
        result_first=result_first,
    )


def take_columns(matrix: Tensor, first: int, columns: int) -> Tensor:
    result = matrix.device.empty((len(matrix), columns), matrix.dtype)
    copy_columns(matrix, result, columns, source_first=first)
    return result


def host_array(value: Operand) -> Array:
    return value.numpy() if isinstance(value, Tensor) else value
