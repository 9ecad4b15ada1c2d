"""Small steps on matrices of rows."""

import math
from typing import Any

import numpy as np

from hostrt.integers import ceil_div
from hostrt.operators import operator
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.conversions import narrowed
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import resident
from hostrt.runtime import Tensor
from hostrt.runtime.plan import runtime_kernel
from hostrt.runtime.spec import short_name

MAX_THREADS_PER_ROW = 64


def add_scaled(base: Tensor, term: Tensor, factor: float = 1.0) -> Tensor:
    """base + factor * term."""
    result: Tensor = builtin("vq_add_scaled")(base=base.view(base.size), term=term.view(term.size), factor=factor)
    return result.view(base.shape)


def copy_columns(source: Tensor, result: Tensor, columns: int, source_first: int = 0, result_first: int = 0) -> None:
    """Between two matrices. A vector counts as one column."""
    source, result = (each.view((each.shape[0], math.prod(each.shape[1:]))) for each in (source, result))
    part = {"columns": columns, "source_first": source_first, "result_first": result_first}
    builtin("vq_copy_columns")(source=source, result=result, **part)


def filled(tensor: Tensor, word: int) -> Tensor:
    runtime_kernel("fill_words")(result=tensor.view(tensor.size, np.uint32), count=tensor.size, value=word)
    return tensor


def look_up_rows(matrix: Tensor, indices: Operand) -> Tensor:
    """The rows of a matrix of any height."""
    flat = narrowed(resident(matrix.device, indices)).view(indices.size)
    rows: Tensor = builtin("vq_lookup", short_name(matrix.dtype))(codebook=matrix, indices=flat)
    return rows.view((*indices.shape, matrix.shape[1]))


@operator(rows="matrix")
def unit_rows(matrix: Tensor) -> Any:
    """Each row of a float32 matrix at length 1, unless it is all zeros."""
    return builtin("vq_unit_rows")(source=matrix, lanes=threads_per_row(matrix.shape[1]))


def distinct(rows: Array) -> Array:
    """The position of each row that is the first of its value, in order."""
    if not rows.shape[0]:
        return np.empty(0, np.intp)
    whole_rows = np.ascontiguousarray(rows + np.float32(0)).view(f"V{rows[0].nbytes}")  # adding 0 drops the sign of -0
    return np.sort(np.unique(whole_rows, return_index=True)[1])


def threads_per_row(code_dim: int) -> int:
    """For a kernel whose threads each take four columns at a time."""
    return min(MAX_THREADS_PER_ROW, 1 << (ceil_div(code_dim, 4) - 1).bit_length())
