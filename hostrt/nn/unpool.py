"""The partial inverse of max pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, Work, for_each_rank, require_shape
from hostrt.nn.geometry import Sizes, checked_shape, per_axis
from hostrt.ops.kernels import builtin, formats
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import CHANNELS_LAST


def _max_unpool(
    operator: Operator,
    x: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Work:
    """Zeros, with each element of `x` at the position in its plane that its index names.

    An index out of range is skipped, and the last of duplicate indices wins.
    """
    (name, rank), shape = operator, x.shape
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
    require_shape(operator, "indices", indices, shape)
    return Work(rank, tuple(sizes), _Move(rank, backward=False), widens=True)


def _max_unpool_backward(operator: Operator, grad_output: Any, indices: Any) -> Work:
    """The input's gradient: for each index, the gradient at the position that it names, or else 0."""
    name, rank = operator
    spatial = checked_shape(name, "indices", indices.shape, rank)[-rank:]
    require_shape(
        operator, "indices", indices, checked_shape(name, "grad_output", grad_output.shape, rank)[:-rank] + spatial
    )
    return Work(rank, spatial, _Move(rank, backward=True))


def take(
    plan: Builder, source: Slot, indices: Slot, result: Slot, positions: int, targets: int, inner: int, bias: int = 0
) -> None:
    """Fetch what each of a plane's `positions` indices names among its `targets` in `source`, or 0 if out of range."""
    sizes = {"count": indices.size, "positions": positions, "targets": targets, "inner": inner, "index_bias": bias}
    plan.dispatch(
        builtin("pool_take"), source=source, indices=indices, result=result, **sizes, **formats(source, result)
    )


@dataclass(frozen=True)
class _Move:
    rank: int
    backward: bool

    def __call__(self, plan: Builder, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        (source, indices), (result,) = operands, results
        positions, targets = (math.prod(each.shape[-self.rank :]) for each in (result, source))
        inner = source.shape[1] if source.layout == CHANNELS_LAST else 1
        if not self.backward:  # each result first learns which element has the last claim on it
            claims = plan.clear(plan.empty(result.size, indices.dtype))
            sizes = {"count": indices.size, "positions": targets, "targets": positions, "inner": inner}
            plan.dispatch(builtin("pool_claim"), indices=indices, claims=claims, **sizes)
            indices = claims
        take(plan, source, indices, result, positions, targets, inner, bias=int(not self.backward))


max_unpool1d, max_unpool2d, max_unpool3d = for_each_rank("max_unpool{}d", _max_unpool, "x indices")
max_unpool1d_backward, max_unpool2d_backward, max_unpool3d_backward = for_each_rank(
    "max_unpool{}d_backward", _max_unpool_backward, "grad_output indices"
)
