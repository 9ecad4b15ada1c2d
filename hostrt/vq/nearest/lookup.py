"""Turning indices back into codes."""

from functools import partial
from typing import Any

from hostrt.ops.arguments import device_of
from hostrt.ops.batches import map_rows
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import resident
from hostrt.ops.cuda import takes_cuda
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.data.arguments import check_codebook_shape, code_numbers, floats, reshaped
from hostrt.vq.data.matrices import add_lookup, look_up_rows


@takes_cuda
def lookup(codebook: Any, indices: Any) -> Any:
    """`codebook[indices]`, in the codebook's dtype and of shape `(*indices.shape, D)`.

    An index out of range, such as the -1 that `assign` gives a row with NaN, gets a row of zeros.
    """
    if on_one_device((codebook, indices)):
        return run(_plan, (codebook, indices))
    codebook, indices = _checked(codebook, indices)
    device = device_of("lookup", codebook=codebook, indices=indices)
    codes = resident(device, codebook)
    if isinstance(codebook, Tensor):
        return look_up_rows(codes, indices)
    rows = map_rows(
        device, partial(look_up_rows, codes), reshaped(indices, (indices.size,)), codes.shape[1:], codes.dtype
    )
    return reshaped(rows, (*indices.shape, codes.shape[1]))


def _checked(codebook: Any, indices: Any) -> tuple[Any, Any]:
    codebook, indices = floats("lookup", "codebook", codebook), code_numbers("lookup", "indices", indices)
    check_codebook_shape("lookup", "codebook", codebook.shape)
    return codebook, indices


def _plan(plan: Builder, codebook: Slot, indices: Slot) -> Slot:
    return add_lookup(plan, *_checked(codebook, indices))
