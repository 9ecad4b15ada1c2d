"""Applying a trained model to rows or indices, in whatever kind of array they come."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from hostrt.ops.arguments import Array, check_indices, device_of
from hostrt.ops.batches import map_rows
from hostrt.runtime import Tensor
from hostrt.vq.data.arguments import (
    as_rows,
    check_real_dtype,
    check_width,
    code_numbers,
    is_dask_array,
    reals,
    reshaped,
)
from hostrt.vq.data.offsets import centred
from hostrt.vq.nearest.compact import check_codes
from hostrt.vq.nearest.lookup import lookup


def apply_to_rows(
    operator: str,
    function: Callable[[Tensor], Tensor],
    x: Any,
    width: int,
    tail: tuple[int, ...],
    dtype: DTypeLike,
    offset: Array | None = None,
) -> Any:
    """Turn each row of `x` (..., width) into one of shape `tail`, keeping the kind of array that `x` is."""
    if is_dask_array(x):
        from hostrt.vq.data.distributed import map_chunks

        check_real_dtype(operator, "x", x.dtype)
        check_width(operator, "x", x.shape, width)
        on_chunk = partial(apply_to_rows, operator, function, width=width, tail=tail, dtype=dtype, offset=offset)
        return map_chunks(on_chunk, x, tail, dtype)
    x = reals(operator, "x", x)
    rows, device = as_rows(operator, "x", x, width), device_of(operator, x=x)
    result = map_rows(device, lambda piece: function(centred(device, piece, offset)), rows, tail, dtype)
    return reshaped(result, (*x.shape[:-1], *tail))


def decode_with(operator: str, codes: Array, indices: Any) -> Any:
    """`lookup`, refusing an array of indices that these codes cannot have given."""
    if is_dask_array(indices):
        from hostrt.vq.data.distributed import map_elements

        check_indices(operator, "indices", indices)
        return map_elements(partial(decode_with, operator, codes), indices, codes.shape[1:], codes.dtype)
    indices = code_numbers(operator, "indices", indices)
    check_codes(operator, "indices", indices, len(codes))
    return lookup(codes, indices)
