"""Checks of the pooling kernels. Their sizes are awkward, and large enough for the tuned methods."""

import math
from typing import Any, NamedTuple

import numpy as np

from hostrt import nn
from hostrt.compare import assert_matches
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS
from hostrt.testing.checks.check import check
from hostrt.testing.references import pooling as reference

# Sums of a few unit-sized terms can cancel, so the error is judged against their size.
_SUM_ATOL = 1e-5


class Case(NamedTuple):
    """Fixed windows of (kernel, stride, padding, dilation), or else adaptive pooling to `bins`."""

    shape: tuple[int, ...]
    dtype: str
    layout: str
    window: tuple[int, int, int, int] | None = None
    bins: int = 0

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {self.layout} {self.window or f'to {self.bins}'}"

    @property
    def windows(self) -> list[list[reference.Window]]:
        if self.window is None:
            return [reference.adaptive_windows(size, self.bins) for size in self.shape[2:]]
        kernel, stride, padding, dilation = self.window
        sides = padding, padding
        return [reference.fixed_windows(size, kernel, stride, sides, dilation, True) for size in self.shape[2:]]

    def call(self, operator: str, *operands: Any, backward: bool = False, **options: Any) -> Any:
        name = f"{'' if self.window else 'adaptive_'}{operator}{len(self.shape) - 2}d{'_backward' * backward}"
        if self.window:
            options.update(zip(("kernel_size", "stride", "padding", "dilation"), self.window, strict=True))
            options["ceil_mode"] = True
        elif not backward:
            options["output_size"] = self.bins
        return getattr(nn, name)(*operands, **options)


_CASES = (
    # The general method, untuned and tuned.
    Case((2, 3, 5, 7, 9), "f32", CONTIGUOUS, (3, 2, 1, 1)),
    Case((1, 3, 11), "bf16", CHANNELS_LAST, bins=17),
    Case((9, 100, 19, 23), "f16", CHANNELS_LAST, (3, 2, 1, 2)),
    # Register tile: aligned, staged, in mid-word, and channels-last in three dimensions.
    Case((7, 61, 21, 28), "f32", CONTIGUOUS, (3, 2, 1, 1)),
    Case((5, 41, 13, 15), "f16", CONTIGUOUS, (3, 1, 1, 1)),
    Case((5, 67, 21, 25), "bf16", CONTIGUOUS, (3, 2, 1, 1)),
    Case((3, 132, 9, 10, 11), "bf16", CHANNELS_LAST, (2, 2, 0, 1)),
    # Separable, with the scattered and ring backward: whole vectors, in mid-word, and channels-last.
    Case((3, 11, 17, 20), "f32", CONTIGUOUS, (9, 1, 4, 1)),
    Case((1, 3, 59, 43), "f16", CONTIGUOUS, (13, 1, 6, 1)),
    Case((3, 32, 19, 22), "bf16", CHANNELS_LAST, (7, 2, 3, 1)),
    # Strips, runs and shared tile, with the sparse and spread backward, and in two passes.
    Case((3, 401, 225), "f16", CONTIGUOUS, bins=44),
    Case((3, 101, 31, 29), "bf16", CONTIGUOUS, bins=1),
    Case((3, 67, 11, 10, 13), "f32", CONTIGUOUS, bins=3),
    Case((3, 101, 31, 29), "f16", CONTIGUOUS, bins=5),
    Case((3, 132, 23, 30), "f32", CHANNELS_LAST, bins=4),
    Case((3, 76, 11, 13), "f32", CHANNELS_LAST, bins=23),
    Case((5, 67, 37, 29), "bf16", CONTIGUOUS, bins=3),
    Case((3, 12, 17, 20), "f32", CHANNELS_LAST, (9, 1, 4, 1)),
    Case((1, 3, 301, 307), "f32", CONTIGUOUS, bins=1),
)


def _random(
    device: Device, shape: tuple[int, ...], dtype: str, layout: str, *, awkward: bool = False
) -> tuple[Any, Tensor]:
    generator = np.random.default_rng(math.prod(shape))
    values = generator.standard_normal(shape)
    if awkward:  # ties, both zeros, a denormal and the non-finite
        values = np.round(2 * values - 2) / 2
        rare = generator.random(shape) < 0.01
        tiny = 3 * 2.0**-24 if dtype == "f16" else 1e-40
        values[rare] = generator.choice([np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny], np.count_nonzero(rare))
    values = values.astype(DTYPES[dtype])
    return values, device.tensor(values, layout=layout)


@check(*_CASES)
def _max_pool(device: Device, case: Case) -> None:
    x, tensor = _random(device, case.shape, case.dtype, case.layout, awkward=True)
    expected, expected_indices = reference.max_pool(x, case.windows)
    values, indices = case.call("max_pool", tensor, return_indices=True)
    assert_matches(indices, expected_indices, name="indices")
    for result in (values.numpy(), case.call("max_pool", tensor).numpy()):
        assert_matches(result, expected, name="maximum", rtol=0, atol=0)
        assert_matches(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]), name="sign of zero")
    gradient, resident = _random(device, expected.shape, case.dtype, case.layout)
    expected = reference.max_pool_backward(gradient, case.shape, expected_indices, case.windows)
    result = case.call("max_pool", resident, case.shape, indices, backward=True)
    assert_matches(result, expected, name="gradient", atol=_SUM_ATOL)


@check(1, 999)
def _extreme_maxima(device: Device, repeats: int) -> None:
    """Vulkan lets a conversion to f16 lose infinities and subnormals, so a maximum must not go through one."""
    tiny = 2.0**-24
    pairs = np.tile(np.array([np.inf, 1, -np.inf, -np.inf, tiny, 2 * tiny, -tiny, -1], np.float16), (1, repeats, 32))
    result = nn.max_pool1d(device.tensor(pairs), 2)
    assert_matches(result, np.maximum(pairs[..., ::2], pairs[..., 1::2]), name="maximum", rtol=0, atol=0)


@check(*_CASES)
def _avg_pool(device: Device, case: Case) -> None:
    x, tensor = _random(device, case.shape, case.dtype, case.layout)
    expected = reference.avg_pool(x, case.windows)
    assert_matches(case.call("avg_pool", tensor), expected, name="mean")
    gradient, resident = _random(device, expected.shape, case.dtype, case.layout)
    expected = reference.avg_pool_backward(gradient, case.shape, case.windows)
    assert_matches(case.call("avg_pool", resident, case.shape, backward=True), expected, name="gradient")


@check(("f32", CHANNELS_LAST), ("f16", CONTIGUOUS))
def _lp_pool(device: Device, dtype: str, layout: str) -> None:
    x = np.abs(_random(device, (3, 5, 7, 9), dtype, layout)[0])
    tensor, windows = device.tensor(x, layout=layout), [reference.fixed_windows(size, 3, 2) for size in x.shape[2:]]
    for p in (2, 2.5):
        expected = reference.lp_pool(x, p, windows, 9)
        assert_matches(nn.lp_pool2d(tensor, p, 3, 2), expected, name="norm")
        gradient, resident = _random(device, expected.shape, dtype, layout)
        expected = reference.lp_pool_backward(gradient, x, p, windows, 9)
        assert_matches(nn.lp_pool2d_backward(resident, tensor, p, 3, 2), expected, name="gradient")


@check(("f32", CHANNELS_LAST), ("f16", CONTIGUOUS))
def _max_unpool(device: Device, dtype: str, layout: str) -> None:
    x, tensor = _random(device, (3, 5, 3, 7), dtype, layout)
    indices = np.random.default_rng(0).integers(-5, 80, x.shape, np.int32)  # with duplicates, and some out of range
    other_layout = device.tensor(indices, layout=CONTIGUOUS if layout == CHANNELS_LAST else CHANNELS_LAST)
    result = nn.max_unpool2d(tensor, other_layout, 2, output_size=(5, 15))
    assert_matches(result, reference.max_unpool(x, indices, (5, 15)), rtol=0, atol=0)
    gradient, resident = _random(device, result.shape, dtype, layout)
    expected = reference.max_unpool_backward(gradient, indices, 2)
    assert_matches(nn.max_unpool2d_backward(resident, other_layout), expected, name="gradient", rtol=0, atol=0)


@check(((2, 3, 13, 9), (3, 2, 1)), ((1, 2, 141, 139), (137, 3, 1)))
def _max_pool_2d(device: Device, shape: tuple[int, ...], window: tuple[int, int, int]) -> None:
    x, tensor = _random(device, shape, "f32", CONTIGUOUS, awkward=True)
    expected, expected_indices = reference.max_pool_2d(x, *window)
    names = "batch_size channels input_height input_width output_height output_width kernel_size stride padding"
    scalars = dict(zip(names.split(), (*shape, *expected.shape[2:], *window), strict=True))
    output, indices = device.empty(expected.shape), device.empty(expected.shape, np.uint32)
    device.dispatch("max_pool_2d", input=tensor, output=output, indices=indices, **scalars)
    assert_matches(output, expected, name="output", rtol=0, atol=0)
    assert_matches(indices, expected_indices, name="indices")
    (gradient, resident), result = _random(device, expected.shape, "f32", CONTIGUOUS), device.empty(shape)
    device.dispatch("max_pool_2d_backward", indices=indices, output_gradient=resident, input_gradient=result, **scalars)
    expected = reference.max_pool_2d_backward(gradient, shape, expected_indices, *window)
    assert_matches(result, expected, name="input_gradient")
