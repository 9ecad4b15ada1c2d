"""The matrix product.

Here a *factor* is a view of the shape (batch, batch, batch, lines, steps). Its lines are the rows of the left operand
or the columns of the right one, and its steps are the inner axis.
"""

import math
from collections.abc import Mapping
from typing import Any

from hostrt.backends.protocol import submission_work
from hostrt.errors import ArgumentError, type_name
from hostrt.integers import ceil_div, even_share, round_up, spans
from hostrt.operators import operator
from hostrt.ops.elementwise import broadcast_rows, convert
from hostrt.ops.product_methods import Method, Sizes, Tiling, choose_tiling, is_nvidia, thin, tiled
from hostrt.ops.types import category, computed_in, format_code, kernel_for, result_type
from hostrt.registry.expression import evaluate
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor
from hostrt.runtime.indexing import View
from hostrt.runtime.spec import is_float
from hostrt.runtime.strides import broadcast_shape, merged, walk_of

# As in shaders/ops/matmul/operands.slangh.
_ALONG_STEPS, _WIDE, _ONES = 1, 2, 4
_BATCH_AXES = 3
# Cooperative matrices are read in runs of this many values.
_COOPERATIVE_WIDTH = 8


def _streamed(arguments: Mapping[str, Any]) -> list[str]:
    """The operands that have the result's first axis."""
    axes = {name: getattr(each, "ndim", 0) for name, each in arguments.items()}
    return broadcast_rows(arguments) if max(axes.values()) > 2 else ["x"] * (axes["x"] == 2)


@operator(rows=_streamed, strided=True)
def matmul(x: Tensor | float, y: Tensor | float) -> Tensor:
    """x @ y. The last two axes are matrices and the others broadcast. A vector x is one row, and y one column.

    - float32 and float64 are computed in that type, never in a narrower one such as TF32. A GPU may flush float32
      subnormals to zero.
    - float16 and bfloat16 are summed in float32, and rounded once. Two float16 operands use cooperative matrices
      (tensor cores) where the device has them.
    - Integers are exact, and wrap in the result's dtype. For bools, the result says whether any pair is true in both.

    An operand is read in place if one of its last two axes is contiguous, so `x @ y.T` copies nothing. Any other view
    is copied first. So is an operand that is not of the result's dtype, except 16-bit floats beside float32, and for
    cooperative matrices one whose contiguous runs are not multiples of 16 bytes.

    A long inner axis is summed in parts, so a dot product of millions of values keeps its accuracy. The order of the
    sum depends on the shapes, the strides and the device, so a row's last bits may differ when it is multiplied alone.
    A product that would run for long is cut into several submissions. The rows of an array x, or the first axis of a
    batch, stream if they are larger than the device.
    """
    return product(x, y)


@operator(strided=True)
def matmul_in_place(x: Tensor, y: Tensor | float) -> None:
    result = product(x, y)
    if result.shape != x.shape or category(result.dtype) > category(x.dtype):
        raise ArgumentError(
            f"matmul: the result is {result.dtype} of shape {result.shape}, which cannot be stored in place in "
            f"{x.dtype} of shape {x.shape}"
        )
    convert("matmul", result, x)


def product(x: Any, y: Any, tiling: Tiling | None = None) -> Tensor:
    """As `matmul`, by the tiling if one is given."""
    for name, each in (("x", x), ("y", y)):
        if not isinstance(each, Tensor) or not each.ndim:
            got = "one with none" if isinstance(each, Tensor) else type_name(each)
            raise ArgumentError(f"matmul: {name} must be a tensor or an array with at least one axis, got {got}")
    device, dtype, steps = x.device, result_type("matmul", [x, y]), x.shape[-1]
    if steps != (inner := y.shape[-min(y.ndim, 2)]):
        raise ArgumentError(
            f"matmul: the inner sizes of the shapes {x.shape} and {y.shape} differ: {steps} and {inner}"
        )
    batch = broadcast_shape("matmul: before the last two axes", [x.shape[:-2], y.shape[:-2]])
    shape = (*batch, *x.shape[-2:-1], *y.shape[-1:] * (y.ndim > 1))
    kernel_for("matmul", "array_elementwise", dtype, device)  # which refuses a dtype that the device lacks
    result: Tensor = device.empty(shape, dtype) if steps else device.zeros(shape, dtype)
    if not (steps and result.size):
        return result
    x, y = (each if _is_readable(each, dtype) else _converted(each, dtype) for each in (x, y))
    x, y = x[None] if x.ndim == 1 else x, y[None] if y.ndim == 1 else y.transpose(*range(y.ndim - 2), -1, -2)
    left, right = _factors(x, y, batch)
    sizes = Sizes(math.prod(_batch(left, right)), left.shape[-2], right.shape[-2], steps)
    tiling = tiling or choose_tiling(device.info, _compute_type(dtype), x.dtype == y.dtype == DTYPES["f16"], sizes)
    width = _COOPERATIVE_WIDTH if tiling and tiling.is_cooperative else 1
    _multiply(_in_runs(left, width), _in_runs(right, width), result, sizes, tiling)
    return result


def _compute_type(dtype: Any) -> str:
    return computed_in(dtype).replace("u", "i")


def _is_readable(operand: Tensor, dtype: Any) -> bool:
    """The kernels widen 16-bit floats themselves."""
    return operand.dtype == dtype or (is_float(operand.dtype) and dtype == DTYPES["f32"])


def _converted(operand: Tensor, dtype: Any) -> Tensor:
    return convert("matmul", operand, operand.device.empty(operand.shape, dtype))


def _factors(x: Tensor, y: Tensor, batch: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Of operands with the shape (..., lines, steps). The product's elements keep their order."""
    (*x_strides, row_stride, x_step), (*y_strides, column_stride, y_step) = (
        walk_of(each, (*batch, *each.shape[-2:])).strides for each in (x, y)
    )
    # Matrices that are multiplied by the same one are just more rows, if they follow each other.
    axes = merged([(x.shape[-2], row_stride, 0), *zip(batch[::-1], x_strides[::-1], y_strides[::-1], strict=True)])
    rows, row_stride, _ = axes.pop(0) if axes and not axes[0][2] else (1, 0, 0)
    if len(axes) > _BATCH_AXES:
        copies = [each.device.empty((*batch, *each.shape[-2:]), each.dtype) for each in (x, y)]
        return _factors(convert("matmul", x, copies[0]), convert("matmul", y, copies[1]), batch)
    axes = [[1, 0, 0]] * (_BATCH_AXES - len(axes)) + axes[::-1]

    def factor(operand: Tensor, at: int, lines: int, *strides: int) -> Tensor:
        shape = (*(axis[0] if axis[at] else 1 for axis in axes), lines, operand.shape[-1])
        return operand.restrided(View(shape, (*(axis[at] for axis in axes), *strides), operand.start, operand.dtype))

    left, right = factor(x, 1, rows, row_stride, x_step), factor(y, 2, y.shape[-2], column_stride, y_step)
    return (right, left) if y.shape[-2] == 1 else (left, right)  # a column lies in memory as a row does


def _batch(left: Tensor, right: Tensor) -> tuple[int, ...]:
    return broadcast_shape("matmul", [left.shape[:-2], right.shape[:-2]])


def _runs_along_steps(factor: Tensor) -> bool:
    return factor.shape[-2] == 1 or factor.strides[-2] != factor.dtype.itemsize


def _runs(factor: Tensor) -> Tensor:
    """With the axis along which it is read last."""
    return factor if _runs_along_steps(factor) else factor.transpose(0, 1, 2, 4, 3)


def _is_aligned(runs: Tensor, width: int) -> bool:
    """Whether it can be read so many neighbours at a time."""
    (start, (*strides, last)), itemsize = walk_of(runs, runs.shape), runs.dtype.itemsize
    unit = min(width * itemsize, 16 if width > 1 else 4)
    return last in (0, itemsize) and not any((runs.shape[-1] % width, start % unit, *(each % unit for each in strides)))


def _in_runs(factor: Tensor, width: int) -> Tensor:
    """Itself if it can be read so many neighbours at a time, and otherwise a copy that is padded with zeros."""
    if _is_aligned(runs := _runs(factor), width):
        return factor
    *others, length = runs.shape
    make = factor.device.zeros if length % width else factor.device.empty
    copy: Tensor = make((*others, round_up(length, width)), factor.dtype)
    copy[..., :length].copy_elements(runs)
    return copy if runs is factor else copy.transpose(0, 1, 2, 4, 3)


def _multiply(left: Tensor | None, right: Tensor, result: Tensor, sizes: Sizes, tiling: Tiling | None) -> None:
    """With no left factor, add up the steps of the right one."""
    device, compute_type = result.device, _compute_type(result.dtype)
    if tiling:
        method = tiled(device.info, tiling, sizes)
    else:
        larger = left if left is not None and sizes.rows > sizes.columns else right
        method = thin(device.info, compute_type, sizes, _runs_along_steps(larger))
    if (parts := ceil_div(sizes.steps, method.part_steps)) == 1:
        _launch(method, sizes, left, right, result)
    else:
        _launch(method, sizes, left, right, sums := device.empty((1, 1, 1, parts, result.size), compute_type))
        _multiply(None, sums.transpose(0, 1, 2, 4, 3), result, Sizes(1, 1, result.size, parts), None)


def _launch(method: Method, sizes: Sizes, left: Tensor | None, right: Tensor, result: Tensor) -> None:
    """In as many dispatches as it takes for each to fit a submission."""
    (kernel, tile, threads, constants), device = method.tiling, result.device
    arguments: dict[str, Any] = {"rows": sizes.rows, "columns": sizes.columns, "steps": sizes.steps, **constants}
    arguments |= {"part_steps": method.part_steps, "lanes": method.lanes}
    factors = {"left": right if left is None else left, "right": right}
    arguments["batch_sizes"] = _batch(*factors.values())[::-1]
    for name, factor in factors.items():
        start, (*strides, _) = walk_of(runs := _runs(factor), runs.shape)
        access = _ALONG_STEPS * (runs is factor) + _WIDE * _is_aligned(runs, 4)
        arguments |= {name: factor.window(), f"{name}_format": format_code(factor.dtype), f"{name}_access": access}
        arguments[f"{name}_walk"] = [start, *(each % 2**32 for each in strides[::-1])]
    if left is None:  # the right one stands in for its buffer
        arguments["left_access"] = _ONES | _ALONG_STEPS
    arguments |= {"result": result.window(), "result_format": format_code(result.dtype)}
    arguments["result_access"] = 0 if sizes.columns % 4 else _WIDE
    if method.tiling.is_cooperative and result.dtype == DTYPES["f16"] and is_nvidia(device.info):
        arguments["stores_halves"] = not sizes.columns % _COOPERATIVE_WIDTH
    groups = ceil_div(sizes.pieces(tile) * ceil_div(sizes.steps, method.part_steps), threads // method.lanes)
    fitting = submission_work(device.info) // evaluate(kernel.work or "1", arguments | {"groups": 1})
    for span in spans(groups, even_share(groups, fitting or 1)):
        device.dispatch(kernel, first_group=span.start, groups=span.stop - span.start, **arguments)
