"""Exact nearest-code assignment: checking the arguments, and streaming arrays through the device."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, device_of
from hostrt.ops.batches import batch_rows, spans, stays_resident
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import host_array, resident
from hostrt.ops.cuda import takes_cuda
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.arguments import check_codebook_shape, check_real_dtype, is_dask_array, is_float, reals, reshaped
from hostrt.vq.frames import exactly_float32
from hostrt.vq.matrices import distinct
from hostrt.vq.nearest.methods import BLOCK_ROWS, UPLOAD_BYTES, Configuration, Sizes, cut_up, fastest
from hostrt.vq.nearest.passes import Passes
from hostrt.vq.nearest.scanner import check_metric
from hostrt.vq.nearest.search import float64_search, rounded_distances


@takes_cuda
def assign(x: Any, codebook: Any, *, metric: str = "l2", return_distances: bool = False) -> Any:
    """The index of the nearest code for each row, as float64 brute force would pick it.

    `x` is [..., D] and `codebook` [codes, D], with D up to 4,096 and up to 2**20 codes. An array may have
    any real dtype, and a Tensor is float32, float16 or bfloat16. Gives int32 indices of shape `x.shape[:-1]`,
    or with `return_distances` (indices, float32 distances). They are Tensors if `x` is one. An array, memory
    map or `vq.open` of any size streams through the device. A Dask array gives lazy Dask arrays.

    `metric` is "l2" (squared distance), "cosine" (1 - cos, where a zero vector has cos 0) or "dot"
    (-x.c). Ties go to the lowest index. A code with NaN or inf is never picked, and a row with one
    gets index -1 and distance NaN.

    >>> assign(np.float32([[0.9, 0.1], [0.2, 0.7]]), np.float32([[0, 1], [1, 0]]))
    array([1, 0], dtype=int32)
    """
    if not on_one_device((x, codebook)) and is_dask_array(x):
        return _assign_lazily(x, host_array(reals("assign", "codebook", codebook)), metric, return_distances)
    return assign_by(None, x, codebook, metric, bool(return_distances))


def assign_by(method: Configuration | None, x: Any, codebook: Any, metric: str, with_distances: bool) -> Any:
    """`assign` by one of the `configurations`, or by the fastest."""
    if on_one_device((x, codebook)):
        return run(add_assignment, (x, codebook), (method, metric, with_distances))
    x, codebook = reals("assign", "x", x), reals("assign", "codebook", codebook)
    device, sizes = device_of("assign", x=x, codebook=codebook), _check(x, codebook, metric)
    if not is_float(codebook):
        codebook = exactly_float32(np.asarray(codebook))
    if not (is_float(x) and is_float(codebook)):
        return _assign_in_float64(device, x, host_array(codebook), metric, with_distances)
    max_rows = BLOCK_ROWS if isinstance(x, Tensor) else UPLOAD_BYTES // (sizes.code_dim * x.dtype.itemsize)
    method = method or fastest(device.info, sizes, (metric, x.dtype.itemsize))
    blocks = cut_up(device.info, sizes, method, max_rows)
    empty, dtypes = device.empty if isinstance(x, Tensor) else np.empty, (np.int32, np.float32)[: 1 + with_distances]
    results: list[Any] = [empty(x.shape[:-1], dtype) for dtype in dtypes]

    def piece(first: int) -> Tensor:
        if isinstance(codebook, Tensor):
            return codebook
        return resident(device, codebook[first : first + blocks.piece_codes])

    if stays_resident(device.info, codebook.nbytes):
        piece = cache(piece)
    standing = device.empty(blocks.standing_words, np.uint32)
    for rows in spans(sizes.rows, blocks.block_rows):
        count = rows.stop - rows.start
        block, own_rows, parts = x, rows, results
        if not isinstance(x, Tensor):
            block, own_rows = device.tensor(reshaped(x, (sizes.rows, sizes.code_dim))[rows]), slice(0, count)
            parts = [device.empty(count, dtype) for dtype in dtypes]
        for codes in spans(sizes.num_codes, blocks.piece_codes):
            own_codes = codes if isinstance(codebook, Tensor) else slice(0, codes.stop - codes.start)
            windows = own_rows, own_codes, codes.start
            run(_plan_part, (block, piece(codes.start), standing, *parts), ((sizes, method, max_rows), metric, windows))
        for whole, part in zip(results, parts, strict=True):
            if whole is not part:
                whole.reshape(-1)[rows] = part.numpy()
    return tuple(results) if with_distances else results[0]


def add_assignment(
    plan: Builder, x: Slot, codebook: Slot, method: Configuration | None, metric: str, with_distances: bool
) -> Any:
    sizes = _check(reals("assign", "x", x), reals("assign", "codebook", codebook), metric)
    results = [plan.empty(x.shape[:-1], dtype) for dtype in (np.int32, np.float32)[: 1 + with_distances]]
    blocks = cut_up(plan.info, sizes, method or fastest(plan.info, sizes, (metric, x.dtype.itemsize)))
    passes = Passes(plan, blocks, metric, x, codebook, plan.empty(blocks.standing_words, np.uint32), *results)
    for rows in spans(sizes.rows, blocks.block_rows):
        for codes in spans(sizes.num_codes, blocks.piece_codes):
            passes.add(rows, codes, codes.start)
    return tuple(results) if with_distances else results[0]


def nearest_codes(device: Device, rows: Array, codes: Array, metric: str, with_distances: bool) -> tuple[Array, Array]:
    """As `Float64Search.nearest`, for the one nearest code."""
    kept = distinct(codes)  # copies would tie for every row
    distances, found = float64_search("assign", device, codes[kept], 1).nearest(rows, metric, with_distances)
    return distances[:, 0], np.where(found[:, 0] < 0, -1, kept[found[:, 0]]).astype(np.int32)


def _assign_in_float64(device: Device, x: Any, codes: Array, metric: str, with_distances: bool) -> Any:
    rows = reshaped(x.numpy() if isinstance(x, Tensor) else x, (math.prod(x.shape[:-1]), x.shape[-1]))
    indices, distances = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    for span in spans(len(rows), batch_rows(device.info, 4 * rows.shape[1])):
        if is_float(block := exactly_float32(rows[span]) if is_float(codes) else rows[span]) and is_float(codes):
            found = assign_by(None, resident(device, block), codes, metric, with_distances)
            indices[span], distances[span] = found if with_distances else (found, 0)
        else:
            exact, indices[span] = nearest_codes(device, block, codes, metric, with_distances)
            distances[span] = rounded_distances(exact, metric)
    results: list[Any] = [each.reshape(x.shape[:-1]) for each in (indices, distances)[: 1 + with_distances]]
    results = [resident(device, each) if isinstance(x, Tensor) else each for each in results]
    return tuple(results) if with_distances else results[0]


def _plan_part(plan: Builder, *arguments: Any) -> None:
    """One block and one piece of an assignment that the host streams."""
    *slots, whole, metric, windows = arguments
    Passes(plan, cut_up(plan.info, *whole), metric, *slots).add(*windows)


def _assign_lazily(x: Any, codebook: Array, metric: str, with_distances: bool) -> Any:
    from hostrt.vq.distributed import map_chunks

    check_real_dtype("assign", "x", x.dtype)
    _check(x, codebook, metric)
    if not with_distances:
        return map_chunks(partial(assign, codebook=codebook, metric=metric), x, (), np.int32)
    both = map_chunks(partial(_assign_as_pairs, codebook=codebook, metric=metric), x, (2,), np.int32)
    return both[..., 0], both[..., 1].map_blocks(np.ndarray.view, np.float32, dtype=np.float32)


def _assign_as_pairs(rows: Array, codebook: Array, metric: str) -> Array:
    indices, distances = assign(rows, codebook, metric=metric, return_distances=True)
    return np.stack([indices, distances.view(np.int32)], axis=-1)


def _check(x: Any, codebook: Any, metric: Any) -> Sizes:
    check_metric("assign", metric)
    num_codes, code_dim = check_codebook_shape("assign", "codebook", codebook.shape)
    if x.ndim < 2 or x.shape[-1] != code_dim:
        raise ArgumentError(
            f"assign: x must have shape (..., rows, {code_dim}), as the codebook has shape {codebook.shape}, "
            f"got {x.shape}"
        )
    return Sizes(math.prod(x.shape[:-1]), code_dim, num_codes)
