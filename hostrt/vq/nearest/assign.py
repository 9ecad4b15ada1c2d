"""Exact nearest-code assignment: checking the arguments, and streaming arrays through the device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Operand, device_of, float_type
from hostrt.runtime import Device, Tensor
from hostrt.vq.data.arguments import Array, check_codebook_shape, floats, is_dask_array
from hostrt.vq.data.batches import host_array
from hostrt.vq.nearest.methods import BLOCK_ROWS, make_plan
from hostrt.vq.nearest.passes import METRICS, Passes, Window

# An array's rows go to the device this much at a time.
UPLOAD_BYTES = 2**26
# An array's codes stay there between blocks of rows, if they fit in this part of its memory.
RESIDENT_SHARE = 1 / 8


def assign(x: Any, codebook: Any, *, metric: str = "l2", return_distances: bool = False) -> Any:
    """The index of the nearest code for each row, as float64 brute force would pick it.

    `x` is [..., D] and `codebook` [codes, D], each float32, float16 or bfloat16, with D up to 4,096
    and up to 2**20 codes. Gives int32 indices of shape `x.shape[:-1]`, or with `return_distances`
    (indices, float32 distances). They are Tensors if `x` is one. An array or memory map of any size
    streams through the device. A Dask array gives lazy Dask arrays.

    `metric` is "l2" (squared distance), "cosine" (1 - cos, where a zero vector has cos 0) or "dot"
    (-x.c). Ties go to the lowest index. A code with NaN or inf is never picked, and a row with one
    gets index -1 and distance NaN.

    >>> assign(np.float32([[0.9, 0.1], [0.2, 0.7]]), np.float32([[0, 1], [1, 0]]))
    array([1, 0], dtype=int32)
    """
    if is_dask_array(x):
        from hostrt.vq.data.distributed import assign_chunks

        codebook = host_array(floats("assign", "codebook", codebook))
        float_type("assign", "x", x)
        _check(x, codebook, metric)
        return assign_chunks(x, codebook, metric, return_distances)
    indices, distances = assign_by(None, x, codebook, metric, return_distances)
    return (indices, distances) if return_distances else indices


def assign_by(method: str | None, x: Any, codebook: Any, metric: str, with_distances: bool) -> tuple[Any, Any]:
    """`assign` by a chosen method, as `make_plan` names them. Distances are None unless asked for."""
    x, codebook = floats("assign", "x", x), floats("assign", "codebook", codebook)
    _check(x, codebook, metric)
    device, shape = device_of("assign", x=x, codebook=codebook), x.shape[:-1]
    empty: Any = device.empty if isinstance(x, Tensor) else np.empty
    indices, distances = empty(shape, np.int32), empty(shape, np.float32) if with_distances else None
    rows, (num_codes, code_dim) = math.prod(shape), codebook.shape
    if rows == 0:
        return indices, distances

    most_rows = BLOCK_ROWS if isinstance(x, Tensor) else min(UPLOAD_BYTES // (code_dim * x.dtype.itemsize), BLOCK_ROWS)
    plan = make_plan(device.info, rows, code_dim, num_codes, method, most_rows)
    passes, pieces = Passes(device, plan, code_dim, num_codes, metric), _Pieces(device, codebook, plan.piece_codes)
    for first in range(0, rows, plan.block_rows):
        count = min(plan.block_rows, rows - first)
        if isinstance(x, Tensor):
            for first_index, piece in pieces:
                passes.run(Window(x, first, count), piece, first_index, indices, distances)
            continue
        block = Window(device.tensor(_take_rows(x, first, count)), 0, count)
        results = device.empty(count, np.int32), device.empty(count) if with_distances else None
        for first_index, piece in pieces:
            passes.run(block, piece, first_index, *results)
        for whole, part in zip((indices, distances), results, strict=True):
            if whole is not None and part is not None:
                whole.reshape(-1)[first : first + count] = part.numpy()
    return indices, distances


class _Pieces:
    """A codebook's pieces on the device, each with the index of its first code."""

    def __init__(self, device: Device, codebook: Operand, piece_codes: int) -> None:
        self._device, self._codebook, self._piece_codes = device, codebook, piece_codes
        self._resident: dict[int, Tensor] = {}
        self._fits = codebook.nbytes <= RESIDENT_SHARE * device.info.memory_bytes

    def __iter__(self) -> Iterator[tuple[int, Window]]:
        codebook = self._codebook
        for first in range(0, len(codebook), self._piece_codes):
            count = min(self._piece_codes, len(codebook) - first)
            if isinstance(codebook, Tensor):
                yield first, Window(codebook, first, count)
                continue
            piece = self._resident.get(first) or self._device.tensor(codebook[first : first + count])
            if self._fits:
                self._resident[first] = piece
            yield first, Window(piece, 0, count)


def _take_rows(x: Array, first: int, count: int) -> Array:
    """Some rows of `x`, copying no others whatever its strides."""
    if x.ndim == 2 or x.flags.c_contiguous:
        return x.reshape(-1, x.shape[-1])[first : first + count]
    return x[np.unravel_index(np.arange(first, first + count), x.shape[:-1])]


def _check(x: Operand, codebook: Operand, metric: Any) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ArgumentError(f"assign: metric must be 'l2', 'cosine' or 'dot', got {metric!r}")
    _, code_dim = check_codebook_shape("assign", "codebook", codebook.shape)
    if x.ndim < 2 or x.shape[-1] != code_dim:
        raise ArgumentError(
            f"assign: x must have shape (..., rows, {code_dim}), as the codebook has shape {codebook.shape}, "
            f"got {x.shape}"
        )
