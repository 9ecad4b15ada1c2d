"""Max and average pooling to a given output size."""

from collections.abc import Sequence
from typing import Any

from hostrt.nn.calls import Operator, Work, for_each_rank
from hostrt.nn.geometry import Axis, OutputSize, adaptive_axes, checked_shape
from hostrt.nn.windowed import Pooling
from hostrt.ops.arguments import flag


def _adaptive_avg_pool(operator: Operator, x: Any, output_size: OutputSize) -> Work:
    """The mean of each bin. Bin i of n over a size s runs from floor(i s / n) to ceil((i + 1) s / n)."""
    return Pooling("avg", _bins(operator, "avg", x.shape, output_size)).forward_work()


def _adaptive_max_pool(operator: Operator, x: Any, output_size: OutputSize, return_indices: bool = False) -> Work:
    """The maximum of each bin, and with `return_indices` its int32 position in its plane."""
    operation = "argmax" if flag(operator.name, "return_indices", return_indices) else "max"
    return Pooling(operation, _bins(operator, "max", x.shape, output_size)).forward_work()


def _adaptive_avg_pool_backward(operator: Operator, grad_output: Any, input_shape: Sequence[int]) -> Work:
    """The input's gradient."""
    axes = _bins(operator, "avg", input_shape, grad_output.shape[-operator.rank :], backward=True)
    return Pooling("avg", axes, backward=True).backward_work(operator, input_shape, grad_output)


def _adaptive_max_pool_backward(operator: Operator, grad_output: Any, input_shape: Sequence[int], indices: Any) -> Work:
    """The input's gradient. An index that lies outside its own bin is skipped."""
    axes = _bins(operator, "max", input_shape, grad_output.shape[-operator.rank :], backward=True)
    return Pooling("max", axes, backward=True).backward_work(operator, input_shape, grad_output, indices)


def _bins(operator: Operator, operation: str, shape: Any, output_size: Any, backward: bool = False) -> tuple[Axis, ...]:
    name, rank = operator
    input_name, size_name = ("input_shape", "the spatial shape of grad_output") if backward else ("x", "output_size")
    spatial = checked_shape(name, input_name, shape, rank, adaptive_avg=operation == "avg")[-rank:]
    return adaptive_axes(name, spatial, output_size, size_name)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    "adaptive_avg_pool{}d", _adaptive_avg_pool
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    "adaptive_max_pool{}d", _adaptive_max_pool
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = for_each_rank(
    "adaptive_avg_pool{}d_backward", _adaptive_avg_pool_backward, "grad_output"
)
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = for_each_rank(
    "adaptive_max_pool{}d_backward", _adaptive_max_pool_backward, "grad_output indices"
)
