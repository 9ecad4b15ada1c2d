"""The checks that operators share. Those of operands take Tensors and arrays alike."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.operators.kinds import as_data, is_dask_array
from hostrt.runtime import Device, Tensor, Texture, default_device
from hostrt.runtime.device import device_beside
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.spec import CONTIGUOUS, Shaped, short_name
from hostrt.symbols import index

Array = NDArray[Any]
Operand = Tensor | Array

FLOAT_TYPES = ("f32", "f16", "bf16")
LARGEST_FLOAT = float(np.finfo(np.float32).max)


def integer(operator: str, name: str, value: Any, lowest: int, highest: int | None = None) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_integer and lowest <= index(value) <= (math.inf if highest is None else highest):
        return index(value)
    expected = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest:,}"
    raise ArgumentError(f"{operator}: {name} must be an integer {expected}, got {value!r}")


def real(operator: str, name: str, value: Any, lowest: float = -LARGEST_FLOAT, highest: float = LARGEST_FLOAT) -> float:
    number: Any = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, int | float) and lowest <= number <= highest:
        return number * 1.0
    raise ArgumentError(f"{operator}: {name} must be a number from {lowest:g} to {highest:g}, got {value!r}")


def flag(operator: str, name: str, value: Any) -> bool:
    if type(value) is not bool and not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise ArgumentError(f"{operator}: {name} must be True or False, got {value!r}")
    return bool(value)


def operand(operator: str, name: str, value: Any, lazy: bool = False) -> Any:
    """A Tensor or a CUDA tensor as a contiguous Tensor, lazy rows as they are, and anything else as an array."""
    if type(value) is Tensor:
        return value if value.spec.layout == CONTIGUOUS else value.copy()
    if isinstance(value, Texture):
        raise ArgumentError(f"{operator}: {name} must be a Tensor or an array, got a Texture; pass texture.numpy()")
    if is_cuda_tensor(value := as_data(value, what := f"{operator}: {name}")):
        return device_beside(value.device).tensor(value, layout=CONTIGUOUS)
    return as_array(value, what) if is_dask_array(value) and not lazy else value


def device_of(operator: str, **operands: Operand) -> Device:
    """The one device that the Tensors are on, or the default device if all are arrays."""
    tensors = {name: value for name, value in operands.items() if isinstance(value, Tensor)}
    first = next(iter(tensors), None)
    device: Device = default_device() if first is None else tensors[first].device
    for name, tensor in tensors.items():
        if tensor.device is not device:
            raise ArgumentError(f"{operator}: {name} must be on the device of {first}, got a tensor of another device")
    return device


def check_floats(operator: str, name: str, value: Any) -> None:
    if short_name(value.dtype) not in FLOAT_TYPES:
        raise ArgumentError(
            f"{operator}: {name} must have dtype float32, float16 or bfloat16, got {value.dtype}; "
            "cast it with .astype(np.float32)"
        )


def check_indices(operator: str, name: str, value: Any) -> None:
    """Indices on a device are int32 or int64; an array may be of any integer type."""
    if value.dtype.kind not in "iu" or (
        isinstance(value, Shaped) and short_name(value.dtype) not in ("i32", "u32", "i64")
    ):
        raise ArgumentError(f"{operator}: {name} must have dtype int32 or int64, got {value.dtype}")
