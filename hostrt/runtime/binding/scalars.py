"""Checking a kernel's scalars and specialization constants, and packing them into bytes."""

import numbers
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from hostrt.backends.protocol import Step
from hostrt.errors import ArgumentError
from hostrt.registry import Constant, Kernel, Scalar
from hostrt.registry.kernel import DTYPES
from hostrt.runtime.spec import as_array

_SCALAR_TYPES = ("bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64")
PACKING = {name: f"<{code}" for name, code in zip(_SCALAR_TYPES, "IbBhHiIqQefd", strict=True)}


def constant_values(kernel: Kernel, given: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    """The value of each specialization constant, and the bytes of those that the kernel reads."""
    values: dict[str, Any] = dict(kernel.defaults)
    data = b""
    for constant in kernel.constants:
        if constant.name in given:
            values[constant.name] = _checked(kernel, constant, given[constant.name])
        if constant.id is not None:
            data += struct.pack(PACKING[constant.type], values[constant.name])
    return values, data


def pack(kernel: Kernel, scalar: Scalar, value: Any, block: bytearray, values: dict[str, Any]) -> None:
    """Check a scalar's value, write it into its block, and add it to the `values` of expressions."""
    parts = [_checked(kernel, scalar, part) for part in _components(kernel, scalar, value)]
    for offset, part in zip(scalar.offsets, parts, strict=True):
        struct.pack_into(PACKING[scalar.type], block, offset, part)
    for name in (scalar.name, *scalar.aliases):
        values[name] = parts if len(parts) > 1 else parts[0]


def with_scalar(step: Step, scalar: Scalar, value: Any) -> Step:
    """The step with another value, which is checked, of a scalar that no size depends on."""
    kernel, extras = step.origin.kernel, step.extras
    if scalar.block is None and step.push:
        pack(kernel, scalar, value, push := bytearray(step.push), {})
        return Step(step.program, bytes(push), *step[2:])
    assert extras is not None
    blocks, at = list(extras.blocks), [*kernel.bound_blocks, None].index(scalar.block)
    pack(kernel, scalar, value, data := bytearray(blocks[at][1]), {})
    blocks[at] = blocks[at][0], bytes(data)
    return step._replace(extras=extras._replace(blocks=tuple(blocks)))


def _components(kernel: Kernel, scalar: Scalar, value: Any) -> Any:
    length, columns = len(scalar.offsets), scalar.columns
    if columns:
        if _has_length(value, length // columns) and all(_has_length(row, columns) for row in value):
            return [part for row in value for part in row]
        expected = f"a matrix of {length // columns} rows and {columns} columns"
    elif _has_length(value, length):
        return value
    elif length == 1:
        return [value]
    else:
        expected = f"{length} numbers"
    raise ArgumentError(f"{kernel.name}: {scalar.name} must be {expected}, got {value!r}")


def _has_length(value: Any, length: int) -> bool:
    return (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)) and len(
        value
    ) == length


def _checked(kernel: Kernel, argument: Scalar | Constant, value: Any) -> int | float:
    number = _convert(kernel, argument.name, argument.type, value)
    if argument.bounds is None or argument.bounds[0] <= number <= argument.bounds[1]:
        return number
    if argument.type[0] == "f":
        with np.errstate(over="ignore"):
            rounded = np.array([number, *argument.bounds], DTYPES[argument.type])
        if rounded[0] in rounded[1:]:  # the kernel sees a bound itself
            return number
    lowest, highest = argument.bounds
    raise ArgumentError(f"{kernel.name}: {argument.name} must be from {lowest} to {highest}, got {number!r}")


def _convert(kernel: Kernel, name: str, scalar_type: str, value: Any) -> int | float:
    """`value` as a Python number that fits `scalar_type`."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = (value if isinstance(value, np.generic) else as_array(value, f"{kernel.name}: {name}")).item()
    if scalar_type[0] == "f":
        expected = f"a number in the range of {scalar_type}"
        try:
            if isinstance(value, numbers.Real) and struct.pack(PACKING[scalar_type], float(value)):
                return float(value)
        except OverflowError:
            pass
    else:
        bits = 1 if scalar_type == "bool" else int(scalar_type[1:])
        lowest = -(2 ** (bits - 1)) if scalar_type[0] == "i" else 0
        highest = lowest + 2**bits - 1
        expected = (
            "a bool" if scalar_type == "bool" else f"an integer in the range of {scalar_type}, {lowest} to {highest}"
        )
        if isinstance(value, int) and lowest <= value <= highest:
            return int(value)
    raise ArgumentError(f"{kernel.name}: {name} must be {expected}, got {value!r}")
