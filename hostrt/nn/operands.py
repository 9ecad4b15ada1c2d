"""Checking a pooling operator's tensors, bringing them to one layout, and allocating its results."""

import math
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, BufferTooLargeError, size_text
from hostrt.nn.geometry import checked_shape
from hostrt.operators.arguments import check_floats
from hostrt.operators.transfers import narrowed
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec

INDEX = np.dtype(np.int32)


def spatial_shape(name: str, x: Tensor, rank: int, *, adaptive_avg: bool = False) -> tuple[int, ...]:
    """That of a forward's input, which is checked."""
    check_floats(name, "x", x)
    return checked_shape(name, "x", x.shape, rank, adaptive_avg=adaptive_avg)[-rank:]


def require_shape(name: str, argument: str, value: Tensor, expected: tuple[int, ...]) -> None:
    if value.shape != expected:
        raise ArgumentError(f"{name}: {argument} must have the shape {expected}, got {value.shape}")


def in_layout(source: Tensor, layout: str) -> Tensor:
    if source.layout == layout:
        return source
    is_same_order = 1 in (source.shape[1], math.prod(source.shape[2:]))
    return source.view(source.shape, layout=layout) if is_same_order else source.copy(layout)


def in_kernel_layout(x: Tensor, rank: int) -> Tensor:
    """Without a batch, axis 1 is spatial, and no kernel takes that as the innermost."""
    return x if x.spec.layout == CONTIGUOUS or x.ndim == rank + 2 else in_layout(x, CONTIGUOUS)


def checked_indices(name: str, indices: Tensor, shape: tuple[int, ...], layout: str) -> Tensor:
    """As int32, with -1 for any that does not fit. An array may be of any integer type."""
    require_shape(name, "indices", indices, shape)
    try:
        if indices.dtype.kind in "iu":
            signed = indices.view(shape, np.int64, layout=indices.layout) if indices.dtype.char in "LQ" else indices
            return in_layout(narrowed(signed), layout)
    except ArgumentError:
        if indices.dtype.itemsize >= 4:
            raise
    raise ArgumentError(f"{name}: indices must have dtype int32 or int64, got {indices.dtype}")


def new_result(name: str, like: Tensor, spatial: tuple[int, ...], dtype: Any = None, *, widens: bool = False) -> Tensor:
    """A tensor with the planes and layout of `like`. If it `widens`, either may need 32-bit scratch of its size."""
    (shape, own_dtype, layout, own_size, _, is_inferred, _), device, rank = like.spec, like.device, len(spatial)
    shape, dtype = shape[:-rank] + spatial, own_dtype if dtype is None else dtype
    spec = TensorSpec(shape, dtype, layout, size := math.prod(shape), size * dtype.itemsize, is_inferred)
    if 4 * (size + own_size) > (limit := device.info.max_buffer_bytes) and size:
        planes = (math.prod(each.shape[-rank:]) * (4 if widens else each.dtype.itemsize) for each in (like.spec, spec))
        if (nbytes := max(planes)) > limit:
            raise BufferTooLargeError(
                f"{name}: one plane of the input or output is too large: it takes {size_text(nbytes)}, "
                f"and the limit for a buffer on {device.name} is {size_text(limit)}"
            )
    result: Tensor = device.allocate(spec)
    return result


def outer_and_inner(tensor: Tensor, rank: int) -> tuple[int, int]:
    """How many planes are stored one after another, and how many are interleaved in each of those."""
    shape = tensor.shape
    return (shape[0], shape[1]) if tensor.layout == CHANNELS_LAST else (math.prod(shape[:-rank]), 1)
