"""Converting Tensors on their device to the type and layout that a kernel takes."""

import math

import numpy as np

from hostrt.operators.kernels import builtin, formats
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CHANNELS_LAST


def narrowed(indices: Tensor) -> Tensor:
    """Indices as int32. One that does not fit becomes -1."""
    if indices.dtype.itemsize == 4:
        return indices if indices.dtype.kind == "i" else indices.view(indices.shape, np.int32, layout=indices.layout)
    result: Tensor = indices.device.empty(indices.shape, np.int32, layout=indices.layout)
    indices.device.dispatch(builtin("narrow_indices"), source=indices, result=result, count=indices.size)
    return result


def in_layout(source: Tensor, layout: str) -> Tensor:
    if source.layout == layout:
        return source
    batch, channels, positions = *source.shape[:2], math.prod(source.shape[2:])
    if 1 in (channels, positions) or not source.size:
        return source.view(source.shape, layout=layout)
    result: Tensor = source.device.empty(source.shape, source.dtype, layout=layout)
    stored = source.view((batch, channels, positions) if layout == CHANNELS_LAST else (batch, positions, channels))
    source.device.dispatch(
        builtin("pool_transpose"), source=stored, result=result.view(result.size), **formats(source, result)
    )
    return result
