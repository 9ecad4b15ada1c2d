"""A picture or a volume in device memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import DeviceInfo, Sampler
from hostrt.errors import ArgumentError, suggest
from hostrt.registry.kernel import DTYPES
from hostrt.runtime.spec import Readable, TensorSpec, as_array, as_shape, fits, is_float, short_name, texture_spec
from hostrt.texture_formats import FORMATS, default_format

FILTERS, ADDRESS_MODES = ("linear", "nearest"), ("clamp", "repeat", "mirror", "border")


class Texture(Readable):
    """Made by `Device.texture` and `empty_texture`. Its spec always ends in an axis of channels."""

    __slots__ = ("__weakref__", "_has_channel_axis", "device", "storage")
    offset: int | None = None

    def __init__(self, device: Any, storage: Any, spec: TensorSpec, has_channel_axis: bool = False) -> None:
        self.device, self.storage, self.spec = device, storage, spec
        self._has_channel_axis = has_channel_axis or spec.shape[-1] > 1

    @property
    def format(self) -> str:
        return self.spec.layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape if self._has_channel_axis else self.spec.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> NDArray[Any]:
        """A new array with its texels as they are stored, once the work that writes them is done."""
        array = np.empty(self.shape, self.dtype)
        self.device.queue.download_image(self.storage, self.spec, array.reshape(-1).view(np.uint8))
        return array

    def copy_from(self, data: Any) -> None:
        """Overwrite it with host data of its size, converted as by `Device.texture`, in order with other work."""
        self.device.queue.announce("copy_from")
        array = as_array(data, "copy_from: data")
        array = array[..., None] if array.ndim < len(self.spec.shape) else array
        if array.shape[:-1] != self.spec.shape[:-1]:
            raise ArgumentError(f"copy_from: data must have shape {self.shape}, got {np.shape(data)}")
        self.device.queue.upload_image(self.storage, self.spec, texels(array, self.format))

    def __repr__(self) -> str:
        return f"<Texture {self.format}{list(self.shape)} on {self.device.name}>"


def make_sampler(filter: str, address: str) -> Sampler:
    for name, value, known in (("filter", filter, FILTERS), ("address", address, ADDRESS_MODES)):
        if not isinstance(value, str) or value not in known:
            raise ArgumentError(f"sampler: {name} must be one of {', '.join(map(repr, known))}, got {value!r}")
    return Sampler(filter, address)


def spec_of_array(array: NDArray[Any], format: str | None, info: DeviceInfo) -> TensorSpec:
    """For (H, W), (H, W, C) or (D, H, W, C)."""
    *sizes, channels = array.shape if array.ndim > 2 else (*array.shape, 1)
    if len(sizes) not in (2, 3) or not 1 <= channels <= 4:
        raise ArgumentError(
            f"texture: data must have shape (H, W), (H, W, C) or (D, H, W, C), with 1 to 4 channels, got {array.shape}"
        )
    if format is None:
        dtype = short_name(array.dtype)
        format = default_format({"f64": "f32", "bf16": "f32", "i64": "i32"}.get(dtype, dtype), channels)
        if format is None:
            raise ArgumentError(f"texture: no format holds {array.dtype}; cast it, or name a format such as 'r32f'")
    return texture_spec((*sizes, _channels(format)), format, info)


def spec_of_shape(shape: Any, format: str, info: DeviceInfo) -> tuple[TensorSpec, bool]:
    """Also gives whether the shape has an axis of channels. Three axes are a volume's unless the last could be that."""
    sizes, channels = as_shape(shape, "texture"), _channels(format)
    has_channel_axis = len(sizes) > 2 and (sizes[-1] == channels or (sizes[-1], channels) == (3, 4))
    if len(sizes) - has_channel_axis not in (2, 3):
        raise ArgumentError(
            f"texture: shape must be (H, W) or (D, H, W), then {channels} for {format} if at all, got {sizes}"
        )
    return texture_spec((*sizes[: len(sizes) - has_channel_axis], channels), format, info), has_channel_axis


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


def _channels(format: Any) -> int:
    if not isinstance(format, str) or format not in FORMATS:
        raise ArgumentError(
            f"texture: format must be a name such as 'rgba8', 'r32f' or 'rgba16f', got {format!r}."
            + suggest(str(format), FORMATS)
        )
    return FORMATS[format].channels
