"""Checks of the elementwise kernel, on the values that a driver is likeliest to get wrong."""

import numpy as np

from hostrt.compare import assert_matches
from hostrt.ops import elementwise
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.references.elementwise import all_pairs, assert_agrees, edge_values

_CAPABILITIES = {"float64": "Float64", "int64": "Int64", "uint64": "Int64"}


@check(
    ("float32", "add multiply minimum floor_divide power"),
    ("float32", "sqrt log tan tanh"),
    ("float64", "floor_divide power"),
    ("float64", "sqrt tan"),
    *[(dtype, "remainder") for dtype in ("int32", "uint32", "int64", "uint64")],
)
def _elementwise(device: Device, dtype: str, names: str) -> None:
    if dtype in _CAPABILITIES and _CAPABILITIES[dtype] not in device.info.capabilities:
        return
    for name in names.split():
        operands = all_pairs(edge_values(dtype))[: getattr(np, name).nin]
        assert_agrees(name, getattr(elementwise, name)(*map(device.tensor, operands)), *operands)


@check(("float32", "float16"), ("float16", "float32"), ("int64", "float32"), ("float64", "float32"))
def _convert(device: Device, source: str, target: str) -> None:
    values = edge_values(source)
    with np.errstate(over="ignore"):
        expected = values.astype(target)
    assert_matches(elementwise.astype(device.tensor(values), target), expected, rtol=0, atol=0)
