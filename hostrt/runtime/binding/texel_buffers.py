"""Tensors as texel buffers. A tensor's dtype gives the format, and the kernel or its last axis the channels."""

import numpy as np

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError, DeviceError
from hostrt.registry import Buffer, Kernel
from hostrt.registry.kernel import DTYPES, IMAGE, TextureUse
from hostrt.runtime.spec import TensorSpec, short_name
from hostrt.texture_formats import TEXEL_FORMATS


def texel_channels(use: TextureUse, spec: TensorSpec) -> int:
    has_channel_axis = use.channels != 1 and len(spec.shape) > 1 and 1 <= spec.shape[-1] <= 4
    return spec.shape[-1] if has_channel_axis else use.channels or 1


def texel_dtype(use: TextureUse, dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """What a host array is converted to."""
    return dtype if short_name(dtype) in _dtypes(use) else DTYPES[use.seen_as]


def texel_format(kernel: Kernel, buffer: Buffer, spec: TensorSpec, info: DeviceInfo) -> str:
    """Refuses a tensor that has none, or that the device cannot bind."""
    assert buffer.texture
    use, prefix, dtype = buffer.texture, f"{kernel.name}: {buffer.name} is a texel buffer", short_name(spec.dtype)
    channels, got = texel_channels(use, spec), f"got {spec.dtype} of shape {spec.shape}"
    if dtype not in _dtypes(use):
        raise ArgumentError(f"{prefix}, and must have dtype {' or '.join(_dtypes(use))}, {got}")
    if spec.size % channels or spec.size // channels > info.max_buffer_texels:
        raise ArgumentError(
            f"{prefix}, and must hold at most {info.max_buffer_texels:,} whole {channels}-channel texels, {got}"
        )
    if use.atomic and channels > 1:
        raise ArgumentError(f"{prefix} that is updated atomically, and must have one channel, {got}")
    offered = info.writable_buffer_formats if buffer.kind == IMAGE else info.sampled_buffer_formats
    for name, each in TEXEL_FORMATS.items():
        if each[:3] == (dtype, channels, use.seen_as) and name in offered:
            return name
    raise DeviceError(
        f"{prefix}, and {info.name} cannot {'write' if buffer.kind == IMAGE else 'read'} one of {channels} "
        f"{spec.dtype} channels; use 1, 2 or 4 channels of {DTYPES[use.seen_as]}"
    )


def _dtypes(use: TextureUse) -> list[str]:
    seen = (each.dtype for each in TEXEL_FORMATS.values() if each.seen_as == use.seen_as)
    return [use.seen_as] if use.atomic else list(dict.fromkeys(seen))
