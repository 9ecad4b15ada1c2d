"""Training data as shards that each fit on a device, in this process or on a cluster.

An algorithm is a task that summarizes one shard and a merge of such summaries. Both are applied
in an order that depends only on how the data is cut, so the result does too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from hostrt.integers import spans
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import batch_rows, stays_resident
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.frames import PLAIN, Frame

T = TypeVar("T")
# Turns a shard's float32 rows into the rows to train on, such as some of their columns.
Prepare = Callable[[Tensor], Tensor]
Finish = Callable[[T], Any] | None

# Summaries merged at once.
FAN_IN = 8


class Shard(NamedTuple):
    rows: Tensor
    weights: Tensor | None
    first_row: int = 0  # its place in the whole data

    def weighting(self) -> dict[str, Any]:
        """As the kernels take it."""
        return {"weights": self.rows if self.weights is None else self.weights, "weighted": self.weights is not None}


class Shards(ABC):
    rows: int

    @abstractmethod
    def reduce(self, task: Callable[[Shard], T], merge: Callable[[list[T]], T], finish: Finish[T] = None) -> Any:
        """The merged summaries of all the shards, or what `finish` makes of that where there is a default device."""

    def resident(self) -> list[Shard]:
        """All the data, if it stays on a device of this process."""
        return []


class LocalShards(Shards):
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
        self._frame, self.rows = frame, sum(map(len, parts))
        self._device: Device = parts[0].device if isinstance(parts[0], Tensor) else default_device()
        self._fits = stays_resident(self._device.info, 4 * sum(part.size for part in parts))
        self._resident: list[Shard] = []

    def reduce(self, task: Callable[[Shard], T], merge: Callable[[list[T]], T], finish: Finish[T] = None) -> Any:
        summaries: list[T] = []
        with self._device.as_default():
            for shard in self.resident() or self._load():
                if len(summaries) == FAN_IN:
                    summaries = [merge(summaries)]
                summaries.append(task(shard))
            total = merge(summaries) if len(summaries) > 1 else summaries[0]
            return finish(total) if finish else total

    def resident(self) -> list[Shard]:
        if self._fits and not self._resident:
            self._resident = list(self._load())
        return self._resident

    def _load(self) -> Iterator[Shard]:
        device, first = self._device, 0
        for part in self._parts:
            step = batch_rows(device.info, part.shape[1])
            for cut in [part] if isinstance(part, Tensor) else (part[span] for span in spans(len(part), step)):
                rows = self._frame.on_device(device, cut)
                weights = None if self._weights is None else as_float32(device, self._weights[first:][: len(cut)])
                yield Shard(self._prepare(rows) if self._prepare else rows, weights, self._first_row + first)
                first += len(cut)


def added(parts: list[Any]) -> Any:
    """The merge of summaries that add up, or that are tuples of such."""
    if type(parts[0]) is tuple:
        return tuple(added(list(field)) for field in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])
