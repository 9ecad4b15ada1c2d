"""Max and average pooling over fixed windows."""

from collections.abc import Sequence
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, Work, for_each_rank, remembered
from hostrt.nn.geometry import Padding, Sizes, checked_shape, divisor, fixed_axes, flag, per_axis
from hostrt.nn.windowed import Pooling, execute_backward, execute_forward, floats, indices_like


def _max_pool(
    operator: Operator,
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its int32 position in its plane.

    The first of equal maxima wins. NaN propagates, and the last NaN gives the index. A window that
    misses the input gives -inf and -1.
    """
    return execute_forward(operator, _max_work, x, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _max_pool_backward(
    operator: Operator,
    grad_output: Any,
    input_shape: Sequence[int],
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The input's gradient. An index that lies outside its own window is skipped.

    `return_indices` has no effect: it lets the forward's arguments be passed on as they are.
    """
    gradient = floats(operator, "grad_output", grad_output)
    work = remembered(_max_work, operator, True, input_shape, False, kernel_size, stride, padding, dilation, ceil_mode)
    return execute_backward(operator, work, gradient, input_shape, indices=indices_like(operator, indices, gradient))


def _avg_pool(
    operator: Operator,
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Any:
    """The mean of each window, summed in float32. What `ceil_mode` adds is never counted."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return execute_forward(operator, average_work, x, count_include_pad, divisor_override, *window)


def _avg_pool_backward(
    operator: Operator,
    grad_output: Any,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Any:
    """The input's gradient."""
    gradient, window = floats(operator, "grad_output", grad_output), (kernel_size, stride, padding, dilation, ceil_mode)
    work = remembered(average_work, operator, True, input_shape, count_include_pad, divisor_override, *window)
    return execute_backward(operator, work, gradient, input_shape)


def _spatial(operator: Operator, backward: bool, shape: Any) -> tuple[int, ...]:
    return checked_shape(operator.name, "input_shape" if backward else "x", shape, operator.rank)[-operator.rank :]


def _max_work(operator: Operator, backward: bool, shape: Any, return_indices: Any, *window: Any) -> Work:
    axes = fixed_axes(operator.name, _spatial(operator, backward, shape), *window)
    return Pooling("argmax" if flag(operator.name, "return_indices", return_indices) else "max", axes, backward).work


def average_work(
    operator: Operator, backward: bool, shape: Any, count_include_pad: Any, divisor_override: Any, *window: Any
) -> Work:
    """`window` is the kernel size, stride, padding, dilation and ceil mode."""
    name, spatial = operator.name, _spatial(operator, backward, shape)
    axes = fixed_axes(name, spatial, *window)
    if operator.rank == 3 and _is_pytorch_form(name, *window[2:4]) and any(axis.extent > axis.inputs for axis in axes):
        raise ArgumentError(
            f"{name}: kernel_size must not exceed the input's {spatial}, as in PyTorch, got {window[0]}"
        )
    return Pooling(
        "avg", axes, backward, flag(name, "count_include_pad", count_include_pad), divisor(name, divisor_override)
    ).work


def _is_pytorch_form(name: str, padding: Any, dilation: Any) -> bool:
    try:
        per_axis(name, "padding", padding, 3, 0)
    except ArgumentError:
        return False
    return max(per_axis(name, "dilation", dilation, 3, 1)) == 1


max_pool1d, max_pool2d, max_pool3d = for_each_rank("max_pool{}d", _max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank("avg_pool{}d", _avg_pool)
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = for_each_rank(
    "max_pool{}d_backward", _max_pool_backward
)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = for_each_rank(
    "avg_pool{}d_backward", _avg_pool_backward
)
