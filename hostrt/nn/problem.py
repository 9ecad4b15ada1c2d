"""One pooling pass, as the kernels see it."""

import math
from typing import Any, NamedTuple

from hostrt.nn.geometry import Axis
from hostrt.ops.kernels import FORMATS, builtin
from hostrt.registry import Kernel

# Pooling along one axis and then the others pays once each input lies in this many windows.
SEPARABLE_OVERLAP = 4


class Launch(NamedTuple):
    """A kernel with its scalars and constants. Given `source`, `result` and `indices`, it makes a step."""

    kernel: Kernel
    scalars: dict[str, Any]


class Problem(NamedTuple):
    """Pooling over [outer, depth, height, width, inner]. `inner` is the channels if they come last."""

    operation: str  # "avg", "max", or "argmax" for a forward that gives indices too
    backward: bool
    outer: int
    inner: int
    z: Axis
    y: Axis
    x: Axis
    source_type: str
    result_type: str
    counts_padding: bool = False
    divisor_override: int = 0

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.z, self.y, self.x

    @property
    def source_size(self) -> list[int]:
        return [axis.outputs if self.backward else axis.inputs for axis in self.axes]

    @property
    def result_size(self) -> list[int]:
        return [axis.inputs if self.backward else axis.outputs for axis in self.axes]

    @property
    def source_count(self) -> int:
        return self.outer * math.prod(self.source_size) * self.inner

    @property
    def result_count(self) -> int:
        return self.outer * math.prod(self.result_size) * self.inner

    @property
    def gathered(self) -> int:
        """The most source elements that feed one result."""
        return math.prod(axis.windows if self.backward else axis.taps for axis in self.axes)

    @property
    def overlaps(self) -> bool:
        """Whether the windows overlap enough to be pooled one axis at a time."""
        return self.gathered * self.result_count >= SEPARABLE_OVERLAP * self.source_count

    @property
    def is_volumetric(self) -> bool:
        return self.z != Axis.unpooled(1)

    @property
    def is_adaptive(self) -> bool:
        return any(axis.parts > 1 for axis in self.axes)

    @property
    def has_wide_products(self) -> bool:
        """Whether window arithmetic can reach 2^31, which the fast divisors cannot take."""
        return any(
            max(axis.outputs * axis.stride + axis.extent, (axis.padded + 1) * axis.parts) >= 2**31 for axis in self.axes
        )

    @property
    def suits_fast_axes(self) -> bool:
        """Whether the kernels that take a height and a width as `FastAxis` can run this."""
        return not (self.is_volumetric or self.has_wide_products) and self.y.is_dense and self.x.is_dense

    @property
    def fast_axes(self) -> dict[str, int]:
        return (
            axis_fields("y", self.y, fast=True) | axis_fields("x", self.x, fast=True) | {"adaptive": self.is_adaptive}
        )

    def launch(self, method: str, **scalars: Any) -> Launch:
        """The kernel for this pass by one method, with the arguments that all methods take."""
        name = _KERNELS[self.operation, self.backward].format(method)
        shared = {
            "source_format": FORMATS[self.source_type],
            "result_format": FORMATS[self.result_type],
            "counts_padding": self.counts_padding and any(axis.padded > axis.inputs for axis in self.axes),
        }
        return Launch(builtin(name), shared | scalars)


_KERNELS = {
    ("avg", False): "avg_pool_{}",
    ("max", False): "max_pool_{}",
    ("argmax", False): "argmax_pool_{}",
    ("avg", True): "avg_pool_{}_backward",
    ("max", True): "max_pool_{}_backward",
}


def fast_divisor(name: str, value: int) -> dict[str, int]:
    """The fields of a `FastDivisor`."""
    excess = (1 << (value - 1).bit_length()) - value
    return {f"{name}_value": value, f"{name}_magic": (excess << 32) // value + 1}


def axis_fields(name: str, axis: Axis, *, fast: bool) -> dict[str, int]:
    """The fields of a `FastAxis` or an `ExactAxis`."""
    fields = {f"{name}_{key}": value for key, value in axis._asdict().items()}
    for key in (f"{name}_stride", f"{name}_parts"):
        fields |= fast_divisor(key, fields.pop(key)) if fast else {f"{key}_value": fields.pop(key)}
    return fields
