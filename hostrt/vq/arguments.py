"""Checking the arrays that the operators and classes are given."""

import math
from typing import Any

import numpy as np

from hostrt.data.lazy import LazyRows, is_real, merge_axes
from hostrt.errors import ArgumentError
from hostrt.operators.arguments import FLOAT_TYPES, Array, check_indices, operand
from hostrt.operators.kinds import is_dask_array
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.spec import Shaped, short_name

MAX_CODES = 2**20
MAX_CODE_DIM = 4096
MAX_SEED = 2**32 - 1

# What an argument must have: a whole shape, or only the width of its rows.
Shape = tuple[int, ...] | int | None


def reals(operator: str, name: str, value: Any, shape: Shape = None, *, lazy: bool = False) -> Any:
    """An argument that holds numbers. An array may have any real dtype, and a Tensor one of the kernels' floats.

    A Dask array is computed, unless it may stay `lazy`.
    """
    checked = operand(operator, name, value, lazy)
    if isinstance(checked, Shaped):
        if not is_float(checked):
            raise ArgumentError(
                f"{operator}: {name} must have dtype float32, float16 or bfloat16 on a device, got {checked.dtype}; "
                "pass it as a NumPy array, which may have any real dtype"
            )
    else:
        # A data frame with columns of several types gives objects.
        if checked.dtype == object and checked.ndim and not is_dask_array(checked):
            try:
                checked = checked.astype(np.float64)
            except (TypeError, ValueError, OverflowError) as error:
                raise ArgumentError(f"{operator}: {name} must hold real numbers, got dtype object: {error}") from None
        if not is_real(checked.dtype):
            raise ArgumentError(f"{operator}: {name} must hold real numbers, got dtype {checked.dtype}")
    check_shape(operator, name, checked, shape)
    return checked


def real_rows(operator: str, name: str, value: Any) -> Any:
    """As `reals`, but a Dask array stays lazy, and a CUDA tensor is left for an operator to fetch and check."""
    return value if is_cuda_tensor(value) else reals(operator, name, value, lazy=True)


def is_float(value: Any) -> bool:
    """Whether the kernels read its dtype."""
    return short_name(value.dtype) in FLOAT_TYPES


def code_numbers(operator: str, name: str, value: Any, shape: Shape = None) -> Any:
    """An argument that holds indices into a codebook."""
    checked = operand(operator, name, value)
    check_indices(operator, name, checked)
    check_shape(operator, name, checked, shape)
    return checked


def integers(operator: str, name: str, value: Any) -> Any:
    """Indices for kernels that read every integer dtype. A Dask array stays lazy."""
    checked = operand(operator, name, value, lazy=True)
    if checked.dtype.kind not in "iu":
        raise ArgumentError(f"{operator}: {name} must have dtype int32 or another integer type, got {checked.dtype}")
    return checked


def checked_metric(operator: str, metric: Any, known: tuple[str, ...] = ("l2", "cosine")) -> str:
    """By default, one that codes can be trained for."""
    if not isinstance(metric, str) or metric not in known:
        choices = f"{', '.join(map(repr, known[:-1]))} or {known[-1]!r}"
        raise ArgumentError(f"{operator}: metric must be {choices}, got {metric!r}")
    return str(metric)


def check_codebook_shape(operator: str, name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2 or not (1 <= shape[0] <= MAX_CODES and 1 <= shape[1] <= MAX_CODE_DIM):
        raise ArgumentError(
            f"{operator}: {name} must have shape (codes, D), with 1 to {MAX_CODES:,} codes "
            f"and D from 1 to {MAX_CODE_DIM:,}, got {shape}"
        )
    return shape[0], shape[1]


def checked_codes(operator: str, name: str, value: Any, axes: str = "codes, D") -> Array:
    """Codes that a user may have set, as float32, or as float64 if their dtype needs it."""
    codes = np.asarray(reals(operator, name, value))
    if codes.ndim != axes.count(",") + 1 or not codes.size:
        raise ArgumentError(f"{operator}: {name} must have shape ({axes}), none of them 0, got {codes.shape}")
    check_codebook_shape(operator, name if codes.ndim == 2 else f"each of {name}", codes.shape[-2:])
    return np.asarray(codes, np.float32 if np.can_cast(codes.dtype, np.float32) else np.float64)


def check_shape(operator: str, name: str, value: Any, shape: Shape) -> None:
    if isinstance(shape, int) and value.shape[-1:] != (shape,):
        raise ArgumentError(f"{operator}: {name} must have shape (rows, {shape}), got {tuple(value.shape)}")
    if isinstance(shape, tuple) and value.shape != shape:
        raise ArgumentError(f"{operator}: {name} must have shape {shape}, got {value.shape}")


def as_matrix(value: Any) -> Any:
    """Something of shape (..., D), with its leading axes merged."""
    return reshaped(value, (math.prod(value.shape[:-1]), value.shape[-1]))


def reshaped(value: Any, shape: tuple[int, ...]) -> Any:
    """The same values, never copied. Unless they are contiguous, `shape` may only merge their first axes into one."""
    if value.shape == shape:
        return value
    if not isinstance(value, np.ndarray | LazyRows):
        return value.view(shape)
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return value.reshape(shape)
    return merge_axes(value, len(shape) - 1)
