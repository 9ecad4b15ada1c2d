"""`sort`, `argsort` and `top_k`. NaN counts as the largest value, and the two zeros are equal."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.ops.radix import Buffers, Order, buffers_for, first_of_rows, sort_rows
from hostrt.ops.types import number_dtype
from hostrt.runtime import Tensor
from hostrt.runtime.indexing import axis_of
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.symbols import index

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


class TopK(NamedTuple):
    values: Any
    indices: Any


def _independent_rows(arguments: Mapping[str, Any]) -> list[str]:
    axis, ndim = arguments.get("axis", -1), getattr(arguments["x"], "ndim", 0)
    return ["x"] if isinstance(axis, Integral) and 0 < abs(int(axis)) < ndim else []


@operator(rows=_independent_rows, strided=True)
def sort(
    x: Tensor, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = None
) -> Tensor:
    """The values in order along an axis, or with `axis=None` flattened.

    It is stable in either direction, and NumPy's `kind` and `stable` change nothing. NaN counts as the largest value,
    -0.0 equals 0.0, and values keep their bits. It takes every dtype of numbers on every device.

    It is a radix sort, so its time grows linearly with the number of values and with their bytes. Its scratch memory is
    at most twice the values and their indices.
    """
    x, axis, order = _checked("sort", x, axis, _flag("sort", "descending", descending), kind)
    buffers = Buffers(x, x.dtype)
    values, _ = sort_rows(_as_rows(x, axis, buffers), order, buffers, None)
    return _as_given(values, x, axis, buffers)


@operator(rows=_independent_rows, strided=True)
def argsort(
    x: Tensor, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = None
) -> Tensor:
    """The int32 indices that sort an axis. Equal values keep their order, with `descending` too."""
    x = x if x.ndim else x.reshape(1)
    x, axis, order = _checked("argsort", x, axis, _flag("argsort", "descending", descending), kind)
    for_values, for_indices = buffers_for(x)
    _, indices = sort_rows(_as_rows(x, axis, for_values), order, for_values, for_indices, gives_elements=False)
    return _as_given(indices, x, axis, for_indices)


@operator(rows=_independent_rows, strided=True)
def top_k(x: Tensor, k: int, axis: int | None = -1, *, largest: bool = True) -> TopK:
    """The `values` and int32 `indices` of the k largest along an axis, largest first, or of the k smallest.

    The order is that of `sort`, so ties go to the lower index. k may be from 0 to the axis's length. If it is at most a
    sixteenth of a long axis, only the parts that can hold the result are sorted.
    """
    x, axis, order = _checked("top_k", x, axis, _flag("top_k", "largest", largest))
    if not isinstance(k, Integral) or isinstance(k, bool) or not 0 <= index(k) <= x.shape[axis]:
        raise ArgumentError(f"top_k: k must be an integer from 0 to the axis's length, {x.shape[axis]}, got {k!r}")
    found = first_of_rows(_as_rows(x, axis, Buffers(x, x.dtype)), order, index(k))
    return TopK(*(_as_given(each, x, axis, Buffers(each, each.dtype)) for each in found))


def _flag(what: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{what}: {name} must be True or False, got {value!r}")
    return bool(value)


def _checked(what: str, x: Tensor, axis: Any, descending: bool, kind: Any = None) -> tuple[Tensor, int, Order]:
    if kind not in _KINDS:
        raise ArgumentError(f"{what}: kind must be one of {', '.join(map(repr, _KINDS))}, got {kind!r}")
    order = Order.of(number_dtype(what, x.dtype), descending)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(what, axis, x.ndim))
    if x.shape[axis] > 2**31:
        raise ArgumentError(f"{what}: an axis may have at most 2**31 values, got {x.shape[axis]:,}")
    return x, axis, order


def _as_rows(x: Tensor, axis: int, buffers: Buffers) -> Tensor:
    """A contiguous matrix, whose rows are along the axis."""
    moved = x.transpose(*range(axis), *range(axis + 1, x.ndim), axis)
    return _packed(moved, buffers).view((math.prod(moved.shape[:-1]), moved.shape[-1]))


def _as_given(matrix: Tensor, x: Tensor, axis: int, buffers: Buffers) -> Tensor:
    """The reverse."""
    moved = matrix.view((*x.shape[:axis], *x.shape[axis + 1 :], matrix.shape[1]))
    return _packed(moved.transpose(*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)), buffers)


def _packed(x: Tensor, buffers: Buffers) -> Tensor:
    if x.layout == CONTIGUOUS:
        return x
    (result := buffers.next(x.shape)).copy_elements(x)
    return result
