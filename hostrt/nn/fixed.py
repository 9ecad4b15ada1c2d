"""Max and average pooling over fixed windows."""

from collections.abc import Sequence
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.geometry import Axis, Padding, Sizes, checked_shape, divisor, fixed_axes, per_axis
from hostrt.nn.operands import spatial_shape
from hostrt.nn.ranks import Function, for_each_rank
from hostrt.nn.windowed import backward, forward
from hostrt.operators.arguments import check_floats, flag
from hostrt.runtime import Tensor


def _max_pool(name: str, rank: int) -> Function:
    def max_pool(
        x: Tensor,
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
        axes = fixed_axes(name, spatial_shape(name, x, rank), kernel_size, stride, padding, dilation, ceil_mode)
        return forward(name, "argmax" if flag(name, "return_indices", return_indices) else "max", axes, x)

    return max_pool


def _max_pool_backward(name: str, rank: int) -> Function:
    def max_pool_backward(
        grad_output: Tensor,
        input_shape: Sequence[int],
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        """The input's gradient. An index that lies outside its own window is skipped.

        `return_indices` has no effect: it lets the forward's arguments be passed on as they are.
        """
        check_floats(name, "grad_output", grad_output)
        shape = checked_shape(name, "input_shape", input_shape, rank)
        axes = fixed_axes(name, shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        return backward(name, "max", axes, shape, grad_output, indices)

    return max_pool_backward


def _avg_pool(name: str, rank: int) -> Function:
    def avg_pool(
        x: Tensor,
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
        axes = average_axes(name, spatial_shape(name, x, rank), kernel_size, stride, padding, dilation, ceil_mode)
        counts_padding = flag(name, "count_include_pad", count_include_pad)
        return forward(name, "avg", axes, x, counts_padding, divisor(name, divisor_override))

    return avg_pool


def _avg_pool_backward(name: str, rank: int) -> Function:
    def avg_pool_backward(
        grad_output: Tensor,
        input_shape: Sequence[int],
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The input's gradient."""
        check_floats(name, "grad_output", grad_output)
        shape = checked_shape(name, "input_shape", input_shape, rank)
        axes = average_axes(name, shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        counts_padding = flag(name, "count_include_pad", count_include_pad)
        return backward(name, "avg", axes, shape, grad_output, None, counts_padding, divisor(name, divisor_override))

    return avg_pool_backward


def average_axes(name: str, spatial: tuple[int, ...], *window: Any) -> tuple[Axis, ...]:
    """As `fixed_axes`, with the limit that PyTorch sets on an average in 3d."""
    axes = fixed_axes(name, spatial, *window)
    if len(axes) == 3 and any(axis.extent > axis.inputs for axis in axes) and _is_pytorch_form(name, *window[2:4]):
        raise ArgumentError(
            f"{name}: kernel_size must not exceed the input's {spatial}, as in PyTorch, got {window[0]}"
        )
    return axes


def _is_pytorch_form(name: str, padding: Any, dilation: Any) -> bool:
    try:
        per_axis(name, "padding", padding, 3, 0)
    except ArgumentError:
        return False
    return max(per_axis(name, "dilation", dilation, 3, 1)) == 1


max_pool1d, max_pool2d, max_pool3d = for_each_rank("max_pool{}d", _max_pool, "x")
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank("avg_pool{}d", _avg_pool, "x")
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = for_each_rank(
    "max_pool{}d_backward", _max_pool_backward, "grad_output", "indices"
)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = for_each_rank(
    "avg_pool{}d_backward", _avg_pool_backward, "grad_output"
)
