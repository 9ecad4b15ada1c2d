"""One of Lloyd's iterations, on rows that stay on the device and on rows that pass through devices.

Both add the rows up exactly, and the same kernels turn the sums into centers, so they give the same bits.
A read starts at once, and only the function that it gives waits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin, call_with
from hostrt.operators.transfers import as_float32, read_later
from hostrt.ops import concatenate
from hostrt.runtime import Tensor, default_device
from hostrt.vq.candidates import Candidates, best_rows, merge_candidates, pick_rows
from hostrt.vq.kmeans.costs import inertia_of, measure, priorities_of
from hostrt.vq.kmeans.shards import Shard, Shards, added
from hostrt.vq.kmeans.sums import ClusterSums, added_rows, code_blocks, rounded, sums_shape
from hostrt.vq.matrices import look_up_rows, threads_per_row
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.tracker import Tracker

# As shaders/ml/vq/kmeans/progress.slang numbers them.
RUNNING, SETTLED, AWAITING_REFILL = range(3)
# In this many, so many rows change their cluster that it is faster to add them all up again.
EARLY_ITERATIONS = 2


class Clustering(NamedTuple):
    centers: Array
    inertia: float
    sizes: Array  # the weight of each cluster's rows
    iterations: int
    labels: Array | None  # if they were wanted, and the data stays on the device


class _Movement(NamedTuple):
    """The centers and their last move, under the names that the kernels have for them."""

    progress: Tensor
    centers: Tensor
    old_centers: Tensor
    moves: Tensor
    shifts: Tensor
    empty_clusters: Tensor

    def run(self, name: str, **own: Any) -> None:
        call_with(builtin(name), self._asdict(), **own)

    def move(self, sums: Tensor, spherical: bool) -> None:
        self.run("vq_move_centers", sums=sums, lanes=threads_per_row(self.centers.shape[1]), spherical=spherical)


class Resident:
    """For rows that stay on one device, with their sums. Later iterations add only rows that change cluster."""

    def __init__(self, shards: Shards, centers: Array, spherical: bool, tolerance: float) -> None:
        self._shards, self._options, self._queued = shards.resident(), (spherical, tolerance), 0
        device = self._shards[0].rows.device
        self._trackers = [Tracker(shard.rows, len(centers)) for shard in self._shards]
        start = _started(device.tensor(centers, np.float32), *(shard.rows for shard in self._shards))
        self._movement, self._sums, *self._old_labels = start
        # Whether an iteration that comes after a stop costs little.
        self.can_run_ahead = all(tracker.skips_rows for tracker in self._trackers)

    def queue_iteration(self) -> None:
        """It changes nothing once the centers have settled, or while they await a refill."""
        is_early, count = self._queued < EARLY_ITERATIONS, len(self._sums)
        shared = {"progress": self._movement.progress, "sums": self._sums, "summing": not is_early}
        for shard, new, old in zip(self._shards, self._labels(), self._old_labels, strict=True):
            builtin("vq_transfer_rows")(x=shard.rows, labels=new, old_labels=old, **shared, **shard.weighting())
        if is_early:
            self._sums = added_rows(list(zip(self._shards, self._old_labels, strict=True)), count, slice(0, count))
        _move_all(self._sums, *self._options, *self._movement)
        self._queued += 1

    def read_progress(self) -> Callable[[], Array]:
        """The words of shaders/ml/vq/kmeans/progress.slang."""
        return read_later(self._movement.progress)

    def refill(self, count: int) -> None:
        """Put the empty clusters on the rows that were farthest from any center."""
        device, offers = self._movement.centers.device, []
        wanted = device.clear(device.empty(1, np.uint32), count)
        for shard, labels in zip(self._shards, self._old_labels, strict=True):
            priorities = priorities_of(shard, self._movement.old_centers, labels, self._options[0])
            offers.append((shard.rows, priorities, pick_rows(shard.rows, priorities, wanted, count)))
        rows, _, picks = offers[0]
        if len(offers) > 1:
            rows = concatenate([look_up_rows(matrix, own) for matrix, _, own in offers])
            column = concatenate([look_up_rows(priorities[:, None], own) for _, priorities, own in offers])
            picks = pick_rows(rows, column[:, 0], wanted, count)
        self._movement.run("vq_refill_centers", matrix=rows, picks=picks)

    def read_result(self, with_labels: bool) -> Callable[[int], Clustering]:
        """The device makes each part while the host takes in the one before."""
        centers, labels = read_later(self._movement.centers), self._labels()
        reads = [read_later(each) for each in labels if with_labels]
        parts = [
            inertia_of(shard, self._movement.centers, own) for shard, own in zip(self._shards, labels, strict=True)
        ]

        def result(iterations: int) -> Clustering:
            codes, found = centers(), [read() for read in reads]
            inertia, sizes = added([part() for part in parts])
            whole = np.concatenate(found) if len(found) > 1 else next(iter(found), None)
            return Clustering(codes, rounded(inertia), sizes, iterations, whole)

        return result

    def _labels(self) -> list[Tensor]:
        return [tracker.assign(self._movement.centers, self._movement.shifts) for tracker in self._trackers]


class Streamed:
    """For any shards. Each iteration is a pass over them all, and this process needs no device."""

    can_run_ahead = False

    def __init__(self, shards: Shards, centers: Array, spherical: bool, tolerance: float) -> None:
        self._shards, self._spherical, self._tolerance = shards, spherical, tolerance
        self._centers, self._progress = centers, np.zeros(4, np.uint32)

    def queue_iteration(self) -> None:
        if self._progress[0] == RUNNING:
            old = self._old_centers = self._centers
            finish = partial(_moved, old, self._progress, self._spherical, self._tolerance)
            self._centers, self._progress, self._empty = self._shards.reduce(partial(_sums, old), added, finish)

    def read_progress(self) -> Callable[[], Array]:
        return self._progress.copy

    def refill(self, count: int) -> None:
        task = partial(_farthest, self._old_centers, count, self._spherical)
        rows, is_calm = self._shards.reduce(task, partial(merge_candidates, count=count)).rows, self._progress[3]
        self._centers[self._empty[: len(rows)]] = rows
        self._progress[0] = SETTLED if is_calm and not len(rows) else RUNNING

    def read_result(self, with_labels: bool) -> Callable[[int], Clustering]:
        return lambda iterations: Clustering(self._centers, *measure(self._shards, self._centers), iterations, None)


def _sums(centers: Array, shard: Shard) -> ClusterSums:
    return ClusterSums.of(shard, assign(shard.rows, centers), len(centers))


def _farthest(centers: Array, count: int, spherical: bool, shard: Shard) -> Candidates:
    codes = as_float32(shard.rows.device, centers)
    return best_rows(shard.rows, priorities_of(shard, codes, assign(shard.rows, codes), spherical), count)


def _moved(centers: Array, progress: Array, spherical: bool, tolerance: float, sums: ClusterSums) -> tuple[Array, ...]:
    """The new centers, the progress, and the empty clusters."""
    device = default_device()
    movement = _unmoved(as_float32(device, centers))._replace(progress=device.tensor(progress))
    for codes in code_blocks(device.info, *centers.shape):
        block = _Movement(movement.progress, *(each[codes] for each in movement[1:]))
        block.move(sums.block(device, codes), spherical)
    movement.run("vq_end_iteration", tolerance=tolerance)
    return movement.centers.numpy(), movement.progress.numpy(), movement.empty_clusters.numpy()


@operator
def _started(centers: Tensor, *matrices: Tensor) -> tuple[Any, ...]:
    """The movement, the sums, and each matrix's labels, before any row has a cluster."""
    labels = [centers.device.clear(centers.device.empty(each.shape[0], np.int32), 2**32 - 1) for each in matrices]
    return _unmoved(centers), centers.device.empty(sums_shape(*centers.shape), np.int32), *labels


def _unmoved(centers: Tensor) -> _Movement:
    device, count = centers.device, centers.shape[0]
    return _Movement(
        progress=device.zeros(4, np.uint32),
        centers=centers,
        old_centers=device.empty(centers.shape),
        moves=device.empty((count, 2)),
        shifts=device.zeros(count + 1),
        empty_clusters=device.empty(count, np.uint32),
    )


@operator
def _move_all(sums: Tensor, spherical: bool, tolerance: float, *movement: Any) -> None:
    _Movement(*movement).move(sums, spherical)
    _Movement(*movement).run("vq_end_iteration", tolerance=tolerance)
