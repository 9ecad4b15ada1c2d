"""A k-means fit in float32, wherever the rows are: a start, and the loop of Lloyd's iterations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hostrt.operators.arguments import LARGEST_FLOAT, Array, integer, real
from hostrt.vq.kmeans import seeding
from hostrt.vq.kmeans.costs import is_safe, variance
from hostrt.vq.kmeans.iterations import AWAITING_REFILL, RUNNING, Clustering, Resident, Streamed
from hostrt.vq.kmeans.shards import Shards
from hostrt.vq.kmeans.sums import code_blocks

# Where one that comes after a stop costs little: the iterations that a read of the progress covers, and those that are
# queued behind it to keep the device busy. That is for the first read, since clusters mostly fall empty at the start,
# and for each later one.
FIRST_READ, LATER_READS = (2, 1), (10, 3)


class Schedule(NamedTuple):
    """When to stop, and whom to tell."""

    max_iter: int
    tolerance: float = 0.0  # for the sum of the centers' squared shifts
    # Queues a check, and gives what refuses bad data. That is harmless until a result is read.
    check: Callable[[], Callable[[], object]] = lambda: lambda: None
    advance: Callable[[int], object] = lambda _: None


def fit_centers(
    operator: str,
    shards: Shards,
    shape: tuple[int, int],
    seeds: list[int],
    *,
    init: str | Array = "k-means++",
    max_iter: Any,
    tol: Any,
    title: str | None = None,
    spherical: bool = False,
    with_labels: bool = False,
) -> Clustering:
    """The best of one run from each seed. A `title` asks for progress bars."""
    max_iter, tol = integer(operator, "max_iter", max_iter, 1), real(operator, "tol", tol, 0)
    schedule = _schedule(operator, shards, max_iter, tol)
    if isinstance(init, str):
        schedule.check()()

    def run(seed: int) -> Clustering:
        if not isinstance(init, str):
            centers = init
        elif init == "random":
            centers = seeding.random_centers(shards, shape, seed)
        else:
            with progress_bar(title and f"{title}: seeding", unit="pass", leave=False) as advance:
                centers = seeding.spread_centers(shards, shape, seed, advance)
        with progress_bar(title, total=max_iter) as advance:
            return iterate(shards, centers, schedule._replace(advance=advance), spherical, with_labels)

    return min(map(run, seeds), key=lambda clustering: clustering.inertia)


def iterate(
    shards: Shards, centers: Array, schedule: Schedule, spherical: bool = False, with_labels: bool = False
) -> Clustering:
    """If `spherical`, the rows have length 1 or 0, and the centers are kept at length 1.

    A device that holds the rows has work during each wait: the next iterations, or the passes for the result.
    """
    (max_iter, tolerance, check, advance), resident = schedule, shards.resident()
    kind = Resident if resident and len(code_blocks(resident[0].rows.device.info, *centers.shape)) == 1 else Streamed
    data = kind(shards, _unit_codes(centers) if spherical else centers, spherical, tolerance)
    status, done, ahead, result = RUNNING, 0, 0, None
    while status == RUNNING and done < max_iter:
        count, wanted_ahead = (FIRST_READ if done < FIRST_READ[0] else LATER_READS) if data.can_run_ahead else (1, 0)
        count = min(count, max_iter - done)
        for _ in range(count - ahead):
            data.queue_iteration()
        confirm, progress = check(), data.read_progress()
        for _ in range(ahead := min(wanted_ahead, max_iter - done - count)):
            data.queue_iteration()
        result = data.read_result(with_labels) if done + count == max_iter else None
        confirm()
        status, iterations, empty, _ = progress().tolist()
        if status == AWAITING_REFILL:
            data.refill(empty)
            status, ahead, result = RUNNING, 0, None  # or else the next read will tell
        advance(iterations - done)
        done = iterations
    return (result or data.read_result(with_labels))(done)


@contextmanager
def progress_bar(title: str | None, **options: Any) -> Iterator[Callable[..., object]]:
    """Gives the function that advances a bar, which is shown only if it has a title."""
    if not title:
        yield lambda *_: None
        return
    from tqdm import tqdm  # which is slow to import

    with tqdm(desc=title, **options) as bar:
        yield bar.update
        bar.total = bar.n


def _schedule(operator: str, shards: Shards, max_iter: int, tol: float) -> Schedule:
    """Its tolerance is `tol` times the variance of the columns, on average."""
    if tol or not shards.resident():
        is_needless = not tol and shards.reduce(lambda shard: is_safe(shard)(), all)
        return Schedule(max_iter, 0.0 if is_needless else min(tol * variance(operator, shards), LARGEST_FLOAT))

    def check() -> Callable[[], object]:
        verdicts = [is_safe(shard) for shard in shards.resident()]
        return cache(lambda: all(each() for each in verdicts) or variance(operator, shards))

    return Schedule(max_iter, check=cache(check))


def _unit_codes(codes: Array) -> Array:
    """At length 1, as float32. One of zeros has no direction, and gets that of the first axis."""
    scaled = np.array(codes, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), np.float32)
