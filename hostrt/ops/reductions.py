"""Reductions and running totals along axes."""

import builtins
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.operators.arguments import flag, real
from hostrt.ops.elementwise import isnan, sqrt
from hostrt.ops.lines import ARGMAX, ARGMIN, MAX, MEAN, MIN, PRODUCT, SUM, Totals, check_indexed, reduced, scanned
from hostrt.ops.types import BOOL, BOOLEANS, FLOAT32, FLOATS, INT32, INTEGERS, DType, category, kernel_for, number_dtype
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor
from hostrt.runtime.indexing import axis_of

Axis = int | Sequence[int] | None


def _axes(what: str, axis: Axis, ndim: int) -> list[int]:
    listed = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted(axis_of(what, each, ndim) for each in listed)
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{what}: axis must name each axis at most once, got {axis}")
    return axes


def _independent_rows(arguments: Mapping[str, Any]) -> list[str]:
    """x, unless its first axis is among those that are combined."""
    axis, ndim = arguments.get("axis"), getattr(arguments["x"], "ndim", 0)
    listed = axis if isinstance(axis, tuple | list) else [axis]
    return ["x"] if ndim and not builtins.any(each in (None, 0, -ndim) for each in listed) else []


_along_axes = partial(operator, rows=_independent_rows, strided=True)


def sum_dtype(dtype: DType) -> DType:
    """That of the sums of such numbers."""
    return dtype if category(dtype) == FLOATS or dtype.itemsize == 8 else DTYPES["i64"]


def _terms(what: str, x: Tensor, dtype: Any) -> tuple[Tensor, DType]:
    """x, converted if the kernels would not read it as `dtype` does, and the dtype of its sums."""
    own = number_dtype(what, x.dtype)
    wanted = sum_dtype(own) if dtype is None else number_dtype(what, dtype)
    if category(wanted) == INTEGERS:
        is_readable = category(own) != FLOATS
    else:
        is_readable = own == wanted or (
            category(wanted) != BOOLEANS and wanted.itemsize >= builtins.max(own.itemsize, 4)
        )
    return x if is_readable else x.astype(wanted), wanted


def _shaped(what: str, result: Tensor, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    if not flag(what, "keepdims", keepdims):
        return result
    return result.view(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def _reduce(totals: Totals, x: Tensor, axis: Axis, dtype: DType, keepdims: bool) -> Tensor:
    number_dtype(totals.what, x.dtype)
    axes = _axes(totals.what, axis, x.ndim)
    return _shaped(totals.what, reduced(totals, x, axes, dtype), x, axes, keepdims)


def _counted(what: str, x: Tensor, axis: Axis) -> int:
    """The elements in each result, of which there must be some."""
    if not (count := math.prod(x.shape[each] for each in _axes(what, axis, x.ndim))):
        raise ArgumentError(f"{what}: there are no elements to choose from, on axis {axis} of shape {x.shape}")
    return count


@_along_axes
def sum(x: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over an axis, several or all. Floats and uint64 keep their dtype, and all others give int64.

    Floats are added in a tree, so a sum of millions is as accurate as NumPy's pairwise one, along any axis. The tree
    depends only on the shape and the strides, so the bits are the same on every run. float16 and bfloat16 are added as
    float32, and rounded once.

    Integers are added in 64 bits and then wrap, even on a device with no 64-bit arithmetic. To go on computing with the
    result on such a device, pass `dtype="int32"`.
    """
    x, dtype = _terms("sum", x, dtype)
    return _reduce(Totals("sum", SUM, dtype), x, axis, dtype, keepdims)


@_along_axes
def prod(x: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product over an axis, several or all, in the dtype that `sum` gives."""
    x, dtype = _terms("prod", x, dtype)
    return _reduce(Totals("prod", PRODUCT, dtype), x, axis, dtype, keepdims)


@_along_axes
def mean(x: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean over an axis, several or all. That of integers or bools is float32, and that of no elements is NaN."""
    own = number_dtype("mean", x.dtype)
    x, dtype = _terms("mean", x, own if dtype is None and category(own) == FLOATS else dtype or FLOAT32)
    if category(dtype) != FLOATS:
        raise ArgumentError(f"mean: dtype must be that of floats, got {dtype}")
    is_exact = category(x.dtype) != FLOATS and x.dtype.itemsize < 8 and dtype == FLOAT32  # as a sum of integers
    return _reduce(Totals("mean", MEAN, x.dtype if is_exact else dtype), x, axis, dtype, keepdims)


def _variance(what: str, x: Tensor, axis: Axis, ddof: float, keepdims: bool) -> tuple[Any, DType]:
    """In at least float32, and the dtype that it should have."""
    dtype = x.dtype if category(number_dtype(what, x.dtype)) == FLOATS else FLOAT32
    axes, wide = _axes(what, axis, x.ndim), dtype if dtype.itemsize == 8 else FLOAT32
    if category(x.dtype) == INTEGERS and x.dtype.itemsize >= 4 and x.size:  # whose last digits float32 would lose
        x = (x - min(x, axes, keepdims=True)).astype(f"uint{8 * x.dtype.itemsize}")
    differences = (x if x.ndim else x.astype(wide)) - mean(x, axes, wide, keepdims=True)
    freedom = math.prod(x.shape[each] for each in axes) - real(what, "ddof", ddof)
    return sum(differences * differences, axes, keepdims=flag(what, "keepdims", keepdims)) / builtins.max(
        freedom, 0
    ), dtype


@_along_axes
def var(x: Tensor, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The variance, in the dtype of `mean`. The squared differences are divided by their number less `ddof`."""
    result, dtype = _variance("var", x, axis, ddof, keepdims)
    return result if result.dtype == dtype else result.astype(dtype)


@_along_axes
def std(x: Tensor, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The root of `var`."""
    result, dtype = _variance("std", x, axis, ddof, keepdims)
    return sqrt(result) if result.dtype == dtype else sqrt(result).astype(dtype)


@_along_axes
def min(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if any is. It is an error if there are no elements."""
    _counted("min", x, axis)
    return _reduce(Totals("min", MIN, x.dtype), x, axis, x.dtype, keepdims)


@_along_axes
def max(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if any is. It is an error if there are no elements."""
    _counted("max", x, axis)
    return _reduce(Totals("max", MAX, x.dtype), x, axis, x.dtype, keepdims)


def _position(what: str, operation: int, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    check_indexed(what, count := _counted(what, x, axis))
    axes = _axes(what, axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    lines = x.transpose(kept + axes).reshape(*(x.shape[each] for each in kept), count)
    if number_dtype(what, x.dtype).itemsize == 8:  # a total has no room for both such a key and its position
        lines, operation = _is_extreme(what, operation, lines), ARGMAX
    return _shaped(what, reduced(Totals(what, operation, lines.dtype), lines, [len(kept)], INT32), x, axes, keepdims)


def _is_extreme(what: str, operation: int, lines: Tensor) -> Any:
    kernel_for(what, "array_elementwise", lines.dtype, lines.device)  # so that a refusal has this function's name
    totals = Totals(what, MIN if operation == ARGMIN else MAX, lines.dtype)
    is_equal = lines == _reduce(totals, lines, -1, lines.dtype, keepdims=True)
    return is_equal | isnan(lines) if category(lines.dtype) == FLOATS else is_equal


@_along_axes
def argmin(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, or of the first NaN. Several axes count as one, in C's order."""
    return _position("argmin", ARGMIN, x, axis, keepdims)


@_along_axes
def argmax(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN. Several axes count as one, in C's order."""
    return _position("argmax", ARGMAX, x, axis, keepdims)


@_along_axes
def any(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero."""
    return _reduce(Totals("any", MAX, BOOL, takes_truth=True), x, axis, BOOL, keepdims)


@_along_axes
def all(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _reduce(Totals("all", MIN, BOOL, takes_truth=True), x, axis, BOOL, keepdims)


@_along_axes
def count_nonzero(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, as int64."""
    return _reduce(Totals("count_nonzero", SUM, BOOL, takes_truth=True), x, axis, DTYPES["i64"], keepdims)


def _scan(what: str, operation: int, x: Tensor, axis: int | None, dtype: Any) -> Tensor:
    x, dtype = _terms(what, x if x.ndim and axis is not None else x.reshape(-1), dtype)
    return scanned(Totals(what, operation, dtype), x, 0 if axis is None else axis_of(what, axis, x.ndim), dtype)


@_along_axes
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sums along an axis, or of the flattened x, in the dtype that `sum` gives.

    Floats are added in trees, as in `sum`. So a running sum may be a rounding error below the one before it, even if no
    element is negative.
    """
    return _scan("cumsum", SUM, x, axis, dtype)


@_along_axes
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running products along an axis, or of the flattened x, in the dtype that `sum` gives."""
    return _scan("cumprod", PRODUCT, x, axis, dtype)


METHODS = sum, prod, mean, var, std, min, max, argmin, argmax, any, all, cumsum, cumprod
__all__ = [each.__name__ for each in (*METHODS, count_nonzero)]
