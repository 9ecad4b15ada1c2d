"""Putting operands on a device in the types that kernels take, and reading them back."""

from collections.abc import Callable
from typing import cast

import numpy as np

from hostrt.operators.arguments import Array, Operand
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.host_arrays import empty_array, stored_bytes
from hostrt.runtime.spec import CONTIGUOUS


def resident(device: Device, value: Operand) -> Tensor:
    """A Tensor as it is, or an array uploaded in its own dtype."""
    return value if isinstance(value, Tensor) else device.tensor(value, layout=CONTIGUOUS)


def int32_indices(indices: Array) -> Array:
    """With -1, which kernels skip, for one that does not fit."""
    narrow = indices.astype(np.int32, copy=False)
    return narrow if np.can_cast(indices.dtype, np.int32) else np.where(narrow == indices, narrow, np.int32(-1))


def narrowed(indices: Tensor) -> Tensor:
    """The same on the device, where `astype` would wrap such an index."""
    if indices.dtype.itemsize == 4:
        return indices if indices.dtype.kind == "i" else indices.view(indices.shape, np.int32, layout=indices.layout)
    result: Tensor = indices.device.empty(indices.shape, np.int32, layout=indices.layout)
    indices.device.dispatch(builtin("narrow_indices"), source=indices, result=result, count=indices.size)
    return result


def as_float32(device: Device, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return widened(value)
    with np.errstate(over="ignore"):  # too large for float32 becomes inf, which callers handle
        return device.tensor(np.asarray(value, np.float32), layout=CONTIGUOUS)


def widened(source: Tensor) -> Tensor:
    """Floats as float32."""
    return source if source.dtype == np.float32 else cast(Tensor, source.astype(np.float32))


def read_later(tensor: Tensor) -> Callable[[], Array]:
    """A function that gives the present values of a tensor that is no view. Only that waits."""
    array = empty_array(tensor.spec)
    finish = tensor.device.queue.start_download(tensor.storage, stored_bytes(array, tensor.spec))

    def read() -> Array:
        finish()
        return array

    return read
