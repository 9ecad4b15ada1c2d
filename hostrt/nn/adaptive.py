"""Max and average pooling to a given output size."""

from collections.abc import Sequence
from typing import Any

from hostrt.nn.geometry import OutputSize, adaptive_axes, checked_shape
from hostrt.nn.operands import spatial_shape
from hostrt.nn.ranks import Function, for_each_rank
from hostrt.nn.windowed import backward, forward
from hostrt.operators.arguments import check_floats, flag
from hostrt.runtime import Tensor


def _adaptive_avg_pool(name: str, rank: int) -> Function:
    def adaptive_avg_pool(x: Tensor, output_size: OutputSize) -> Any:
        """The mean of each bin. Bin i of n over a size s runs from floor(i s / n) to ceil((i + 1) s / n)."""
        return forward(
            name, "avg", adaptive_axes(name, spatial_shape(name, x, rank, adaptive_avg=True), output_size), x
        )

    return adaptive_avg_pool


def _adaptive_max_pool(name: str, rank: int) -> Function:
    def adaptive_max_pool(x: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """The maximum of each bin, and with `return_indices` its int32 position in its plane."""
        axes = adaptive_axes(name, spatial_shape(name, x, rank), output_size)
        return forward(name, "argmax" if flag(name, "return_indices", return_indices) else "max", axes, x)

    return adaptive_max_pool


def _adaptive_avg_pool_backward(name: str, rank: int) -> Function:
    def adaptive_avg_pool_backward(grad_output: Tensor, input_shape: Sequence[int]) -> Tensor:
        """The input's gradient."""
        return _backward(name, rank, "avg", grad_output, input_shape, None)

    return adaptive_avg_pool_backward


def _adaptive_max_pool_backward(name: str, rank: int) -> Function:
    def adaptive_max_pool_backward(grad_output: Tensor, input_shape: Sequence[int], indices: Tensor) -> Tensor:
        """The input's gradient. An index that lies outside its own bin is skipped."""
        return _backward(name, rank, "max", grad_output, input_shape, indices)

    return adaptive_max_pool_backward


def _backward(name: str, rank: int, operation: str, gradient: Tensor, input_shape: Any, indices: Any) -> Tensor:
    check_floats(name, "grad_output", gradient)
    shape = checked_shape(name, "input_shape", input_shape, rank, adaptive_avg=operation == "avg")
    axes = adaptive_axes(name, shape[-rank:], gradient.shape[-rank:], "the spatial shape of grad_output")
    return backward(name, operation, axes, shape, gradient, indices)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    "adaptive_avg_pool{}d", _adaptive_avg_pool, "x"
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    "adaptive_max_pool{}d", _adaptive_max_pool, "x"
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = for_each_rank(
    "adaptive_avg_pool{}d_backward", _adaptive_avg_pool_backward, "grad_output"
)
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = for_each_rank(
    "adaptive_max_pool{}d_backward", _adaptive_max_pool_backward, "grad_output", "indices"
)
