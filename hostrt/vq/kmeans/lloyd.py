"""The loop of Lloyd's iterations, wherever the rows are."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from hostrt.operators.arguments import LARGEST_FLOAT, Array
from hostrt.vq.kmeans.costs import is_safe, variance
from hostrt.vq.kmeans.iterations import AWAITING_REFILL, RUNNING, Clustering, Resident, Streamed
from hostrt.vq.kmeans.shards import Shard, Shards
from hostrt.vq.kmeans.sums import code_blocks

# Iterations queued before the first wait, and before each later one, where one that comes after a stop costs little.
# Clusters mostly fall empty at the start.
QUEUED_ITERATIONS = 2, 10


class Schedule(NamedTuple):
    """When to stop, and whom to tell."""

    max_iter: int
    tolerance: float = 0.0  # for the sum of the centers' squared shifts
    confirm: Callable[[], object] = lambda: None  # refuses bad data, which is harmless until a result is read
    advance: Callable[[int], object] = lambda _: None


def schedule_for(operator: str, shards: Shards, max_iter: int, tol: float) -> Schedule:
    """Its tolerance is `tol` times the variance of the columns, on average."""
    if tol or not shards.resident():
        is_needless = not tol and shards.reduce(_is_safe, all)
        return Schedule(max_iter, 0.0 if is_needless else min(tol * variance(operator, shards), LARGEST_FLOAT))
    verdicts = [is_safe(shard) for shard in shards.resident()]
    return Schedule(max_iter, confirm=cache(lambda: all(each() for each in verdicts) or variance(operator, shards)))


def iterate(
    shards: Shards, centers: Array, schedule: Schedule, spherical: bool = False, with_labels: bool = False
) -> Clustering:
    """If `spherical`, the rows have length 1 or 0, and the centers are kept at length 1.

    A device that holds the rows has work during each wait: the next iteration, or the passes for the result.
    """
    (max_iter, tolerance, confirm, advance), resident = schedule, shards.resident()
    kind = Resident if resident and len(code_blocks(resident[0].rows.device.info, *centers.shape)) == 1 else Streamed
    data = kind(shards, _unit_codes(centers) if spherical else centers, spherical, tolerance)
    first, later = QUEUED_ITERATIONS if data.can_run_ahead else (1, 1)
    status, done, ahead, result = RUNNING, 0, False, None
    while status == RUNNING and done < max_iter:
        count = min(later if done >= first else first, max_iter - done)
        for _ in range(count - ahead):
            data.queue_iteration()
        progress = data.read_progress()
        if ahead := data.can_run_ahead and done + count < max_iter:
            data.queue_iteration()
        result = data.read_result(with_labels) if done + count == max_iter else None
        confirm()
        status, iterations, empty, _ = progress().tolist()
        if status == AWAITING_REFILL:
            data.refill(empty)
            status, ahead, result = RUNNING, False, None  # or else the next read will tell
        advance(iterations - done)
        done = iterations
    return (result or data.read_result(with_labels))(done)


def _unit_codes(codes: Array) -> Array:
    """At length 1, as float32. One of zeros has no direction, and gets that of the first axis."""
    scaled = np.array(codes, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), np.float32)


def _is_safe(shard: Shard) -> bool:
    return is_safe(shard)()
