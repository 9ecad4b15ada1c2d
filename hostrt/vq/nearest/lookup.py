"""Turning indices back into codes."""

from typing import Any

import numpy as np

from hostrt.operators import operator
from hostrt.operators.kinds import is_on_device
from hostrt.operators.transfers import int32_indices
from hostrt.runtime import Tensor
from hostrt.vq.arguments import check_codebook_shape, code_numbers, is_float, reals
from hostrt.vq.frames import is_wide
from hostrt.vq.matrices import look_up_rows


def lookup(codebook: Any, indices: Any) -> Any:
    """`codebook[indices]`, of shape `(*indices.shape, D)`, in the codebook's dtype or the float that holds it.

    An index out of range, such as the -1 that `assign` gives a row with NaN, gets a row of zeros.
    """
    if type(codebook) is Tensor and type(indices) is Tensor:
        return _on_device(codebook, indices)
    dtype = None
    if not is_on_device(codebook):
        codebook = reals("lookup", "codebook", codebook)
        check_codebook_shape("lookup", "codebook", codebook.shape)
        if not is_float(codebook):
            dtype = "float64" if is_wide(codebook) else "float32"
            codebook = np.ascontiguousarray(codebook, dtype).view(np.float32)
    if not is_on_device(indices):
        indices = int32_indices(np.asarray(code_numbers("lookup", "indices", indices)))
    return (_on_device if is_on_device(codebook) or is_on_device(indices) else _streamed)(codebook, indices, dtype)


def _lookup(codebook: Tensor, indices: Tensor, dtype: str | None = None) -> Tensor:
    """With `dtype`, the codebook holds the words of one that was checked, which are copied as they are."""
    indices = code_numbers("lookup", "indices", indices)
    if dtype is None:
        check_codebook_shape("lookup", "codebook", reals("lookup", "codebook", codebook).shape)
        return look_up_rows(codebook, indices)
    code_dim = 4 * codebook.shape[1] // np.dtype(dtype).itemsize
    return look_up_rows(codebook, indices).view((*indices.shape, code_dim), dtype)


_lookup.__name__ = "lookup"  # for errors
_on_device, _streamed = operator(_lookup), operator(rows="indices", row_ndim=0)(_lookup)
