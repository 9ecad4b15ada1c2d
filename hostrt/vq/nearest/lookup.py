"""Turning indices back into codes."""

from functools import partial
from typing import Any

import numpy as np

from hostrt.ops.arguments import device_of
from hostrt.ops.batches import map_rows
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import resident
from hostrt.ops.cuda import takes_cuda
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.arguments import check_codebook_shape, code_numbers, is_float, reals, reshaped
from hostrt.vq.frames import is_wide
from hostrt.vq.matrices import add_lookup, look_up_rows


@takes_cuda
def lookup(codebook: Any, indices: Any) -> Any:
    """`codebook[indices]`, of shape `(*indices.shape, D)`, in the codebook's dtype or the float that holds it.

    An index out of range, such as the -1 that `assign` gives a row with NaN, gets a row of zeros.
    """
    if on_one_device((codebook, indices)):
        return run(_plan, (codebook, indices))
    codebook, indices = _checked(codebook, indices)
    device = device_of("lookup", codebook=codebook, indices=indices)
    if not is_float(codebook):  # its words are copied as they are
        dtype = np.dtype(np.float64 if is_wide(codebook) else np.float32)
        words = np.ascontiguousarray(codebook, dtype).view(np.float32)
        rows, shape = _look_up(device, words, indices), (*indices.shape, codebook.shape[1])
        return rows.view(shape, dtype) if isinstance(rows, Tensor) else rows.view(dtype)
    return _look_up(device, codebook, indices)


def _look_up(device: Device, codebook: Any, indices: Any) -> Any:
    codes = resident(device, codebook)
    if isinstance(codebook, Tensor):
        return look_up_rows(codes, indices)
    rows = map_rows(
        device, partial(look_up_rows, codes), reshaped(indices, (indices.size,)), codes.shape[1:], codes.dtype
    )
    return reshaped(rows, (*indices.shape, codes.shape[1]))


def _checked(codebook: Any, indices: Any) -> tuple[Any, Any]:
    codebook, indices = reals("lookup", "codebook", codebook), code_numbers("lookup", "indices", indices)
    check_codebook_shape("lookup", "codebook", codebook.shape)
    return codebook, indices


def _plan(plan: Builder, codebook: Slot, indices: Slot) -> Slot:
    return add_lookup(plan, *_checked(codebook, indices))
