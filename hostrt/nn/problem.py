"""One pooling pass, as the kernels see it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hostrt.nn.geometry import LARGEST_SIZE, UNIT, Axis, bins
from hostrt.operators.kernels import FORMATS, builtin
from hostrt.registry import Kernel

# Pooling along one axis and then the others pays once each input lies in this many windows.
SEPARABLE_OVERLAP = 4
# A kernel with the values of its constants, which makes one pipeline.
Specialized = tuple[Kernel, dict[str, Any]]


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
    squares: bool = False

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
        self.is_global = z.is_global and y.is_global and x.is_global

    @property
    def suits_dense_axes(self) -> bool:
        """Whether the kernels that take each axis as a `DenseAxis` can run this."""
        are_small = not self.is_adaptive or all((a.inputs + 2) * (a.outputs + 1) <= LARGEST_SIZE for a in self.axes)
        return self.is_dense and not self.has_wide_products and are_small

    @property
    def common_divisor(self) -> int:
        """What every window's sum is divided by, or 0 if they differ."""
        z, y, x = self.axes
        are_cut = z.overhangs or y.overhangs or x.overhangs or (self.is_padded and not self.counts_padding)
        return self.divisor_override or (0 if are_cut or self.is_adaptive else z.extent * y.extent * x.extent)

    def volume_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The source and the result as (outer, depth, height, width, inner)."""
        return (self.outer, *self.source_size, self.inner), (self.outer, *self.result_size, self.inner)

    def image_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The source and the result as (outer, height, width, inner)."""
        return (self.outer, *self.source_size[1:], self.inner), (self.outer, *self.result_size[1:], self.inner)


def flattened(problem: Problem) -> Problem:
    """With a whole plane as one row, if that is its window."""
    if not problem.is_global:
        return problem
    return replace(problem, z=UNIT, y=UNIT, x=bins(problem.z.inputs * problem.y.inputs * problem.x.inputs, 1))


def upright(problem: Problem) -> Problem:
    """With a plane of one row as one of one column, which is stored in the same way."""
    return replace(problem, y=problem.x, x=UNIT) if problem.y.is_unit else problem


class KernelCall(NamedTuple):
    """All of a dispatch but its tensors. Those are viewed in these shapes, which give the kernel its other scalars."""

    specialized: Specialized
    scalars: dict[str, Any]
    source_shape: int | tuple[int, ...]
    result_shape: int | tuple[int, ...]


def specialized(method: str, problem: Problem, **constants: int) -> Specialized:
    """A method's kernel, with these constants and whichever of the problem's own it declares."""
    kernel = builtin(f"{problem.operation}_pool_{method}{'_backward' * problem.backward}")
    known = {"source_format": FORMATS[problem.source_type], "result_format": FORMATS[problem.result_type]}
    known |= {"counts_padding": problem.counts_padding and problem.is_padded, "adaptive": problem.is_adaptive}
    known |= {"volumetric": not problem.z.is_unit, "interleaved": problem.inner > 1, "squares": problem.squares}
    # Only indices need positions, and the other kernels then keep no room for them.
    known["packs_positions"] = problem.operation != "argmax" or (
        problem.source_type != "f32" and math.prod(problem.source_size) <= 2**16
    )
    for name, axis in zip("zyx", problem.axes, strict=True):
        known |= {f"kernel_{name}": axis.extent, f"stride_{name}": axis.stride, f"padding_{name}": axis.padding}
    known |= constants
    return kernel, {name: int(known.get(name, default)) for name, default in kernel.defaults.items()}


def magic(divisor: int) -> int:
    """The multiplier of a `FastDivisor`."""
    return (((1 << (divisor - 1).bit_length()) - divisor) << 32) // divisor + 1


def fast_divisors(**values: int) -> dict[str, int]:
    """The scalars of a `FastDivisor` of each name."""
    multipliers = {f"{name}_magic": magic(value) for name, value in values.items()}
    return {f"{name}_value": value for name, value in values.items()} | multipliers


def axis_scalars(name: str, axis: Axis, *sizes: str, is_fast: bool = True) -> dict[str, int]:
    """Those of a `FastAxis` or an `ExactAxis`. `sizes` is whichever of "inputs" and "outputs" no shape gives."""
    scalars = {f"{name}_{field}": getattr(axis, field) for field in (*sizes, "extent", "dilation", "padding", "padded")}
    divisors = {f"{name}_stride": axis.stride, f"{name}_parts": axis.parts}
    scalars |= fast_divisors(**divisors) if is_fast else {f"{key}_value": each for key, each in divisors.items()}
    return scalars


def dense_scalars(problem: Problem, names: str = "zyx") -> dict[str, int]:
    """Those of a `DenseAxis` for each of the axes named."""
    scalars: dict[str, int] = {}
    for name in names:
        axis: Axis = getattr(problem, name)
        inputs, outputs = axis.inputs, axis.outputs
        stride, extent = (inputs, inputs + outputs - 1) if problem.is_adaptive else (axis.stride, axis.extent)
        fields = {"inputs": inputs, "extent": extent, "padding": axis.padding, "padded": axis.padded}
        fields |= fast_divisors(outputs=outputs, stride=stride)
        scalars |= {f"{name}_{field}": value for field, value in fields.items()}
    return scalars
