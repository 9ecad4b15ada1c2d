"""Texels in device memory, which kernels can sample."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import DeviceInfo, Sampler
from hostrt.errors import ArgumentError, IndexOutOfRangeError, suggest
from hostrt.registry.kernel import DTYPES
from hostrt.runtime.host_arrays import as_array, fits
from hostrt.runtime.spec import Readable, TensorSpec, as_shape, is_float, level_spec, short_name, texture_spec
from hostrt.runtime.texture_copies import copy_texels, make_levels
from hostrt.texture_formats import FORMATS, KINDS, Form, default_format

FILTERS, ADDRESS_MODES = ("linear", "nearest"), ("clamp", "repeat", "mirror", "border")


class Texture(Readable):
    """An image on a device, made by `Device.texture` or `empty_texture`.

    It has a `shape`, `dtype`, `format`, `kind` and a number of mip `levels`.
    """

    __slots__ = ("__weakref__", "device", "storage")
    offset: int | None = None

    def __init__(self, device: Any, storage: Any, spec: TensorSpec) -> None:
        """`spec` always ends in an axis of channels."""
        self.device, self.storage, self.spec = device, storage, spec

    @property
    def format(self) -> str:
        return self.spec.form.format

    @property
    def kind(self) -> str:
        return self.spec.form.kind

    @property
    def levels(self) -> int:
        return self.spec.form.levels

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its first level."""
        return self.spec.shape if self.spec.form.has_channel_axis else self.spec.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def level(self, number: int) -> "Texture":
        """A view of one mip level, as a Texture. A kernel may read one level and write another."""
        if not _is_integer(number):
            raise ArgumentError(f"level: the number must be an integer, got {number!r}")
        if not -self.levels <= number < self.levels:
            raise IndexOutOfRangeError(f"level: {number} is out of range for a texture with levels={self.levels}")
        return Texture(self.device, self.storage, level_spec(self.spec, int(number) % self.levels))

    def make_levels(self) -> None:
        """Compute the smaller mip levels from the first, as is needed after a kernel has written that.

        Each level halves the sides of the one before, rounding down, and keeps its layers. A texel is the mean of the
        area that it covers, in linear light for "rgba8_srgb". A `ui` or `i` format takes the first texel of that area
        instead.
        """
        if self.levels > 1:
            make_levels(self)

    def numpy(self) -> NDArray[Any]:
        """A new array with the texels of its first level as they are stored, once the work that writes them is done."""
        array = np.empty(self.shape, self.dtype)
        self.device.queue.download_image(self.storage, self.spec, array.reshape(-1).view(np.uint8))
        return array

    def copy_from(self, data: Any) -> None:
        """Overwrite it with data of its size, in order with other work. Levels that the data lacks are made anew.

        A Texture or a Tensor of the same Device, dtype and channels is copied on the device. Anything else
        crosses the host, and is converted as by `Device.texture`.
        """
        is_near = isinstance(data, Readable) and getattr(data, "device", None) is self.device
        if not is_near:
            self.device.queue.announce("copy_from")
            data = as_array(data, "copy_from: data")
        sizes, whole = self.spec.shape[:-1], data.shape if data.ndim == len(self.spec.shape) else (*data.shape, 1)
        if whole[:-1] != sizes:
            raise ArgumentError(f"copy_from: data must have shape {self.shape}, got {data.shape}")
        if is_near and (data.dtype, whole) == (self.dtype, self.spec.shape):
            copy_texels(data if data.spec.is_texture else data.packed(), self)
            return
        self.device.queue.announce("copy_from" + " of another dtype or number of channels" * is_near)
        self.upload(as_array(data))

    def upload(self, array: NDArray[Any]) -> None:
        """For an array of its sizes."""
        stored = texels(array.reshape(*self.spec.shape[:-1], -1), self.format)
        self.device.queue.upload_image(self.storage, self.spec, stored)
        self.make_levels()

    def __repr__(self) -> str:
        kind = f" {self.kind}" * self.spec.form.is_layered + f" with {self.levels} levels" * (self.levels > 1)
        return f"<Texture {self.format}{list(self.shape)}{kind} on {self.device.name}>"


def make_sampler(filter: str, address: str) -> Sampler:
    for name, value, known in (("filter", filter, FILTERS), ("address", address, ADDRESS_MODES)):
        if not isinstance(value, str) or value not in known:
            raise ArgumentError(f"sampler: {name} must be one of {', '.join(map(repr, known))}, got {value!r}")
    return Sampler(filter, address)


def spec_of_array(
    array: NDArray[Any], format: str | None, kind: str | None, levels: Any, info: DeviceInfo
) -> TensorSpec:
    """With no `kind`, three axes are a picture's."""
    rank = _rank(kind) if kind is not None else 3 if array.ndim > 3 else 2 if array.ndim > 1 else 1
    sizes, (channels, *rest) = array.shape[:rank], array.shape[rank:] or [1]
    if len(sizes) < rank or rest or not 1 <= channels <= 4:
        shapes = "(W,), (H, W), (H, W, C) or (D, H, W, C)" if kind is None else f"({', '.join(KINDS[kind])}[, C])"
        remedy = "; for a volume or layers of one channel, give the kind" * (kind is None and array.ndim == 3)
        raise ArgumentError(f"texture: data must have shape {shapes}, with 1 to 4 channels, got {array.shape}{remedy}")
    if format is None:
        dtype = short_name(array.dtype)
        format = default_format({"f64": "f32", "bf16": "f32", "i64": "i32", "u64": "u32"}.get(dtype, dtype), channels)
        if format is None:
            raise ArgumentError(f"texture: no format holds {array.dtype}; cast it, or name a format such as 'r32f'")
    return _spec(sizes, format, kind, levels, array.ndim > rank, info)


def spec_of_shape(shape: Any, format: str, kind: str | None, levels: Any, info: DeviceInfo) -> TensorSpec:
    """With no `kind`, three axes are a volume's unless the last could be the channels."""
    sizes, channels = as_shape(shape, "texture"), _channels(format)
    could_have_channels = len(sizes) > (2 if kind is None else _rank(kind))
    has_channel_axis = could_have_channels and (sizes[-1] == channels or (sizes[-1], channels) == (3, 4))
    if (rank := len(sizes) - has_channel_axis) not in ((1, 2, 3) if kind is None else (_rank(kind),)):
        shapes = "(W,), (H, W) or (D, H, W)" if kind is None else f"({', '.join(KINDS[kind])})"
        raise ArgumentError(f"texture: shape must be {shapes}, then {channels} for {format} if at all, got {sizes}")
    return _spec(sizes[:rank], format, kind, levels, has_channel_axis, info)


def texels(array: NDArray[Any], format: str) -> NDArray[np.uint8]:
    """The bytes of an array that ends in an axis of channels. Three channels get an opaque fourth."""
    dtype, channels, seen_as = DTYPES[FORMATS[format].dtype], FORMATS[format].channels, FORMATS[format].seen_as
    if array.shape[-1] != channels and (array.shape[-1], channels) != (3, 4):
        raise ArgumentError(f"texture: {format} has {channels} channels, got data with {array.shape[-1]}")
    if not short_name(array.dtype):
        raise ArgumentError(f"texture: data must hold real numbers, got {array.dtype}")
    is_normalized = seen_as == "f32" and dtype.kind != "f"
    one = np.iinfo(dtype).max if is_normalized else 1
    if is_normalized and (is_float(array.dtype) or array.dtype.kind == "b"):
        array = np.rint(np.clip(np.nan_to_num(array.astype(np.float32)), -(dtype.kind == "i"), 1) * one)
    result = np.full((*array.shape[:-1], channels), one, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        result[..., : array.shape[-1]] = array
    if not fits(array, dtype):
        raise ArgumentError(f"texture: {format} holds {dtype}, which the {array.dtype} values of the data do not fit")
    return result.reshape(-1).view(np.uint8)


def _spec(
    sizes: tuple[int, ...], format: str, kind: str | None, levels: Any, has_channel_axis: bool, info: DeviceInfo
) -> TensorSpec:
    _channels(format)
    form = Form(format, kind or f"{len(sizes)}d", has_channel_axis=has_channel_axis)
    spec = texture_spec(sizes, form, info)
    if type(levels) is int and levels == 1:  # so that an operator's sizes stay free
        return spec
    most = int(max(sizes[form.is_layered :])).bit_length()
    if not (levels == "all" if isinstance(levels, str) else _is_integer(levels) and 1 <= levels <= most):
        raise ArgumentError(f"texture: levels must be 'all', or from 1 to {most} for sizes {sizes}, got {levels!r}")
    return texture_spec(sizes, form._replace(levels=most if levels == "all" else int(levels)), info)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _rank(kind: Any) -> int:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ArgumentError(f"texture: kind must be one of {', '.join(map(repr, KINDS))}, got {kind!r}")
    return len(KINDS[kind])


def _channels(format: Any) -> int:
    if not isinstance(format, str) or format not in FORMATS:
        raise ArgumentError(
            f"texture: format must be a name such as 'rgba8', 'r32f' or 'rgba16f', got {format!r}."
            + suggest(str(format), FORMATS)
        )
    return FORMATS[format].channels
