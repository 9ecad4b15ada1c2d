"""Segments, which hold an index's rows in the order of their lists. None ever changes, and each fits one buffer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hostrt import ops
from hostrt.integers import ceil_div, spans
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.vq.index.coding import ID_BYTES
from hostrt.vq.index.columns import Column, DeviceColumn, Spill, gathered, transfers, uploaded
from hostrt.vq.index.passes import BLOCK_ROWS, TILE_ROWS, Part


class Directory(NamedTuple):
    """Finds rows by id. It is kept on the host, where ids come from."""

    ids: Array  # ascending
    places: Array

    @classmethod
    def of(cls, ids: Array, places: Array) -> Self:
        if (ids[1:] > ids[:-1]).all():
            return cls(ids, places)
        order = np.argsort(ids)
        return cls(ids[order], places[order])


class Stored:
    """Rows from `first` on in two columns, [rows, row_words] and [rows, 1]. `starts` has each list's, and their end."""

    def __init__(
        self, words: Column, ids: Column, row_words: int, starts: Array, first: int = 0, known: Directory | None = None
    ) -> None:
        self.words, self.ids, self.row_words, self.starts, self.first = words, ids, row_words, starts, first
        self.count, self._directory = int(starts[-1]), known
        self.nbytes = self.count * (4 * row_words + ID_BYTES)
        self._tensors: tuple[Tensor, Tensor, Tensor] | None = None
        self._lock = threading.Lock()  # so that threads which start together do not each take a copy

    @property
    def directory(self) -> Directory:
        with self._lock:
            if self._directory is None:
                parts = transfers(slice(self.first, self.first + self.count), ID_BYTES)
                ids = np.concatenate([self.ids[part][:, 0] for part in parts])
                self._directory = Directory.of(ids, np.arange(self.count, dtype=np.int32))
            return self._directory

    @cached_property
    def widths(self) -> Array:
        """For each number of probes, less one, the most blocks that so many lists have."""
        return np.cumsum(np.sort(-(-np.diff(self.starts) // BLOCK_ROWS))[::-1])

    def is_on(self, device: Device) -> bool:
        if isinstance(self.words, DeviceColumn) and self.words.tensor.device is device:
            return True
        return self._tensors is not None and self._tensors[0].device is device

    def tensors(self, device: Device, keeps: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """The words, the ids, and the layout that the scan takes."""
        if (tensors := self._tensors) is None or tensors[0].device is not device:
            with self._lock:
                if (tensors := self._tensors) is None or tensors[0].device is not device:
                    span = slice(self.first, self.first + self.count)
                    words = uploaded(device, self.words, span, self.row_words, np.uint32)
                    tensors = words, uploaded(device, self.ids, span, 1, np.int64), device.tensor(_layout(self.starts))
                    self._tensors = tensors if keeps else None
        return tensors

    def held(self) -> list[Tensor]:
        own = [each.tensor for each in (self.words, self.ids) if isinstance(each, DeviceColumn)]
        return [*own, *(self._tensors or ())]

    def lists_at(self, places: Array) -> Array:
        return np.searchsorted(self.starts, places, side="right") - 1

    def sizes_of(self, places: Array) -> Array:
        """How many of these places each list has."""
        return np.diff(np.searchsorted(np.sort(places), self.starts))


class Segment:
    """Those stored rows that may be found: all, or those with a bit in `mask`. `sizes` counts them by list."""

    def __init__(self, stored: Stored, mask: Array | None = None, sizes: Array | None = None) -> None:
        self.stored, self.mask, self.sizes = stored, mask, np.diff(stored.starts) if sizes is None else sizes
        self.count = int(self.sizes.sum())
        self._mask_tensor: Tensor | None = None

    @classmethod
    def marked(cls, stored: Stored, marks: Array) -> Self:
        """With a bool for each row."""
        return cls(stored) if marks.all() else cls(stored, _packed(marks), stored.sizes_of(np.flatnonzero(marks)))

    def has(self, places: Array) -> Array:
        if self.mask is None:
            return np.ones(len(places), bool)
        return np.asarray((self.mask[places >> 3] >> (places & 7)) & 1, bool)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Of some ascending ids: the numbers of those that it has, and their places."""
        known = self.stored.directory
        first, end = np.searchsorted(ids, known.ids[0]), np.searchsorted(ids, known.ids[-1], side="right")
        ranks = np.searchsorted(known.ids, ids[first:end])
        places = known.places[ranks]
        found = np.flatnonzero((known.ids[ranks] == ids[first:end]) & self.has(places))
        return first + found, places[found]

    def without(self, places: Array) -> "Segment":
        mask = np.full(4 * ceil_div(self.stored.count, 32), 255, np.uint8) if self.mask is None else self.mask.copy()
        np.bitwise_and.at(mask, places >> 3, ~(1 << (places & 7)).astype(np.uint8))
        return Segment(self.stored, mask, self.sizes - self.stored.sizes_of(places))

    def only(self, places: Array) -> "Segment":
        marks = np.zeros(self.stored.count, bool)
        marks[places] = True
        return Segment(self.stored, _packed(marks), self.stored.sizes_of(places))

    def part(self, device: Device, probes: int) -> Part:
        words, ids, layout = self.stored.tensors(device)
        mask = self._mask_tensor
        if self.mask is not None and (mask is None or mask.device is not device):
            mask = self._mask_tensor = device.tensor(self.mask.view(np.uint32))
        return Part(words, ids, layout, mask, int(self.stored.widths[probes - 1]))

    def held(self) -> list[Tensor | None]:
        return [*self.stored.held(), self._mask_tensor]

    def cut(self, most_rows: int) -> Iterator["Segment"]:
        """Into segments of at most so many rows."""
        stored = self.stored
        if stored.count <= most_rows:
            yield self
            return
        for span in spans(stored.count, most_rows):
            starts = np.clip(stored.starts, span.start, span.stop) - span.start
            own = Stored(stored.words, stored.ids, stored.row_words, starts, stored.first + span.start)
            yield Segment(own) if self.mask is None else Segment.marked(own, self.has(np.r_[span]))

    def read(self, lists: Array, most_rows: int) -> Iterator["Segment"]:
        """The rows of some ascending lists, in segments of at most so many that lie in the host's memory."""
        stored, lists = self.stored, lists[self.sizes[lists] > 0]
        lengths = np.diff(stored.starts)[lists]
        before = np.cumsum(lengths) - lengths
        for span in spans(int(lengths.sum()), most_rows):
            firsts, ends = (stored.starts[lists] + np.clip(end - before, 0, lengths) for end in (span.start, span.stop))
            starts = np.zeros_like(stored.starts)
            starts[lists + 1] = ends - firsts
            firsts, ends = firsts[ends > firsts], ends[ends > firsts]
            words, ids = (
                gathered(each, stored.first + firsts, stored.first + ends) for each in (stored.words, stored.ids)
            )
            places = np.arange(len(ids)) + np.repeat(ends - np.cumsum(ends - firsts), ends - firsts)
            yield Segment.marked(Stored(words, ids, stored.row_words, np.cumsum(starts)), self.has(places))

    def unsorted(self, device: Device) -> "Unsorted":
        stored, (words, ids, _) = self.stored, self.stored.tensors(device, keeps=False)
        labels = np.repeat(np.arange(len(self.sizes), dtype=np.int32), np.diff(stored.starts))
        labels[~self.has(np.arange(stored.count))] = len(self.sizes)
        is_kept = self.has(stored.directory.places)
        return Unsorted(words, ids, device.tensor(labels), *(each[is_kept] for each in stored.directory))


class Unsorted(NamedTuple):
    """Rows on their way into a segment. Those whose label is the number of lists are dropped."""

    words: Tensor
    ids: Tensor
    labels: Tensor
    kept_ids: Array
    kept_rows: Array | slice  # those that have the `kept_ids`


def built(inputs: Sequence[Unsorted], lists: int, room: int, spill: Spill) -> Segment:
    """It stays on the device if it has at most `room` bytes, and goes to a temporary file if not."""
    device, row_words = inputs[0].words.device, inputs[0].words.shape[1]
    labels = ops.concatenate([each.labels for each in inputs])
    order = ops.argsort(labels)
    starts = ops.searchsorted(labels[order], device.arange(lists + 1)).numpy().astype(np.int64)
    places = _moved([device.arange(len(order)).reshape(-1, 1)], order, len(order)).reshape(-1)
    words = _moved([each.words for each in inputs], places, int(starts[-1]))
    ids = _moved([each.ids for each in inputs], places, int(starts[-1]))
    own_places = np.split(places.numpy(), np.cumsum([len(each.words) for each in inputs[:-1]], dtype=int))
    kept_places = [own[each.kept_rows] for own, each in zip(own_places, inputs, strict=True)]
    known = Directory.of(np.concatenate([each.kept_ids for each in inputs]), np.concatenate(kept_places))
    column: Callable[[Tensor], Column] = DeviceColumn if words.nbytes + ids.nbytes <= room else spill.column
    return Segment(Stored(column(words), column(ids), row_words, starts, known=known))


def _moved(matrices: Sequence[Tensor], places: Tensor, count: int) -> Tensor:
    first, model = 0, matrices[0]
    result: Tensor = model.device.empty((count, model.shape[1]), model.dtype)
    shared = {"places": places, "result": result, "result_rows": count, "row_words": model[0].nbytes // 4}
    for matrix in matrices:
        builtin("vq_index_move")(source=matrix, rows=len(matrix), first_place=first, **shared)
        first += len(matrix)
    return result


def _layout(starts: Array) -> Array:
    """The lists' starts, and then each tile's list and first row."""
    tiles = -(-np.diff(starts) // TILE_ROWS)
    lists = np.repeat(np.arange(len(tiles)), tiles)
    firsts = starts[lists] + TILE_ROWS * (np.arange(len(lists)) - (np.cumsum(tiles) - tiles)[lists])
    return np.concatenate([starts, np.c_[lists, firsts].ravel()]).astype(np.uint32)


def _packed(marks: Array) -> Array:
    bits = np.packbits(marks, bitorder="little")
    return np.pad(bits, (0, -len(bits) % 4))
