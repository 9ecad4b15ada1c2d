"""The pooling functions of `torch.nn.functional`, computed on a Vulkan device.

They only put their arguments in the operators' one form, in Python that `torch.compile` can trace.
"""

from collections.abc import Callable, Sequence
from inspect import Signature
from typing import Any, Concatenate, ParamSpec

import numpy as np
import torch
from torch import Tensor

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, bind, named_by_rank
from hostrt.nn.geometry import OutputSize, Padding, Sizes, per_axis
from hostrt.torch.operators import ops

P = ParamSpec("P")

_INTEGERS = (int, np.integer, torch.SymInt)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _max_pool(
    operator: Operator,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its int64 position in its plane."""
    window = _window(operator, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum(ops.max_pool, input, return_indices, *window)


def _avg_pool(
    operator: Operator,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Any:
    """The mean of each window."""
    window = _window(operator, input, kernel_size, stride, padding, dilation, ceil_mode)
    if not (divisor_override is None or isinstance(divisor_override, _INTEGERS)):
        raise ArgumentError(f"{operator.name}: divisor_override must be an integer or None, got {divisor_override!r}")
    return ops.avg_pool(input, count_include_pad, divisor_override, *window)


def _adaptive_max_pool(operator: Operator, input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maximum of each bin, and with `return_indices` its int64 position in its plane."""
    return _maximum(ops.adaptive_max_pool, input, return_indices, _bins(operator, input, output_size))


def _adaptive_avg_pool(operator: Operator, input: Tensor, output_size: OutputSize) -> Any:
    """The mean of each bin."""
    return ops.adaptive_avg_pool(input, _bins(operator, input, output_size))


def _lp_pool(
    operator: Operator,
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """(sum of x ** p) ** (1 / p) over each window, for p = `norm_type`."""
    kernels, strides = _window(operator, input, kernel_size, stride, 0, 1, ceil_mode)[:2]
    if not isinstance(norm_type, (int, float, np.number)):
        raise ArgumentError(f"{operator.name}: norm_type must be a number, got {norm_type!r}")
    return ops.lp_pool(input, norm_type, kernels, strides, ceil_mode)


def _max_unpool(
    operator: Operator,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """Zeros, with each element of `input` at the position in its plane that its index names."""
    name, rank = operator
    kernels, strides = _window(operator, input, kernel_size, stride, 0, 1, False)[:2]
    if not isinstance(indices, Tensor):
        raise ArgumentError(f"{name}: indices must be a torch.Tensor, got {type(indices).__name__}")
    if output_size is not None and len(output_size) not in (rank, input.dim(), rank + 2):
        raise ArgumentError(f"{name}: output_size must have {rank} or {input.dim()} integers, got {output_size}")
    size = None if output_size is None else list(output_size[-rank:])
    return ops.max_unpool(input, indices, kernels, strides, per_axis(name, "padding", padding, rank, 0), size)


def _maximum(operator: Any, input: Tensor, return_indices: bool, *arguments: Any) -> Any:
    needs_indices = bool(return_indices) or (input.requires_grad and torch.is_grad_enabled())
    values, indices = operator(input, needs_indices, *arguments)
    return (values, indices.long()) if return_indices else values


def _check_input(operator: Operator, input: Any) -> None:
    name, rank = operator
    if not isinstance(input, Tensor):
        raise ArgumentError(f"{name}: input must be a torch.Tensor, got {type(input).__name__}; hostrt.nn takes arrays")
    if input.dtype not in _FLOATS:
        raise ArgumentError(f"{name}: input must have dtype float32, float16 or bfloat16, got {input.dtype}")
    if input.dim() not in (rank + 1, rank + 2):
        raise ArgumentError(
            f"{name}: input must have {rank + 1} or {rank + 2} axes, got the shape {tuple(input.shape)}"
        )


def _window(
    operator: Operator, input: Tensor, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Any, ...]:
    name, rank = operator
    _check_input(operator, input)
    kernels = per_axis(name, "kernel_size", kernel_size, rank, 1)
    is_default = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    strides = kernels if is_default else per_axis(name, "stride", stride, rank, 1)
    sides, mode = ([0] * rank, padding) if isinstance(padding, str) and padding else (_sides(operator, padding), "")
    return kernels, strides, sides, mode, per_axis(name, "dilation", dilation, rank, 1), ceil_mode


def _sides(operator: Operator, padding: Any) -> list[int]:
    """One number for each axis, or two for each if any axis has a (before, after) pair."""
    name, rank = operator
    axes = list(padding) if isinstance(padding, (tuple, list)) else [padding]
    axes = [axes] if rank == 1 and len(axes) == 2 else axes
    if not any(isinstance(each, (tuple, list)) for each in axes):
        return per_axis(name, "padding", padding, rank, 0)
    if len(axes) not in (1, rank):
        raise ArgumentError(f"{name}: padding must have an integer or a pair for each of {rank} axes, got {padding!r}")
    return [side for each in axes * (rank // len(axes)) for side in per_axis(name, "padding", each, 2, 0)]


def _bins(operator: Operator, input: Tensor, output_size: Any) -> list[int]:
    name, rank = operator
    _check_input(operator, input)
    sizes = list(output_size) if isinstance(output_size, (tuple, list)) else [output_size] * rank
    if len(sizes) != rank or any(size is not None and not isinstance(size, _INTEGERS) for size in sizes):
        raise ArgumentError(f"{name}: output_size must be an integer or {rank} of them, got {output_size!r}")
    return [input.shape[axis - rank] if size is None else size for axis, size in enumerate(sizes)]


def _for_each_rank(pattern: str, function: Callable[Concatenate[Operator, P], Any]) -> Sequence[Callable[P, Any]]:
    return named_by_rank(pattern, function, _with_operator, __name__)


def _with_operator(operator: Operator, function: Callable[..., Any], public: Signature) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return function(operator, *arguments, **options)
        except TypeError:
            bind(operator, public, arguments, options)
            raise

    return call


max_pool1d, max_pool2d, max_pool3d = _for_each_rank("max_pool{}d", _max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _for_each_rank("avg_pool{}d", _avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _for_each_rank(
    "adaptive_max_pool{}d", _adaptive_max_pool
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _for_each_rank(
    "adaptive_avg_pool{}d", _adaptive_avg_pool
)
lp_pool1d, lp_pool2d, lp_pool3d = _for_each_rank("lp_pool{}d", _lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _for_each_rank("max_unpool{}d", _max_unpool)
