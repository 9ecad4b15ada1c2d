"""One pooling pass, as the kernels see it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.nn.geometry import Axis
from hostrt.operators.kernels import FORMATS, builtin
from hostrt.registry import Kernel
from hostrt.registry.needs import unsupported_reason

# Pooling along one axis and then the others pays once each input lies in this many windows.
SEPARABLE_OVERLAP = 4
# What every method's kernels are chosen and specialized by: the operation, whether it is backward, the source's and
# the result's type, and the values of `_TRAIT_CONSTANTS`.
Traits = tuple[str, bool, str, str, bool, bool, bool, bool]
_TRAIT_CONSTANTS = "counts_padding", "adaptive", "volumetric", "interleaved"


@dataclass(unsafe_hash=True)
class Problem:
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

    def __post_init__(self) -> None:
        z, y, x = self.axes = self.z, self.y, self.x
        source, result = (z.inputs, y.inputs, x.inputs), (z.outputs, y.outputs, x.outputs)
        # The most source elements that feed one result.
        self.gathered = z.windows * y.windows * x.windows if self.backward else z.taps * y.taps * x.taps
        if self.backward:
            source, result = result, source
        self.source_size, self.result_size, planes = source, result, self.outer * self.inner
        self.source_count = planes * source[0] * source[1] * source[2]
        self.result_count = planes * result[0] * result[1] * result[2]
        # Whether the windows overlap enough to be pooled one axis at a time.
        self.overlaps = self.gathered * self.result_count >= SEPARABLE_OVERLAP * self.source_count
        self.is_adaptive = z.parts * y.parts * x.parts > 1
        self.is_padded = z.is_padded or y.is_padded or x.is_padded
        self.is_dense = z.is_dense and y.is_dense and x.is_dense
        self.has_wide_products = z.has_wide_products or y.has_wide_products or x.has_wide_products
        # Whether the kernels that take a height and a width as `FastAxis` can run this.
        self.suits_fast_axes = z.is_unit and self.is_dense and not self.has_wide_products
        self.traits: Traits = (
            self.operation, self.backward, self.source_type, self.result_type,
            self.counts_padding and self.is_padded, self.is_adaptive, not z.is_unit, self.inner > 1,
        )  # fmt: skip

    def image_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The source and the result as (outer, height, width, inner)."""
        return (self.outer, *self.source_size[1:], self.inner), (self.outer, *self.result_size[1:], self.inner)


class Specialized(NamedTuple):
    """A kernel with the values of its constants, which makes one pipeline."""

    kernel: Kernel
    constants: dict[str, Any]

    def runs_on(self, info: DeviceInfo) -> bool:
        return unsupported_reason(self.kernel, info, self.constants) is None


class KernelCall(NamedTuple):
    """All of a dispatch but its tensors. Those are viewed in these shapes, which give the kernel its other scalars."""

    specialized: Specialized
    scalars: dict[str, Any]
    source_shape: int | tuple[int, ...]
    result_shape: int | tuple[int, ...]


def specialized(method: str, traits: Traits, **constants: int) -> Specialized:
    """A method's kernel, with these constants and those of the traits that it declares."""
    operation, backward, source_type, result_type, *values = traits
    kernel = builtin(f"{operation}_pool_{method}{'_backward' * backward}")
    known = dict(zip(_TRAIT_CONSTANTS, map(int, values), strict=True))
    known |= {"source_format": FORMATS[source_type], "result_format": FORMATS[result_type]}
    known |= constants
    return Specialized(kernel, {name: int(known.get(name, default)) for name, default in kernel.defaults.items()})


def magic(divisor: int) -> int:
    """The multiplier of a `FastDivisor`."""
    return (((1 << (divisor - 1).bit_length()) - divisor) << 32) // divisor + 1


def fast_divisor(name: str, value: int) -> dict[str, int]:
    """The scalars of a `FastDivisor`."""
    return {f"{name}_value": value, f"{name}_magic": magic(value)}


def axis_scalars(name: str, axis: Axis, *sizes: str, is_fast: bool = True) -> dict[str, int]:
    """Those of a `FastAxis` or an `ExactAxis`. `sizes` is whichever of "inputs" and "outputs" no shape gives."""
    scalars = {f"{name}_{field}": getattr(axis, field) for field in (*sizes, "extent", "dilation", "padding", "padded")}
    for field, value in (f"{name}_stride", axis.stride), (f"{name}_parts", axis.parts):
        scalars |= fast_divisor(field, value) if is_fast else {f"{field}_value": value}
    return scalars
