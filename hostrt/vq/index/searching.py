"""Searching the contents of an index, whose segments may be on the device or stream through it."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hostrt import ops
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.batches import batch_bytes, batch_rows
from hostrt.runtime import Device, Tensor
from hostrt.vq.index import passes
from hostrt.vq.index.coding import ID_BYTES
from hostrt.vq.index.columns import TRANSFER_BYTES
from hostrt.vq.index.contents import Contents, Measurement
from hostrt.vq.index.passes import ENTRY_WORDS, LONGEST_LIST, RECORD, Batch, Method, Part, Scan
from hostrt.vq.index.segments import Segment
from hostrt.vq.index.training import spread_positions
from hostrt.vq.nearest.search import search

RECALL, MEASURED_K = 0.95, (1, 3, 10, 30, 100)
# The sample's recall must exceed RECALL by this many of its standard errors.
STANDARD_ERRORS = 2
# If removal has left a smaller sample than this, stored rows stand in for it.
FEWEST_SAMPLED = 64
# A neighbour whose list is not among at least this many nearest ones counts as needing them all.
FEWEST_RANKED = 1024
# A neighbour is as good as a copy if its distance is within this share of the way from the row's own to the farthest.
COPY_SHARE = 1e-3
# A measurement holds until this share of its rows has been added or removed.
CHANGED_SHARE = 1 / 4
# If a filter asks for this share of the lists, it gets them all, which spares the search among the centers.
EVERY_LIST_SHARE = 1 / 4

_planned = operator(passes.nearest)


class Searcher:
    """Searches some rows of the contents, which are all unless `segments` masks more. Queries are framed Tensors."""

    def __init__(self, contents: Contents, device: Device, probes: int, segments: Sequence[Segment] | None = None):
        self._contents, self._device, self._probes = contents, device, probes
        self._format, self._tables = contents.coding.format, contents.coding.tables(device)
        self._scale = 2.0**contents.coding.exponent
        pairs = zip(contents.segments if segments is None else segments, contents.residents(device), strict=True)
        self._parts: list[Part] = []
        self._streamed: list[Segment] = []
        self._width = self._most_rows = 0
        for segment, is_resident in pairs:
            if segment.count:
                width = int(segment.stored.widths[probes - 1])
                self._width, self._most_rows = max(self._width, width), self._most_rows + width * passes.BLOCK_ROWS
                if is_resident:
                    self._parts.append(segment.part(device, probes))
                else:
                    self._streamed.append(segment)
        self._probed_rows = contents.count * probes // self._format.lists

    def method(self, queries: int, k: int, scan: Scan | None = None) -> Method:
        """With this scan, or else with one if it repays its cost."""
        info, sizes = self._device.info, (queries, self._probes, self._probed_rows)
        scan = scan or passes.choose_scan(info, self._format, *sizes)
        return passes.cut_up(info, self._format, scan, *sizes, self._width, k)

    def nearest(self, queries: Tensor, k: int, method: Method | None = None) -> Any:
        """The distances and the ids: Tensors, or arrays if k is more than a workgroup keeps."""
        if not (rows := queries.shape[0]):
            return self._device.empty((0, k)), self._device.empty((0, k), np.int64)
        if k > LONGEST_LIST:
            return self._many_nearest(queries, k)
        others = self._format, method or self.method(rows, k), self._probes, k, self._scale
        if self._streamed:
            return passes.nearest(queries, self._tables, self._parts_for, *others)
        return _planned(queries, self._tables, self._parts, *others)

    def within(self, queries: Tensor, radius: float) -> Iterator[tuple[Array, Array]]:
        """For each batch of the queries: how many rows each has within the radius, and their records in order."""
        for span, batch in self._batches(queries, self._with_scan(len(queries), 1)):
            yield self._ordered(batch, np.full(span.stop - span.start, radius, np.float32))

    def _many_nearest(self, queries: Tensor, k: int) -> tuple[Array, Array]:
        """Many short lists give a distance that k rows are within. All such rows are then sorted."""
        distances, ids = np.full((len(queries), k), np.nan, np.float32), np.full((len(queries), k), -1, np.int64)
        method = self._with_scan(len(queries), min(k, self._most_rows))
        for span, batch in self._batches(queries, method):
            rows, radii = span.stop - span.start, np.full(span.stop - span.start, np.inf, np.float32)
            if 2 * k < self._most_rows:
                entries = batch.nearest(self._parts_for(batch.probed), method, LONGEST_LIST)
                shape = (method.shares * rows, LONGEST_LIST)
                listed, unused = self._device.empty(shape), self._device.empty(shape, np.int64)
                passes.finish(entries.view((1, *shape, ENTRY_WORDS)), self._format.metric, 0, listed, unused)
                listed = listed.reshape(method.shares, rows, -1).transpose(1, 0, 2).reshape(rows, -1)
                radii = np.fmin(ops.sort(listed)[:, k - 1].numpy(), radii) + np.float32(0)
            counts, records = self._ordered(batch, radii)
            ranks = np.arange(len(records)) - (np.cumsum(counts) - counts)[records["query"]]
            records, ranks = records[ranks < k], ranks[ranks < k]
            distances[span][records["query"], ranks] = records["distance"]
            ids[span][records["query"], ranks] = records["id"]
        return distances, ids

    def _with_scan(self, queries: int, k: int) -> Method:
        return self.method(max(queries, 1), k, passes.scans(self._device.info, self._format.dim)[0])

    def _batches(self, queries: Tensor, method: Method) -> Iterator[tuple[slice, Batch]]:
        for span in spans(len(queries), method.batch_rows):
            yield span, Batch(queries[span], self._tables, self._format, self._probes, method.scan, self._scale)

    def _ordered(self, batch: Batch, radii: Array) -> tuple[Array, Array]:
        records = np.concatenate([np.empty(0, RECORD), *batch.within(self._parts_for(batch.probed), radii)])
        fits = len(records) * ID_BYTES <= batch_bytes(self._device.info)
        with self._device.as_default():
            for name in ("id", "key", "query") if len(records) > 1 else ():
                records = records[(ops if fits else np).argsort(records[name], kind="stable")]
        return np.bincount(records["query"], minlength=len(radii)), records

    def _parts_for(self, probed: Tensor) -> Iterator[Part]:
        yield from self._parts
        if self._streamed:
            lists = np.flatnonzero(np.bincount(probed.numpy().ravel() + 1)[1:])
            row_bytes = max(4 * self._format.row_words, ID_BYTES)
            most_rows = max(min(2 * TRANSFER_BYTES, batch_bytes(self._device.info)) // row_bytes, 1)
            for segment in self._streamed:
                yield from (each.part(self._device, self._probes) for each in segment.read(lists, most_rows))


def default_probes(contents: Contents, k: int, allowed: Sequence[Segment] | None = None) -> int:
    """Enough for RECALL, and for k rows wherever the query lies. A filter that keeps fewer rows gets more."""
    lists = contents.coding.format.lists
    if contents.measurement is None or not contents.count:
        return lists
    measured = contents.measurement.probes
    beyond = math.ceil(measured[-1] * (k / MEASURED_K[-1]) ** 0.75)
    probes, filling = [*measured, beyond][bisect_left(MEASURED_K, k)], contents.filling
    if allowed is not None:
        sizes = np.sum([each.sizes for each in allowed], axis=0)
        emptied = np.count_nonzero(contents.sizes[sizes == 0])
        probes = emptied + ceil_div(probes * int(contents.sizes[sizes > 0].sum()), max(int(sizes.sum()), 1))
        probes, filling = lists if probes >= EVERY_LIST_SHARE * lists else probes, np.cumsum(np.sort(sizes))
    return int(min(max(probes, filling.searchsorted(k) + 1), lists))


def is_measured(contents: Contents) -> bool:
    known = contents.measurement
    return contents.coding.format.lists == 1 or not contents.count or bool(known and contents.changes <= known.until)


def measure(contents: Contents, device: Device) -> None:
    """Search every list for the sample, and note the probes that would have done."""
    (rows, ids), lists = contents.sample, contents.coding.format.lists
    if len(ids) < min(FEWEST_SAMPLED, contents.count):
        positions = spread_positions(np.random.default_rng(0), contents.count, min(4 * FEWEST_SAMPLED, contents.count))
        rows = contents.rows_of(device, ids := contents.all_ids()[positions])
    ranked = min(lists, max(FEWEST_RANKED, lists // 16))
    step = batch_rows(device.info, max(rows.shape[1], 2 * LONGEST_LIST, ranked))
    needed = np.concatenate(
        [_needed(contents, device.tensor(rows[at]), ids[at], ranked) for at in spans(len(ids), step)]
    )
    is_telling = len(needed) >= min(FEWEST_SAMPLED, len(ids)) / 2
    probes = np.maximum.accumulate([_enough(needed[:, :k]) if is_telling else lists for k in MEASURED_K]).tolist()
    contents.measurement = Measurement(probes, contents.changes + int(CHANGED_SHARE * contents.count))


def _needed(contents: Contents, rows: Tensor, ids: Array, ranked: int) -> Array:
    """For each neighbour of each row that has enough, the rank of its list among the row's nearest centers."""
    coding, lists = contents.coding, contents.coding.format.lists
    found, has_enough = _neighbours(contents, rows, ids)
    needed, ranks = contents.lists_of(found.ravel()).reshape(found.shape)[has_enough], np.empty(lists, np.int32)
    nearest = search(rows, coding.tables(rows.device).centers, ranked, metric=coding.metric)[1].numpy()
    for own, order in zip(needed, nearest[has_enough], strict=True):
        ranks[:] = lists
        ranks[order] = np.arange(1, ranked + 1)
        own[:] = ranks[own]
    return needed


def _neighbours(contents: Contents, rows: Tensor, ids: Array) -> tuple[Array, Array]:
    """Their ids, and whether each row has enough. A row's copies do not count: one probe would always find those."""
    searcher = Searcher(contents, rows.device, contents.coding.format.lists)
    most = min(MEASURED_K[-1], contents.count - 1)
    for k in (MEASURED_K[-1] + 1, LONGEST_LIST):
        distances, found = (each.numpy() for each in searcher.nearest(rows, k))
        is_own = found == ids[:, None]
        # If copies with lower ids have crowded a row out, they reach to the last place.
        own_distances = distances[np.arange(len(ids)), np.where(is_own.any(axis=1), is_own.argmax(axis=1), -1)]
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(distances - own_distances[:, None])
            is_other = gaps > COPY_SHARE * np.fmax.reduce(gaps, axis=1, keepdims=True)
        if (has_enough := is_other.sum(axis=1) >= most).mean() >= 1 / 2:
            break
    return np.take_along_axis(found, np.argsort(~is_other, axis=1, kind="stable")[:, :most], axis=1), has_enough


def _enough(needed: Array) -> int:
    """The fewest probes that reach the recall, given those that each neighbour of each query needs."""
    for probes in np.unique(needed[needed >= np.quantile(needed, RECALL, method="lower")]) if needed.size else ():
        recalls = (needed <= probes).mean(axis=1)
        if recalls.mean() - STANDARD_ERRORS * recalls.std() / math.sqrt(len(recalls)) >= RECALL:
            return int(probes)
    return 1
