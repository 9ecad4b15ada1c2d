"""Exact search for the k nearest rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, device_of, integer
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.operators.kinds import is_dask_array, is_on_device
from hostrt.operators.transfers import resident
from hostrt.operators.untraced import Output, map_parts
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.arguments import MAX_CODE_DIM, checked_metric, integers, is_float, real_rows, reals
from hostrt.vq.frames import is_wide
from hostrt.vq.matrices import mapped
from hostrt.vq.nearest.compact import check_codes
from hostrt.vq.nearest.decoding import Decoder, decode_rows
from hostrt.vq.nearest.float64 import Float64Search
from hostrt.vq.nearest.methods import UPLOAD_BYTES, Sizes
from hostrt.vq.nearest.passes import METRICS, Screening, dealing, operands, rounded_buffers, scratch
from hostrt.vq.nearest.search_methods import MAX_K, NEIGHBOUR_WORDS, Configuration, cut_up

MAX_BASE_ROWS = 2**31 - 1
# The most that one chunk of a Dask array sends on for one batch of queries.
TRAVELLING_BYTES = 2**25
# Lists merged in one step.
FAN_IN = 16
_RESULT_TYPES = (np.float32, np.int32)


class Request(NamedTuple):
    operator: str
    k: int
    metric: str
    method: Configuration | None = None  # one of the `configurations`, or the fastest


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
    queries, base = _checked(name, queries, base, decoder)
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
    queries: Tensor, base: Any, name: str, k: int, metric: str, method: Any, tables: Sequence[Tensor] = ()
) -> tuple[Tensor, Tensor]:
    request = Request(*checked_request(name, k, metric)[:3], method)
    if not tables:
        queries, base = _checked(name, queries, base, None)
    rows = math.prod(queries.shape[:-1])
    distances, indices = queries.device.empty((rows, k)), queries.device.empty((rows, k), np.int32)
    for batch, neighbours in _nearest_lists(request, queries.view((rows, queries.shape[-1])), base, tables):
        _finish(neighbours, metric, batch.start, distances, indices)
    return distances.view(shape := (*queries.shape[:-1], k)), indices.view(shape)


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
    device, (queries, chunk) = default_device(), _checked(request.operator, queries, chunk, decoder)
    tables = decoder.tables(device, keeps_zeros=False) if decoder else ()
    lists = np.empty((len(queries), request.k, NEIGHBOUR_WORDS), np.uint32)
    for batch, neighbours in _nearest_lists(request, resident(device, queries), chunk, tables, first_index):
        lists[batch] = neighbours.numpy()[0]
    return lists


def _merge_chunks(lists: list[Array]) -> Array:
    device, result = default_device(), np.empty_like(lists[0])
    for span in spans(len(result), batch_rows(device.info, len(lists) * math.prod(result.shape[1:]))):
        result[span] = _merged(resident(device, np.stack([each[span] for each in lists]))).numpy()[0]
    return result


def _finish_chunks(metric: str, lists: Array) -> Array:
    device = default_device()
    distances, indices = (device.empty(lists.shape[:2], dtype) for dtype in _RESULT_TYPES)
    _finish(resident(device, lists[None]), metric, 0, distances, indices)
    return np.stack([distances.numpy().view(np.int32), indices.numpy()], axis=-2)


def _nearest_lists(
    request: Request, queries: Tensor, base: Any, tables: Sequence[Tensor], first_index: int | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Each batch of a matrix of queries, with its neighbours [1, rows, k, 3].

    A base that is no Tensor is uploaded a section at a time. With `tables` it holds indices to decode, and with
    `first_index` it is one chunk of a larger one.
    """
    device, (_, k, metric, method) = queries.device, request
    sizes = Sizes(queries.shape[0], queries.shape[1], base.shape[0])
    most_rows = None if isinstance(base, Tensor) else UPLOAD_BYTES // (base.shape[1] * base.dtype.itemsize)
    partition = cut_up(device.info, sizes, k, method, most_rows)
    screen, selection, threads, capacity, thread_buckets, lists, batch_rows, band_rows, section_rows = partition
    decoded = device.empty((section_rows, sizes.code_dim)) if tables else None
    candidates = scratch(device, band_rows * (screen.splits * screen.columns + 2) if screen else 1)
    if screen:
        rounded = rounded_buffers(device, screen, band_rows, section_rows)
        keys = scratch(device, screen.key_words(band_rows))
    is_final = first_index is None and sizes.num_codes <= section_rows and lists == 1
    shared = {"candidates": candidates, "k": k, "capacity": capacity, "lists": lists, "threads": threads}
    for batch in spans(sizes.rows, batch_rows):
        list_rows = batch.stop - batch.start
        neighbours = device.empty((lists, list_rows, k, NEIGHBOUR_WORDS), np.uint32)
        shared |= {"neighbours": neighbours, "list_rows": list_rows, "is_final": is_final}
        if not len(base):
            device.clear(neighbours, 2**32 - 1)
        for section in spans(len(base), section_rows):
            from_zero = slice(0, section.stop - section.start)
            holder, held = (base, section) if isinstance(base, Tensor) else (resident(device, base[section]), from_zero)
            if decoded is not None:
                decode_rows(holder, held, decoded, tables)
                holder, held = decoded, from_zero
            shared |= {"first_index": (first_index or 0) + section.start, "resuming": section.start > 0}
            deal = dealing(screen, from_zero.stop)
            bins = ceil_div(from_zero.stop, deal["split_codes"]) * screen.columns if screen else 0
            for band in spans(list_rows, band_rows):
                rows = slice(batch.start + band.start, batch.start + band.stop)
                vectors = operands(metric, queries, rows, holder, held)
                if screen:
                    screening = Screening(screen, rounded, vectors, candidates)
                    if band.start == 0:
                        screening.run("vq_assign_centre", rows=list_rows)  # on a sample of the whole batch
                    screening.round(with_codes=band.start == 0)
                    screening.write_keys(keys)
                    own = {"keys": keys, "candidates": candidates, "thread_buckets": thread_buckets}
                    screening.run("vq_search_candidates", k=k, bins=bins, **own)
                device.dispatch(selection, first_list_row=band.start, bins=bins, **vectors, **shared, **deal)
        yield batch, _merged(neighbours)


def _merged(neighbours: Tensor) -> Tensor:
    """One list for each query."""
    while len(neighbours) > 1:
        neighbours = builtin("vq_search_merge")(source=neighbours, fan_in=FAN_IN)
    return neighbours


def _finish(neighbours: Tensor, metric: str, first_row: int, distances: Tensor, indices: Tensor) -> None:
    own = {"neighbours": neighbours, "distances": distances, "indices": indices}
    indices.device.dispatch(builtin("vq_search_finish"), first_row=first_row, metric=METRICS.index(metric), **own)


def _checked(operator: str, queries: Any, base: Any, decoder: Decoder | None) -> tuple[Any, Any]:
    name = "codes" if decoder else "base"
    # A quantizer gives Tensors for CUDA tensors, so those are fetched here.
    queries = reals(operator, "queries", queries, lazy=True) if decoder else real_rows(operator, "queries", queries)
    base = integers(operator, name, base) if decoder else reals(operator, name, base, lazy=True)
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
            f"{operator}: queries must have shape (..., {width}), as the rows to search do, got {tuple(queries.shape)}"
        )
    if decoder:
        check_codes(operator, name, base, decoder.num_codes)
    return queries, base
