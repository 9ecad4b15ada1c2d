"""The shape, dtype and memory order of a tensor, and reading them off host data."""

import importlib
import math
import operator
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry.kernel import ELEMENT_TYPES, SHORT_TYPES
from hostrt.runtime.dlpack import from_dlpack

CONTIGUOUS, CHANNELS_LAST = "contiguous", "channels_last"
_LAYOUTS = {CONTIGUOUS: CONTIGUOUS, "nchw": CONTIGUOUS, CHANNELS_LAST: CHANNELS_LAST}
MAX_AXES = 32


class _Dtypes(dict[str, np.dtype[Any]]):
    """By the shaders' names. bfloat16 is slow to import, so it comes on first use."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        self[name] = np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bf16" else ELEMENT_TYPES[name])
        return self[name]


DTYPES = _Dtypes()


@lru_cache(maxsize=64)
def short_name(dtype: np.dtype[Any]) -> str:
    """The shaders' name for a dtype in either byte order, or "" if they have none."""
    return SHORT_TYPES.get(dtype.name, "")


class TensorSpec(NamedTuple):
    """All that is known of a tensor but its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str
    size: int
    nbytes: int
    # Whether it is channels-last only because an array was, which a kernel that names no layout would misread.
    layout_inferred: bool


class Shaped:
    """What a Tensor has in common with its stand-in in a plan."""

    __slots__ = ("spec",)
    spec: TensorSpec

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def layout(self) -> str:
        """ "contiguous", or "channels_last" if axis 1 is stored innermost. The shape stays logical."""
        return self.spec.layout

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes


def make_spec(shape: Any, dtype: Any, layout: Any = CONTIGUOUS, *, layout_inferred: bool = False) -> TensorSpec:
    """Check and normalize what a caller gave."""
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
        name = SHORT_TYPES.get(dtype, dtype) if isinstance(dtype, str) else ""
        if dtype is not None:
            return DTYPES[name if name in ELEMENT_TYPES else short_name(np.dtype(dtype))]
    except (TypeError, ValueError, KeyError):
        pass
    raise ArgumentError(f"tensor: dtype must be one of {', '.join(ELEMENT_TYPES.values())}, got {dtype!r}")


def as_array(data: Any, what: str = "tensor: data") -> NDArray[Any]:
    """View an array, a buffer, a CPU DLPack producer or nested lists as an array. Masked values are refused."""
    if type(data) is np.ndarray:
        return data
    if hasattr(data, "__dask_graph__"):  # Dask's own conversion drops the mask
        data = data.compute()
    _refuse_masked(data, what)
    try:
        if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
            return from_dlpack(data)
        array = np.asanyarray(memoryview(data) if isinstance(data, bytes) else data)
    except ArgumentError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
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


def stored_bytes(array: NDArray[Any], spec: TensorSpec) -> NDArray[np.uint8]:
    """The bytes that a tensor with these values holds. They are a view, if the array is laid out like it."""
    return np.ascontiguousarray(stored_order(array, spec.layout), spec.dtype).reshape(-1).view(np.uint8)


def empty_array(spec: TensorSpec) -> NDArray[Any]:
    """An array with the strides of the device's copy."""
    if spec.layout == CONTIGUOUS:
        return np.empty(spec.shape, spec.dtype)
    batch, channels, *spatial = spec.shape
    return np.moveaxis(np.empty((batch, *spatial, channels), spec.dtype), -1, 1)
