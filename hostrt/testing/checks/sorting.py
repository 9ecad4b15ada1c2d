"""Checks of the kernels behind `sort`, `argsort` and `top_k`."""

import numpy as np

from hostrt import ops
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.references.sorting import argsort, assert_same_bits, awkward_values


# Rows that share a tile, rows of a few tiles, and a row with so many that a kernel adds up their counts.
@check(((70, 101), "float32"), ((2, 9001), "float32"), ((2, 9001), "int64"), ((1_100_001,), "uint8"))
def _sort(device: Device, shape: tuple[int, ...], dtype: str) -> None:
    x = awkward_values(np.random.default_rng(0), shape, dtype)
    assert_same_bits(ops.argsort(tensor := device.tensor(x)), order := argsort(x))
    assert_same_bits(ops.sort(tensor), np.take_along_axis(x, order, -1))


@check()
def _top_k(device: Device) -> None:
    x = awkward_values(np.random.default_rng(0), (3, 20_001), "float32")
    values, indices = ops.top_k(device.tensor(x), 40)
    assert_same_bits(indices, order := argsort(x, descending=True)[:, :40])
    assert_same_bits(values, np.take_along_axis(x, order, -1))
