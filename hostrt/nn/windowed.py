"""Maxima and averages over windows. Fixed, adaptive and power-average pooling share this."""

from typing import Any, NamedTuple

from hostrt.nn.geometry import UNIT, Axis, pooled_size
from hostrt.nn.methods.choice import Split, choose
from hostrt.nn.operands import INDEX, checked_indices, in_kernel_layout, new_result, outer_and_inner, require_shape
from hostrt.nn.problem import KernelCall, Problem
from hostrt.nn.unpool import take
from hostrt.operators.arguments import check_floats
from hostrt.runtime import Tensor
from hostrt.runtime.spec import short_name


class Pooling(NamedTuple):
    operation: str  # "avg", "max", or "argmax" for a forward that gives indices too
    axes: tuple[Axis, ...]
    counts_padding: bool = False
    divisor: int = 0  # or 0 for the window's size
    squares: bool = False  # whether an average is of the squares

    def forward(self, name: str, x: Tensor) -> Any:
        """The pooled values, with their indices for "argmax"."""
        x, spatial = in_kernel_layout(x, len(self.axes)), pooled_size(self.axes)
        result = new_result(name, x, spatial)
        indices = new_result(name, x, spatial, INDEX) if self.operation == "argmax" else None
        self.fill(result, x, indices)
        return result if indices is None else (result, indices)

    def backward(self, name: str, input_shape: tuple[int, ...], gradient: Tensor, indices: Any = None) -> Tensor:
        """The gradient, and the indices of a maximum, must have the shape of the forward's output."""
        check_floats(name, "grad_output", gradient)
        gradient = in_kernel_layout(gradient, rank := len(self.axes))
        indices = checked_indices(name, indices, gradient.shape, gradient.layout) if self.operation == "max" else None
        require_shape(name, "grad_output", gradient, (*input_shape[:-rank], *pooled_size(self.axes)))
        result = new_result(name, gradient, input_shape[-rank:])
        self.fill(result, gradient, indices, backward=True)
        return result

    def fill(self, result: Tensor, source: Tensor, indices: Tensor | None = None, *, backward: bool = False) -> None:
        """An argmax writes `indices`, and the backward of a maximum reads them. All have one layout."""
        if source.size and result.size:
            planes, (z, y, x) = outer_and_inner(source, len(self.axes)), (UNIT, UNIT, *self.axes)[-3:]
            types = short_name(source.dtype), short_name(result.dtype)
            problem = Problem(
                self.operation, backward, *planes, z, y, x, *types, self.counts_padding, self.divisor, self.squares
            )
            _run(choose(problem, source.device.info), source, result, indices, backward)
        elif result.size:  # the gradient of an adaptive pooling to size 0
            result.device.clear(result)


def _run(choice: KernelCall | Split, source: Tensor, result: Tensor, indices: Tensor | None, is_backward: bool) -> None:
    device = source.device
    if isinstance(choice, KernelCall):
        source, result = source.view(choice.source_shape), result.view(choice.result_shape)
        named = {} if indices is None else {"indices": indices.view((source if is_backward else result).shape)}
        kernel, constants = choice.specialized
        device.dispatch(kernel, source=source, result=result, **named, **constants, **choice.scalars)
        return
    first = choice.first_problem
    between = device.empty(first.result_count, first.result_type)
    inner, outer = (None if indices is None else device.empty(each.size, INDEX) for each in (between, result))
    _run(choice.first, source, between, inner, is_backward)
    _run(choice.second, between, result, outer, is_backward)
    if indices is not None and inner is not None and outer is not None:
        take(inner, outer, indices, first.outer, first.inner)
