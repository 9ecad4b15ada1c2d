"""Turning indices back into codes."""

from typing import Any

from hostrt.ops.arguments import Operand, device_of, int32_indices
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CONTIGUOUS, SHORT_NAMES
from hostrt.vq.data.arguments import check_codebook_shape, code_numbers, floats, reshaped
from hostrt.vq.data.batches import map_rows


def lookup(codebook: Any, indices: Any) -> Any:
    """`codebook[indices]`, in the codebook's dtype and of shape `(*indices.shape, D)`.

    An index out of range, such as the -1 that `assign` gives a row with NaN, gets a row of zeros.
    """
    codebook, indices = floats("lookup", "codebook", codebook), code_numbers("lookup", "indices", indices)
    _, code_dim = check_codebook_shape("lookup", "codebook", codebook.shape)
    device = device_of("lookup", codebook=codebook, indices=indices)
    codes = codebook if isinstance(codebook, Tensor) else device.tensor(codebook)
    if isinstance(codebook, Tensor):
        return look_up_rows(codes, indices)
    flat = reshaped(indices, (indices.size,))
    rows = map_rows(device, lambda piece: look_up_rows(codes, piece), flat, (code_dim,), codes.dtype)
    return reshaped(rows, (*indices.shape, code_dim))


def look_up_rows(matrix: Tensor, indices: Operand) -> Tensor:
    """The rows of a matrix of any height."""
    device, (num_codes, code_dim) = matrix.device, matrix.shape
    result = device.empty((*indices.shape, code_dim), matrix.dtype)
    device.dispatch(
        builtin("vq_lookup", SHORT_NAMES[matrix.dtype]),
        codebook=matrix,
        indices=int32_indices(device, indices, CONTIGUOUS),
        result=result,
        rows=indices.size,
        code_dim=code_dim,
        num_codes=num_codes,
    )
    return result
