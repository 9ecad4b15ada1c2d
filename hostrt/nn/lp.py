"""Power-average pooling: elementwise powers, in float32, around an average."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, Work, execute, for_each_rank, remembered, require_shape
from hostrt.nn.copy import formats
from hostrt.nn.fixed import average_work
from hostrt.nn.geometry import Axis, Sizes, checked_shape, fixed_axes
from hostrt.nn.windowed import Pooling, floats
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.spec import as_dtype

# The values of the `function` constant in power.slang.
_POWER, _POWER_OR_ZERO, _MAGNITUDE, _SIGN = range(4)


def _lp_pool(
    operator: Operator,
    x: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """(sum of x ** p) ** (1 / p) over each window, for p = `norm_type`.

    As in PyTorch, no magnitudes are taken for a finite p, a window cut short by `ceil_mode` is
    scaled up to a whole one, and p = inf or -inf gives the largest or smallest magnitude.
    """
    x = floats(operator, "x", x)
    return execute(
        operator, remembered(_work, operator, False, x.shape, norm_type, kernel_size, stride, ceil_mode), x=x
    )


def _lp_pool_backward(
    operator: Operator,
    grad_output: Any,
    x: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """The gradient of the forward's input `x`. A window whose powers sum to 0 passes none on."""
    gradient, x = floats(operator, "grad_output", grad_output), floats(operator, "x", x)
    work = remembered(_work, operator, True, x.shape, norm_type, kernel_size, stride, ceil_mode)
    assert isinstance(work.run, _Norm)
    require_shape(operator, "grad_output", gradient, work.run.pooled_shape(x.shape))
    if as_dtype(gradient.dtype) != as_dtype(x.dtype):
        raise ArgumentError(f"{operator.name}: grad_output must have the dtype of x, {x.dtype}, got {gradient.dtype}")
    return execute(operator, work, x=x, grad_output=gradient)


def _work(
    operator: Operator, backward: bool, shape: Any, norm_type: Any, kernel_size: Any, stride: Any, ceil_mode: Any
) -> Work:
    name, rank = operator
    if not isinstance(norm_type, numbers.Real) or not (math.isinf(norm_type) or 1e-30 < abs(float(norm_type)) < 1e30):
        raise ArgumentError(f"{name}: norm_type must be a number other than 0, got {norm_type!r}")
    window = kernel_size, stride, 0, 1, ceil_mode
    if math.isfinite(norm_type):
        average_work(operator, False, shape, True, None, *window)  # refuses what an average would
    axes = fixed_axes(name, checked_shape(name, "x", shape, rank)[-rank:], *window)
    spatial = tuple(axis.inputs if backward else axis.outputs for axis in axes)
    return Work(rank, spatial, _Norm(float(norm_type), axes), widens=True)


@dataclass(frozen=True)
class _Norm:
    """Runs the forward if given x alone, and the backward if given the gradient too."""

    exponent: float
    axes: tuple[Axis, ...]

    def pooled_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: -len(self.axes)] + tuple(axis.outputs for axis in self.axes)

    def __call__(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        (x, *gradient), (result,) = operands, results
        (self._extreme if math.isinf(self.exponent) else self._finite)(x, gradient[0] if gradient else None, result)

    def _finite(self, x: Tensor, gradient: Tensor | None, result: Tensor) -> None:
        p, window = self.exponent, math.prod(axis.extent for axis in self.axes)
        powers, means = _like(x, x.shape), _like(x, self.pooled_shape(x.shape))
        _map(_POWER, x, powers, exponent=p)
        Pooling("avg", self.axes)([powers], [means])
        if gradient is None:
            _map(_POWER, means, result, exponent=1 / p, scale=window)
            return
        shares = _like(x, means.shape)
        _map(_POWER_OR_ZERO, means, shares, factor=gradient, exponent=1 / p - 1, scale=window, gain=window)
        Pooling("avg", self.axes, backward=True)([shares], [powers])
        _map(_POWER, x, result, factor=powers, exponent=p - 1)

    def _extreme(self, x: Tensor, gradient: Tensor | None, result: Tensor) -> None:
        magnitudes, extremes = _like(x, x.shape), _like(x, self.pooled_shape(x.shape))
        _map(_MAGNITUDE, x, magnitudes, gain=math.copysign(1, self.exponent))
        if gradient is None:
            Pooling("max", self.axes)([magnitudes], [extremes])
            _map(_MAGNITUDE, extremes, result)
            return
        indices = _like(x, extremes.shape, np.int32)
        Pooling("argmax", self.axes)([magnitudes], [extremes, indices])
        Pooling("max", self.axes, backward=True)([gradient, indices], [magnitudes])
        _map(_SIGN, x, result, factor=magnitudes)


def _like(x: Tensor, shape: tuple[int, ...], dtype: Any = np.float32) -> Tensor:
    return x.device.empty(shape, dtype, layout=x.layout)


def _map(
    function: int,
    source: Tensor,
    result: Tensor,
    *,
    factor: Tensor | None = None,
    exponent: float = 1.0,
    scale: float = 1.0,
    gain: float = 1.0,
) -> None:
    source.device.dispatch(
        builtin("pool_power" if factor is None else "pool_power_times"),
        source=source,
        factor=factor,
        result=result,
        count=source.size,
        function=function,
        exponent=exponent,
        scale=scale,
        gain=gain,
        factor_format=formats(factor or source, result)["source_format"],
        **formats(source, result),
    )


lp_pool1d, lp_pool2d, lp_pool3d = for_each_rank("lp_pool{}d", _lp_pool)
lp_pool1d_backward, lp_pool2d_backward, lp_pool3d_backward = for_each_rank("lp_pool{}d_backward", _lp_pool_backward)
