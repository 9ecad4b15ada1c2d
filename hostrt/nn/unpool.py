"""The partial inverse of max pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn import copy
from hostrt.nn.calls import Operator, Work, execute, for_each_rank, remembered, require_shape
from hostrt.nn.geometry import Sizes, checked_shape, per_axis
from hostrt.nn.passes import outer_and_inner
from hostrt.nn.windowed import floats, indices_like
from hostrt.ops.arguments import check_indices, operand
from hostrt.runtime import Tensor


def _max_unpool(
    operator: Operator,
    x: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """Zeros, with each element of `x` at the position in its plane that its index names.

    An index out of range is skipped, and the last of duplicate indices wins.
    """
    x = floats(operator, "x", x)
    work = remembered(_work, operator, x.shape, kernel_size, stride, padding, output_size)
    return execute(operator, work, x=x, indices=indices_like(operator, indices, x))


def _max_unpool_backward(operator: Operator, grad_output: Any, indices: Any) -> Any:
    """The input's gradient: for each index, the gradient at the position that it names, or else 0."""
    name, rank = operator
    gradient, indices = floats(operator, "grad_output", grad_output), operand(name, "indices", indices)
    check_indices(name, "indices", indices)
    spatial = checked_shape(name, "indices", indices.shape, rank)[-rank:]
    require_shape(
        operator, "indices", indices, checked_shape(name, "grad_output", gradient.shape, rank)[:-rank] + spatial
    )
    return execute(
        operator, Work(rank, spatial, partial(_move, copy.take, rank)), grad_output=gradient, indices=indices
    )


def _work(operator: Operator, shape: Any, kernel_size: Any, stride: Any, padding: Any, output_size: Any) -> Work:
    name, rank = operator
    spatial = checked_shape(name, "x", shape, rank)[-rank:]
    kernels, paddings = per_axis(name, "kernel_size", kernel_size, rank, 1), per_axis(name, "padding", padding, rank, 0)
    strides = kernels if stride is None else per_axis(name, "stride", stride, rank, 1)
    sizes = [
        (n - 1) * step + kernel - 2 * pad
        for n, step, kernel, pad in zip(spatial, strides, kernels, paddings, strict=True)
    ]
    if output_size is not None:
        has_leading_axes = isinstance(output_size, tuple | list) and len(output_size) in (len(shape), rank + 2)
        natural, sizes = (
            sizes,
            per_axis(name, "output_size", output_size[-rank:] if has_leading_axes else output_size, rank, 1),
        )
        if any(abs(size - near) >= step for size, near, step in zip(sizes, natural, strides, strict=True)):
            raise ArgumentError(
                f"{name}: output_size must be less than a stride away from {tuple(natural)}, got {output_size}"
            )
    if min(sizes) < 1:
        raise ArgumentError(f"{name}: padding {padding} leaves an output of size {tuple(sizes)}")
    return Work(rank, tuple(sizes), partial(_move, copy.put, rank), widens=True)


def _move(kernel: Callable[..., None], rank: int, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    (source, indices), (result,) = operands, results
    indexed = result if kernel is copy.put else source
    positions, targets = math.prod(indices.shape[-rank:]), math.prod(indexed.shape[-rank:])
    kernel(
        source,
        indices,
        result,
        positions=positions,
        targets=targets,
        inner=outer_and_inner(source.shape, rank, source.layout)[1],
    )


max_unpool1d, max_unpool2d, max_unpool3d = for_each_rank("max_unpool{}d", _max_unpool)
max_unpool1d_backward, max_unpool2d_backward, max_unpool3d_backward = for_each_rank(
    "max_unpool{}d_backward", _max_unpool_backward
)
