"""Checking a kernel's scalars and specialization constants, and packing them into bytes."""

import numbers
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.registry import Constant, Kernel, Scalar
from hostrt.registry.kernel import DTYPES
from hostrt.runtime.host_arrays import as_array
from hostrt.symbols import lifted, plain

_SCALAR_TYPES = ("bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64")
_PACKING = {name: f"<{code}" for name, code in zip(_SCALAR_TYPES, "IbBhHiIqQefd", strict=True)}


def constant_values(kernel: Kernel, given: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    """The value of each specialization constant, and the bytes of those that the kernel reads."""
    values: dict[str, Any] = dict(kernel.defaults)
    data = b""
    for constant in kernel.constants:
        if constant.name in given:
            values[constant.name] = _checked(kernel, constant, given[constant.name])
        if constant.id is not None:
            data += struct.pack(_PACKING[constant.type], values[constant.name])
    return values, data


def add_value(kernel: Kernel, scalar: Scalar, value: Any, values: dict[str, Any]) -> None:
    """Check a scalar's value, and add it to the `values` under each of its names."""
    parts = [_checked(kernel, scalar, part) for part in _components(kernel, scalar, value)]
    for name in (scalar.name, *scalar.aliases):
        values[name] = parts if len(parts) > 1 else parts[0]


def packed(kernel: Kernel, block: int | None, values: Mapping[str, Any]) -> bytes:
    """The bytes of a constant buffer, or with None of the push constants. A scalar that has no value is zeros."""
    pack, fields = _layout(kernel, block)
    parts = ((values.get(name, number), component) for name, component, number in fields)
    return pack(*[value[component] if type(value) is list else value for value, component in parts])


@lru_cache(maxsize=4096)
def _layout(kernel: Kernel, block: int | None) -> tuple[Callable[..., bytes], list[tuple[str, int, int]]]:
    """What packs a block, and for each of its fields a name, a component, and the number if that has no value."""
    size = kernel.push_size if block is None else kernel.blocks[block].size
    fields = {
        offset: (_PACKING[each.type][1], each.name, component, 0)
        for each in kernel.scalars
        if each.block == block
        for component, offset in enumerate(each.offsets)
    }
    slots = [each for group in (kernel.buffers, kernel.samplers) for each in group if each.block == block]
    starts = {size, *fields, *(each.offset for each in slots)}
    for each in slots:  # each holds its binding, or its place in an array. The record does not say how wide it is
        if each.offset is not None and each.binding is not None:
            number = each.binding - kernel.first_bindings.get(each.binding, 0)
            fields[each.offset] = "B" if each.offset + 1 in starts else "H", "", 0, number
    codes, end, fields = "<", 0, dict(sorted(fields.items()))
    for offset, (code, *_) in fields.items():
        codes += f"{offset - end}x{code}"
        end = offset + struct.calcsize(f"<{code}")
    return lifted(struct.Struct(f"{codes}{size - end}x").pack), [each[1:] for each in fields.values()]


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
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return is_sequence and len(value) == length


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
            if isinstance(value, numbers.Real) and struct.pack(_PACKING[scalar_type], float(plain(value))):
                return value if isinstance(value, float) else lifted(float)(value)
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
            return value + 0  # which makes a number of a bool
    raise ArgumentError(f"{kernel.name}: {name} must be {expected}, got {value!r}")
