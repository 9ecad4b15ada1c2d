"""The shape, dtype and memory order of a tensor, and reading them off host data."""

import math
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry.kernel import ELEMENT_TYPES
from hostrt.runtime.dlpack import from_dlpack

CONTIGUOUS, CHANNELS_LAST = "contiguous", "channels_last"
_LAYOUTS = {CONTIGUOUS: CONTIGUOUS, "nchw": CONTIGUOUS, CHANNELS_LAST: CHANNELS_LAST}
MAX_AXES = 32

DTYPES: dict[str, np.dtype[Any]] = {
    short: np.dtype(ml_dtypes.bfloat16 if short == "bf16" else long) for short, long in ELEMENT_TYPES.items()
}
SHORT_NAMES = {dtype: short for short, dtype in DTYPES.items()}


class TensorSpec(NamedTuple):
    """All that is known of a tensor but its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str
    size: int
    nbytes: int
    # Whether it is channels-last unasked, so that a kernel which says nothing of layout would misread it.
    layout_inferred: bool


def make_spec(shape: Any, dtype: Any, layout: Any, *, layout_inferred: bool = False) -> TensorSpec:
    """Check and normalize what a caller gave. `layout_inferred` says that the layout comes from an array's strides."""
    try:
        return _make_spec(shape, dtype, layout, layout_inferred)
    except TypeError:  # unhashable, such as a list
        return _make_spec.__wrapped__(shape, dtype, layout, layout_inferred)


@lru_cache(maxsize=4096)
def _make_spec(shape: Any, dtype: Any, layout: Any, layout_inferred: bool) -> TensorSpec:
    try:
        sizes = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        sizes = (-1,)
    if min(sizes, default=0) < 0 or len(sizes) > MAX_AXES:
        raise ArgumentError(f"tensor: shape must be up to {MAX_AXES} integers, none negative, got {shape!r}")
    if not isinstance(layout, str) or layout not in _LAYOUTS:
        raise ArgumentError(f"tensor: layout must be {CONTIGUOUS!r} or {CHANNELS_LAST!r}, got {layout!r}")
    if layout == CHANNELS_LAST and len(sizes) < 3:
        raise ArgumentError(f"tensor: layout {CHANNELS_LAST!r} needs a shape of N, C and a spatial axis, got {sizes}")
    element, size = as_dtype(dtype), math.prod(sizes)
    return TensorSpec(
        sizes, element, _LAYOUTS[layout], size, size * element.itemsize, layout_inferred and layout == CHANNELS_LAST
    )


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A supported dtype in native byte order. The shaders' names win, so "u8" is uint8."""
    try:
        found = DTYPES[dtype] if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype)
        native = found if found.isnative else found.newbyteorder()
        if native in SHORT_NAMES and dtype is not None:
            return native
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"tensor: dtype must be one of {', '.join(ELEMENT_TYPES.values())}, got {dtype!r}")


def as_array(data: Any, what: str = "tensor: data") -> NDArray[Any]:
    """View an array, a buffer, a CPU DLPack producer or nested lists as an array."""
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    try:
        if hasattr(data, "__dlpack__"):
            return from_dlpack(data)
        return np.asarray(memoryview(data) if isinstance(data, bytes) else data)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentError(f"{what} must be an array in host memory, got {type(data).__name__}: {error}") from None


def castable(data: Any, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`data`, or the `array` made from it, to be cast. As in NumPy, arrays wrap but Python's integers must fit."""
    if array.dtype.kind not in "biufV":
        raise TypeError("it must hold real numbers")
    return np.asarray(data, dtype) if isinstance(data, list | tuple | int) and array.dtype != dtype else array


def layout_of(array: NDArray[Any]) -> str:
    """Channels-last if that is the order of the array's strides, and the plain order is not."""
    if array.ndim < 3 or array.flags.c_contiguous:
        return CONTIGUOUS
    return CHANNELS_LAST if np.moveaxis(array, 1, -1).flags.c_contiguous else CONTIGUOUS


def stored_order(array: NDArray[Any], layout: str) -> NDArray[Any]:
    """A view of `array` whose axes are in the order that the device stores."""
    return np.moveaxis(array, 1, -1) if layout == CHANNELS_LAST else array


def empty_array(spec: TensorSpec) -> NDArray[Any]:
    """An array with the strides of the device's copy."""
    if spec.layout == CONTIGUOUS:
        return np.empty(spec.shape, spec.dtype)
    batch, channels, *spatial = spec.shape
    return np.moveaxis(np.empty((batch, *spatial, channels), spec.dtype), -1, 1)
