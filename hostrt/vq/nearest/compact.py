"""Indices in any integer dtype: checking them, and converting int32 to them."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import LazyRows
from hostrt.data.rows import Rows
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.graph import is_capturing
from hostrt.vq.arguments import integers


def index_dtype(operator: str, dtype: DTypeLike, num_codes: int) -> np.dtype[Any]:
    """A dtype that holds every index into a codebook of this size."""
    try:
        checked: Any = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        checked = None
    if checked is None or checked.kind not in "iu":
        raise ArgumentError(f"{operator}: dtype must be an integer type, such as 'uint8' or 'int32', got {dtype!r}")
    if num_codes - 1 > np.iinfo(checked).max:
        raise ArgumentError(
            f"{operator}: dtype must hold the indices of {num_codes:,} codes, but {checked.name} ends at "
            f"{np.iinfo(checked).max:,}; use {np.min_scalar_type(num_codes - 1)}"
        )
    return np.dtype(str(checked.name))


def check_codes(operator: str, name: str, indices: Any, num_codes: int) -> None:
    """Refuse an array that another codebook made. An unsigned -1, the largest value, passes. A Tensor is not read."""
    integers(operator, name, indices)
    if not isinstance(indices, np.ndarray | LazyRows) or not indices.size:
        return
    is_unsigned, largest = indices.dtype.kind == "u", np.iinfo(indices.dtype).max
    if is_unsigned and largest < num_codes:
        return
    flags: Any = ["external_loop", "buffered"]
    blocks: Any = indices.blocks() if isinstance(indices, LazyRows) else np.nditer(indices, flags, buffersize=2**20)
    for block in blocks:
        for index in (int(block.min()), int(block.max(where=block != largest if is_unsigned else True, initial=0))):
            if not (-1 <= index < num_codes or (is_unsigned and index == largest)):
                raise ArgumentError(f"{operator}: {name} must be from -1 to {num_codes - 1}, got {index}")


def fingerprint(codebooks: Array) -> str:
    """What a file of codes names their model by. It is stored, so it must never change."""
    values = np.ascontiguousarray(codebooks, "<f8")
    return hashlib.sha256(np.array(values.shape[-2:], "<i8").tobytes() + values.tobytes()).hexdigest()


def check_model(operator: str, indices: Any, codebooks: Array) -> None:
    """Refuse a file that names another model than the one with these codebooks."""
    if isinstance(indices, Rows) and (named := [array for array in indices.arrays if array.model]):
        own = fingerprint(codebooks)
        for array in named:
            if array.model != own:
                raise ArgumentError(
                    f"{operator}: {array.file} holds the codes of another model; use that one, or encode the rows again"
                )


def compact_array(operator: str, indices: Array, dtype: np.dtype[Any]) -> Array:
    """int32 indices that are on the host already."""
    if dtype.kind == "u" and (indices < 0).any():
        raise _no_room(operator, dtype.name)
    return indices.astype(dtype, copy=False)


def compact_tensor(operator: str, indices: Tensor, dtype: np.dtype[Any], refuses_absent: bool, bits: int) -> Tensor:
    """A matrix of int32 indices as `dtype`, in which -1 has every bit set. To refuse a -1, it waits for the device.

    `bits` are those of the dtype, or 4 for two indices in each byte.
    """
    if dtype == np.int32:
        return indices
    name, (rows, parts) = "uint4" if bits == 4 else dtype.name, indices.shape
    if refuses_absent and is_capturing(indices.device):
        raise ArgumentError(
            f"{operator}: a graph cannot refuse rows that hold NaN or inf, and {name} has no value to spare for "
            "them; use a wider dtype, or pass check_finite=False if there are no such rows"
        )
    result: Tensor = indices.device.empty((rows, ceil_div(parts, 2) if bits == 4 else parts), dtype)
    lacking = builtin("vq_pack_indices")(source=indices, result=result, index_bits=bits)
    if refuses_absent and lacking.numpy()[0]:
        raise _no_room(operator, name)
    return result


def _no_room(operator: str, dtype: str) -> ArgumentError:
    return ArgumentError(
        f"{operator}: x has rows that hold NaN or inf, and {dtype} cannot hold their index of -1; "
        "remove them, or use a signed dtype"
    )
