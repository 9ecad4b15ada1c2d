"""Training data as pieces that each fit on a device, in this process or on a cluster.

An algorithm is a task that summarizes one piece and a merge of such summaries. Both are applied
in an order that depends only on how the data is cut, so the result does too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from hostrt.ops.arguments import Array, Operand
from hostrt.ops.batches import batch_rows, spans, stays_resident
from hostrt.ops.copy import as_float32
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.frames import PLAIN, Frame

T = TypeVar("T")
# Turns a piece's float32 rows into the rows to train on, such as some of their columns.
Prepare = Callable[[Tensor], Tensor]

# Summaries merged at once.
FAN_IN = 8


class Piece(NamedTuple):
    rows: Tensor
    weights: Tensor | None
    first_row: int  # its place in the whole data

    def host_weights(self) -> Array:
        return np.ones(len(self.rows)) if self.weights is None else self.weights.numpy().astype(np.float64)


class Shards(Protocol):
    def reduce(self, task: Callable[[Piece], T], merge: Callable[[list[T]], T]) -> T:
        """The merged summaries of all the pieces."""

    def call(self, function: Callable[[], T]) -> T:
        """Run a function where the default device is one that holds pieces."""

    def only_piece(self) -> Piece | None:
        """All the data, if it is one piece in this process."""

    def resident_pieces(self) -> list[Piece]:
        """All the data, if it stays on a device of this process."""


class LocalShards:
    """Matrices that this process can read, one after the other. `weights` has a value for each row of them all."""

    def __init__(
        self,
        parts: Sequence[Operand],
        weights: Array | None = None,
        prepare: Prepare | None = None,
        first_row: int = 0,
        frame: Frame = PLAIN,
    ) -> None:
        self._parts, self._weights, self._prepare, self._first_row = parts, weights, prepare, first_row
        self._frame = frame
        self._device: Device = parts[0].device if isinstance(parts[0], Tensor) else default_device()
        self._fits = stays_resident(self._device.info, 4 * sum(part.size for part in parts))
        self._resident: list[Piece] = []

    def reduce(self, task: Callable[[Piece], T], merge: Callable[[list[T]], T]) -> T:
        summaries: list[T] = []
        with self._device.as_default():
            for piece in self._pieces():
                if len(summaries) == FAN_IN:
                    summaries = [merge(summaries)]
                summaries.append(task(piece))
            return merge(summaries) if len(summaries) > 1 else summaries[0]

    def call(self, function: Callable[[], T]) -> T:
        with self._device.as_default():
            return function()

    def only_piece(self) -> Piece | None:
        first, *others = self._parts
        is_whole = isinstance(first, Tensor) or len(first) <= batch_rows(self._device.info, first.shape[1])
        return next(self._pieces()) if is_whole and not others else None

    def resident_pieces(self) -> list[Piece]:
        if self._fits and not self._resident:
            self._resident = list(self._load())
        return self._resident

    def _pieces(self) -> Iterator[Piece]:
        return iter(self.resident_pieces()) if self._fits else self._load()

    def _load(self) -> Iterator[Piece]:
        device, first = self._device, 0
        for part in self._parts:
            step = batch_rows(device.info, part.shape[1])
            for cut in [part] if isinstance(part, Tensor) else (part[span] for span in spans(len(part), step)):
                rows = self._frame.on_device(device, cut)
                weights = None if self._weights is None else as_float32(device, self._weights[first:][: len(cut)])
                yield Piece(self._prepare(rows) if self._prepare else rows, weights, self._first_row + first)
                first += len(cut)
