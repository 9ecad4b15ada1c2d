"""Checks of the kernels behind reductions, scans, masks and segments."""

from typing import Any

import numpy as np

from hostrt import ops
from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.testing.checks.check import check


def _whole_numbers(shape: Any, dtype: str) -> Any:
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-99, 100, shape).astype(dtype)


def _has_arithmetic(device: Device, dtype: str) -> bool:
    return dtype != "float64" or "Float64" in device.info.capabilities


# One line in chunks, columns that are read four at a time, and rows that start anywhere.
@check(("float32", (70_001,), 0), ("float32", (600, 36), 0), ("float64", (9, 1001), 1), ("int32", (9, 1001), 1))
def _sum_and_cumsum(device: Device, dtype: str, shape: tuple[int, ...], axis: int) -> None:
    if _has_arithmetic(device, dtype):
        tensor = device.tensor(x := _whole_numbers(shape, dtype))
        assert_matches(tensor.sum(axis), x.sum(axis), rtol=0)
        assert_matches(tensor.cumsum(axis), x.cumsum(axis), rtol=0)


@check()
def _extremes(device: Device) -> None:
    x = _whole_numbers((9, 1001), "float32")
    x[1, 500::7], x[2, 900], x[3, 9] = np.nan, np.inf, -np.inf
    assert_matches(device.tensor(x).min(1), x.min(1))
    assert_matches(device.tensor(x).argmax(1), x.argmax(1))


@check()
def _compact(device: Device) -> None:
    x = _whole_numbers(20_001, "float32")
    rows, count = ops.compact(device.tensor(x), device.tensor(mask := x > 30))
    assert_matches(rows, np.pad(x[mask], (0, len(x) - int(count))))
    assert_matches(ops.nonzero(device.tensor(mask))[0], mask.nonzero()[0])


@check()
def _searchsorted(device: Device) -> None:
    values = _whole_numbers(1001, "float32")
    row = np.sort(values[:300])
    assert_matches(
        ops.searchsorted(device.tensor(row), device.tensor(values), "right"), row.searchsorted(values, "right")
    )


@check()
def _bincount(device: Device) -> None:
    ids = _whole_numbers(20_001, "int32") ** 2
    assert_matches(ops.bincount(device.tensor(ids)), np.bincount(ids))


@check("float32", "float64", "int32")
def _segment_sum(device: Device, dtype: str) -> None:
    if _has_arithmetic(device, dtype):
        x, ids = _whole_numbers((1001, 3), dtype), np.random.default_rng(1).geometric(0.2, 1001).astype(np.int32)
        np.add.at(expected := np.zeros((99, 3)), ids, x)
        assert_matches(ops.segment_sum(device.tensor(x), device.tensor(ids), 99), expected, rtol=0)
