"""Putting values into bins, and counting or adding up what each bin gets."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, IndexOutOfRangeError
from hostrt.integers import ceil_div
from hostrt.operators import operator
from hostrt.operators.arguments import integer
from hostrt.operators.kernels import builtin
from hostrt.ops.elementwise import whole_comparands
from hostrt.ops.lines import MAX_INDEXED, SUM, Totals, check_indexed
from hostrt.ops.mapping import fits
from hostrt.ops.radix import sort_by_bits
from hostrt.ops.reductions import sum_dtype
from hostrt.ops.types import FLOAT32, FLOATS, INT32, category, format_code, number_dtype, promoted, result_type
from hostrt.runtime import Tensor
from hostrt.runtime.debug.reports import reporting

_RUN = 16  # as in shaders/ops/reduce/segments.slang
# Each workgroup adds its own counts to the result, so it should have many more ids than that.
_COUNTING_THREADS, _FEWEST_IDS_PER_THREAD = 2**18, 16


def _values_as_rows(arguments: Mapping[str, Any]) -> list[str]:
    return ["v"] if getattr(arguments["v"], "ndim", 0) else []


@operator(rows=_values_as_rows)
def searchsorted(a: Tensor | float, v: Tensor | float, side: str = "left") -> Any:
    """For each value in v, the int32 index in the sorted row `a` before which it belongs.

    That is before any equal elements, or with `side="right"` after them. NaN counts as the largest value. Integers are
    compared with floats as floats.
    """
    if not isinstance(a, Tensor) or a.ndim != 1:
        raise ArgumentError(f"searchsorted: a must have one axis, got shape {np.shape(a)}")
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side must be 'left' or 'right', got {side!r}")
    check_indexed("searchsorted", a.size)
    if not isinstance(v, Tensor):
        dtype = result_type("searchsorted", [a, v])
        if whole := whole_comparands("less" if side == "left" else "less_equal", a, v):
            v, dtype = whole[1], a.dtype
        if not fits(v, dtype):
            return a.device.full((), 0 if v < 0 else a.size, INT32)
        v = a.device.full((), v, dtype)
    assert isinstance(v, Tensor)
    dtype = promoted("searchsorted", *(number_dtype("searchsorted", each.dtype) for each in (a, v)))
    if category(dtype) == FLOATS and a.dtype != v.dtype:
        dtype = promoted("searchsorted", dtype, FLOAT32)
    row, values = ((each if each.dtype == dtype else each.astype(dtype)).packed() for each in (a, v))
    scalars = {"length": a.size, "count": v.size, "format": format_code(dtype), "is_right": side == "right"}
    return builtin("array_search")(sorted=row, values=values, **scalars).view(v.shape)


@operator
def segment_sum(x: Tensor, ids: Tensor, count: int) -> Any:
    """For each id from 0 to `count` - 1, the sum of the rows of x that have it, in the dtype that `sum` gives.

    `ids` has the shape of the first axes of x, and may be in any order. An id that is out of range raises at the next
    wait. The rows are sorted by id and added in that order, so the bits are the same on every run.
    """
    if (ids.dtype.kind not in "iu" and ids.size) or ids.shape != x.shape[: ids.ndim]:
        raise ArgumentError(
            f"segment_sum: ids must be integers for the first axes of x, whose shape is {x.shape}, got {ids.dtype} of "
            f"shape {ids.shape}"
        )
    return _summed("segment_sum", x.packed(), ids.packed(), integer("segment_sum", "count", count, 0, MAX_INDEXED))


@operator
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    """How often each integer from 0 up is in the row x, as int64, or the `segment_sum` of its `weights`.

    It waits for the device, to learn the result's length.
    """
    if x.ndim != 1 or (x.dtype.kind not in "iub" and x.size):
        raise ArgumentError(f"bincount: x must be one row of integers, got {x.dtype} of shape {x.shape}")
    if weights is not None and weights.shape != x.shape:
        raise ArgumentError(f"bincount: weights must have the shape of x, {x.shape}, got {weights.shape}")
    count = integer("bincount", "minlength", minlength, 0, MAX_INDEXED)
    x.device.queue.announce("bincount, whose length depends on the values (ops.segment_sum has a fixed one),")
    if x.size:
        # Without their signs, negative numbers are the largest.
        largest = int((x.view(x.shape, f"uint{8 * x.dtype.itemsize}") if x.dtype.kind == "i" else x).max())
        if not fits(largest, x.dtype):
            raise ArgumentError(f"bincount: x must have no negative numbers, got {int(x.min())}")
        check_indexed("bincount", largest + 1)
        count = max(count, largest + 1)
    return _counted(x, count) if weights is None else _summed("bincount", weights, x, count)


@operator
def _counted(ids: Tensor, count: int) -> Tensor:
    counts: Tensor = ids.device.zeros(count, np.int64)
    scalars = {"count": ids.size, "share": max(ceil_div(ids.size, _COUNTING_THREADS), _FEWEST_IDS_PER_THREAD)}
    builtin("array_count_ids")(ids=ids, counts=counts, segments=count, format=format_code(ids.dtype), **scalars)
    return counts


@operator
def _summed(what: str, x: Tensor, ids: Tensor, count: int) -> Any:
    """Float atomics would add the rows in any order, so they are sorted by their ids, and added in that order."""
    device, dtype, shape = x.device, sum_dtype(number_dtype(what, x.dtype)), x.shape[ids.ndim :]
    totals, rows, columns = Totals(what, SUM, dtype), ids.size, math.prod(shape)
    check_indexed(what, rows)
    kernel = totals.kernel("array_sum_segments", device)
    result = device.zeros((count, *shape), totals.stored_as if category(dtype) == FLOATS else dtype)
    report = reporting(device, IndexOutOfRangeError, f"{what}: the id {{wide}} is out of range for a count of {{2}}")
    keys = builtin("array_check_ids")(ids=ids, count=rows, segments=count, format=format_code(ids.dtype), **report)
    if rows and result.size:
        keys, order = sort_by_bits(keys, (count - 1).bit_length())
        shared, spacing = {"ids": keys, "order": order, "columns": columns, "result": result}, 1
        while spacing == 1 or rows > 1:
            partials = device.empty((runs := ceil_div(rows, _RUN), columns), totals.stored_as)
            formats = totals.constants(x.dtype if spacing == 1 else None, None)
            kernel(source=x, partials=partials, rows=rows, spacing=spacing, **shared, **formats)
            x, rows, spacing = partials, runs, spacing * _RUN
    return result if result.dtype == dtype else result.astype(dtype)
