"""What every operator does with its array arguments: NumPy in, NumPy out; Tensors in, Tensors out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.ops.kernels import builtin
from hostrt.runtime.device import Device, default_device
from hostrt.runtime.spec import DTYPES, SHORT_NAMES, as_array
from hostrt.runtime.tensor import Tensor

Operand = Tensor | NDArray[Any]

FLOAT_DTYPES = {DTYPES[name] for name in ("f32", "f16", "bf16")}


def operand(operator: str, name: str, value: Any) -> Operand:
    """A Tensor as it is, and anything else as an array."""
    return value if isinstance(value, Tensor) else as_array(value, f"{operator}: {name}")


def device_of(operator: str, **operands: Operand) -> Device:
    """The one device that the Tensors are on, or the default device if all are arrays."""
    tensors = {name: value for name, value in operands.items() if isinstance(value, Tensor)}
    if not tensors:
        return default_device()
    first, device = next((name, tensor.device) for name, tensor in tensors.items())
    for name, tensor in tensors.items():
        if tensor.device is not device:
            raise ArgumentError(f"{operator}: {name} must be on the device of {first}, got a tensor of another device")
    return device


def float_type(operator: str, name: str, value: Operand) -> str:
    """The shaders' name for the operand's dtype, which must be float32, float16 or bfloat16."""
    dtype = value.dtype if value.dtype.isnative else value.dtype.newbyteorder()
    if dtype not in FLOAT_DTYPES:
        raise ArgumentError(
            f"{operator}: {name} must have dtype float32, float16 or bfloat16, got {value.dtype}; "
            "cast it with .astype(np.float32)"
        )
    return SHORT_NAMES[dtype]


def check_indices(operator: str, name: str, value: Operand) -> None:
    """Indices on a device are int32 or int64; an array may be of any integer type."""
    if value.dtype.kind not in "iu" or (
        isinstance(value, Tensor) and SHORT_NAMES[value.dtype] not in ("i32", "u32", "i64")
    ):
        raise ArgumentError(f"{operator}: {name} must have dtype int32 or int64, got {value.dtype}")


def int32_indices(device: Device, indices: Operand, layout: str | None = None) -> Tensor:
    """Checked indices as an int32 tensor. One that does not fit becomes -1, which kernels skip."""
    if not isinstance(indices, Tensor):
        if not np.can_cast(indices.dtype, np.int32):
            narrow = indices.astype(np.int32)
            indices = np.where(narrow == indices, narrow, np.int32(-1))
        return device.tensor(indices, np.int32, layout=layout)
    if indices.dtype.itemsize == 4:
        return indices if indices.dtype == np.int32 else indices.view(indices.shape, np.int32, layout=indices.layout)
    result = device.empty(indices.shape, np.int32, layout=indices.layout)
    device.dispatch(builtin("narrow_indices"), source=indices, result=result, count=indices.size)
    return result
