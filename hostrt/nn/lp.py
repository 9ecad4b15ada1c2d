"""Power-average pooling: elementwise powers, in float32, around an average."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.nn.calls import Operator, Work, for_each_rank, require_shape
from hostrt.nn.fixed import average
from hostrt.nn.geometry import Axis, Sizes, checked_shape, fixed_axes
from hostrt.nn.windowed import Pooling
from hostrt.ops.kernels import builtin, format_of, formats
from hostrt.runtime.plan import Builder, Slot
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
) -> Work:
    """(sum of x ** p) ** (1 / p) over each window, for p = `norm_type`.

    As in PyTorch, no magnitudes are taken for a finite p, a window cut short by `ceil_mode` is
    scaled up to a whole one, and p = inf or -inf gives the largest or smallest magnitude.
    """
    norm = _norm(operator, x.shape, norm_type, kernel_size, stride, 0, 1, ceil_mode)
    return Work(operator.rank, norm.pooled_shape(x.shape)[-operator.rank :], norm, widens=True)


def _lp_pool_backward(
    operator: Operator,
    grad_output: Any,
    x: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Work:
    """The gradient of the forward's input `x`. A window whose powers sum to 0 passes none on."""
    (name, rank), norm = operator, _norm(operator, x.shape, norm_type, kernel_size, stride, 0, 1, ceil_mode)
    require_shape(operator, "grad_output", grad_output, norm.pooled_shape(x.shape))
    if as_dtype(grad_output.dtype) != as_dtype(x.dtype):
        raise ArgumentError(f"{name}: grad_output must have the dtype of x, {x.dtype}, got {grad_output.dtype}")
    return Work(rank, x.shape[-rank:], norm, widens=True)


def _norm(operator: Operator, shape: tuple[int, ...], norm_type: Any, *window: Any) -> "_Norm":
    name, rank = operator
    if not isinstance(norm_type, numbers.Real) or not (math.isinf(norm_type) or 1e-30 < abs(float(norm_type)) < 1e30):
        raise ArgumentError(f"{name}: norm_type must be a number other than 0, got {norm_type!r}")
    if math.isfinite(norm_type):
        average(operator, False, shape, True, None, *window)  # refuses what an average would
    return _Norm(float(norm_type), fixed_axes(name, checked_shape(name, "x", shape, rank)[-rank:], *window))


@dataclass(frozen=True)
class _Norm:
    """Runs the forward if given x alone, and the backward if given the gradient too."""

    exponent: float
    axes: tuple[Axis, ...]

    def pooled_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: -len(self.axes)] + tuple(axis.outputs for axis in self.axes)

    def __call__(self, plan: Builder, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        (x, *gradient), (result,) = operands, results
        mapped, pooled = (plan.empty(shape, layout=x.layout) for shape in (x.shape, self.pooled_shape(x.shape)))
        (self._extreme if math.isinf(self.exponent) else self._finite)(plan, x, mapped, pooled, result, *gradient)

    def _finite(self, plan: Builder, x: Slot, powers: Slot, means: Slot, result: Slot, *gradient: Slot) -> None:
        p, window = self.exponent, math.prod(axis.extent for axis in self.axes)
        _map(plan, _POWER, x, powers, exponent=p)
        Pooling("avg", self.axes)(plan, [powers], [means])
        if not gradient:
            _map(plan, _POWER, means, result, exponent=1 / p, scale=window)
            return
        shares = plan.empty(means.shape, layout=x.layout)
        _map(plan, _POWER_OR_ZERO, means, shares, *gradient, exponent=1 / p - 1, scale=window, gain=window)
        Pooling("avg", self.axes, backward=True)(plan, [shares], [powers])
        _map(plan, _POWER, x, result, powers, exponent=p - 1)

    def _extreme(self, plan: Builder, x: Slot, magnitudes: Slot, extremes: Slot, result: Slot, *gradient: Slot) -> None:
        _map(plan, _MAGNITUDE, x, magnitudes, gain=math.copysign(1, self.exponent))
        if not gradient:
            Pooling("max", self.axes)(plan, [magnitudes], [extremes])
            _map(plan, _MAGNITUDE, extremes, result)
            return
        indices = plan.empty(extremes.shape, "i32", layout=x.layout)
        Pooling("argmax", self.axes)(plan, [magnitudes], [extremes, indices])
        Pooling("max", self.axes, backward=True)(plan, [*gradient, indices], [magnitudes])
        _map(plan, _SIGN, x, result, magnitudes)


def _map(
    plan: Builder, function: int, source: Slot, result: Slot, factor: Slot | None = None, **numbers: float
) -> None:
    kernel = builtin("pool_power" if factor is None else "pool_power_times")
    scalars = {"exponent": 1.0, "scale": 1.0, "gain": 1.0, "function": function, "count": source.size} | numbers
    scalars |= formats(source, result) | {"factor_format": format_of(source if factor is None else factor)}
    plan.dispatch(kernel, source=source, factor=factor, result=result, **scalars)


lp_pool1d, lp_pool2d, lp_pool3d = for_each_rank("lp_pool{}d", _lp_pool)
lp_pool1d_backward, lp_pool2d_backward, lp_pool3d_backward = for_each_rank(
    "lp_pool{}d_backward", _lp_pool_backward, "x grad_output"
)
