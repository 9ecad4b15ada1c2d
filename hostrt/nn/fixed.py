"""Max and average pooling over fixed windows."""

from collections.abc import Sequence
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, Work, for_each_rank
from hostrt.nn.geometry import Axis, Padding, Sizes, checked_shape, divisor, fixed_axes, per_axis
from hostrt.nn.windowed import Pooling
from hostrt.ops.arguments import flag


def _max_pool(
    operator: Operator,
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Work:
    """The maximum of each window, and with `return_indices` its int32 position in its plane.

    The first of equal maxima wins. NaN propagates, and the last NaN gives the index. A window that
    misses the input gives -inf and -1.
    """
    axes = _axes(operator, "x", x.shape, (kernel_size, stride, padding, dilation, ceil_mode))
    return Pooling("argmax" if flag(operator.name, "return_indices", return_indices) else "max", axes).forward_work()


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
) -> Work:
    """The input's gradient. An index that lies outside its own window is skipped.

    `return_indices` has no effect: it lets the forward's arguments be passed on as they are.
    """
    axes = _axes(operator, "input_shape", input_shape, (kernel_size, stride, padding, dilation, ceil_mode))
    return Pooling("max", axes, backward=True).backward_work(operator, input_shape, grad_output, indices)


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
) -> Work:
    """The mean of each window, summed in float32. What `ceil_mode` adds is never counted."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return average(operator, False, x.shape, count_include_pad, divisor_override, *window).forward_work()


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
) -> Work:
    """The input's gradient."""
    options = count_include_pad, divisor_override, kernel_size, stride, padding, dilation, ceil_mode
    return average(operator, True, input_shape, *options).backward_work(operator, input_shape, grad_output)


def _axes(operator: Operator, argument: str, shape: Any, window: Sequence[Any]) -> tuple[Axis, ...]:
    """`window` is the kernel size, stride, padding, dilation and ceil mode."""
    return fixed_axes(
        operator.name, checked_shape(operator.name, argument, shape, operator.rank)[-operator.rank :], *window
    )


def average(
    operator: Operator, backward: bool, shape: Any, counts_padding: Any, override: Any, *window: Any
) -> Pooling:
    name, axes = operator.name, _axes(operator, "input_shape" if backward else "x", shape, window)
    if operator.rank == 3 and _is_pytorch_form(name, *window[2:4]) and any(axis.extent > axis.inputs for axis in axes):
        spatial = tuple(axis.inputs for axis in axes)
        raise ArgumentError(
            f"{name}: kernel_size must not exceed the input's {spatial}, as in PyTorch, got {window[0]}"
        )
    return Pooling("avg", axes, backward, flag(name, "count_include_pad", counts_padding), divisor(name, override))


def _is_pytorch_form(name: str, padding: Any, dilation: Any) -> bool:
    try:
        per_axis(name, "padding", padding, 3, 0)
    except ArgumentError:
        return False
    return max(per_axis(name, "dilation", dilation, 3, 1)) == 1


max_pool1d, max_pool2d, max_pool3d = for_each_rank("max_pool{}d", _max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank("avg_pool{}d", _avg_pool)
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = for_each_rank(
    "max_pool{}d_backward", _max_pool_backward, "grad_output indices"
)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = for_each_rank(
    "avg_pool{}d_backward", _avg_pool_backward, "grad_output"
)
