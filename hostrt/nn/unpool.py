"""The partial inverse of max pooling."""

import math
from collections.abc import Sequence
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.geometry import Sizes, checked_shape, per_axis
from hostrt.nn.operands import INDEX, checked_indices, in_kernel_layout, new_result, outer_and_inner, spatial_shape
from hostrt.nn.ranks import Function
from hostrt.operators.arguments import check_floats
from hostrt.operators.kernels import builtin, formats
from hostrt.runtime import Tensor


def max_unpool(name: str, rank: int) -> Function:
    def forward(
        x: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each element of `x` at the position in its plane that its index names.

        An index out of range is skipped, and the last of duplicate indices wins.
        """
        spatial = spatial_shape(name, x, rank)
        sizes = _unpooled_size(name, rank, x.shape, kernel_size, stride, padding, output_size)
        x = in_kernel_layout(x, rank)
        indices, result = checked_indices(name, indices, x.shape, x.layout), new_result(name, x, sizes, widens=True)
        if result.size:  # each result first learns which element has the last claim on it
            outer, inner = outer_and_inner(x, rank)
            claims = x.device.zeros((outer, math.prod(sizes), inner), INDEX)
            x.device.dispatch(
                builtin("pool_claim"), indices=indices.view(x.size), claims=claims, positions=math.prod(spatial)
            )
            take(x, claims, result, outer, inner, bias=1)
        return result

    return forward


def max_unpool_backward(name: str, rank: int) -> Function:
    def backward(grad_output: Tensor, indices: Tensor) -> Tensor:
        """The input's gradient: for each index, the gradient at the position that it names, or else 0."""
        check_floats(name, "grad_output", grad_output)
        spatial = checked_shape(name, "indices", indices.shape, rank)[-rank:]
        planes = checked_shape(name, "grad_output", grad_output.shape, rank)[:-rank]
        gradient = in_kernel_layout(grad_output, rank)
        indices = checked_indices(name, indices, planes + spatial, gradient.layout)
        result = new_result(name, gradient, spatial)
        if result.size:
            take(gradient, indices, result, *outer_and_inner(gradient, rank))
        return result

    return backward


def _unpooled_size(
    name: str, rank: int, shape: tuple[int, ...], kernel_size: Any, stride: Any, padding: Any, output_size: Any
) -> tuple[int, ...]:
    kernels, paddings = per_axis(name, "kernel_size", kernel_size, rank, 1), per_axis(name, "padding", padding, rank, 0)
    strides = kernels if stride is None else per_axis(name, "stride", stride, rank, 1)
    axes = zip(shape[-rank:], strides, kernels, paddings, strict=True)
    sizes = [(size - 1) * step + kernel - 2 * pad for size, step, kernel, pad in axes]
    if output_size is not None:
        has_leading_axes = isinstance(output_size, tuple | list) and len(output_size) in (len(shape), rank + 2)
        wanted = output_size[-rank:] if has_leading_axes else output_size
        natural, sizes = sizes, per_axis(name, "output_size", wanted, rank, 1)
        if any(abs(size - near) >= step for size, near, step in zip(sizes, natural, strides, strict=True)):
            raise ArgumentError(
                f"{name}: output_size must be less than a stride away from {tuple(natural)}, got {output_size}"
            )
    if min(sizes) < 1:
        raise ArgumentError(f"{name}: padding {padding} leaves an output of size {tuple(sizes)}")
    return tuple(sizes)


def take(source: Tensor, indices: Tensor, result: Tensor, outer: int, inner: int, bias: int = 0) -> None:
    """Fetch what each index names in its plane of `source`, or 0 if it is out of range."""
    source.device.dispatch(
        builtin("pool_take"),
        source=source.view((outer, source.size // (outer * inner), inner)),
        indices=indices.view(indices.size),
        result=result.view((outer, result.size // (outer * inner), inner)),
        index_bias=bias,
        **formats(source, result),
    )
