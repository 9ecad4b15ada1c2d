"""Exact search for the k nearest rows: checking the arguments, and streaming arrays through the device."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, device_of, integer
from hostrt.ops.batches import batch_rows, spans, stays_resident
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import host_array
from hostrt.ops.cuda import takes_cuda
from hostrt.runtime import Device, Tensor, default_device
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.arguments import (
    MAX_CODE_DIM,
    check_integers,
    check_real_dtype,
    integers,
    is_dask_array,
    is_float,
    is_host_matrix,
    reals,
    reshaped,
)
from hostrt.vq.frames import is_wide
from hostrt.vq.mapping import mapped
from hostrt.vq.nearest.compact import check_codes
from hostrt.vq.nearest.decoding import Decoder, uploaded
from hostrt.vq.nearest.float64 import Float64Search
from hostrt.vq.nearest.methods import UPLOAD_BYTES, Sizes
from hostrt.vq.nearest.scanner import check_metric
from hostrt.vq.nearest.search_methods import MAX_K, NEIGHBOUR_WORDS, PIECE_ROWS, Configuration, cut_up
from hostrt.vq.nearest.search_passes import Piece, SearchPasses, add_emptying, add_finishing, add_merging

MAX_BASE_ROWS = 2**31 - 1
# The most that one chunk of a Dask array sends on for one block of queries.
TRAVELLING_BYTES = 2**25
_RESULT_TYPES = (np.float32, np.int32)


class Request(NamedTuple):
    operator: str
    k: int
    metric: str
    method: Configuration | None = None  # one of the `configurations`, or the fastest


@takes_cuda
def search(queries: Any, base: Any, k: int, *, metric: str = "l2") -> Any:
    """(distances, indices) of each query's k nearest rows of `base`, nearest first, as float64 would find them.

    `queries` is [..., D] and `base` [rows, D], with the dtypes that `assign` takes, D up to 4,096
    and k up to 1,024. The results are float32 and int32 of shape `(*queries.shape[:-1], k)`. They are
    Tensors, arrays or lazy Dask arrays, as `queries` is. Either argument may be an array, memory map
    or `vq.open` of any size, or a Dask array.

    `metric` is as for `assign`, and ties go to the lower index. A row with NaN or inf is never found,
    and a query with one finds nothing. Places for which no row is left get index -1 and distance NaN.

    >>> search(np.float32([1, 0]), np.float32([[3, 0], [1, 1], [1, 0]]), 2)
    (array([0., 1.], dtype=float32), array([2, 1], dtype=int32))
    """
    return search_by(checked_request("search", k, metric), queries, base)


def checked_request(operator: str, k: Any, metric: Any) -> Request:
    check_metric(operator, metric)
    return Request(operator, integer(operator, "k", k, 1, MAX_K), str(metric))


def search_by(request: Request, queries: Any, base: Any, decoder: Decoder | None = None) -> Any:
    """`search`, or with a decoder that over the rows which the indices in `base` stand for."""
    if decoder is None and on_one_device((queries, base)):
        return run(_plan, (queries, base), (request,))
    queries, base = _checked(request.operator, queries, base, decoder)
    if decoder and decoder.is_wide and isinstance(queries, Tensor) and not is_dask_array(base):
        decoder = decoder.for_tensors(may_centre=request.metric == "l2")
        queries = decoder.centred(queries)
    if not is_float(queries) or (decoder.is_wide if decoder else not is_float(base)):
        return _search_in_float64(request, queries, base, decoder)
    if is_dask_array(queries) or is_dask_array(base):
        return _search_chunks(request, queries, base, decoder)
    device = device_of(request.operator, queries=queries, **{"codes" if decoder else "base": base})
    if decoder and on_one_device((queries, base)):
        return run(_plan, (queries, base, *decoder.tables(device, keeps_zeros=False)), (request,))

    shape, empty = (*queries.shape[:-1], request.k), device.empty if isinstance(queries, Tensor) else np.empty
    results: tuple[Any, Any] = empty(shape, np.float32), empty(shape, np.int32)
    for rows, neighbours in _streamed(device, request, queries, base, decoder, None):
        if isinstance(queries, Tensor):
            run(add_finishing, (neighbours, *results), (rows.start, request.metric))
        else:
            for whole, part in zip(results, run(_plan_results, [neighbours], (request.metric,)), strict=True):
                whole.reshape(-1, request.k)[rows] = part.numpy()
    return results


def float64_search(operator: str, device: Device, base: Any, k: int, decoder: Decoder | None = None) -> Float64Search:
    """Over a matrix of any dtype, or the rows that its indices stand for."""
    rows = base
    if decoder:
        rows = mapped(base, partial(decoder.rows, keeps_zeros=False), decoder.row_width, decoder.dtype)
    elif not (is_float(base) or is_wide(base)):
        rows = mapped(base, np.asarray, base.shape[1], np.float32)

    def scan(queries: Array, rounded: Any, count: int, metric: str) -> Any:
        searched = (base, decoder) if decoder and rounded is rows else (rounded, None)
        with device.as_default():
            return search_by(Request(operator, count, metric), queries, *searched)

    return Float64Search(operator, device, scan, rows, k)


def rounded_distances(distances: Array, metric: str) -> Array:
    """Those of a `Float64Search`, as the operators give them."""
    with np.errstate(over="ignore"):
        return (np.square(distances) if metric == "l2" else distances).astype(np.float32)


def _search_in_float64(request: Request, queries: Any, base: Any, decoder: Decoder | None) -> tuple[Any, Any]:
    if is_dask_array(queries):
        return _search_lazily(request, queries, base.numpy() if isinstance(base, Tensor) else base, decoder)
    operator, k, metric, _ = request
    device, shape = device_of(operator, queries=queries, base=base), queries.shape[:-1]
    rows = reshaped(queries.numpy() if isinstance(queries, Tensor) else queries, (math.prod(shape), queries.shape[-1]))
    searcher = float64_search(operator, device, base, k, decoder)
    distances, indices = (np.empty((len(rows), k), dtype) for dtype in _RESULT_TYPES)
    for span in spans(len(rows), batch_rows(device.info, 4 * max(rows.shape[1], 4 * k))):
        if is_wide(rows) or is_wide(searcher.base):
            exact, indices[span] = searcher.nearest(rows[span], metric)
            distances[span] = rounded_distances(exact, metric)
        else:
            distances[span], indices[span] = searcher.scan(rows[span].astype(np.float32), searcher.base, k, metric)
    results = distances.reshape(*shape, k), indices.reshape(*shape, k)
    return (uploaded(device, results[0]), uploaded(device, results[1])) if isinstance(queries, Tensor) else results


def _streamed(
    device: Device, request: Request, queries: Any, base: Any, decoder: Decoder | None, first_index: int | None
) -> Iterator[tuple[slice, Tensor]]:
    """Each batch of queries, with its lists. With `first_index`, the base is one chunk of a larger one."""
    sizes, k = Sizes(math.prod(queries.shape[:-1]), queries.shape[-1], base.shape[0]), request.k
    most_rows = PIECE_ROWS if isinstance(base, Tensor) else UPLOAD_BYTES // (base.shape[1] * base.dtype.itemsize)
    blocks = cut_up(device.info, sizes, k, request.method, most_rows)
    tables = decoder.tables(device, keeps_zeros=False) if decoder else []

    def holder(first: int) -> Tensor:
        return uploaded(device, base if isinstance(base, Tensor) else base[first : first + blocks.piece_rows])

    if sizes.rows > blocks.batch_rows and stays_resident(device.info, base.nbytes):
        holder = cache(holder)
    for rows in spans(sizes.rows, blocks.batch_rows):
        batch, own_rows, count = queries, rows, rows.stop - rows.start
        if not isinstance(queries, Tensor):
            batch, own_rows = reshaped(queries, (sizes.rows, sizes.code_dim))[rows], slice(0, count)
            batch = uploaded(device, batch)
        neighbours = device.empty((blocks.lists, count, k, NEIGHBOUR_WORDS), np.uint32)
        if not sizes.num_codes:
            run(add_emptying, [neighbours])
        for span in spans(sizes.num_codes, blocks.piece_rows):
            held = span if isinstance(base, Tensor) else slice(0, span.stop - span.start)
            is_only = first_index is None and sizes.num_codes <= blocks.piece_rows
            piece = Piece(held, (first_index or 0) + span.start, span.start == 0, is_only)
            options = request, sizes, most_rows, own_rows, piece
            run(_plan_piece, (batch, holder(span.start), neighbours, *tables), (options,))
        yield rows, neighbours


def _plan(plan: Builder, queries: Slot, base: Slot, *rest: Any) -> tuple[Slot, ...]:
    *tables, request = rest
    if not tables:
        _checked(request.operator, queries, base, None)
    sizes, k = Sizes(math.prod(queries.shape[:-1]), queries.shape[-1], base.shape[0]), request.k
    distances, indices = (plan.empty((*queries.shape[:-1], k), dtype) for dtype in _RESULT_TYPES)
    blocks = cut_up(plan.info, sizes, k, request.method)
    passes = SearchPasses(plan, blocks, request.metric, queries, base, tables)
    scratch = plan.empty((blocks.lists, blocks.batch_rows, k, NEIGHBOUR_WORDS), np.uint32)
    for rows in spans(sizes.rows, blocks.batch_rows):
        neighbours = scratch.view((blocks.lists, rows.stop - rows.start, k, NEIGHBOUR_WORDS))
        if not sizes.num_codes:
            add_emptying(plan, neighbours)
        for span in spans(sizes.num_codes, blocks.piece_rows):
            passes.add(rows, Piece(span, span.start, span.start == 0, sizes.num_codes <= blocks.piece_rows), neighbours)
        add_finishing(plan, neighbours, distances, indices, rows.start, request.metric)
    return distances, indices


def _plan_piece(plan: Builder, queries: Slot, base: Slot, neighbours: Slot, *rest: Any) -> None:
    """One batch and one piece of a search that the host streams."""
    *tables, (request, sizes, most_rows, rows, piece) = rest
    blocks = cut_up(plan.info, sizes, request.k, request.method, most_rows)
    SearchPasses(plan, blocks, request.metric, queries, base, tables).add(rows, piece, neighbours)


def _plan_results(plan: Builder, neighbours: Slot, metric: str) -> tuple[Slot, Slot]:
    distances, indices = (plan.empty(neighbours.shape[1:3], dtype) for dtype in _RESULT_TYPES)
    add_finishing(plan, neighbours, distances, indices, 0, metric)
    return distances, indices


def _search_chunks(request: Request, queries: Any, base: Any, decoder: Decoder | None) -> tuple[Any, Any]:
    """Workers send lists on, whose distances are precise enough to merge. Only the last step rounds them."""
    from hostrt.vq.distributed import reduce_pairs

    tail, shape = (2, request.k), (math.prod(queries.shape[:-1]), queries.shape[-1])
    functions = partial(_search_chunk, request, decoder), _merge_chunks, partial(_finish_chunks, request.metric)
    most_rows = max(TRAVELLING_BYTES // (4 * max(NEIGHBOUR_WORDS * request.k, shape[1])), 1)
    if not is_dask_array(queries):
        rows = reshaped(host_array(queries) if isinstance(queries, Tensor) else queries, shape)
        distances, indices = (np.empty((*queries.shape[:-1], request.k), dtype) for dtype in _RESULT_TYPES)
        # One graph for all the queries would hold each chunk of the base in memory until its last use.
        for span in spans(shape[0], most_rows):
            both = reduce_pairs(np.asarray(rows[span]), base, functions, tail).compute()
            distances.reshape(-1, request.k)[span] = both[:, 0].view(np.float32)
            indices.reshape(-1, request.k)[span] = both[:, 1]
        if isinstance(queries, Tensor):
            return uploaded(queries.device, distances), uploaded(queries.device, indices)
        return distances, indices
    if not (is_dask_array(base) and shape[0]):
        if not is_host_matrix(base):  # a Tensor, or a Dask array that no query needs
            base = host_array(base if isinstance(base, Tensor) else base[:0])
        return _search_lazily(request, queries, base, decoder)
    rows = queries.reshape(shape)
    rows = rows.rechunk({0: most_rows}) if max(rows.chunks[0]) > most_rows else rows
    return _from_pairs(reduce_pairs(rows, base, functions, tail).reshape(*queries.shape[:-1], *tail))


def _search_lazily(request: Request, queries: Any, base: Any, decoder: Decoder | None) -> tuple[Any, Any]:
    """Each chunk of the queries searches the whole base."""
    from hostrt.vq.distributed import map_chunks

    on_chunk = partial(_search_as_pairs, request, base=base, decoder=decoder)
    return _from_pairs(map_chunks(on_chunk, queries, (2, request.k), np.int32))


def _from_pairs(both: Any) -> tuple[Any, Any]:
    return both[..., 0, :].map_blocks(np.ndarray.view, np.float32, dtype=np.float32), both[..., 1, :]


def _search_as_pairs(request: Request, queries: Array, base: Any, decoder: Decoder | None) -> Array:
    return _as_pairs(*search_by(request, queries, base, decoder))


def _search_chunk(request: Request, decoder: Decoder | None, queries: Array, chunk: Array, first_index: int) -> Array:
    queries, chunk = _checked(request.operator, queries, chunk, decoder)
    lists = np.empty((len(queries), request.k, NEIGHBOUR_WORDS), np.uint32)
    for rows, neighbours in _streamed(default_device(), request, queries, chunk, decoder, first_index):
        lists[rows] = run(add_merging, [neighbours]).numpy()[0]
    return lists


def _merge_chunks(lists: list[Array]) -> Array:
    device, merged = default_device(), np.empty_like(lists[0])
    for span in spans(len(merged), batch_rows(device.info, len(lists) * math.prod(merged.shape[1:]))):
        merged[span] = run(add_merging, [uploaded(device, np.stack([each[span] for each in lists]))]).numpy()[0]
    return merged


def _finish_chunks(metric: str, lists: Array) -> Array:
    results = run(_plan_results, [uploaded(default_device(), lists[None])], (metric,))
    return _as_pairs(*(each.numpy() for each in results))


def _as_pairs(distances: Array, indices: Array) -> Array:
    return np.stack([distances.view(np.int32), indices], axis=-2)


def _checked(operator: str, queries: Any, base: Any, decoder: Decoder | None) -> tuple[Any, Any]:
    name = "codes" if decoder else "base"
    if is_dask_array(queries):
        check_real_dtype(operator, "queries", queries.dtype)
    else:
        queries = reals(operator, "queries", queries)
    if not is_dask_array(base):
        base = (integers if decoder else reals)(operator, name, base)
    elif decoder:
        check_integers(operator, name, base)
    else:
        check_real_dtype(operator, name, base.dtype)
    if is_dask_array(base) and any(map(math.isnan, (*queries.shape, *base.shape))):
        raise ArgumentError(
            f"{operator}: the sizes of the chunks must be known, got shapes {queries.shape} and {base.shape}; "
            "call .compute_chunk_sizes() first"
        )
    if decoder and (base.ndim != 2 or base.shape[1] != decoder.parts):
        raise ArgumentError(f"{operator}: codes must have shape (rows, {decoder.parts}), got {base.shape}")
    width = decoder.row_width if decoder else base.shape[-1] if base.ndim == 2 else 0
    if not 1 <= width <= MAX_CODE_DIM or base.shape[0] > MAX_BASE_ROWS:
        raise ArgumentError(
            f"{operator}: {name} must have shape (rows, D), with at most {MAX_BASE_ROWS:,} rows "
            f"and D from 1 to {MAX_CODE_DIM:,}, got {base.shape}"
        )
    if queries.shape[-1:] != (width,):
        raise ArgumentError(
            f"{operator}: queries must have shape (..., {width}), as the rows to search do, got {queries.shape}"
        )
    if decoder:
        check_codes(operator, name, base, decoder.num_codes)
    return queries, base
