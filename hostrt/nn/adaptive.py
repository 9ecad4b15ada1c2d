"""Max and average pooling to a given output size."""

from collections.abc import Sequence
from typing import Any

from hostrt.nn.calls import Operator, Work, for_each_rank, remembered
from hostrt.nn.geometry import OutputSize, adaptive_axes, checked_shape, flag
from hostrt.nn.windowed import Pooling, execute_backward, execute_forward, floats, indices_like
from hostrt.ops.arguments import Operand


def _adaptive_avg_pool(operator: Operator, x: Any, output_size: OutputSize) -> Any:
    """The mean of each bin. Bin i of n over a size s runs from floor(i s / n) to ceil((i + 1) s / n)."""
    return execute_forward(operator, _work, x, "avg", output_size)


def _adaptive_max_pool(operator: Operator, x: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maximum of each bin, and with `return_indices` its int32 position in its plane."""
    operation = "argmax" if flag(operator.name, "return_indices", return_indices) else "max"
    return execute_forward(operator, _work, x, operation, output_size)


def _adaptive_avg_pool_backward(operator: Operator, grad_output: Any, input_shape: Sequence[int]) -> Any:
    """The input's gradient."""
    gradient = floats(operator, "grad_output", grad_output)
    return execute_backward(operator, _backward_work(operator, "avg", gradient, input_shape), gradient, input_shape)


def _adaptive_max_pool_backward(operator: Operator, grad_output: Any, input_shape: Sequence[int], indices: Any) -> Any:
    """The input's gradient. An index that lies outside its own bin is skipped."""
    gradient = floats(operator, "grad_output", grad_output)
    work = _backward_work(operator, "max", gradient, input_shape)
    return execute_backward(operator, work, gradient, input_shape, indices=indices_like(operator, indices, gradient))


def _backward_work(operator: Operator, operation: str, gradient: Operand, input_shape: Any) -> Work:
    return remembered(_work, operator, True, input_shape, operation, gradient.shape[-operator.rank :])


def _work(operator: Operator, backward: bool, shape: Any, operation: str, output_size: Any) -> Work:
    name, rank = operator
    input_name, size_name = ("input_shape", "the spatial shape of grad_output") if backward else ("x", "output_size")
    spatial = checked_shape(name, input_name, shape, rank, adaptive_avg=operation == "avg")[-rank:]
    return Pooling(operation, adaptive_axes(name, spatial, output_size, size_name), backward).work


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    "adaptive_avg_pool{}d", _adaptive_avg_pool
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    "adaptive_max_pool{}d", _adaptive_max_pool
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = for_each_rank(
    "adaptive_avg_pool{}d_backward", _adaptive_avg_pool_backward
)
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = for_each_rank(
    "adaptive_max_pool{}d_backward", _adaptive_max_pool_backward
)
