"""Keeping what a mask marks."""

import math
from typing import Any, NamedTuple

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, gcd
from hostrt.operators import operator
from hostrt.operators.kernels import builtin
from hostrt.ops.lines import SUM, Totals, check_indexed, scanned
from hostrt.ops.mapping import is_aligned
from hostrt.ops.types import BOOL, INT32, number_dtype
from hostrt.runtime import Tensor
from hostrt.runtime.copies import Offsets, strided_copy
from hostrt.runtime.strides import Walk, walk_of

_TILE = 8192  # as in shaders/ops/reduce/select.slang


class Marks(NamedTuple):
    """A mask, ready for selecting."""

    bits: Tensor
    ends: Tensor  # for each tile, how many elements are kept up to its end
    kept: Tensor  # in all


@operator(strided=True)
def compact(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """`x[mask]` followed by rows of zeros, and an int32 Tensor that counts the marked rows.

    The result has a row for each element of the mask, which may have up to 2**31 - 1. Since that shape is known in
    advance, the call does not wait for the device as `x[mask]` does, and a graph can capture it.
    """
    if mask.dtype != BOOL or mask.shape != x.shape[: mask.ndim]:
        raise ArgumentError(
            f"compact: mask must be bools for the first axes of x, whose shape is {x.shape}, got {mask.dtype} of shape "
            f"{mask.shape}"
        )
    marks = _marked("compact", mask)
    return _selected(x, mask.ndim, marks, None), marks.kept


@operator(strided=True)
def nonzero(x: Tensor) -> Any:
    """For each axis, the int32 indices of the elements that are not zero, in C's order. It waits for the device."""
    number_dtype("nonzero", x.dtype)
    if not x.ndim:
        raise ArgumentError("nonzero: x must have at least one axis, got none")
    return _indices(x.shape, *_counted("nonzero", x))


def masked(x: Tensor, mask: Tensor) -> Any:
    """`x[mask]`, for a mask on its first axes."""
    return _selected(x, mask.ndim, *_counted("indexing by a mask", mask))


def _counted(what: str, mask: Tensor) -> tuple[Marks, int]:
    mask.device.queue.announce(f"{what}, whose shape depends on the values (ops.compact has a fixed one),")
    marks = _marked(what, mask)
    return marks, marks.kept.item()


@operator(strided=True)
def _marked(what: str, mask: Tensor) -> Marks:
    check_indexed(what, mask.size)
    mask, tiles = (mask if mask.dtype == BOOL else mask != 0).packed(), max(ceil_div(mask.size, _TILE), 1)
    bits, ends = builtin("array_mark")(mask=mask, count=mask.size, tiles=tiles)
    if tiles == 1:
        return Marks(bits, ends, ends.view(()))
    ends = scanned(Totals(what, SUM, INT32), ends, 0, INT32)
    return Marks(bits, ends, ends[-1].copy())


def _select(marks: Marks, count: int, result: Tensor, start: int, stride: int, **options: Any) -> Tensor:
    """Of `count` elements, the numbers `start + position * stride`, or the words at those addresses of a `source`."""
    if result.size:
        source = {"source": marks.bits, "loads": "source" in options}
        scalars = {"count": count, "start": start, "stride": stride % 2**32}
        builtin("array_select")(marks=marks.bits, ends=marks.ends, result=result, **scalars, **source | options)
    return result


@operator
def _indices(shape: tuple[int, ...], marks: Marks, kept: int) -> tuple[Tensor, ...]:
    rest, indices = _select(marks, math.prod(shape), marks.bits.device.empty(kept, INT32), 0, 1), []
    for size in shape[:0:-1]:
        indices.append(rest % size)
        rest = rest // size
    return rest, *indices[::-1]


@operator(strided=True)
def _selected(x: Tensor, axes: int, marks: Marks, kept: int | None) -> Tensor:
    """With None for the number that is kept, the result has room for all."""
    device, count, pads = x.device, math.prod(x.shape[:axes]), kept is None
    rows = x.reshape(count, *x.shape[axes:])
    result: Tensor = device.empty((count if pads else kept, *rows.shape[1:]), x.dtype)
    if not result.size:
        return result
    start, (stride, *strides) = rows.start, rows.strides
    if rows.size == count and x.dtype.itemsize == 4 and is_aligned(rows):
        return _select(marks, count, result, start, stride, pads=pads, source=rows.window())
    places = _select(marks, count, device.empty(result.shape[0], INT32), start, stride, pads=pads)
    offsets = Offsets(Walk(0, [4, *[0] * len(strides)]), True, gcd(start, stride))
    walks = Walk(0, [0, *strides]), walk_of(result, result.shape)
    kernel, scalars = strided_copy(result.shape, x.dtype.itemsize, *walks, offsets)
    device.dispatch(kernel, source=rows.window(), offsets=places.window(), result=result.window(), **scalars)
    return result
