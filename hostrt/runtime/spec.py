"""The shape, dtype and memory order of a tensor."""

import math
import numbers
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
from hostrt.symbols import index
from hostrt.texture_formats import FORMATS, KINDS, Form, form_of, kind_text

CONTIGUOUS, CHANNELS_LAST, STRIDED = "contiguous", "channels_last", "strided"
_LAYOUTS = {CONTIGUOUS: CONTIGUOUS, "nchw": CONTIGUOUS, CHANNELS_LAST: CHANNELS_LAST}
MAX_AXES = 32
_CUBES = "SampledCubeArray"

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
    storage: Any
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
