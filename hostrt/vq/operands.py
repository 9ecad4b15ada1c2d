"""The operands of `ema_update` and its halves, which round arrays of any real dtype to the float32 of their results."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import LARGEST_FLOAT
from hostrt.operators.transfers import host_array, int32_indices
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.vq.arguments import code_numbers, is_float, is_on_device, reals, reshaped
from hostrt.vq.frames import PLAIN, blocks_of, is_wide, resolves
from hostrt.vq.mapping import SMALLEST_MAGNITUDE

F = TypeVar("F", bound=Callable[..., Any])
# By the names of their parameters.
Operands = dict[str, Any]


def named(name: str) -> Callable[[F], F]:
    """For an operator whose errors should name the public function that calls it."""

    def rename(function: F) -> F:
        function.__name__ = name
        return function

    return rename


def checked(operator: str, shape: tuple[int, ...] | None = None, /, **operands: Any) -> Operands:
    """A CUDA tensor stays as it is, and is checked once the operator has made a Tensor of it."""
    return {
        name: each
        if is_cuda_tensor(each)
        else (code_numbers if name == "indices" else reals)(operator, name, each, shape)
        for name, each in operands.items()
    }


def flattened(batch: Operands) -> Operands:
    """`latent` as a matrix, and the others, which have a value for each of its rows, as vectors."""
    *leading, width = batch["latent"].shape
    rows = math.prod(leading)
    return {name: reshaped(each, (rows, width) if name == "latent" else (rows,)) for name, each in batch.items()}


def for_kernels(operands: Operands) -> Operands:
    """With each array in a dtype that the kernels read."""
    results = dict(operands)
    for name, value in operands.items():
        if not (is_on_device(value) or is_float(value)):
            with np.errstate(over="ignore"):  # in a row that has no code
                results[name] = int32_indices(np.asarray(value)) if name == "indices" else np.asarray(value, np.float32)
    return results


def check_rounding(operator: str, operands: Operands) -> None:
    """Refuse arrays that float32 cannot resolve."""
    for name, value in operands.items():
        if name == "indices" or is_on_device(value) or not is_wide(value):
            continue
        is_matrix, indices = value.ndim > 1 and name != "weights", operands.get("indices") if name == "latent" else None
        rows = flattened({"latent": value})["latent"] if is_matrix else np.asarray(value).reshape(-1, 1)
        if indices is not None:
            indices = reshaped(host_array(indices.cpu() if is_cuda_tensor(indices) else indices), rows.shape[:1])
        largest, totals = 0.0, np.zeros((2, 2))
        for span in blocks_of(rows):
            block = np.asarray(rows[span], np.float64)
            own = np.where(np.isfinite(block).all(axis=1), 0 if indices is None else indices[span].astype(np.int64), -1)
            largest = max(largest, np.abs(block[own >= 0]).max(initial=0))
            if largest <= LARGEST_FLOAT and is_matrix:
                totals += [PLAIN.rounding(block, each, None) for each in (np.minimum(own, 0), own)]
        if largest > LARGEST_FLOAT or 0 < largest < SMALLEST_MAGNITUDE or not all(resolves(*each) for each in totals):
            raise ArgumentError(
                f"{operator}: float32 cannot resolve {name}, whose values reach {largest:.3g}, and the results are "
                "float32; subtract the rows' offset and scale them, or use vq.Codebook, which does"
            )
