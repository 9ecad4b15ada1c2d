"""Launching the kernels that only move elements: by index, or into another layout."""

import math

from hostrt.ops.kernels import FORMATS, builtin
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CHANNELS_LAST, SHORT_NAMES


def formats(source: Tensor, result: Tensor) -> dict[str, int]:
    return {"source_format": FORMATS[SHORT_NAMES[source.dtype]], "result_format": FORMATS[SHORT_NAMES[result.dtype]]}


def take(
    source: Tensor, indices: Tensor, result: Tensor, *, positions: int, targets: int, inner: int, index_bias: int = 0
) -> None:
    """Fetch what each index names in its plane of `source`, or 0 if it is out of range."""
    source.device.dispatch(
        builtin("pool_take"),
        source=source,
        indices=indices,
        result=result,
        count=indices.size,
        positions=positions,
        targets=targets,
        inner=inner,
        index_bias=index_bias,
        **formats(source, result),
    )


def put(source: Tensor, indices: Tensor, result: Tensor, *, positions: int, targets: int, inner: int) -> None:
    """Place each element where its index says, and 0 elsewhere. The last of duplicates wins."""
    device = source.device
    claims = device.zeros(result.size, indices.dtype)
    sizes = {"positions": positions, "targets": targets, "inner": inner}
    device.dispatch(builtin("pool_claim"), indices=indices, claims=claims, count=indices.size, **sizes)
    take(source, claims, result, positions=targets, targets=positions, inner=inner, index_bias=1)


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    """The tensor, or a copy of it with the other layout."""
    if tensor.layout == layout:
        return tensor
    channels, positions = tensor.shape[1], math.prod(tensor.shape[2:])
    if 1 in (channels, positions) or not tensor.size:
        return tensor.view(tensor.shape, layout=layout)
    result = tensor.device.empty(tensor.shape, tensor.dtype, layout=layout)
    rows, columns = (channels, positions) if layout == CHANNELS_LAST else (positions, channels)
    tensor.device.dispatch(
        builtin("pool_transpose"),
        source=tensor,
        result=result,
        count=tensor.size,
        rows=rows,
        columns=columns,
        **formats(tensor, result),
    )
    return result
