"""Pooling in plain NumPy. A window is listed tap by tap, so that nothing is shared with the kernels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hostrt.operators.arguments import Array


class Window(NamedTuple):
    """One window along one axis."""

    taps: list[int]  # the input positions that it covers
    counted: int  # its taps on the input or its padding


def fixed_windows(
    size: int, kernel: int, stride: int, padding: tuple[int, int] = (0, 0), dilation: int = 1, ceil_mode: bool = False
) -> list[Window]:
    before, after = padding
    room = size + before + after - (kernel - 1) * dilation - 1
    starts = [index * stride - before for index in range((math.ceil if ceil_mode else math.floor)(room / stride) + 1)]
    if ceil_mode and starts[-1] >= size:
        starts.pop()
    spans = [range(start, start + kernel * dilation, dilation) for start in starts]
    return [Window([tap for tap in span if 0 <= tap < size], sum(tap < size + after for tap in span)) for span in spans]


def adaptive_windows(size: int, bins: int) -> list[Window]:
    spans = [range(index * size // bins, -(-(index + 1) * size // bins)) for index in range(bins)]
    return [Window(list(span), len(span)) for span in spans]


def max_pool(x: Array, windows: Sequence[list[Window]]) -> tuple[Array, Array]:
    """Maxima, and their positions in each plane. `windows` has a list for each spatial axis."""
    planes, shape = _planes(x, len(windows)), x.shape[: -len(windows)] + tuple(map(len, windows))
    values, indices = np.full((len(planes), math.prod(map(len, windows))), -np.inf), np.full(shape, -1, np.int32)
    for output, (taps, _) in enumerate(_boxes(windows, x.shape)):
        if taps.size:
            held = planes[:, taps]
            last_nan = taps.size - 1 - np.argmax(np.isnan(held)[:, ::-1], axis=1)
            winner = np.where(np.isnan(held).any(axis=1), last_nan, np.argmax(held, axis=1))
            values[:, output] = held[np.arange(len(planes)), winner]
            indices.reshape(values.shape)[:, output] = taps[winner]
    return values.reshape(shape), indices


def max_pool_backward(
    gradient: Array, input_shape: tuple[int, ...], indices: Array, windows: Sequence[list[Window]]
) -> Array:
    rank = len(windows)
    shares, named = _planes(gradient, rank), _planes(indices, rank)
    result = _planes(np.zeros(input_shape), rank)
    for output, (taps, _) in enumerate(_boxes(windows, input_shape)):
        result[:, taps] += np.where(named[:, output, None] == taps, shares[:, output, None], 0.0)
    return result.reshape(input_shape)


def avg_pool(
    x: Array, windows: Sequence[list[Window]], count_include_pad: bool = True, divisor: int | None = None
) -> Array:
    planes = _planes(x, len(windows))
    means = [
        planes[:, taps].sum(axis=1) / (divisor or max(counted if count_include_pad else taps.size, 1))
        for taps, counted in _boxes(windows, x.shape)
    ]
    return np.stack(means, axis=1).reshape(x.shape[: -len(windows)] + tuple(map(len, windows)))


def avg_pool_backward(
    gradient: Array,
    input_shape: tuple[int, ...],
    windows: Sequence[list[Window]],
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Array:
    shares, result = _planes(gradient, len(windows)), _planes(np.zeros(input_shape), len(windows))
    for output, (taps, counted) in enumerate(_boxes(windows, input_shape)):
        result[:, taps] += shares[:, output, None] / (divisor or max(counted if count_include_pad else taps.size, 1))
    return result.reshape(input_shape)


def lp_pool(x: Array, p: float, windows: Sequence[list[Window]], window_size: int) -> Array:
    """For a finite `p`."""
    return np.asarray((window_size * avg_pool(x.astype(np.float64) ** p, windows)) ** (1 / p))


def lp_pool_backward(gradient: Array, x: Array, p: float, windows: Sequence[list[Window]], window_size: int) -> Array:
    """For a finite `p`, where no window sums to 0."""
    shares = gradient.astype(np.float64) * window_size * lp_pool(x, p, windows, window_size) ** (1 - p)
    return avg_pool_backward(shares, x.shape, windows) * x.astype(np.float64) ** (p - 1)


def max_unpool(x: Array, indices: Array, spatial: tuple[int, ...]) -> Array:
    values, named = _planes(x, len(spatial)), _planes(indices, len(spatial)).astype(np.int64)
    result = np.zeros((len(values), math.prod(spatial)))
    for column, targets in zip(values.T, named.T, strict=True):
        valid = (targets >= 0) & (targets < result.shape[1])
        result[valid, targets[valid]] = column[valid]
    return result.reshape(x.shape[: -len(spatial)] + spatial)


def max_unpool_backward(gradient: Array, indices: Array, rank: int) -> Array:
    shares, named = _planes(gradient, rank), _planes(indices, rank).astype(np.int64)
    valid = (named >= 0) & (named < shares.shape[1])
    return np.where(valid, np.take_along_axis(shares, named * valid, axis=1), 0.0).reshape(indices.shape)


def max_pool_2d(x: Array, kernel_size: int, stride: int, padding: int) -> tuple[Array, Array]:
    """The kernel of that name: indices are offsets into the whole of `x`."""
    values, indices = max_pool(x, _square(x.shape, kernel_size, stride, padding))
    return values, np.where(indices < 0, -1, indices + _plane_starts(x.shape))


def max_pool_2d_backward(
    gradient: Array, input_shape: tuple[int, ...], indices: Array, kernel_size: int, stride: int, padding: int
) -> Array:
    """The kernel of that name."""
    windows = _square(input_shape, kernel_size, stride, padding)
    return max_pool_backward(gradient, input_shape, indices - _plane_starts(input_shape), windows)


def _square(shape: tuple[int, ...], kernel_size: int, stride: int, padding: int) -> list[list[Window]]:
    return [fixed_windows(size, kernel_size, stride, (padding, padding)) for size in shape[2:]]


def _plane_starts(shape: tuple[int, ...]) -> Array:
    return np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1, 1) * math.prod(shape[2:])


def _planes(array: Array, rank: int) -> Array:
    return array.astype(np.float64).reshape(-1, math.prod(array.shape[-rank:]))


def _boxes(windows: Sequence[list[Window]], shape: tuple[int, ...]) -> Iterator[tuple[Array, int]]:
    """For each output in order, its taps as positions in a plane, and how many taps it counts."""
    spatial = shape[-len(windows) :]
    positions = np.arange(math.prod(spatial)).reshape(spatial)
    for box in itertools.product(*windows):
        taps = positions[np.ix_(*(np.array(window.taps, int) for window in box))]
        yield taps.reshape(-1), math.prod(window.counted for window in box)
