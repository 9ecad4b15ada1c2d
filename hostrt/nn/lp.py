"""Power-average pooling: elementwise powers, in float32, around an average."""

import math
import numbers
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.nn.geometry import Axis, Sizes, average_axes, fixed_axes, pooled_size
from hostrt.nn.operands import in_kernel_layout, in_layout, new_result, require_shape, spatial_shape
from hostrt.nn.ranks import Function
from hostrt.nn.windowed import Pooling
from hostrt.operators.arguments import check_floats
from hostrt.operators.kernels import builtin, format_of, formats
from hostrt.runtime import Tensor

# The values of the `function` constant in power.slang.
_POWER, _POWER_OR_ZERO, _MAGNITUDE, _SIGN, _IDENTITY = range(5)
_FLOAT = np.dtype(np.float32)


def lp_pool(name: str, rank: int) -> Function:
    def forward(
        x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """(sum of x ** p) ** (1 / p) over each window, for p = `norm_type`.

        As in PyTorch, no magnitudes are taken for a finite p, a window cut short by `ceil_mode` is
        scaled up to a whole one, and p = inf or -inf gives the largest or smallest magnitude.
        """
        p, axes = _checked(name, spatial_shape(name, x, rank), norm_type, kernel_size, stride, 0, 1, ceil_mode)
        return _norm(name, p, axes, x)

    return forward


def lp_pool_backward(name: str, rank: int) -> Function:
    def backward(
        grad_output: Tensor,
        x: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The gradient of the forward's input `x`. A window whose powers sum to 0 passes none on."""
        spatial = spatial_shape(name, x, rank)
        check_floats(name, "grad_output", grad_output)
        p, axes = _checked(name, spatial, norm_type, kernel_size, stride, 0, 1, ceil_mode)
        require_shape(name, "grad_output", grad_output, (*x.shape[:-rank], *pooled_size(axes)))
        if grad_output.dtype != x.dtype:
            raise ArgumentError(f"{name}: grad_output must have the dtype of x, {x.dtype}, got {grad_output.dtype}")
        return _norm(name, p, axes, x, grad_output)

    return backward


def _checked(name: str, spatial: tuple[int, ...], norm_type: Any, *window: Any) -> tuple[float, tuple[Axis, ...]]:
    if not isinstance(norm_type, numbers.Real) or not (math.isinf(norm_type) or 1e-30 < abs(float(norm_type)) < 1e30):
        raise ArgumentError(f"{name}: norm_type must be a number other than 0, got {norm_type!r}")
    return float(norm_type), (fixed_axes if math.isinf(norm_type) else average_axes)(name, spatial, *window)


def _norm(name: str, p: float, axes: tuple[Axis, ...], x: Tensor, gradient: Tensor | None = None) -> Tensor:
    """The forward's output, or the input's gradient if it is given that of the output."""
    x = in_kernel_layout(x, len(axes))
    result = new_result(name, x, pooled_size(axes) if gradient is None else x.shape[-len(axes) :], widens=True)
    gradient = None if gradient is None else in_layout(gradient, x.layout)
    if result.size:
        (_extreme if math.isinf(p) else _finite)(name, p, axes, x, result, gradient)
    return result


def _finite(name: str, p: float, axes: tuple[Axis, ...], x: Tensor, result: Tensor, gradient: Tensor | None) -> None:
    window, means = math.prod([axis.extent for axis in axes]), new_result(name, x, pooled_size(axes), _FLOAT)
    powers = x
    if p not in (1, 2):  # the average takes those itself
        _map(_POWER, x, powers := x.device.empty(x.shape, layout=x.layout), exponent=p)
    Pooling("avg", axes, squares=p == 2).fill(means, powers)
    if gradient is None:
        _map(_POWER, means, result, exponent=1 / p, scale=window)
        return
    shares = x.device.allocate(means.spec)
    _map(_POWER_OR_ZERO, means, shares, gradient, exponent=1 / p - 1, scale=window, gain=window)
    Pooling("avg", axes).fill(spread := x.device.empty(x.shape, layout=x.layout), shares, backward=True)
    _map(_IDENTITY if p == 2 else _POWER, x, result, spread, exponent=p - 1)


def _extreme(name: str, p: float, axes: tuple[Axis, ...], x: Tensor, result: Tensor, gradient: Tensor | None) -> None:
    magnitudes = x.device.empty(x.shape, layout=x.layout)
    _map(_MAGNITUDE, x, magnitudes, gain=math.copysign(1, p))
    if gradient is None:
        _map(_MAGNITUDE, Pooling("max", axes).forward(name, magnitudes), result)
        return
    _, indices = Pooling("argmax", axes).forward(name, magnitudes)
    Pooling("max", axes).fill(magnitudes, gradient, indices, backward=True)
    _map(_SIGN, x, result, magnitudes)


def _map(function: int, source: Tensor, result: Tensor, factor: Tensor | None = None, **numbers: float) -> None:
    source.device.dispatch(
        builtin("pool_power" if factor is None else "pool_power_times"),
        source=source.view(source.size),
        factor=None if factor is None else factor.view(factor.size),
        result=result.view(result.size),
        function=function,
        factor_format=format_of(source if factor is None else factor),
        **{"exponent": 1.0, "scale": 1.0, "gain": 1.0, **numbers, **formats(source, result)},
    )
