"""Host data as NumPy arrays, in the dtype and the order that a tensor stores."""

import math
import numbers
import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.runtime.dlpack import from_dlpack
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, MAX_AXES, Shaped, TensorSpec, is_float, short_name

# The fields of the structs that stand for a column-major matrix, and for a number with padding.
_COLUMNS, _PADDED = ("columns",), ("value",)


def as_array(data: Any, what: str = "tensor: data") -> NDArray[Any]:
    """View an array, a buffer, a CPU DLPack producer or nested lists as an array. Masked values are refused."""
    if type(data) is np.ndarray:
        return data
    if hasattr(data, "__dask_graph__"):  # Dask's own conversion drops the mask
        data = data.compute()
    _refuse_masked(data, what)
    try:
        if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Shaped):
            return from_dlpack(data)
        array = np.asanyarray(memoryview(data) if isinstance(data, bytes) else data)
        # NumPy takes a list of integers for floats if only some of them need a uint64.
        is_suspect = isinstance(data, list | tuple) and array.dtype == np.float64 and (array >= 2**63).any()
        if is_suspect and all(isinstance(each, numbers.Integral) for each in np.array(data, object).flat):
            array = np.array(data, np.uint64)
    except ArgumentError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        raise ArgumentError(f"{what} must be an array in host memory, got {type(data).__name__}: {error}") from None
    if array is not data:
        _refuse_masked(array, what)
    return np.asarray(array)


def _refuse_masked(data: Any, what: str, depth: int = 0) -> None:
    # numpy.ma is slow to import, and until something has, there are no masked arrays.
    masked_array = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked_array is None:
        return
    if isinstance(data, masked_array) and np.count_nonzero(data.mask):
        raise ArgumentError(
            f"{what} must have no masked values, got a masked array with some; "
            "leave them out, or replace them with .filled(value)"
        )
    is_sequence = isinstance(data, list | tuple) and depth < MAX_AXES
    if is_sequence and any(issubclass(kind, (list, tuple, masked_array)) for kind in set(map(type, data))):
        for each in data:
            _refuse_masked(each, what, depth + 1)


def castable(data: Any, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The `array` made from `data`, cast if it holds plain numbers. They may be rounded to floats, and must fit."""
    if array.dtype.kind not in "biufV":
        raise TypeError("it must hold real numbers")
    if array.dtype == dtype or array.dtype.names or dtype.names:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.asarray(data if isinstance(data, list | tuple | int) else array, dtype)
    if not _keeps(array, cast, rounds=True):
        raise ValueError("some values do not fit; to wrap or truncate them, cast the array with .astype")
    return cast


def fits(array: NDArray[Any], dtype: np.dtype[Any], *, rounds: bool = False) -> bool:
    """Whether a cast keeps every value, but for rounding a float, or if it `rounds` any number, to a float."""
    with np.errstate(invalid="ignore", over="ignore"):
        return _keeps(array, array.astype(dtype, copy=False), rounds=rounds)


def _keeps(array: NDArray[Any], cast: NDArray[Any], *, rounds: bool) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        if cast is array or ((rounds or is_float(array.dtype)) and is_float(cast.dtype)):
            overflows = np.isnan if short_name(cast.dtype) == "f8e4m3" else np.isinf  # it has no infinity
            return cast is array or not overflows(cast).any() or np.array_equal(overflows(cast), overflows(array))
        return np.array_equal(cast, array) and np.array_equal(cast.astype(array.dtype), array)


def laid_out(data: Any, dtype: np.dtype[Any], argument: str = "") -> NDArray[Any]:
    """Host data in a struct or subarray dtype, as by `cast_to`. A list has a tuple for each struct, as in NumPy."""
    try:
        if not (isinstance(data, list | tuple) and dtype.base.names) or dtype.base.names in (_COLUMNS, _PADDED):
            array = as_array(data)
            return cast_to(array if argument else castable(data, array, dtype.base), dtype, argument)
        rows = np.array(data, [(name, object) for name in dtype.base.names])
        result = np.zeros(rows.shape, dtype.base)
        for name in dtype.base.names if rows.size else ():
            result[name] = laid_out(rows[name].tolist(), dtype.base[name], argument)
        return result
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, ArgumentError):
            raise
        raise ArgumentError(f"tensor: cannot convert the data to {dtype}: {error}") from None


def cast_to(array: NDArray[Any], dtype: np.dtype[Any], argument: str = "") -> NDArray[Any]:
    """As `astype`, but a struct's fields go by name, and last axes that are short of a subarray's are padded.

    Values that do not fit are refused. Nobody asked to cast a kernel's `argument`, so its integers are not rounded.
    """
    if dtype.base.names == _PADDED and not array.dtype.names:
        array = np.ascontiguousarray(array).view([(*_PADDED, array.dtype)])
    if dtype.base.names == _COLUMNS and not array.dtype.names:
        array = np.ascontiguousarray(cast_to(np.swapaxes(array, -1, -2), dtype.base["columns"], argument))
        return array.reshape(*array.shape[:-2], math.prod(array.shape[-2:])).view(dtype.base)[..., 0]
    if set(dtype.base.names or ()) != set(array.dtype.names or ()):
        names = (", ".join(each.names or ["none"]) for each in (dtype.base, array.dtype))
        raise ArgumentError("tensor: data must have the fields {}, got {}".format(*names))
    outer = array.shape[: array.ndim - dtype.ndim]
    tail = array.shape[len(outer) :]
    if array.ndim < dtype.ndim or any(map(operator.gt, tail, dtype.shape)):
        raise ArgumentError(f"tensor: data must end in axes of at most {dtype.shape}, got shape {array.shape}")
    result = np.zeros(outer, dtype)
    corner: Any = (..., *map(slice, tail))
    filled = result[corner]
    for name in dtype.base.names or ():
        filled[name] = cast_to(array[name], dtype.base[name], argument)
    if not dtype.base.names:
        if not fits(array, dtype.base, rounds=not argument):
            raise ArgumentError(f"{argument or 'tensor: data'} has {array.dtype} values that do not fit {dtype.base}")
        filled[...] = array
    return result


def unpadded(array: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """The reverse of `cast_to`, for one field or for plain numbers."""
    if array.dtype.names in (_COLUMNS, _PADDED) and not like.dtype.names:
        array = array["value"] if array.dtype.names == _PADDED else np.swapaxes(array["columns"], -1, -2)
    corner: Any = (..., *map(slice, like.shape))
    return array[corner] if array.ndim == like.ndim else array.reshape(like.shape)


def layout_of(array: NDArray[Any]) -> str:
    """Channels-last if that is the order of the array's strides, and the plain order is not."""
    if array.ndim < 3 or array.flags.c_contiguous:
        return CONTIGUOUS
    return CHANNELS_LAST if np.moveaxis(array, 1, -1).flags.c_contiguous else CONTIGUOUS


def stored_bytes(array: NDArray[Any], spec: TensorSpec) -> NDArray[np.uint8]:
    """The bytes that a tensor with these values holds. They are a view, if the array is laid out like it."""
    if array.dtype != spec.dtype and (array.dtype.names or spec.dtype.names):
        array = cast_to(array, spec.dtype)
    stored = np.moveaxis(array, 1, -1) if spec.layout == CHANNELS_LAST else array
    return np.ascontiguousarray(stored, spec.dtype).reshape(-1).view(np.uint8)


def empty_array(spec: TensorSpec) -> NDArray[Any]:
    """An array with the strides of the device's copy."""
    if spec.layout == CONTIGUOUS:
        return np.empty(spec.shape, spec.dtype)
    batch, channels, *spatial = spec.shape
    return np.moveaxis(np.empty((batch, *spatial, channels), spec.dtype), -1, 1)
