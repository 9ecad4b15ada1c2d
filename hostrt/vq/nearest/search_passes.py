"""The passes of a search: for each section of the base a screen and a selection, then merging and finishing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, spans
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.vq.matrices import filled
from hostrt.vq.nearest.decoding import decode_rows, uploaded
from hostrt.vq.nearest.methods import UPLOAD_BYTES, Sizes
from hostrt.vq.nearest.passes import METRICS, Screening, dealing, operands, rounded_buffers, scratch
from hostrt.vq.nearest.search_methods import (
    NEIGHBOUR_WORDS,
    SECTION_ROWS,
    Configuration,
    capacity,
    cut_up,
    thread_buckets,
)

# Lists merged in one step.
FAN_IN = 16


class Request(NamedTuple):
    operator: str
    k: int
    metric: str
    method: Configuration | None = None  # one of the `configurations`, or the fastest


def nearest_lists(
    request: Request, queries: Tensor, base: Any, tables: Sequence[Tensor], first_index: int | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Each batch of a matrix of queries, with its neighbours [1, rows, k, 3].

    A base that is no Tensor is uploaded a section at a time. With `tables` it holds indices to decode, and with
    `first_index` it is one chunk of a larger one.
    """
    device, (_, k, metric, method) = queries.device, request
    sizes = Sizes(queries.shape[0], queries.shape[1], base.shape[0])
    most_rows = SECTION_ROWS if isinstance(base, Tensor) else UPLOAD_BYTES // (base.shape[1] * base.dtype.itemsize)
    screen, selection, threads, lists, batch_rows, band_rows, section_rows = cut_up(
        device.info, sizes, k, method, most_rows
    )
    decoded = device.empty((section_rows, sizes.code_dim)) if tables else None
    candidates = scratch(device, band_rows * (screen.splits * screen.columns + 2) if screen else 1)
    if screen:
        rounded = rounded_buffers(device, screen, band_rows, section_rows)
        keys = scratch(device, screen.key_words(band_rows))
    is_final = first_index is None and sizes.num_codes <= section_rows and lists == 1
    shared = {"candidates": candidates, "k": k, "capacity": capacity(k), "lists": lists, "threads": threads}
    for batch in spans(sizes.rows, batch_rows):
        list_rows = batch.stop - batch.start
        neighbours = device.empty((lists, list_rows, k, NEIGHBOUR_WORDS), np.uint32)
        shared |= {"neighbours": neighbours, "list_rows": list_rows, "is_final": is_final}
        if not len(base):
            filled(neighbours, 2**32 - 1)
        for section in spans(len(base), section_rows):
            from_zero = slice(0, section.stop - section.start)
            holder, held = (base, section) if isinstance(base, Tensor) else (uploaded(device, base[section]), from_zero)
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
                    own = {"keys": keys, "candidates": candidates, "thread_buckets": thread_buckets(k)}
                    screening.run("vq_search_candidates", k=k, bins=bins, **own)
                device.dispatch(selection, first_list_row=band.start, bins=bins, **vectors, **shared, **deal)
        yield batch, merged(neighbours)


def merged(neighbours: Tensor) -> Tensor:
    """One list for each query."""
    while len(neighbours) > 1:
        neighbours = builtin("vq_search_merge")(source=neighbours, fan_in=FAN_IN)
    return neighbours


def finish(neighbours: Tensor, metric: str, first_row: int, distances: Tensor, indices: Tensor) -> None:
    own = {"neighbours": neighbours, "distances": distances, "indices": indices}
    indices.device.dispatch(builtin("vq_search_finish"), first_row=first_row, metric=METRICS.index(metric), **own)
