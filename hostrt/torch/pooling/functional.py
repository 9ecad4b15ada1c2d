"""The pooling functions of `torch.nn.functional`, computed on a Vulkan device.

They only put their arguments in the operators' one form, in Python that `torch.compile` can trace.
"""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, Concatenate, ParamSpec

import numpy as np
import torch
from torch import Tensor, fx

from hostrt.errors import ArgumentError
from hostrt.nn.geometry import PADDING_MODES, OutputSize, Padding, Sizes, per_axis
from hostrt.torch.errors import (
    CallError,
    CallIndexError,
    CallTypeError,
    CallZeroDivisionError,
    UnsupportedError,
    as_call_error,
)
from hostrt.torch.library import is_tracing, ops
from hostrt.torch.pooling import operators

P = ParamSpec("P")

_INTEGERS = (int, np.integer, torch.SymInt)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _max_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its int64 position in its plane."""
    window = _window(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    input = _autocast(input, cpu=rank == 3 and not return_indices)
    return _maximum(ops.max_pool, input, return_indices, *window)


def _avg_pool(
    name: str,
    rank: int,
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
    window = _window(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    if not (divisor_override is None or isinstance(divisor_override, _INTEGERS)):
        raise CallTypeError(f"{name}: divisor_override must be an integer or None, got {divisor_override!r}")
    _check_flag(name, "count_include_pad", count_include_pad)
    return ops.avg_pool(_autocast(input, cpu=rank == 3), count_include_pad, divisor_override, *window)


def _adaptive_max_pool(
    name: str, rank: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each bin, and with `return_indices` its int64 position in its plane."""
    bins = _bins(name, rank, input, output_size)
    return _maximum(ops.adaptive_max_pool, _autocast(input, cpu=rank == 3), return_indices, bins)


def _adaptive_avg_pool(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Any:
    """The mean of each bin."""
    bins = _bins(name, rank, input, output_size)
    return ops.adaptive_avg_pool(_autocast(input, cpu=rank == 3), bins)


def _lp_pool(
    name: str,
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """(sum of x ** p) ** (1 / p) over each window, for p = `norm_type`."""
    kernels, strides = _window(name, rank, input, kernel_size, stride, 0, 1, ceil_mode)[:2]
    if not isinstance(norm_type, (int, float, np.number)):
        raise CallTypeError(f"{name}: norm_type must be a number, got {norm_type!r}")
    if norm_type == 0:
        raise CallZeroDivisionError(f"{name}: norm_type must be a number other than 0, got {norm_type!r}")
    input = _autocast(input, cpu=rank == 3, cuda=abs(norm_type) != np.inf)
    return ops.lp_pool(input, norm_type, kernels, strides, ceil_mode)


def _max_unpool(
    name: str,
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """Zeros, with each element of `input` at the position in its plane that its index names."""
    kernels, strides = _window(name, rank, input, kernel_size, stride, 0, 1, False)[:2]
    if not isinstance(indices, Tensor):
        raise CallTypeError(f"{name}: indices must be a torch.Tensor, got {type(indices).__name__}")
    if output_size is not None and len(output_size) not in (rank, input.dim(), rank + 2):
        raise CallError(f"{name}: output_size must have {rank} or {input.dim()} integers, got {output_size}")
    size = None if output_size is None else [_untraced(each) for each in output_size[-rank:]]
    sides = _sizes(name, "padding", padding, rank, 0)
    return ops.max_unpool(_autocast(input, cpu=True), indices, kernels, strides, sides, size)


def _untraced(size: Any) -> Any:
    """While tracing, another tensor's size is a tensor. An operator can take only its value, as PyTorch warns."""
    if not isinstance(size, Tensor) or size.dim() or size.is_floating_point():
        return size
    value = int(size)
    if is_tracing():
        _require_size(size, value)
    return value


@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def _require_size(size: Tensor, traced: int) -> Tensor:
    """A trace keeps this check, and so refuses an input for which it would pool with the wrong size."""
    if int(size) != traced:
        raise ValueError(f"hostrt: the trace fixed a pooling size at {traced}, got {int(size)}; trace it again")
    return size


def _autocast(input: Tensor, *, cpu: bool, cuda: bool = False) -> Tensor:
    """As float32, on the kinds of device where autocast has PyTorch's own function compute in that."""
    kind = input.device.type
    is_widened = (kind == "cpu" and cpu) or (kind == "cuda" and cuda)
    return input.float() if is_widened and torch.is_autocast_enabled(kind) else input


def _sizes(name: str, argument: str, value: Any, rank: int, lowest: int) -> list[int]:
    for each in value if isinstance(value, (tuple, list)) else [value]:
        if isinstance(each, (float, str, bool)) or each is None:
            raise CallTypeError(f"{name}: {argument} must hold integers, got {value!r}")
    known = [*map(_untraced, value)] if is_tracing() and isinstance(value, (tuple, list)) else value
    return per_axis(name, argument, _untraced(known), rank, lowest)


def _check_flag(name: str, argument: str, value: Any) -> None:
    if isinstance(value, (str, tuple, list)):
        raise CallTypeError(f"{name}: {argument} must be True or False, got {value!r}")


def _maximum(operator: Any, input: Tensor, return_indices: bool, *arguments: Any) -> Any:
    needs_indices = bool(return_indices) or (input.requires_grad and torch.is_grad_enabled())
    values, indices = operator(input, needs_indices, *arguments)
    return (values, indices.long()) if return_indices else values


def _check_input(name: str, rank: int, input: Any) -> None:
    if not isinstance(input, Tensor):
        raise CallTypeError(f"{name}: input must be a torch.Tensor, got {type(input).__name__}; hostrt.nn takes arrays")
    if input.dtype not in FLOATS:
        raise UnsupportedError(f"{name}: input must have dtype float32, float16 or bfloat16, got {input.dtype}")
    if input.layout != torch.strided or input.is_nested:
        raise UnsupportedError(f"{name}: input must be a dense tensor, not a sparse or nested one")
    if input.dim() not in (rank + 1, rank + 2):
        raise CallIndexError(
            f"{name}: input must have {rank + 1} or {rank + 2} axes, got the shape {tuple(input.shape)}"
        )


def _window(
    name: str, rank: int, input: Tensor, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Any, ...]:
    _check_input(name, rank, input)
    _check_flag(name, "ceil_mode", ceil_mode)
    if isinstance(padding, str) and padding not in PADDING_MODES:
        raise CallTypeError(f"{name}: padding must be integers, pairs or one of {PADDING_MODES}, got {padding!r}")
    kernels = _sizes(name, "kernel_size", kernel_size, rank, 1)
    is_default = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    strides = kernels if is_default else _sizes(name, "stride", stride, rank, 1)
    sides, mode = ([0] * rank, padding) if isinstance(padding, str) else (_sides(name, rank, padding), "")
    return kernels, strides, sides, mode, _sizes(name, "dilation", dilation, rank, 1), ceil_mode


def _sides(name: str, rank: int, padding: Any) -> list[int]:
    """One number for each axis, or two for each if any axis has a (before, after) pair."""
    axes = list(padding) if isinstance(padding, (tuple, list)) else [padding]
    axes = [axes] if rank == 1 and len(axes) == 2 else axes
    if not any(isinstance(each, (tuple, list)) for each in axes):
        return _sizes(name, "padding", padding, rank, 0)
    if len(axes) not in (1, rank):
        raise ArgumentError(f"{name}: padding must have an integer or a pair for each of {rank} axes, got {padding!r}")
    return [side for each in axes * (rank // len(axes)) for side in _sizes(name, "padding", each, 2, 0)]


def _bins(name: str, rank: int, input: Tensor, output_size: Any) -> list[int]:
    _check_input(name, rank, input)
    sizes = [*map(_untraced, output_size if isinstance(output_size, (tuple, list)) else [output_size] * rank)]
    is_typed = all(size is None or isinstance(size, _INTEGERS) for size in sizes)
    if len(sizes) != rank or not is_typed:
        kind = CallError if is_typed else CallTypeError
        raise kind(f"{name}: output_size must be an integer or {rank} of them, got {output_size!r}")
    if any(size is not None and size < 0 for size in sizes):
        raise CallError(f"{name}: output_size must not be negative, got {output_size!r}")
    return [operators.SAME_SIZE if size is None else size for size in sizes]


def _for_each_rank(function: Callable[Concatenate[str, int, P], Any]) -> Sequence[Callable[P, Any]]:
    """The 1d, 2d and 3d forms, each a public function that passes its own name and rank first."""
    return [_public(function, function.__name__[1:] + f"{rank}d") for rank in (1, 2, 3)]


def _public(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    whole = signature(function)
    public = whole.replace(parameters=list(whole.parameters.values())[2:], return_annotation=Any)

    def call(*arguments: Any, **options: Any) -> Any:
        for each in (*arguments, *options.values()):
            if isinstance(each, fx.Proxy):
                return each.tracer.create_proxy("call_function", call, arguments, options)
        try:
            # PyTorch 2.6 would compile the rank as a dynamic size, which it cannot do to text.
            return function(name, int(name[-2]), *arguments, **options)
        except ArgumentError as error:
            raise as_call_error(error) from None
        except TypeError:
            try:
                public.bind(*arguments, **options)
            except TypeError as error:  # Python's own message would name a private function
                raise TypeError(f"{name}: {error}") from None
            raise

    call.__name__ = call.__qualname__ = name
    call.__doc__, vars(call)["__signature__"] = function.__doc__, public
    return call


max_pool1d, max_pool2d, max_pool3d = _for_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _for_each_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _for_each_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _for_each_rank(_adaptive_avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _for_each_rank(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _for_each_rank(_max_unpool)

__all__ = [name for name in dir() if name.endswith(("1d", "2d", "3d"))]
