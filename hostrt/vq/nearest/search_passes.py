"""The passes of a search on one device: a screen or a sweep rules rows out, and selection decides."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt import ops
from hostrt.integers import ceil_div, round_up, spans
from hostrt.operators.kernels import builtin, call_with
from hostrt.operators.transfers import resident
from hostrt.runtime import Tensor
from hostrt.vq.nearest.decoding import decode_rows
from hostrt.vq.nearest.methods import UPLOAD_BYTES, Sizes
from hostrt.vq.nearest.neighbours import LIST_LENGTH, NEIGHBOUR_WORDS, Results, Source, capacity, merged
from hostrt.vq.nearest.passes import Operands, Screening, dealing, operands, rounded_buffers, scratch
from hostrt.vq.nearest.search_methods import Configuration, Partition, cut_up
from hostrt.vq.nearest.search_sweeps import PORTABLE, QUERY_PANEL, is_wide


class Request(NamedTuple):
    operator: str
    k: int
    metric: str
    method: Configuration | None = None  # one of the `configurations`, or the fastest


def nearest_lists(
    request: Request,
    queries: Tensor,
    base: Any,
    tables: Sequence[Any],
    first_index: int = 0,
    results: Results | None = None,
) -> Iterator[tuple[slice, Tensor]]:
    """Each batch of a matrix of queries, with its neighbours [1, rows, k, 3].

    A base that is no Tensor is uploaded a section at a time. With `tables` it holds indices to decode, and with
    `first_index` it is one chunk of a larger one. If selection can write the `results` itself, it does, and no batch
    is given.
    """
    device, (_, k, metric, method) = queries.device, request
    sizes = Sizes(queries.shape[0], queries.shape[1], base.shape[0])
    most_rows = None if isinstance(base, Tensor) else UPLOAD_BYTES // (base.shape[1] * base.dtype.itemsize)
    itemsize, is_in_place = 4 if tables else base.dtype.itemsize, isinstance(base, Tensor) and not tables
    partition = cut_up(device.info, sizes, k, method, most_rows, itemsize, is_in_place)
    decoded = device.empty((partition.section_rows, sizes.code_dim)) if tables else None
    finder = (_Sweeping if partition.sweep else _Screening if partition.screen else _Finder)(device, partition, k)
    length = min(k, LIST_LENGTH)
    is_final = bool(results) and 0 < sizes.num_codes <= partition.section_rows and partition.lists == 1 and k == length
    shared = {"k": length, "capacity": capacity(k), "lists": partition.lists, "threads": partition.threads}
    shared |= {"is_final": is_final, **(results or Results.empty(device, 1, 1))._asdict()}
    for batch in spans(sizes.rows, partition.batch_rows):
        list_rows, earlier = batch.stop - batch.start, None
        lists = device.empty(1 if is_final else (partition.lists, list_rows, length, NEIGHBOUR_WORDS), np.uint32)
        shared |= {"neighbours": lists, "list_rows": list_rows}
        if not sizes.num_codes:
            device.clear(lists, 2**32 - 1)
        for section in spans(sizes.num_codes, partition.section_rows):
            from_zero = slice(0, section.stop - section.start)
            holder, held = (base, section) if isinstance(base, Tensor) else (resident(device, base[section]), from_zero)
            if decoded is not None:
                decode_rows(holder, held, decoded, tables)
                holder, held = decoded, from_zero
            shared |= {"first_index": first_index + section.start, "resuming": section.start > 0 and k == length}
            for band in spans(list_rows, partition.band_rows):
                rows = slice(batch.start + band.start, batch.start + band.stop)
                vectors = operands(metric, queries, rows, holder, held)
                found = finder.candidates(vectors, list_rows if band.start == 0 else None)
                device.dispatch(partition.selection, first_list_row=band.start, **vectors, **shared, **found)
            if k > length:
                own = merged(lists, k)
                earlier = own if earlier is None else merged(ops.concatenate([earlier, own]), k)
        if not is_final:
            yield batch, merged(lists, k) if earlier is None else earlier


class _Finder:
    """Makes every row a candidate."""

    def __init__(self, device: Any, partition: Partition, k: int) -> None:
        self._unused = scratch(device, 1)

    def candidates(self, vectors: Operands, batch_rows: int | None) -> dict[str, Any]:
        """Selection's arguments for a band and a section. A section's first band comes with the size of the batch."""
        return {"source": Source.ALL.value, "candidates": self._unused, "bins": 0, **dealing(None, 0)}


class _Screening(_Finder):
    def __init__(self, device: Any, partition: Partition, k: int) -> None:
        assert partition.screen
        screen, band_rows = partition.screen, partition.band_rows
        self._screen, self._listing = screen, {"k": k, "thread_buckets": partition.thread_buckets}
        self._candidates = scratch(device, band_rows * (screen.splits * screen.columns + 2))
        self._rounded = rounded_buffers(device, screen, band_rows, partition.section_rows)
        self._keys = scratch(device, screen.key_words(band_rows))

    def candidates(self, vectors: Operands, batch_rows: int | None) -> dict[str, Any]:
        deal = dealing(self._screen, vectors["num_codes"])
        found = {"candidates": self._candidates, "bins": _bins(vectors["num_codes"], deal)}
        screening = Screening(self._screen, self._rounded, vectors, self._candidates)
        if batch_rows is not None:
            screening.run("vq_assign_centre", rows=batch_rows)  # on a sample of the whole batch
        screening.round(with_codes=batch_rows is not None)
        screening.write_keys(self._keys)
        screening.run("vq_search_candidates", keys=self._keys, **self._listing, **found)
        return {"source": Source.SCREENED.value, **found, **deal}


class _Sweeping(_Finder):
    def __init__(self, device: Any, partition: Partition, k: int) -> None:
        assert partition.sweep
        self._sweep, self._deal = partition.sweep, partition.sweep.dealing(partition.section_rows, partition.bins)
        self._keys = scratch(device, 2 * partition.band_rows * _bins(partition.section_rows, self._deal))

    def candidates(self, vectors: Operands, batch_rows: int | None) -> dict[str, Any]:
        sweep, device, base = self._sweep, self._keys.device, vectors["codebook"]
        known = {**vectors, **sweep._asdict(), **self._deal, "wide": is_wide(base.shape[1], base.dtype.itemsize)}
        if sweep.variant != PORTABLE:
            rows = round_up(vectors["rows"], max(sweep.group_rows, QUERY_PANEL))
            width = round_up(base.shape[1], sweep.slice_dim)
            known |= {"padded_rows": rows, "padded_dim": width}
            known |= {"rounded": device.empty(rows * width, np.float16), "terms": device.empty(4 + width + 4 * rows)}
            call_with(builtin("vq_search_round_queries"), known)
        call_with(sweep.kernel, known, keys=self._keys)
        found = {"candidates": self._keys, "bins": _bins(vectors["num_codes"], self._deal), "codes_per_key": 1}
        return {"source": Source.SWEPT.value, **found, **self._deal}


def _bins(rows: int, deal: dict[str, int]) -> int:
    return ceil_div(rows, deal["split_codes"]) * deal["columns"]
