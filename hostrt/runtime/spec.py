"""The shape, dtype and memory order of a tensor, and reading them off host data."""

import math
import numbers
import operator
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hostrt.backends.protocol import DeviceInfo, made
from hostrt.errors import ArgumentError, DeviceError
from hostrt.integers import ceil_div
from hostrt.registry.kernel import DTYPES, ELEMENT_TYPES, SHORT_TYPES
from hostrt.registry.layout import SMALL_FLOATS
from hostrt.runtime.dlpack import from_dlpack
from hostrt.symbols import index
from hostrt.texture_formats import FORMATS, KINDS, Form, form_of, kind_text

CONTIGUOUS, CHANNELS_LAST, STRIDED = "contiguous", "channels_last", "strided"
_LAYOUTS = {CONTIGUOUS: CONTIGUOUS, "nchw": CONTIGUOUS, CHANNELS_LAST: CHANNELS_LAST}
MAX_AXES = 32
_CUBES = "SampledCubeArray"
# The fields of the structs that stand for a column-major matrix, and for a number with padding.
_COLUMNS, _PADDED = ("columns",), ("value",)

# By the id of each usual way to name a built-in dtype. These objects live as long as the process.
_PLAIN_DTYPES = {
    id(name): DTYPES[short]
    for short, long in ELEMENT_TYPES.items()
    if short not in SMALL_FLOATS
    for name in (short, long, DTYPES[short], DTYPES[short].type)
}


@lru_cache(maxsize=64)
def short_name(dtype: np.dtype[Any]) -> str:
    """The shaders' name for a dtype in either byte order, or "" if they have none."""
    return SHORT_TYPES.get(dtype.name, "")


def is_float(dtype: np.dtype[Any]) -> bool:
    return short_name(dtype).startswith(("f", "bf"))


class TensorSpec(NamedTuple):
    """All that is known of a tensor but its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str  # the name of its strides; of a texture, its Form
    size: int
    nbytes: int
    # Whether it is channels-last only by its strides, and not on request. A kernel that names no layout gets a copy.
    layout_inferred: bool
    # Only if it is STRIDED: the byte of its storage at which its first element lies, and then its strides.
    walk: tuple[int, ...] = ()

    @property
    def is_texture(self) -> bool:
        return " " in self.layout

    @property
    def form(self) -> Form:
        return form_of(self.layout)


class Shaped:
    """What a Tensor has in common with its role in a plan."""

    __slots__ = ("spec",)
    spec: TensorSpec
    offset: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def layout(self) -> str:
        """ "contiguous", "channels_last" if axis 1 is stored innermost, or "strided" for any other view."""
        return self.spec.layout

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from an element to the next, on each axis."""
        return self.spec.walk[1:] or dense_strides(self.spec.shape, self.spec.dtype.itemsize, self.spec.layout)

    @property
    def start(self) -> int:
        """The byte of its storage at which its first element lies."""
        return self.spec.walk[0] if self.spec.walk else self.offset or 0

    @property
    def window_spec(self) -> TensorSpec:
        """That of the words of its storage, up to the last that it uses."""
        reach = (max(stride, 0) * (size - 1) for size, stride in zip(self.shape, self.spec.walk[1:], strict=False))
        nbytes = sum(reach) + self.dtype.itemsize if self.spec.walk else self.nbytes
        return make_spec(ceil_div(self.start + nbytes, 4), "u32")

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes


class Readable(Shaped):
    """Values on a device. What Python asks of those waits for them, and gets NumPy's answer."""

    __slots__ = ()
    __hash__ = Shaped.__hash__

    def numpy(self) -> NDArray[Any]:
        raise NotImplementedError

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError(f"a {type(self).__name__} is on the device, so reading it as an array needs a copy")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ArgumentError(
                f"the truth of a {type(self).__name__} of shape {self.shape} is ambiguous; "
                "ask for any() or all() of its values, or test it with `is None`"
            )
        return bool(self.numpy())

    def __eq__(self, other: object) -> Any:
        return self.numpy() == other if is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other if is_comparable(other) else NotImplemented

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(np.asarray(self == value)))

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied: use its .numpy()")


def is_comparable(value: object) -> bool:
    return isinstance(value, numbers.Number | list | tuple | range) or hasattr(value, "__array__")


def make_spec(shape: Any, dtype: Any, layout: Any = CONTIGUOUS, *, layout_inferred: bool = False) -> TensorSpec:
    """Check and normalize what a caller gave."""
    if (
        layout is CONTIGUOUS and (element := _PLAIN_DTYPES.get(id(dtype))) is not None
    ):  # most calls, in a fifth of the time
        size, sizes = 1, shape if type(shape) is tuple and len(shape) <= MAX_AXES else (shape,)
        for length in sizes:
            if type(length) is not int or length < 0:
                break
            size *= length
        else:
            return made(TensorSpec, (sizes, element, CONTIGUOUS, size, size * element.itemsize, False, ()))
    sizes = as_shape(shape, "tensor")
    if not isinstance(layout, str) or layout not in _LAYOUTS:
        raise ArgumentError(f"tensor: layout must be {CONTIGUOUS!r} or {CHANNELS_LAST!r}, got {layout!r}")
    if layout == CHANNELS_LAST and len(sizes) < 3:
        raise ArgumentError(f"tensor: layout {CHANNELS_LAST!r} needs a shape of N, C and a spatial axis, got {sizes}")
    whole = as_dtype(dtype)
    if short_name(whole) == "bf16" and whole is DTYPES["bf16"]:  # which is imported only once it is used
        _PLAIN_DTYPES[id(whole)] = whole
    element, sizes = whole.base, sizes + whole.shape
    size = math.prod(sizes)
    return TensorSpec(
        sizes, element, _LAYOUTS[layout], size, size * element.itemsize, layout_inferred and layout == CHANNELS_LAST
    )


def dense_strides(shape: Sequence[int], itemsize: int, layout: str = CONTIGUOUS) -> tuple[int, ...]:
    strides, order = [0] * len(shape), list(range(len(shape)))
    for axis in reversed([0, *order[2:], 1] if layout == CHANNELS_LAST else order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def texture_spec(sizes: tuple[int, ...], form: Form, info: DeviceInfo) -> TensorSpec:
    """`sizes` leave out the channels."""
    axes, format, sides = KINDS[form.kind], FORMATS[form.format], sizes[form.is_layered :]
    is_cube = len(sizes) == 3 and sizes[1] == sizes[2] and not sizes[0] % 6 and (sizes[0] == 6 or axes[0] != "6")
    if len(sizes) != len(axes) or (form.is_cube and not is_cube):
        raise ArgumentError(
            f"texture: a {kind_text(form.kind)} texture must have sizes ({', '.join(axes)}), got {sizes}"
        )
    limit = info.max_texture_sizes[3 if form.is_cube else (2, 0, 1)[len(sides) - 1]]
    if not 1 <= min(sides) <= max(sides) <= limit:
        raise ArgumentError(
            f"texture: each side of a {kind_text(form.kind)} texture must be from 1 to {limit:,}, got {sizes}"
        )
    if form.is_layered and not 1 <= sizes[0] <= info.max_texture_layers:
        raise ArgumentError(f"texture: it must have from 1 to {info.max_texture_layers:,} layers, got {sizes}")
    is_offered = form.format in info.sampled_formats or form.format in info.writable_formats
    if not is_offered or (form.kind == "cube_array" and _CUBES not in info.capabilities):
        raise DeviceError(f"texture: {info.name} has no {kind_text(form.kind)} textures of {form.format}")
    form = form._replace(has_channel_axis=form.has_channel_axis or format.channels > 1)
    return make_spec((*sizes, format.channels), format.dtype)._replace(layout=form.layout)


def level_spec(spec: TensorSpec, number: int) -> TensorSpec:
    """Of one level of a texture."""
    form, (*sizes, channels) = spec.form, spec.shape
    sizes[form.is_layered :] = (max(side >> number, 1) for side in sizes[form.is_layered :])
    layout = form._replace(levels=1, first=form.first + number).layout
    return make_spec((*sizes, channels), spec.dtype)._replace(layout=layout)


def as_shape(shape: Any, what: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes) or len(sizes) > MAX_AXES:
        raise ArgumentError(f"{what}: shape must be up to {MAX_AXES} integers, none negative, got {shape!r}")
    return sizes


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A supported dtype, or a struct or subarray of them, in native order. The shaders' names win: "u8" is uint8."""
    try:
        name = SHORT_TYPES.get(dtype, dtype) if isinstance(dtype, str) else ""
        if name in ELEMENT_TYPES:
            return DTYPES[name]
        if dtype is not None:
            given = np.dtype(dtype)
            for part, *_ in (given.base.fields or {}).values():
                as_dtype(part)
            is_struct = given.base.names and given.itemsize
            native: np.dtype[Any] = (
                given.newbyteorder("=") if is_struct else np.dtype((DTYPES[short_name(given.base)], given.shape))
            )
            return native
    except (TypeError, ValueError, KeyError):
        pass
    known = ", ".join(ELEMENT_TYPES.values())
    raise ArgumentError(f"tensor: dtype must be one of {known}, or a struct of those, got {dtype!r}")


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


def stored_order(array: NDArray[Any], layout: str) -> NDArray[Any]:
    """A view of `array` whose axes are in the order that the device stores."""
    return np.moveaxis(array, 1, -1) if layout == CHANNELS_LAST else array


def stored_bytes(array: NDArray[Any], spec: TensorSpec) -> NDArray[np.uint8]:
    """The bytes that a tensor with these values holds. They are a view, if the array is laid out like it."""
    if array.dtype != spec.dtype and (array.dtype.names or spec.dtype.names):
        array = cast_to(array, spec.dtype)
    return np.ascontiguousarray(stored_order(array, spec.layout), spec.dtype).reshape(-1).view(np.uint8)


def empty_array(spec: TensorSpec) -> NDArray[Any]:
    """An array with the strides of the device's copy."""
    if spec.layout == CONTIGUOUS:
        return np.empty(spec.shape, spec.dtype)
    batch, channels, *spatial = spec.shape
    return np.moveaxis(np.empty((batch, *spatial, channels), spec.dtype), -1, 1)
