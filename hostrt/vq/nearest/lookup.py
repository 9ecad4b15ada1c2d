"""Turning indices back into codes."""

from functools import partial
from typing import Any

from hostrt.ops.arguments import Operand, device_of
from hostrt.ops.batches import map_rows
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import narrowed, resident
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import short_name
from hostrt.vq.data.arguments import check_codebook_shape, code_numbers, floats, reshaped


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


def look_up_rows(matrix: Tensor, indices: Operand) -> Tensor:
    """The rows of a matrix of any height."""
    rows: Tensor = run(_add_lookup, (matrix, resident(matrix.device, indices)))
    return rows


def _checked(codebook: Any, indices: Any) -> tuple[Any, Any]:
    codebook, indices = floats("lookup", "codebook", codebook), code_numbers("lookup", "indices", indices)
    check_codebook_shape("lookup", "codebook", codebook.shape)
    return codebook, indices


def _plan(plan: Builder, codebook: Slot, indices: Slot) -> Slot:
    return _add_lookup(plan, *_checked(codebook, indices))


def _add_lookup(plan: Builder, matrix: Slot, indices: Slot) -> Slot:
    kernel, (num_codes, code_dim) = builtin("vq_lookup", short_name(matrix.dtype)), matrix.shape
    result = plan.empty((*indices.shape, code_dim), matrix.dtype)
    sizes = {"rows": indices.size, "code_dim": code_dim, "num_codes": num_codes}
    plan.dispatch(kernel, codebook=matrix, indices=narrowed(plan, indices), result=result, **sizes)
    return result
