"""Lloyd's iterations on data that stays on one device. The host only queues them, and reads four words now and then."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hostrt.integers import round_up
from hostrt.ops.arguments import Array
from hostrt.ops.batches import batch_bytes
from hostrt.ops.calls import run
from hostrt.ops.copy import read_later
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.candidates import pick_rows
from hostrt.vq.kmeans.costs import priorities_of
from hostrt.vq.kmeans.shards import Piece
from hostrt.vq.matrices import copy_columns, look_up_rows, threads_per_row
from hostrt.vq.nearest.tracker import Tracker

T = TypeVar("T")

# As shaders/ml/vq/kmeans/progress.slang numbers them.
RUNNING, SETTLED, AWAITING_REFILL = range(3)
# Iterations queued before the first wait, and before each later one, where one that comes after a stop costs little.
# Clusters mostly fall empty at the start.
QUEUED_ITERATIONS = 2, 10
# The words of each sum in shaders/ml/vq/kmeans/exact_sums.slang.
SUM_WORDS = 11
# The work of moving one value between two sums.
ATOMIC_WORK = 32


class State(NamedTuple):
    """Tensors, or their Slots, under the names that the kernels have for them."""

    progress: Any
    sums: Any
    centers: Any
    old_centers: Any
    moves: Any
    shifts: Any
    empty_clusters: Any

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names} | {"num_codes": self.centers.shape[0]}


class ResidentLloyd:
    """If `spherical`, the rows have length 1 or 0, and the centers are kept at length 1."""

    def __init__(self, pieces: Sequence[Piece], centers: Array, spherical: bool) -> None:
        self._pieces, self._spherical, self._device = pieces, spherical, pieces[0].rows.device
        self._trackers = [Tracker(piece.rows, len(centers)) for piece in pieces]
        self._state = State(*run(_plan_start, [self._device.tensor(centers, np.float32)]))
        self._old_labels = [run(_plan_unlabelled, [piece.rows]) for piece in pieces]

    @property
    def centers(self) -> Tensor:
        return self._state.centers  # type: ignore[no-any-return]

    def iterate(
        self,
        max_iter: int,
        tolerance: float,
        confirm: Callable[[], object],
        advance: Callable[[int], object],
        conclude: Callable[["ResidentLloyd"], T],
    ) -> tuple[int, T]:
        """Follow a `lloyd.Schedule`. Gives the iterations made, and what `conclude` makes of the final centers.

        The device has work during each wait: the next iteration, which does nothing after a stop, or what `conclude`
        queues, which is called again if it came too soon.
        """
        is_cheap = all(tracker.skips_rows for tracker in self._trackers)
        first, later = QUEUED_ITERATIONS if is_cheap else (1, 1)
        state, done, tolerance = RUNNING, 0, min(tolerance, float(np.finfo(np.float32).max))
        ahead, conclusions = False, list[T]()
        while state == RUNNING and done < max_iter:
            count = min(later if done >= first else first, max_iter - done)
            for _ in range(count - ahead):
                self._queue_iteration(tolerance)
            progress = read_later(self._state.progress)
            if ahead := is_cheap and done + count < max_iter:
                self._queue_iteration(tolerance)
            conclusions = [conclude(self)] if done + count == max_iter else []
            confirm()
            state, iterations, empty, _ = progress().tolist()
            if state == AWAITING_REFILL:
                self._refill(empty)
                state, ahead, conclusions = RUNNING, False, []  # or else the next read will tell
            advance(iterations - done)
            done = iterations
        return done, conclusions[0] if conclusions else conclude(self)

    def labels(self) -> list[Tensor]:
        """Each piece's nearest centers."""
        return [tracker.assign(self._state.centers, self._state.shifts) for tracker in self._trackers]

    def _queue_iteration(self, tolerance: float) -> None:
        state = self._state
        for piece, new, old in zip(self._pieces, self.labels(), self._old_labels, strict=True):
            weights = [] if piece.weights is None else [piece.weights]
            run(_plan_transfer, (state.progress, state.sums, state.centers, new, old, piece.rows, *weights))
        run(_plan_move, state, (self._spherical,), {"tolerance": tolerance})

    def _refill(self, count: int) -> None:
        """Put the empty clusters on the rows that were farthest from any center."""
        wanted, offers = run(_plan_word, [self._state.progress], (count,)), []
        for piece, labels in zip(self._pieces, self._old_labels, strict=True):
            priorities = priorities_of(piece, self._state.old_centers, labels, self._spherical)
            picks = pick_rows(piece.rows, priorities, wanted, count)
            offers.append((look_up_rows(piece.rows, picks), look_up_rows(priorities.view((priorities.size, 1)), picks)))
        rows, priorities = map(_stacked, zip(*offers, strict=True))
        run(_plan_refill, (rows, priorities, wanted, *self._state), (count,))


def has_room(pieces: Sequence[Piece], shape: tuple[int, ...]) -> bool:
    """Whether the pieces are on a device that can also hold the sums for centers of this shape."""
    return bool(pieces) and 4 * _sum_words(shape) <= batch_bytes(pieces[0].rows.device.info)


def _sum_words(shape: tuple[int, ...]) -> int:
    return shape[0] * SUM_WORDS * round_up(shape[1] + 1, 8)


def _stacked(matrices: Sequence[Tensor]) -> Tensor:
    """Matrices of one shape, one below the other."""
    if len(matrices) == 1:
        return matrices[0]
    (rows, columns), size = matrices[0].shape, matrices[0].size
    line: Tensor = matrices[0].device.empty((1, len(matrices) * size))
    for number, matrix in enumerate(matrices):
        copy_columns(matrix.view((1, size)), line, size, result_first=number * size)
    return line.view((len(matrices) * rows, columns))


def _plan_start(plan: Builder, centers: Slot) -> State:
    count = centers.shape[0]
    return State(
        progress=plan.clear(plan.empty(4, np.uint32)),
        sums=plan.clear(plan.empty(_sum_words(centers.shape), np.int32)),
        centers=centers,
        old_centers=plan.empty(centers.shape),
        moves=plan.clear(plan.empty((count, 2))),
        shifts=plan.clear(plan.empty(count + 1)),
        empty_clusters=plan.empty(count, np.uint32),
    )


def _plan_word(plan: Builder, _: Slot, value: int) -> Slot:
    return plan.clear(plan.empty(1, np.uint32), value)


def _plan_unlabelled(plan: Builder, x: Slot) -> Slot:
    return plan.clear(plan.empty(x.shape[0], np.int32), 2**32 - 1)


def _plan_transfer(plan: Builder, progress: Slot, sums: Slot, centers: Slot, *per_row: Slot) -> None:
    labels, old_labels, x, *weights = per_row
    own = {"labels": labels, "old_labels": old_labels, "x": x, "weights": [*weights, x][0], "weighted": bool(weights)}
    sizes = {"rows": x.shape[0], "code_dim": x.shape[1], "num_codes": centers.shape[0]}
    plan.dispatch(builtin("vq_transfer_rows"), ATOMIC_WORK * x.size, progress=progress, sums=sums, **own, **sizes)


def _plan_move(plan: Builder, *arguments: Any) -> None:
    state = State(*arguments[:-1])
    own, code_dim = state.pick("progress", "sums", "centers", "old_centers", "moves", "shifts"), state.centers.shape[1]
    own |= {"code_dim": code_dim, "lanes": threads_per_row(code_dim), "spherical": arguments[-1]}
    plan.dispatch(builtin("vq_move_centers"), **own)
    ending = state.pick("progress", "moves", "shifts", "empty_clusters")
    plan.dispatch(builtin("vq_end_iteration"), **ending, tolerance=0.0)


def _plan_refill(plan: Builder, rows: Slot, priorities: Slot, wanted: Slot, *arguments: Any) -> None:
    state, count = State(*arguments[:-1]), arguments[-1]
    own = state.pick("progress", "empty_clusters", "centers", "shifts")
    own |= {"matrix": rows, "rows": rows.shape[0], "code_dim": rows.shape[1], "count": count}
    plan.dispatch(builtin("vq_refill_centers"), picks=pick_rows(rows, priorities, wanted, count), **own)
