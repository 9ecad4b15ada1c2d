"""Applying a trained model to rows or indices, in whatever kind of array they come."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.operators.arguments import Array, Operand, check_indices
from hostrt.operators.kinds import is_dask_array
from hostrt.operators.transfers import as_float32
from hostrt.operators.untraced import map_parts
from hostrt.runtime import Tensor, default_device
from hostrt.vq.arguments import code_numbers, reals
from hostrt.vq.frames import for_tensors, is_wide
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.compact import check_codes
from hostrt.vq.nearest.lookup import lookup


def apply_to_rows(
    operator: str, function: Callable[[Any], Any], x: Any, width: int, tail: tuple[int, ...], dtype: DTypeLike
) -> Any:
    """Turn each row of `x` (..., width) into one of shape `tail`, keeping the kind of array that `x` is.

    `function` takes a matrix, whose device is the default one, and gives a Tensor or an array.
    """
    x = reals(operator, "x", x, width, lazy=True)
    return map_parts(f"{operator}: x", function, x, [(tail, dtype)], width=max((width, *tail)))


def encode_with(operator: str, codes: Operand, metric: str, x: Any) -> Any:
    """`assign`, for any number of leading axes."""
    return apply_to_rows(operator, partial(_nearest, codes, metric), x, codes.shape[1], (), np.int32)


def _nearest(codes: Operand, metric: str, rows: Operand) -> Any:
    device = default_device()
    is_mixed = isinstance(rows, Tensor) and not isinstance(codes, Tensor) and is_wide(codes)
    if is_mixed and (frame := for_tensors(np.asarray(codes), may_centre=metric == "l2")):
        rows, codes = frame.on_device(device, rows), frame.rounded(np.asarray(codes))
    return assign(rows if is_wide(rows) else as_float32(device, rows), codes, metric=metric)


def decode_with(operator: str, codes: Array, indices: Any) -> Any:
    """`lookup`, refusing an array of indices that these codes cannot have given."""
    if is_dask_array(indices):
        check_indices(operator, "indices", indices)
        function, outputs = partial(_decode_column, operator, codes), [(codes.shape[1:], codes.dtype)]
        return map_parts(f"{operator}: indices", function, indices[..., None], outputs, width=codes.shape[1])
    indices = code_numbers(operator, "indices", indices)
    check_codes(operator, "indices", indices, len(codes))
    if isinstance(indices, Tensor) and is_wide(codes) and for_tensors(codes, may_centre=False, is_result=True):
        codes = codes.astype(np.float32)
    return lookup(codes, indices)


def _decode_column(operator: str, codes: Array, indices: Array) -> Any:
    return decode_with(operator, codes, indices[:, 0])
