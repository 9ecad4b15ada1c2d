"""Max and average pooling to a given output size."""

from collections.abc import Sequence
from typing import Any

from hostrt.nn.geometry import OutputSize, adaptive_axes, checked_shape
from hostrt.nn.operands import spatial_shape
from hostrt.nn.ranks import Function
from hostrt.nn.windowed import Pooling
from hostrt.operators.arguments import flag
from hostrt.runtime import Tensor


def adaptive_avg_pool(name: str, rank: int) -> Function:
    def forward(x: Tensor, output_size: OutputSize) -> Any:
        """The mean of each bin. Bin i of n over a size s runs from floor(i s / n) to ceil((i + 1) s / n)."""
        axes = adaptive_axes(name, spatial_shape(name, x, rank, adaptive_avg=True), output_size)
        return Pooling("avg", axes).forward(name, x)

    return forward


def adaptive_max_pool(name: str, rank: int) -> Function:
    def forward(x: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """The maximum of each bin, and with `return_indices` its int32 position in its plane."""
        axes = adaptive_axes(name, spatial_shape(name, x, rank), output_size)
        return Pooling("argmax" if flag(name, "return_indices", return_indices) else "max", axes).forward(name, x)

    return forward


def adaptive_avg_pool_backward(name: str, rank: int) -> Function:
    def backward(grad_output: Tensor, input_shape: Sequence[int]) -> Tensor:
        """The input's gradient."""
        return _backward(name, rank, "avg", grad_output, input_shape, None)

    return backward


def adaptive_max_pool_backward(name: str, rank: int) -> Function:
    def backward(grad_output: Tensor, input_shape: Sequence[int], indices: Tensor) -> Tensor:
        """The input's gradient. An index that lies outside its own bin is skipped."""
        return _backward(name, rank, "max", grad_output, input_shape, indices)

    return backward


def _backward(name: str, rank: int, operation: str, gradient: Tensor, input_shape: Any, indices: Any) -> Tensor:
    shape = checked_shape(name, "input_shape", input_shape, rank, adaptive_avg=operation == "avg")
    axes = adaptive_axes(name, shape[-rank:], gradient.shape[-rank:], "the spatial shape of grad_output")
    return Pooling(operation, axes).backward(name, shape, gradient, indices)
