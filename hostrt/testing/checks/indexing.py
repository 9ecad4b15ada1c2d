"""Checks of the kernels behind strided views, and behind indexing by arrays."""

from typing import Any

import numpy as np

from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.testing.checks.check import check


def _pair(device: Device, shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
    array = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    return array, device.tensor(array)


@check("uint8", "uint16", "uint32", "uint64")
def _copy_strided(device: Device, dtype: str) -> None:
    array, tensor = _pair(device, (70, 5, 3), dtype)
    for each in (array, tensor):
        each[1:, ::-2] = each[:-1, :3].transpose(0, 2, 1)
    assert_matches(tensor, array)


@check()
def _copy_many_axes(device: Device) -> None:
    array, tensor = _pair(device, (2, 3) * 4, "uint32")
    assert_matches(tensor.T.copy(), array.T)


@check()
def _gather_and_scatter(device: Device) -> None:
    array, tensor = _pair(device, (50, 7, 3), "uint16")
    rows, columns = np.random.default_rng(0).integers(-7, 7, (2, 3001))
    for each in (array, tensor):
        each[rows, columns] = each[columns * 7, rows]
    assert_matches(tensor, array)
