"""Max and average pooling over fixed windows."""

from collections.abc import Sequence
from typing import Any

from hostrt.nn.geometry import Padding, Sizes, average_axes, checked_shape, divisor, fixed_axes
from hostrt.nn.operands import spatial_shape
from hostrt.nn.ranks import Function
from hostrt.nn.windowed import Pooling
from hostrt.operators.arguments import flag
from hostrt.runtime import Tensor


def max_pool(name: str, rank: int) -> Function:
    def forward(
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
        return Pooling("argmax" if flag(name, "return_indices", return_indices) else "max", axes).forward(name, x)

    return forward


def max_pool_backward(name: str, rank: int) -> Function:
    def backward(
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
        shape = checked_shape(name, "input_shape", input_shape, rank)
        axes = fixed_axes(name, shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        return Pooling("max", axes).backward(name, shape, grad_output, indices)

    return backward


def avg_pool(name: str, rank: int) -> Function:
    def forward(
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
        return Pooling("avg", axes, counts_padding, divisor(name, divisor_override)).forward(name, x)

    return forward


def avg_pool_backward(name: str, rank: int) -> Function:
    def backward(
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
        shape = checked_shape(name, "input_shape", input_shape, rank)
        axes = average_axes(name, shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        counts_padding = flag(name, "count_include_pad", count_include_pad)
        return Pooling("avg", axes, counts_padding, divisor(name, divisor_override)).backward(name, shape, grad_output)

    return backward
