"""Small steps on matrices that are on a device."""

import math

from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor


def add_scaled(base: Tensor, term: Tensor, factor: float = 1.0) -> Tensor:
    """base + factor * term."""
    result: Tensor = base.device.empty(base.shape)
    base.device.dispatch(builtin("vq_add_scaled"), base=base, term=term, result=result, count=base.size, factor=factor)
    return result


def copy_columns(source: Tensor, result: Tensor, columns: int, source_first: int = 0, result_first: int = 0) -> None:
    """Between two matrices. A vector counts as one column."""
    widths = {"source_width": math.prod(source.shape[1:]), "result_width": math.prod(result.shape[1:])}
    part = {"rows": len(source), "columns": columns, "source_first": source_first, "result_first": result_first}
    source.device.dispatch(builtin("vq_copy_columns"), source=source, result=result, **widths, **part)


def take_columns(matrix: Tensor, first: int, columns: int) -> Tensor:
    result: Tensor = matrix.device.empty((len(matrix), columns), matrix.dtype)
    copy_columns(matrix, result, columns, source_first=first)
    return result
