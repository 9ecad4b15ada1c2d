"""All that an index holds at one moment. Adding and removing make new contents, which share most of their segments."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from tqdm import tqdm

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import BATCH_SHARE, batch_bytes, batch_rows
from hostrt.operators.kinds import is_dask_array
from hostrt.runtime import Device, Tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.vq.index.coding import ID_BYTES, Coding
from hostrt.vq.index.columns import Spill, gathered
from hostrt.vq.index.segments import Segment, Unsorted, built
from hostrt.vq.index.training import SPREAD_ROWS, check_resolved, not_finite, recentred, spread_positions
from hostrt.vq.matrices import look_up_rows
from hostrt.vq.nearest.methods import UPLOAD_BYTES

# Segments stay on the device up to this share of its memory.
RESIDENT_SHARE = 1 / 2
# A segment that is put together from others needs their memory and its own at once, so it gets half of these.
SEGMENT_BYTES, SEGMENT_ROWS = 2**31, 2**24
# A new segment takes in those that are at most this many times as large. So there are few, and a row moves seldom.
MERGE_RATIO = 2
# A segment is built again once this share of its rows has been removed.
REMOVED_SHARE = 1 / 8
SAMPLE_ROWS = 256
# Below this, float16 moves a value by about 1% or more.
SMALLEST_HALF = 2.0**-18


class Sample(NamedTuple):
    """Some rows as they were added, less the offset, which stand in for queries."""

    rows: Array
    ids: Array

    def joined(self, new: "Sample", seed: int) -> "Sample":
        """With all the new rows, and as many of its own as there is room for."""
        kept = np.random.default_rng([1, seed]).permutation(len(self.ids))[: SAMPLE_ROWS - len(new.ids)]
        return Sample(*(np.concatenate([own[kept], other]) for own, other in zip(self, new, strict=True)))


class Measurement(NamedTuple):
    """The probes that suit each of MEASURED_K, which hold until the contents' `changes` pass `until`."""

    probes: Sequence[int]
    until: int


@dataclass(eq=False)
class Contents:
    coding: Coding
    sample: Sample
    segments: Sequence[Segment] = ()
    next_id: int = 0
    changes: int = 0  # the rows that were ever added or removed
    measurement: Measurement | None = None  # which a search may renew
    device: Device | None = None
    columns: Sequence[str] = ()  # the labels of the data frame that trained it
    spill: Spill = field(default_factory=Spill)
    _moved: "Contents | None" = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def empty(cls, coding: Coding) -> Self:
        return cls(coding, Sample(np.empty((0, coding.format.dim), np.float32), np.empty(0, np.int64)))

    @cached_property
    def sizes(self) -> Array:
        return sum((each.sizes for each in self.segments), np.zeros(self.coding.format.lists, np.int64))

    @cached_property
    def count(self) -> int:
        return sum(each.count for each in self.segments)

    @cached_property
    def filling(self) -> Array:
        """For each number of probes, less one, the fewest rows that so many lists have."""
        return np.cumsum(np.sort(self.sizes))

    @property
    def latest(self) -> "Contents":
        """The same rows, on the device that they last moved to."""
        return self if self._moved is None else self._moved.latest

    @property
    def open_device(self) -> Device | None:
        device = self.device
        return None if device is None or device.queue.guard.refusal or device.queue.guard.backend.lost else device

    def moved(self, device: Device) -> "Contents":
        """The same rows, in segments that suit this device, or that of a thread which came first."""
        with self._lock:
            if self._moved is None:
                most = self._segment_rows(device.info)
                segments = [part for each in self.segments for part in each.cut(most) if part.count]
                self._moved = replace(self, segments=segments, device=device)
        return self.latest

    def residents(self, device: Device) -> list[bool]:
        """For each segment, whether it is on the device or has room there."""
        room, result = _room(device, self.segments), []
        for stored in (each.stored for each in self.segments):
            is_there = stored.is_on(device)
            result.append(is_there or stored.nbytes <= room)
            room -= stored.nbytes * (result[-1] and not is_there)
        return result

    def held(self) -> list[Tensor]:
        """All that it keeps on its device."""
        tensors = [*self.coding.held(), *(tensor for each in self.segments for tensor in each.held())]
        return list(
            {each.storage: each for each in tensors if each is not None and each.device is self.device}.values()
        )

    def find(self, ids: Array) -> Iterator[tuple[Segment, Array, Array]]:
        """Each segment, with the numbers of those ids that it has, and their places."""
        order = np.argsort(ids, kind="stable")
        ascending = ids[order]
        for segment in self.segments:
            numbers, places = segment.find(ascending)
            yield segment, order[numbers], places

    def all_ids(self) -> Array:
        known = [each.stored.directory.ids[each.has(each.stored.directory.places)] for each in self.segments]
        return np.sort(np.concatenate([np.empty(0, np.int64), *known]))

    def lists_of(self, ids: Array) -> Array:
        """With -1 for an id that no row has."""
        lists = np.full(len(ids), -1, np.int32)
        for segment, numbers, places in self.find(ids):
            lists[numbers] = segment.stored.lists_at(places)
        return lists

    def rows_of(self, device: Device, ids: Array) -> Array:
        """As they are stored, less the offset. Every id must be known."""
        rows = np.empty((len(ids), self.coding.format.dim), np.float32)
        for segment, numbers, places in self.find(ids):
            stored, order = segment.stored, np.argsort(places)
            for span in spans(len(order), batch_rows(device.info, max(rows.shape[1], stored.row_words))):
                own = places[order[span]].astype(np.int64)
                if stored.is_on(device):
                    words = stored.tensors(device)[0][own].numpy()
                else:
                    words = gathered(stored.words, stored.first + own, stored.first + own + 1)
                rows[numbers[order[span]]] = self.coding.decoded(device, words, stored.lists_at(own))
        return rows

    def sampled_positions(self, rows: int) -> Array:
        """Those of a new batch that join the sample, so that it stays a fair one of all the rows."""
        return _sampled_positions(rows, self.count, len(self.sample.ids), self.changes)

    def added(
        self, device: Device, rows: Any, ids: Array, has_lists: bool, may_round: bool, verbose: bool
    ) -> "Contents":
        """The ids must be distinct. Unless it `may_round`, an index of float16 refuses rows that are finer."""
        if int(ids.min()) < self.next_id:
            for known in ids[self.lists_of(ids) >= 0]:
                raise ArgumentError(f"Index: the id {known} is already in the index; nothing was added")
        coding, segments, waiting = self.coding, list(self.segments), list[Unsorted]()
        positions = self.sampled_positions(len(ids)) if coding.format.lists > 1 else np.empty(0, np.int64)
        sampled, most = [self.sample.rows[:0]], self._segment_rows(device.info)
        if not isinstance(rows, Tensor):
            most = max(most // 2, 1)
        with tqdm(desc="adding", total=len(ids), unit=" rows", disable=not verbose) as bar:
            for first, part in parts_of(rows, device.info, most):
                framed, own_ids = coding.framed(device, "rows", part), ids[first : first + len(part)]
                whole = framed if coding.dtype == np.float32 else framed.astype(coding.dtype)
                labels = coding.lists_of(whole)
                _check_stored(framed, whole, labels, first, may_round or part.dtype.name == whole.dtype.name)
                if whole is not framed and part.dtype.name != whole.dtype.name:
                    _check_not_tiny(framed, coding.metric, first, self.count)
                check_resolved(coding, part)
                if not (has_lists or coding.codec or first) and self.count < SPREAD_ROWS:
                    coding = recentred(coding, framed)
                if len(own := positions[(positions >= first) & (positions < first + len(part))]):
                    sampled.append(look_up_rows(framed, (own - first).astype(np.int32)).numpy())
                if sum(len(each.words) for each in waiting) + len(part) > most:
                    segments, waiting = self._joined(device, segments, waiting), []
                words = coding.encoded(whole, labels)
                waiting.append(Unsorted(words, device.tensor(own_ids[:, None]), labels, own_ids, slice(None)))
                bar.update(len(part))
            segments = self._joined(device, segments, waiting)
        sample = self.sample.joined(Sample(np.concatenate(sampled), ids[positions]), self.changes)
        next_id, changes = max(self.next_id, int(ids.max()) + 1), self.changes + len(ids)
        return replace(self, coding=coding, sample=sample, segments=segments, next_id=next_id, changes=changes)

    def removed(self, device: Device, ids: Array) -> "Contents":
        """The ids must be distinct."""
        segments = [each.without(places) if len(places) else each for each, _, places in self.find(ids)]
        segments = [each for each in segments if each.count]
        for at, segment in enumerate(segments):
            if segment.count < (1 - REMOVED_SHARE) * segment.stored.count:
                room = _room(device, segments[:at] + segments[at + 1 :])
                segments[at] = built([segment.unsorted(device)], len(segment.sizes), room, self.spill)
        is_kept = ~np.isin(self.sample.ids, ids)
        changes = self.changes + self.count - sum(each.count for each in segments)
        return replace(
            self, sample=Sample(*(each[is_kept] for each in self.sample)), segments=segments, changes=changes
        )

    def only(self, ids: Array) -> list[Segment]:
        """The segments, with no rows but those that have these distinct ids."""
        return [segment.only(places) for segment, _, places in self.find(ids)]

    def _joined(self, device: Device, segments: list[Segment], waiting: list[Unsorted]) -> list[Segment]:
        segments, inputs = sorted(segments, key=lambda each: -each.stored.count), list(waiting)
        count, most = sum(len(each.words) for each in waiting), self._segment_rows(device.info) // 2
        while segments and segments[-1].stored.count <= min(MERGE_RATIO * count, most - count):
            count += segments[-1].stored.count
            inputs.insert(0, segments.pop().unsorted(device))
        return [*segments, built(inputs, self.coding.format.lists, _room(device, segments), self.spill)]

    def _segment_rows(self, info: DeviceInfo) -> int:
        most_bytes = min(SEGMENT_BYTES, info.max_buffer_bytes, int(BATCH_SHARE * info.memory_bytes))
        return max(min(most_bytes // max(4 * self.coding.format.row_words, ID_BYTES), SEGMENT_ROWS), 1)


def first_sample(rows: int) -> Array:
    """The positions that an empty index samples from its first batch."""
    return _sampled_positions(rows, 0, 0, 0)


def _sampled_positions(rows: int, earlier_rows: int, sampled: int, seed: int) -> Array:
    rng = np.random.default_rng([0, seed])
    count = max(rng.binomial(SAMPLE_ROWS, rows / max(rows + earlier_rows, 1)), SAMPLE_ROWS - sampled)
    return spread_positions(rng, rows, min(count, rows))


def _room(device: Device, segments: Sequence[Segment]) -> int:
    held = sum(each.stored.nbytes for each in segments if each.stored.is_on(device))
    return int(RESIDENT_SHARE * device.info.memory_bytes) - held


def parts_of(rows: Any, info: DeviceInfo, most: int) -> Iterator[tuple[int, Operand]]:
    """Each with the number of its first row. Each chunk of a Dask array is computed once."""
    count, dim = rows.shape
    part_bytes = batch_bytes(info) if isinstance(rows, Tensor) else min(batch_bytes(info), UPLOAD_BYTES)
    step, first = min(max(part_bytes // (max(rows.dtype.itemsize, 4) * max(dim, 8)), 1), most), 0
    ends = np.cumsum(rows.chunks[0]) if is_dask_array(rows) else None
    while first < count:
        end = min(first + step, count)
        if ends is not None:
            end = int(ends[max(np.searchsorted(ends, end, "right") - 1, np.searchsorted(ends, first, "right"))])
        chunk = rows[first:end] if isinstance(rows, Tensor) else as_array(rows[first:end], "Index: rows")
        for span in spans(end - first, step):
            yield first + span.start, chunk[span]
        first = end


def _check_stored(framed: Tensor, whole: Tensor, labels: Tensor, first: int, may_round: bool) -> None:
    if int(labels.min()) < 0:
        row = int(labels.argmin())
        is_finite = np.isfinite(framed[row].numpy()).all()
        raise not_finite(first + row, *["a value beyond the range of float16"] * bool(is_finite))
    if whole is not framed and not may_round and (whole != framed).any():
        raise ArgumentError(
            "Index: rows must be float16, which the index stores since its first rows were, and these would be "
            "rounded; convert them with .astype(np.float16), or make the index with a dtype"
        )


def _check_not_tiny(rows: Tensor, metric: str, first: int, earlier_rows: int) -> None:
    """For float16. A few such rows among larger ones are as good as zeros, unless their direction is what counts."""
    sizes = abs(rows).max(axis=1).numpy()
    tiny = np.flatnonzero((sizes > 0) & (sizes < SMALLEST_HALF))
    if len(tiny) > (0 if metric == "cosine" else (earlier_rows + first + len(rows)) / 2):
        raise ArgumentError(
            f"Index: row {first + tiny[0]} is too small for float16, with no value beyond {sizes[tiny[0]]:g}; "
            "scale the data, or store it as float32"
        )
