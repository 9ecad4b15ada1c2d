"""Checks of the kernels that the runtime itself uses."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hostrt.runtime import Device
from hostrt.testing.checks.check import Check
from hostrt.testing.compare import assert_matches

# Below, at and past a vector, and past one row of a folded grid.
_COUNTS = (1, 4, 1023, 300_001)


def checks() -> Iterator[Check]:
    for count in _COUNTS:
        yield Check(f"fill_words {count}", partial(_fill_words, count=count))
        yield Check(f"copy_words {count}", partial(_copy_words, count=count))
    yield Check("narrow_indices", _narrow_indices)
    yield Check("count_iterations", _count_iterations)


def _fill_words(device: Device, count: int) -> None:
    result = device.empty(count, np.uint32)
    device.dispatch("fill_words", result=result, count=count, value=0x12345678)
    assert_matches(result, np.full(count, 0x12345678))


def _copy_words(device: Device, count: int) -> None:
    source, result = (
        np.random.default_rng(count).integers(2**32, size=count, dtype=np.uint32),
        device.empty(count, np.uint32),
    )
    device.dispatch("copy_words", source=device.tensor(source), result=result, count=count)
    assert_matches(result, source)


def _narrow_indices(device: Device) -> None:
    source = np.array([0, 7, -1, -5, 2**31 - 1, -(2**31), 2**31, 2**32 + 3, -(2**40)], np.int64)
    result = device.empty(source.size, np.int32)
    device.dispatch("narrow_indices", source=device.tensor(source), result=result, count=source.size)
    assert_matches(result, np.where(source.astype(np.int32) == source, source, -1))


def _count_iterations(device: Device) -> None:
    iterations, state, result = 1000, 1, device.empty(2, np.uint32)
    for step in range(iterations):
        state = (state * 1664525 + step) % 2**32
    device.dispatch("count_iterations", result=result, iterations=iterations)
    assert_matches(result, [iterations, state])
