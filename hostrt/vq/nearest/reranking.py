"""Exact search among each query's own candidates."""

import importlib
import math
from functools import partial
from typing import Any

import numpy as np

from hostrt import ops
from hostrt.data.lazy import merge_axes
from hostrt.errors import ArgumentError, IndexOutOfRangeError
from hostrt.integers import spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, device_of
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.operators.kinds import is_dask_array, is_on_device
from hostrt.operators.transfers import resident
from hostrt.ops.types import format_code
from hostrt.runtime import Tensor, default_device
from hostrt.runtime.cuda import deliver
from hostrt.runtime.debug.reports import reporting
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.vq.arguments import as_matrix, integers, is_float, reals
from hostrt.vq.frames import is_wide
from hostrt.vq.matrices import look_up_rows
from hostrt.vq.nearest.methods import Sizes
from hostrt.vq.nearest.neighbours import (
    LIST_LENGTH,
    NEIGHBOUR_WORDS,
    Results,
    Source,
    capacity,
    check_fits,
    finish,
    merged,
)
from hostrt.vq.nearest.passes import dealing, operands
from hostrt.vq.nearest.search import checked_operands, checked_request, float64_search, rounded_distances, search_by
from hostrt.vq.nearest.search_methods import cut_up_candidates
from hostrt.vq.nearest.search_passes import Request

_OUT_OF_RANGE = "rerank: candidates must be -1 or numbers of the {2:,} rows, got {wide}"


def rerank(queries: Any, rows: Any, candidates: Any, k: int, *, metric: str = "l2") -> Any:
    """`search`, in which each query may only find its own `candidates`: numbers of `rows`, in any order.

    `candidates` is [..., C] where `queries` is [..., D], of any integer dtype. A -1 is padding, and a repeat counts
    once. Any other number that is not a row's raises IndexError. The results are as for `search`: the indices are
    numbers of `rows`, and ties go to the lower one.

    If all three arguments are Tensors, a graph can hold the call, and the IndexError comes at the next wait or read. Of
    `rows` that are not on a device, only the candidates are read and uploaded. Of a Dask array, only the chunks that
    hold them are computed. That happens during the call, even if `queries` is a Dask array too.

    >>> rerank(np.float32([1, 0]), np.float32([[3, 0], [1, 1], [1, 0]]), [0, 1, 1, -1], 3)
    (array([ 1.,  4., nan], dtype=float32), array([ 1,  0, -1], dtype=int32))
    """
    if all(map(is_on_device, (queries, rows, candidates))):
        return _on_device(queries, rows, candidates, k, metric)
    request, place = checked_request("rerank", k, metric), queries.device if is_cuda_tensor(queries) else None
    queries, rows, candidates = _checked(reals("rerank", "queries", queries, lazy=True), rows, candidates)
    if is_dask_array(queries):
        return _lazily(request, queries, rows, candidates)
    device = device_of("rerank", queries=queries, rows=rows, candidates=candidates)
    check_fits("rerank", device, request.k)
    if isinstance(queries, Tensor) and isinstance(rows, Tensor):
        results = _on_device(queries, rows, resident(device, _checked_on_host(candidates, rows.shape[0])), k, metric)
    else:
        with device.as_default():
            results = _on_host(request, rows, queries, candidates)
        results = tuple(map(partial(resident, device), results)) if isinstance(queries, Tensor) else results
    return tuple(deliver(results, place)) if place else results


def _rerank(queries: Tensor, rows: Tensor, candidates: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    device, (_, k, metric, _) = queries.device, checked_request("rerank", k, metric)
    queries, rows, candidates = _checked(queries, rows, candidates)
    check_fits("rerank", device, k)
    x, candidates = as_matrix(queries), as_matrix(candidates)
    (total, count), length = candidates.shape, min(k, LIST_LENGTH)
    results = Results.empty(device, total, k)
    if candidates.size:
        sizes = {"rows": total, "count": count, "base_rows": rows.shape[0], "format": format_code(candidates.dtype)}
        report = reporting(device, IndexOutOfRangeError, _OUT_OF_RANGE)
        candidates = builtin("vq_distinct_candidates")(source=ops.sort(candidates), **sizes, **report)
    if not (candidates.size and rows.shape[0]):
        results.distances[...], results.indices[...] = math.nan, -1
        return results.shaped_like(queries)
    partition = cut_up_candidates(device.info, Sizes(total, x.shape[1], count), k)
    is_final = partition.lists == 1 and k == length
    shared = {"source": Source.GIVEN.value, "candidates": candidates, "bins": count, **dealing(None, 0)}
    shared |= {"k": length, "capacity": capacity(k), "lists": partition.lists, "threads": partition.threads}
    shared |= {"is_final": is_final, "first_index": 0, "first_list_row": 0, "resuming": False, **results._asdict()}
    for band in spans(total, partition.band_rows):
        list_rows = band.stop - band.start
        lists = device.empty(1 if is_final else (partition.lists, list_rows, length, NEIGHBOUR_WORDS), np.uint32)
        vectors = operands(metric, x, band, rows, slice(0, 1))  # given candidates may lie outside the section
        device.dispatch(partition.selection, neighbours=lists, list_rows=list_rows, **vectors, **shared)
        if not is_final:
            finish(merged(lists, k), metric, band.start, *results)
    return results.shaped_like(queries)


_rerank.__name__ = "rerank"  # for errors
_on_device = operator(_rerank)


def _lazily(request: Request, queries: Any, rows: Any, candidates: Any) -> Any:
    from hostrt.operators.dask import over_chunks

    from_array = importlib.import_module("dask.array").from_array
    if is_dask_array(rows):  # a task cannot wait for other chunks, which it learns of only as it runs
        return tuple(map(from_array, _on_host(request, rows, queries, candidates)))
    rows, candidates = (each.numpy() if isinstance(each, Tensor) else each for each in (rows, candidates))
    candidates = candidates if is_dask_array(candidates) else from_array(np.array(candidates))
    chunks = queries, candidates.rechunk((*queries.chunks[:-1], -1))
    model = tuple(np.empty((0,) * (queries.ndim - 1) + (request.k,), dtype) for dtype in (np.float32, np.int32))
    return over_chunks(partial(_on_host, request, rows), chunks, queries.ndim - 1, model)


def _on_host(request: Request, rows: Any, queries: Any, candidates: Any) -> tuple[Array, Array]:
    """As many queries at a time as have candidates that fit the device."""
    shape, count, width = (*queries.shape[:-1], request.k), candidates.shape[-1], rows.shape[1]
    queries, candidates = _matrix(queries), _matrix(candidates)
    distances, indices = (np.empty((queries.shape[0], request.k), dtype) for dtype in (np.float32, np.int32))
    is_resident = isinstance(rows, Tensor) and not is_wide(queries)
    words = max(width, request.k, count * (2 if is_resident else width + 2))
    for span in spans(queries.shape[0], batch_rows(default_device().info, words)):
        own, chosen = as_array(queries[span], "rerank: queries"), _checked_on_host(candidates[span], rows.shape[0])
        if is_resident:
            distances[span], indices[span] = _uploaded(request, own, rows, chosen)
        else:
            distances[span], indices[span] = _gathered(request, own, rows, chosen)
    return distances.reshape(shape), indices.reshape(shape)


def _gathered(request: Request, queries: Array, rows: Any, candidates: Array) -> tuple[Array, Array]:
    """On a copy of just the candidates. They keep their order, which decides ties."""
    wanted = np.unique(candidates[candidates >= 0])
    found = look_up_rows(rows, wanted) if isinstance(rows, Tensor) else rows[wanted]
    found, device = as_array(found, "rerank: rows"), default_device()
    places = np.where(candidates < 0, -1, np.searchsorted(wanted, candidates)).astype(np.int32)
    if len(queries) == 1:  # whose candidates may be too many for the device
        distances, places = search_by(request, queries, found)
    elif is_wide(queries) or is_wide(found):
        exact, places = float64_search("rerank", device, found, request.k).among(queries, places, request.metric)
        distances = rounded_distances(exact, request.metric)
    else:
        distances, places = _uploaded(request, queries, resident(device, _floats(found)), places)
    return distances, np.append(wanted, np.int32(-1))[places]


def _uploaded(request: Request, queries: Array, rows: Tensor, candidates: Array) -> tuple[Array, Array]:
    x, chosen = resident(rows.device, _floats(queries)), resident(rows.device, candidates)
    distances, indices = _on_device(x, rows, chosen, request.k, request.metric)
    return distances.numpy(), indices.numpy()


def _floats(values: Array) -> Array:
    return values if is_float(values) else values.astype(np.float32)


def _matrix(value: Any) -> Any:
    if not is_dask_array(value):
        return merge_axes(value.numpy() if isinstance(value, Tensor) else value, 1)
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1]) if value.size else _matrix(value.compute())


def _checked_on_host(candidates: Any, base_rows: int) -> Array:
    """As int32, checked before any is used."""
    values = as_array(candidates, "rerank: candidates")
    for extreme in (int(values.min()), int(values.max())) if values.size else ():
        if not -1 <= extreme < base_rows:
            raise IndexOutOfRangeError(_OUT_OF_RANGE.format(None, None, base_rows, wide=extreme))
    return values.astype(np.int32)


def _checked(queries: Any, rows: Any, candidates: Any) -> tuple[Any, Any, Any]:
    queries, rows = checked_operands("rerank", queries, rows, name="rows")
    candidates = integers("rerank", "candidates", candidates)
    if any(is_dask_array(each) and math.isnan(each.size) for each in (queries, candidates)):
        raise ArgumentError(
            f"rerank: the sizes of the chunks must be known, got shapes {queries.shape} and {candidates.shape}; "
            "call .compute_chunk_sizes() first"
        )
    if candidates.ndim != queries.ndim or candidates.shape[:-1] != queries.shape[:-1]:
        raise ArgumentError(
            f"rerank: candidates must have shape ({''.join(f'{size}, ' for size in queries.shape[:-1])}C), "
            f"with a row for each query, got {tuple(candidates.shape)}"
        )
    return queries, rows, candidates
