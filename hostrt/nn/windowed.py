"""Maxima and averages over windows. Fixed, adaptive and power-average pooling share this."""

from typing import Any

from hostrt.nn.geometry import UNIT, Axis, pooled_size
from hostrt.nn.methods.choice import Split, choose
from hostrt.nn.operands import INDEX, checked_indices, in_kernel_layout, new_result, outer_and_inner, require_shape
from hostrt.nn.problem import KernelCall, Problem
from hostrt.nn.unpool import take
from hostrt.runtime import Tensor
from hostrt.runtime.spec import short_name


def forward(
    name: str, operation: str, axes: tuple[Axis, ...], x: Tensor, counts_padding: bool = False, divisor: int = 0
) -> Any:
    """The pooled values, with their indices for "argmax". A `divisor` of 0 is the window's size."""
    x, spatial = in_kernel_layout(x, len(axes)), pooled_size(axes)
    result = new_result(name, x, spatial)
    indices = new_result(name, x, spatial, INDEX) if operation == "argmax" else None
    pool(operation, False, axes, x, result, indices, counts_padding, divisor)
    return result if indices is None else (result, indices)


def backward(
    name: str,
    operation: str,
    axes: tuple[Axis, ...],
    input_shape: tuple[int, ...],
    gradient: Tensor,
    indices: Any,
    counts_padding: bool = False,
    divisor: int = 0,
) -> Tensor:
    """The gradient, and the indices of a maximum, must have the shape of the forward's output."""
    if operation == "max":
        require_shape(name, "indices", indices, gradient.shape)
    rank = len(axes)
    require_shape(name, "grad_output", gradient, (*input_shape[:-rank], *pooled_size(axes)))
    gradient = in_kernel_layout(gradient, rank)
    result = new_result(name, gradient, input_shape[-rank:])
    indices = checked_indices(name, indices, gradient.layout) if operation == "max" else None
    pool(operation, True, axes, gradient, result, indices, counts_padding, divisor)
    return result


def pool(
    operation: str,
    is_backward: bool,
    axes: tuple[Axis, ...],
    source: Tensor,
    result: Tensor,
    indices: Tensor | None = None,
    counts_padding: bool = False,
    divisor: int = 0,
) -> None:
    """Fill `result`. An argmax writes `indices`, and the backward of a maximum reads them. All have one layout."""
    if (given := source.spec).size and (made := result.spec).size:
        (z, y, x), (outer, inner) = (UNIT, UNIT, *axes)[-3:], outer_and_inner(source, len(axes))
        source_type, result_type = short_name(given.dtype), short_name(made.dtype)
        problem = Problem(
            operation, is_backward, outer, inner, z, y, x, source_type, result_type, counts_padding, divisor
        )
        _run(choose(problem, source.device.info), source, result, indices, is_backward)
    elif result.size:  # the gradient of an adaptive pooling to size 0
        result.device.clear(result)


def _run(choice: KernelCall | Split, source: Tensor, result: Tensor, indices: Tensor | None, is_backward: bool) -> None:
    device = source.device
    if isinstance(choice, KernelCall):
        specialized, scalars, source_shape, result_shape = choice
        arguments = {**specialized.constants, **scalars}
        if indices is not None:
            arguments["indices"] = indices.view(source_shape if is_backward else result_shape)
        device.dispatch(
            specialized.kernel, source=source.view(source_shape), result=result.view(result_shape), **arguments
        )
        return
    first = choice.first_problem
    between = device.empty(first.result_count, first.result_type)
    inner, outer = (None if indices is None else device.empty(each.size, INDEX) for each in (between, result))
    _run(choice.first, source, between, inner, is_backward)
    _run(choice.second, between, result, outer, is_backward)
    if indices is not None and inner is not None and outer is not None:
        take(inner, outer, indices, first.outer, first.inner)
