"""The steps of a search: for each piece of the base a scan and a selection, and at the end merging and finishing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hostrt.integers import ceil_div
from hostrt.ops.batches import spans
from hostrt.ops.kernels import builtin
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.decoding import add_decoding
from hostrt.vq.nearest.scanner import METRICS, Operands, Rounded, Scanner, operands, pair_work
from hostrt.vq.nearest.search_methods import NEIGHBOUR_WORDS, Blocks, capacity, thread_buckets

# Lists merged in one step.
FAN_IN = 16


class Piece(NamedTuple):
    """Some rows of the base."""

    rows: slice  # in the tensor that holds them
    first_index: int
    is_first: bool
    is_only: bool  # its lists will be merged with no others


class SearchPasses:
    """Adds steps that share scratch for one block and one piece. With `tables`, `base` holds indices to decode."""

    def __init__(
        self, plan: Builder, blocks: Blocks, metric: str, queries: Slot, base: Slot, tables: Sequence[Slot]
    ) -> None:
        self._plan, self._blocks, self._metric, self._queries, self._base = plan, blocks, metric, queries, base
        self._tables, self._decoded = tables, plan.empty((blocks.piece_rows, queries.shape[-1])) if tables else None
        self._scanner, cells = None, 0
        if scan := blocks.scan:
            self._scanner = Scanner(plan, scan, Rounded.allocate(plan, scan, blocks.block_rows, blocks.piece_rows))
            self._keys, cells = plan.empty(scan.key_words(blocks.block_rows), np.uint32), scan.splits * scan.columns
        self._candidates = plan.empty(blocks.block_rows * (cells + 2) if scan else 1, np.uint32)

    def add(self, batch: slice, piece: Piece, neighbours: Slot) -> None:
        """Merge a piece into the lists [lists, rows, k, 3] of a batch of queries."""
        base, rows, (lists, list_rows, k, _) = self._base, piece.rows, neighbours.shape
        if self._decoded is not None:
            add_decoding(self._plan, base, rows, self._decoded, self._tables)
            base, rows = self._decoded, slice(0, rows.stop - rows.start)
        if self._scanner:
            self._scanner.add_centring(operands(self._metric, self._queries, batch, base, rows))
        shared = {"candidates": self._candidates, "neighbours": neighbours, "k": k, "capacity": capacity(k)}
        shared |= {"lists": lists, "list_rows": list_rows, "threads": self._blocks.threads}
        shared |= {"first_index": piece.first_index, "resuming": int(not piece.is_first)}
        shared |= {"is_final": int(piece.is_only and lists == 1)}
        for block in spans(list_rows, self._blocks.block_rows):
            own_rows = slice(batch.start + block.start, batch.start + block.stop)
            vectors = operands(self._metric, self._queries, own_rows, base, rows)
            deal = {"cells": 0, "columns": 1, "split_codes": 1, "codes_per_key": 1}
            if self._scanner:
                self._scanner.add_rounding(vectors, with_codes=block.start == 0)
                deal = self._add_candidates(self._scanner, vectors, k)
            own = vectors | shared | deal | {"first_list_row": block.start}
            self._plan.dispatch(self._blocks.selection, pair_work(vectors), **own)

    def _add_candidates(self, scanner: Scanner, vectors: Operands, k: int) -> dict[str, int]:
        """Give how the scan dealt the rows."""
        scan, rows = scanner.scan, vectors["num_codes"]
        scanner.add_keys(vectors, self._keys)
        deal = {"cells": ceil_div(rows, scan.split_codes(rows)) * scan.columns, "columns": scan.columns}
        deal |= {"split_codes": scan.split_codes(rows), "codes_per_key": scan.constants["codes_per_key"]}
        self._plan.dispatch(
            builtin("vq_search_candidates"),
            normalization=scanner.rounded.normalization,
            row_facts=scanner.rounded.row_facts,
            keys=self._keys,
            candidates=self._candidates,
            rows=vectors["rows"],
            k=k,
            thread_buckets=thread_buckets(k),
            group_mask=scan.group_mask(rows),
            padded_dim=scan.padded_dim,
            metric=vectors["metric"],
            half_vectors=int(scan.half_vectors),
            **deal,
        )
        return deal


def add_emptying(plan: Builder, neighbours: Slot) -> None:
    plan.clear(neighbours, 2**32 - 1)


def add_merging(plan: Builder, neighbours: Slot) -> Slot:
    """One list for each query."""
    while (lists := neighbours.shape[0]) > 1:
        _, rows, k, _ = neighbours.shape
        merged = plan.empty((ceil_div(lists, FAN_IN), rows, k, NEIGHBOUR_WORDS), np.uint32)
        work = neighbours.nbytes * min(lists, FAN_IN) * k.bit_length()
        sizes = {"lists": lists, "fan_in": FAN_IN, "rows": rows, "k": k}
        plan.dispatch(builtin("vq_search_merge"), work, source=neighbours, result=merged, **sizes)
        neighbours = merged
    return neighbours


def add_finishing(plan: Builder, neighbours: Slot, distances: Slot, indices: Slot, first_row: int, metric: str) -> None:
    _, rows, k, _ = neighbours.shape
    buffers = {"neighbours": add_merging(plan, neighbours), "distances": distances, "indices": indices}
    sizes = {"first": first_row * k, "count": rows * k, "metric": METRICS.index(metric)}
    plan.dispatch(builtin("vq_search_finish"), **buffers, **sizes)
