"""From PyTorch's pooling arguments to the windows along each axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, gcd
from hostrt.operators.arguments import flag
from hostrt.symbols import index

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
OutputSize = int | Sequence[int | None] | None

# Kernels do their window arithmetic, and give indices, in 32 bits.
LARGEST_SIZE = 2**31 - 1
PADDING_MODES = ("same", "same_lower", "valid")


@dataclass(unsafe_hash=True)
class Axis:
    """The windows along one axis, as `Axis` in the window shader module defines them."""

    rebuilt_from: ClassVar[tuple[str, ...]]

    inputs: int
    outputs: int
    stride: int
    parts: int
    extent: int
    dilation: int
    padding: int
    padded: int
    is_binned: bool = False  # whether the size of its several windows follows the input's

    def __post_init__(self) -> None:
        inputs, outputs, stride, parts, extent = self.inputs, self.outputs, self.stride, self.parts, self.extent
        longest, last_start = (parts - gcd(stride, parts) + extent) // parts, (outputs - 1) * stride // parts
        # The most input positions that one window has, and the most windows that span one input position.
        self.taps, self.windows = min(ceil_div(longest, self.dilation), inputs), min(ceil_div(extent, stride), outputs)
        self.is_padded, self.overhangs = self.padded > inputs, last_start + extent > self.padded
        # Whether every window is an unbroken run with some of the input in it.
        self.is_dense = self.dilation == 1 and self.padding < extent and last_start < self.padding + inputs
        self.is_global = outputs == self.dilation == 1 and inputs == stride == extent == self.padded
        self.is_unit = self.is_global and inputs == 1
        # Whether window arithmetic can reach 2^31, which the fast divisors cannot take.
        self.has_wide_products = max(outputs * stride + extent, (self.padded + 1) * parts) > LARGEST_SIZE


Axis.rebuilt_from = Axis.__match_args__


def bins(inputs: int, outputs: int) -> Axis:
    """The axis of adaptive pooling. With as many outputs as inputs, it is not pooled."""
    if outputs and inputs % outputs == 0:  # equal bins are fixed windows, which have faster kernels
        return Axis(inputs, outputs, inputs // outputs, 1, inputs // outputs, 1, 0, inputs, 1 < outputs < inputs)
    return Axis(inputs, outputs, inputs, max(outputs, 1), inputs + outputs - 1, 1, 0, inputs, True)


UNIT = bins(1, 1)


def pooled_size(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.outputs for axis in axes)


def checked_shape(name: str, argument: str, shape: Any, rank: int, *, adaptive_avg: bool = False) -> tuple[int, ...]:
    """A shape of (N, C, *spatial) or (C, *spatial). As in PyTorch, only the batch may be empty."""
    sizes = tuple(_integer(name, argument, size, shape, 0, 2**62) for size in _sequence(shape) or ())
    if len(sizes) not in (rank + 1, rank + 2):
        spatial = ", ".join("DHW"[-rank:] if rank > 1 else "L")
        raise ArgumentError(f"{name}: {argument} must have the shape (N, C, {spatial}) or (C, {spatial}), got {shape}")
    if 0 in sizes[-rank - (not adaptive_avg) :]:
        raise ArgumentError(f"{name}: {argument} may be empty only along the batch, got the shape {sizes}")
    if math.prod(sizes[-rank:]) > LARGEST_SIZE:
        raise ArgumentError(f"{name}: a plane of {argument} may have {LARGEST_SIZE:,} elements, got the shape {sizes}")
    return sizes


def fixed_axes(name: str, spatial: Sequence[int], *window: Any) -> tuple[Axis, ...]:
    """The windows of max, average and power-average pooling. `window` is the last arguments of `fixed_windows`."""
    windows = zip(spatial, fixed_windows(name, spatial, *window), strict=True)
    return tuple(
        Axis(size, outputs, stride if outputs > 1 else extent, 1, extent, *others)
        for size, (outputs, stride, extent, *others) in windows
    )


def average_axes(name: str, spatial: Sequence[int], *window: Any) -> tuple[Axis, ...]:
    """As `fixed_axes`, with the limit that PyTorch sets on an average in 3d, for the arguments that it takes."""
    axes, (kernel, _, padding, dilation, _) = fixed_axes(name, spatial, *window), window
    if len(axes) == 3 and any(axis.extent > axis.inputs for axis in axes):
        is_plain = not any(isinstance(each, str | tuple) for each in _paddings(name, padding, 3))
        if is_plain and max(per_axis(name, "dilation", dilation, 3, 1)) == 1:
            raise ArgumentError(
                f"{name}: kernel_size must not exceed the input's {spatial}, as in PyTorch, got {kernel}"
            )
    return axes


def fixed_windows(
    name: str, spatial: Sequence[int], kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Iterator[tuple[Any, ...]]:
    """Each axis's outputs, stride, extent, dilation, padding before and padded size. Sizes may be PyTorch's symbols."""
    kernels = per_axis(name, "kernel_size", kernel_size, rank := len(spatial), 1)
    strides = kernels if stride is None or _sequence(stride) == [] else per_axis(name, "stride", stride, rank, 1)
    dilations, rounds_up = per_axis(name, "dilation", dilation, rank, 1), flag(name, "ceil_mode", ceil_mode)
    axes = zip(spatial, kernels, strides, dilations, _paddings(name, padding, rank), strict=True)
    for size, kernel, step, spacing, sides in axes:
        extent = (kernel - 1) * spacing + 1
        before, after = _resolve_padding(name, sides, size, kernel, step, extent)
        padded = size + before + after
        if max(padded, extent) > LARGEST_SIZE:
            raise ArgumentError(
                f"{name}: the input with its padding, and kernel_size with its dilation, must span under 2^31"
            )
        outputs = (padded - extent + (step - 1) * rounds_up) // step + 1
        if rounds_up and (outputs - 1) * step >= size + before:
            outputs -= 1
        if outputs < 1:
            raise ArgumentError(
                f"{name}: kernel_size {kernel_size} spans {extent}, more than the input's {size} with padding "
                f"({before}, {after}), so the output would be empty"
            )
        yield outputs, step, extent, spacing if kernel > 1 else 1, before, padded


def adaptive_axes(
    name: str, spatial: Sequence[int], output_size: Any, argument: str = "output_size"
) -> tuple[Axis, ...]:
    """The bins of adaptive pooling. None keeps an axis as it is."""
    wanted = _sequence(output_size)
    wanted = [output_size] * len(spatial) if wanted is None else wanted
    if len(wanted) != len(spatial):
        raise ArgumentError(f"{name}: {argument} must be an integer or {len(spatial)} of them, got {output_size!r}")
    counts = [
        _integer(name, argument, size if each is None else each, output_size, 0)
        for size, each in zip(spatial, wanted, strict=True)
    ]
    return tuple(map(bins, spatial, counts))


def per_axis(name: str, argument: str, value: Any, rank: int, lowest: int) -> list[int]:
    """An integer for all axes, or one for each."""
    return [_integer(name, argument, each, value, lowest) for each in _spread(name, argument, value, rank)]


def divisor(name: str, divisor_override: Any) -> int:
    """The override, or 0 for none."""
    if divisor_override is None:
        return 0
    if not (value := _integer(name, "divisor_override", divisor_override, divisor_override, -(2**63), 2**63)):
        raise ArgumentError(f"{name}: divisor_override must not be 0; None gives the window's size")
    return value


def _sequence(value: Any) -> list[Any] | None:
    is_sequence = isinstance(value, (tuple, list))  # PyTorch 2.6 cannot compile a union here
    return list(value) if is_sequence or (isinstance(value, np.ndarray) and value.ndim) else None


def _spread(name: str, argument: str, value: Any, rank: int) -> list[Any]:
    values = _sequence(value)
    values = [value] if values is None else values
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name}: {argument} must be an integer or {rank} of them, got {value!r}")
    return values * (rank // len(values))


def _integer(name: str, argument: str, value: Any, whole: Any, lowest: int, highest: int = LARGEST_SIZE) -> int:
    try:
        if not isinstance(value, bool) and lowest <= index(value) <= highest:
            return index(value)
    except TypeError:
        pass
    raise ArgumentError(f"{name}: {argument} must hold integers from {lowest} to {highest}, got {whole!r}")


def _paddings(name: str, padding: Any, rank: int) -> list[Any]:
    if isinstance(padding, str):
        if padding not in PADDING_MODES:
            raise ArgumentError(
                f"{name}: padding must be integers, (before, after) pairs or one of {PADDING_MODES}, got {padding!r}"
            )
        return [padding] * rank
    if rank == 1 and len(_sequence(padding) or ()) == 2:
        padding = [padding]
    found: list[Any] = []
    for each in _spread(name, "padding", padding, rank):
        pair = _sequence(each)
        if pair is not None and len(pair) != 2:
            raise ArgumentError(
                f"{name}: padding must have an integer or a (before, after) pair for each axis, got {padding!r}"
            )
        sides = [_integer(name, "padding", side, padding, 0) for side in pair or [each]]
        found.append(tuple(sides) if pair else sides[0])
    return found


def _resolve_padding(name: str, padding: Any, size: int, kernel: int, stride: int, extent: int) -> tuple[int, int]:
    if isinstance(padding, tuple):
        return padding
    if isinstance(padding, int):
        if padding > kernel // 2:
            raise ArgumentError(
                f"{name}: padding must be at most half of the kernel's {kernel}, got {padding}; "
                f"a pair such as ({padding}, {padding}) for the axis has no such limit"
            )
        return padding, padding
    total = 0 if padding == "valid" else max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    before = total - total // 2 if padding == "same_lower" else total // 2
    return before, total - before
