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

    def launch(self, method: str, **own: Any) -> Launch:
        """The kernel for this pass by one method. It is also given whichever facts of the problem it declares.

        A divisor `name` is passed as a number, which fills the fields `name_value` and `name_magic`.
        """
        kernel = builtin(f"{self.operation}_pool_{method}{'_backward' * self.backward}")
        known, scalars = self._facts() | own, {}
        for name in [each.name for each in kernel.scalars] + [each.name for each in kernel.constants]:
            divisor, _, field = name.rpartition("_")
            if name in known or field in ("value", "magic"):
                scalars[name] = _magic(known[divisor]) if field == "magic" else known[name.removesuffix("_value")]
        return Launch(kernel, {name: own[name] for name in own if f"{name}_value" not in scalars} | scalars)

    def _facts(self) -> dict[str, Any]:
        facts = self._asdict() | {
            "source_format": FORMATS[self.source_type],
            "result_format": FORMATS[self.result_type],
            **{name: getattr(self, name) for name in ("source_count", "result_count", "source_size", "result_size")},
            "padded_size": [axis.padded for axis in self.axes],
            "counts_padding": self.counts_padding and any(axis.padded > axis.inputs for axis in self.axes),
            "adaptive": self.is_adaptive,
            "volumetric": self.is_volumetric,
            "interleaved": self.inner > 1,
        }
        for name, lines, axis in zip("zyx", ("slices", "rows", "columns"), self.axes, strict=True):
            facts |= {f"{name}_{field}": value for field, value in axis._asdict().items()}
            facts |= {f"kernel_{name}": axis.extent, f"stride_{name}": axis.stride, f"padding_{name}": axis.padding}
            facts |= {f"input_{lines}": axis.inputs, f"output_{lines}": axis.outputs}
        return facts


def _magic(divisor: int) -> int:
    """The multiplier of a `FastDivisor`."""
    return (((1 << (divisor - 1).bit_length()) - divisor) << 32) // divisor + 1
