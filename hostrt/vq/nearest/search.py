"""Exact search for the k nearest rows."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, device_of, integer
from hostrt.operators.batches import batch_rows
from hostrt.operators.kinds import is_dask_array, is_on_device
from hostrt.operators.transfers import resident
from hostrt.operators.untraced import Output, map_parts
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.arguments import MAX_CODE_DIM, as_matrix, checked_metric, integers, is_float, real_rows, reals
from hostrt.vq.frames import is_wide
from hostrt.vq.matrices import mapped
from hostrt.vq.nearest.decoding import Decoder
from hostrt.vq.nearest.float64 import Float64Search
from hostrt.vq.nearest.neighbours import LIST_LENGTH, NEIGHBOUR_WORDS, Results, check_fits, finish, merged
from hostrt.vq.nearest.passes import METRICS
from hostrt.vq.nearest.search_passes import Request, nearest_lists

MAX_K = MAX_BASE_ROWS = 2**31 - 1
# The most that one chunk of a Dask array sends on for one batch of queries.
TRAVELLING_BYTES = 2**25
_RESULT_TYPES = (np.float32, np.int32)


def search(queries: Any, base: Any, k: int, *, metric: str = "l2") -> Any:
    """(distances, indices) of each query's k nearest rows of `base`, nearest first, as float64 would find them.

    `queries` is [..., D], or [D] for one, and `base` is [rows, D], with D from 1 to 4,096 and 0 to 2**31 - 1 rows. They
    have the dtypes that `assign` takes, and may differ. Either may be a Tensor, an array or memory map with any
    strides, `vq.open`'s rows or a Dask array. The results are float32 and int32 of shape `(*queries.shape[:-1], k)`.
    They are Tensors, arrays or lazy Dask arrays, as `queries` is.

    `metric`, and the errors of the distances, are as for `assign`. The order can differ from float64's only between
    rows whose distances agree to about 1e-9. Ties go to the lower index, and `k=1` gives the index that `assign` does.

    A row with NaN or inf is never found, and a query with one finds nothing. Places for which no row is left get index
    -1 and distance NaN, so k may exceed the number of rows. A k past 1,024 is much slower.

    >>> search(np.float32([1, 0]), np.float32([[3, 0], [1, 1], [1, 0]]), 2)
    (array([0., 1.], dtype=float32), array([2, 1], dtype=int32))
    """
    if type(queries) is Tensor and type(base) is Tensor and type(k) is int:
        return _on_device(queries, base, "search", k, metric, None)
    return search_by(checked_request("search", k, metric), queries, base)


def checked_request(operator: str, k: Any, metric: Any) -> Request:
    return Request(operator, metric=checked_metric(operator, metric, METRICS), k=integer(operator, "k", k, 1, MAX_K))


def search_by(request: Request, queries: Any, base: Any, decoder: Decoder | None = None) -> Any:
    """`search`, or with a decoder that over the rows which the indices in `base` stand for."""
    name, k, metric, method = request
    if decoder is None and is_on_device(queries) and is_on_device(base):
        return _on_device(queries, base, name, k, metric, method)
    queries, base = checked_operands(name, queries, base, decoder)
    if k > LIST_LENGTH and not is_dask_array(base) and not is_dask_array(queries):
        check_fits(name, device_of(name, queries=queries, base=base), k)
    if decoder and isinstance(queries, Tensor) and not is_dask_array(base):
        decoder = decoder.for_tensors(may_centre=metric == "l2")
        queries = decoder.centred(queries)
        if isinstance(base, Tensor) and not decoder.is_wide:
            device = device_of(name, queries=queries, codes=base)
            return _on_device(queries, base, name, k, metric, method, decoder.tables(device, keeps_zeros=False))
    is_exact = (is_on_device(queries) or is_float(queries)) and (not decoder.is_wide if decoder else is_float(base))
    outputs, width = [((k,), dtype) for dtype in _RESULT_TYPES], max(queries.shape[-1], NEIGHBOUR_WORDS * k)
    route = partial(steered, name, "queries", rows=queries, base=base, outputs=outputs)
    if not is_exact:
        width = 4 * max(queries.shape[-1], 4 * k)
        return route(partial(_search_in_float64, request, decoder), width=width, on_host=True)
    if not is_dask_array(base):
        return route(partial(_search_part, request, decoder), width=width)
    most_rows = max(TRAVELLING_BYTES // (4 * width), 1)
    if is_dask_array(queries) and queries.size:
        rows = queries.reshape(-1, queries.shape[-1])
        rows = rows.rechunk({0: most_rows}) if max(rows.chunks[0]) > most_rows else rows
        both = _over_chunks(request, decoder, base, rows).reshape(*queries.shape[:-1], 2, k)
        return both[..., 0, :].map_blocks(np.ndarray.view, np.float32, dtype=np.float32), both[..., 1, :]
    # One graph for all the queries would hold each chunk of the base in memory until its last use.
    return route(partial(_search_chunks, request, decoder), most=most_rows, on_host=True)


def steered(
    operator: str,
    name: str,
    function: Callable[[Any, Any], Any],
    rows: Any,
    base: Any,
    outputs: Sequence[Output],
    **sizes: Any,
) -> Any:
    """`map_parts` of `function(base, part)`, on the device of whichever is a Tensor."""
    if isinstance(base, Tensor) and is_dask_array(rows):
        base = base.numpy()
    with device_of(operator, **{name: rows}, base=base).as_default() if isinstance(base, Tensor) else nullcontext():
        return map_parts(f"{operator}: {name}", partial(function, base), rows, outputs, **sizes)


def _search(
    queries: Tensor, base: Any, name: str, k: int, metric: str, method: Any, tables: Sequence[Any] = ()
) -> tuple[Tensor, Tensor]:
    request = Request(*checked_request(name, k, metric)[:3], method)
    if not tables:
        queries, base = checked_operands(name, queries, base, None)
    check_fits(name, queries.device, request.k)
    matrix = as_matrix(queries)
    results = Results.empty(queries.device, matrix.shape[0], request.k)
    for batch, neighbours in nearest_lists(request, matrix, base, tables, results=results):
        finish(neighbours, metric, batch.start, *results)
    return results.shaped_like(queries)


_search.__name__ = "search"  # for errors
_on_device = operator(_search)


def _search_part(request: Request, decoder: Decoder | None, base: Any, queries: Any) -> Any:
    device = default_device()
    tables = decoder.tables(device, keeps_zeros=False) if decoder else ()
    return (_on_device if isinstance(base, Tensor) else _search)(resident(device, queries), base, *request, tables)


def float64_search(operator: str, device: Device, base: Any, k: int, decoder: Decoder | None = None) -> Float64Search:
    """Over a matrix of any dtype, or the rows that its indices stand for."""
    rows = base
    if decoder:
        rows = mapped(base, partial(decoder.rows, keeps_zeros=False), decoder.row_width, decoder.dtype)
    elif not (is_float(base) or is_wide(base)):
        rows = mapped(base, np.asarray, base.shape[1], np.float32)

    def search(queries: Array, rounded: Any, count: int, metric: str) -> Any:
        searched = (base, decoder) if decoder and rounded is rows else (rounded, None)
        with device.as_default():
            return search_by(Request(operator, count, metric), queries, *searched)

    return Float64Search(operator, device, search, rows, k)


def rounded_distances(distances: Array, metric: str) -> Array:
    """Those of a `Float64Search`, as the operators give them."""
    with np.errstate(over="ignore"):
        return (np.square(distances) if metric == "l2" else distances).astype(np.float32)


def _search_in_float64(request: Request, decoder: Decoder | None, base: Any, queries: Array) -> tuple[Array, Array]:
    searcher = float64_search(request.operator, default_device(), base, request.k, decoder)
    if not (is_wide(queries) or is_wide(searcher.base)):
        return searcher.search(queries.astype(np.float32), searcher.base, request.k, request.metric)
    exact, indices = searcher.nearest(queries, request.metric)
    return rounded_distances(exact, request.metric), indices


def _search_chunks(request: Request, decoder: Decoder | None, base: Any, queries: Array) -> tuple[Array, Array]:
    both = _over_chunks(request, decoder, base, np.asarray(queries)).compute()
    return both[:, 0].view(np.float32), both[:, 1]


def _over_chunks(request: Request, decoder: Decoder | None, base: Any, queries: Any) -> Any:
    """A lazy int32 array [queries, 2, k] of the distances' bits and the indices.

    Workers send lists on, whose distances are precise enough to merge. Only the last step rounds them.
    """
    from hostrt.vq.distributed import reduce_pairs

    functions = partial(_search_chunk, request, decoder), _merge_chunks, partial(_finish_chunks, request.metric)
    return reduce_pairs(queries, base, functions, (2, request.k))


def _search_chunk(request: Request, decoder: Decoder | None, queries: Array, chunk: Array, first_index: int) -> Array:
    device, (queries, chunk) = default_device(), checked_operands(request.operator, queries, chunk, decoder)
    check_fits(request.operator, device, request.k)
    tables = decoder.tables(device, keeps_zeros=False) if decoder else ()
    lists = np.empty((len(queries), request.k, NEIGHBOUR_WORDS), np.uint32)
    for batch, neighbours in nearest_lists(request, resident(device, queries), chunk, tables, first_index):
        lists[batch] = neighbours.numpy()[0]
    return lists


def _merge_chunks(lists: list[Array]) -> Array:
    device, result = default_device(), np.empty_like(lists[0])
    for span in spans(len(result), batch_rows(device.info, len(lists) * math.prod(result.shape[1:]))):
        result[span] = merged(resident(device, np.stack([each[span] for each in lists])), result.shape[1]).numpy()[0]
    return result


def _finish_chunks(metric: str, lists: Array) -> Array:
    device = default_device()
    distances, indices = Results.empty(device, *lists.shape[:2])
    finish(resident(device, lists[None]), metric, 0, distances, indices)
    return np.stack([distances.numpy().view(np.int32), indices.numpy()], axis=-2)


def checked_operands(
    operator: str, queries: Any, base: Any, decoder: Decoder | None = None, name: str = "base"
) -> tuple[Any, Any]:
    name = "codes" if decoder else name
    # A quantizer gives Tensors for CUDA tensors, so those are fetched here.
    queries = reals(operator, "queries", queries, lazy=True) if decoder else real_rows(operator, "queries", queries)
    base = integers(operator, name, base) if decoder else reals(operator, name, base, lazy=True)
    if is_dask_array(base) and any(map(math.isnan, (*queries.shape, *base.shape))):
        raise ArgumentError(
            f"{operator}: the sizes of the chunks must be known, got shapes {queries.shape} and {base.shape}; "
            "call .compute_chunk_sizes() first"
        )
    if decoder and (base.ndim != 2 or base.shape[1] != decoder.columns):
        raise ArgumentError(f"{operator}: codes must have shape (rows, {decoder.columns}), got {base.shape}")
    width = decoder.row_width if decoder else base.shape[-1] if base.ndim == 2 else 0
    if not 1 <= width <= MAX_CODE_DIM or base.shape[0] > MAX_BASE_ROWS:
        raise ArgumentError(
            f"{operator}: {name} must have shape (rows, D), with at most {MAX_BASE_ROWS:,} rows "
            f"and D from 1 to {MAX_CODE_DIM:,}, got {base.shape}"
        )
    if queries.shape[-1:] != (width,):
        raise ArgumentError(
            f"{operator}: queries must have shape (..., {width}), as the rows to search do, got {tuple(queries.shape)}"
        )
    if decoder:
        decoder.check(operator, name, base)
    return queries, base
