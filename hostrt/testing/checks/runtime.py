"""Checks of the kernels that the runtime and the benchmarks use."""

import numpy as np

from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.references.textures import area_means

# Below, at and past a vector, and past one row of a folded grid.
_COUNTS = (1, 4, 1023, 300_001)


@check()
def _add_scaled(device: Device) -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 1023), np.float32)
    device.dispatch("add_scaled", x=device.tensor(x), y=(result := device.tensor(y)), gain=0.5)
    assert_matches(result, y + 0.5 * x)


@check(*_COUNTS)
def _fill_words(device: Device, count: int) -> None:
    result = device.empty(count, np.uint32)
    device.dispatch("fill_words", result=result, count=count, value=0x12345678)
    assert_matches(result, np.full(count, 0x12345678))


@check(*_COUNTS)
def _copy_words(device: Device, count: int) -> None:
    source = np.random.default_rng(count).integers(2**32, size=count, dtype=np.uint32)
    result = device.empty(count, np.uint32)
    device.dispatch("copy_words", source=device.tensor(source), result=result, count=count)
    assert_matches(result, source)


@check()
def _size_launch(device: Device) -> None:
    limits = {"workgroup": (64, 2, 1), "max_groups": (2**26, 4, 5), "message": 7}
    for threads, expected in (
        ([65], [2, 1, 1]),
        ([2**32 - 1, 8, 5], [2**26, 4, 5]),
        ([0, 3], [0, 2, 1]),
        ([3, 9], [0, 0, 0]),
    ):
        outputs = {"groups": device.empty(3, np.uint32), "report": device.zeros(5, np.uint32)}
        device.dispatch("size_launch", threads=device.tensor(threads, "u32"), axes=len(threads), **outputs, **limits)
        assert_matches(outputs["groups"], expected)
        assert_matches(outputs["report"], [0] * 5 if any(expected) else [7, 3, 9, 1, 0])


@check()
def _narrow_indices(device: Device) -> None:
    source = np.array([0, 7, -1, -5, 2**31 - 1, -(2**31), 2**31, 2**32 + 3, -(2**40)], np.int64)
    result = device.empty(source.size, np.int32)
    device.dispatch("narrow_indices", source=device.tensor(source), result=result, count=source.size)
    assert_matches(result, np.where(source.astype(np.int32) == source, source, -1))


@check(("r8", 1, 0.501), ("rg16_snorm", 2, 0.51), ("rgba16f", 4, 0.07), ("r32f", 1, 1e-4))
def _halve_texels(device: Device, format: str, channels: int, tolerance: float) -> None:
    values = np.random.default_rng(0).integers(-100 * (format != "r8"), 100, (5, 6, 71, channels))
    smaller = device.texture(values, format, levels=2).level(1)
    assert_matches(smaller.numpy().astype(np.float64), area_means(values, (2, 3, 35)), rtol=0, atol=tolerance)


@check()
def _count_iterations(device: Device) -> None:
    iterations, state, result = 1000, 1, device.empty(2, np.uint32)
    for step in range(iterations):
        state = (state * 1664525 + step) % 2**32
    device.dispatch("count_iterations", result=result, iterations=iterations)
    assert_matches(result, [iterations, state])
