"""Lloyd's iterations. Where the data streams, devices assign and sum it, and the host merges the totals in float64."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, Operand
from hostrt.ops.copy import as_float32, read_later
from hostrt.vq.candidates import Candidates, best_rows, merge_candidates
from hostrt.vq.kmeans.costs import inertia_of, is_within, not_finite, priorities_of
from hostrt.vq.kmeans.resident import ResidentLloyd, has_room
from hostrt.vq.kmeans.shards import Piece, Shards
from hostrt.vq.nearest.assign import assign
from hostrt.vq.statistics import Statistics, gather

# Seeding adds squared distances up in float32.
MAX_INERTIA = 1e36
# No data set has so many values that ones this small could reach that.
SAFE_MAGNITUDE = 1e10


class Clustering(NamedTuple):
    centers: Array
    inertia: float
    iterations: int
    sizes: Array  # the weight of each cluster's rows
    labels: Array | None  # if they were wanted, and the data stays on the device


class Schedule(NamedTuple):
    """When to stop, and whom to tell."""

    max_iter: int
    tolerance: float = 0.0  # for the sum of the centers' squared shifts
    confirm: Callable[[], object] = lambda: None  # refuses bad data, which is harmless until a result is read
    advance: Callable[[int], object] = lambda _: None


def schedule_for(operator: str, shards: Shards, max_iter: int, tol: float) -> Schedule:
    """Its tolerance is `tol` times the variance of the columns, on average."""
    if tol or not (pieces := shards.resident_pieces()):
        is_needless = not tol and shards.reduce(_is_safe, all)
        return Schedule(max_iter, 0.0 if is_needless else tol * _variance(operator, shards))
    verdicts = [is_within(piece, SAFE_MAGNITUDE) for piece in pieces]
    return Schedule(max_iter, confirm=cache(lambda: all(each() for each in verdicts) or _variance(operator, shards)))


def _variance(operator: str, shards: Shards) -> float:
    """Refuses data that k-means cannot work on."""
    counts, sums = shards.reduce(_total, add_fields)
    is_finite = np.isfinite(sums).all()
    mean = (sums / counts if is_finite else np.zeros_like(sums)).astype(np.float32)
    inertia, _ = shards.reduce(partial(_spread, operator=operator, mean=mean), add_fields)
    if not (is_finite and inertia < MAX_INERTIA):
        raise ArgumentError(
            f"{operator}: X has rows so far from the others that their squared distances do not fit in float32; "
            "remove them, or give them a weight of 0"
        )
    return float(inertia / counts[0] / mean.size)


def iterate(
    shards: Shards, centers: Array, schedule: Schedule, spherical: bool = False, with_labels: bool = False
) -> Clustering:
    """If `spherical`, the rows have length 1 or 0, and the centers are kept at length 1."""
    iterations, settled, centers = 0, False, unit_codes(centers) if spherical else centers
    if has_room(pieces := shards.resident_pieces(), centers.shape):
        lloyd = ResidentLloyd(pieces, centers, spherical)
        iterations, result = lloyd.iterate(*schedule, partial(_start_reading, pieces, with_labels))
        return result(iterations)
    max_iter, tolerance, confirm, advance = schedule
    confirm()
    while iterations < max_iter and not settled:
        counts, sums = shards.reduce(partial(cluster_sums, centers=centers), add_fields)
        moved = centers.copy()
        divisors = np.linalg.norm(sums, axis=1) if spherical else counts
        np.divide(sums, divisors[:, None], out=moved, where=divisors[:, None] > 0, casting="same_kind")
        refilled = _refill(shards, centers, moved, np.flatnonzero(divisors == 0), spherical)
        settled = not refilled and np.square(moved - centers, dtype=np.float64).sum() <= tolerance
        centers, iterations = moved, iterations + 1
        advance(1)
    inertia, sizes = measure(shards, centers)
    return Clustering(centers, inertia, iterations, sizes, None)


def unit_codes(codes: Array) -> Array:
    """At length 1, as float32. One of zeros has no direction, and gets that of the first axis."""
    scaled = np.array(codes, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), np.float32)


def measure(shards: Shards, centers: Array, metric: str = "l2") -> tuple[float, Array]:
    """The weighted sum of distances to the nearest center, and the weight that each center has."""
    task = _measure_by_cosine if metric == "cosine" else _measure_by_squares
    inertia, sizes = shards.reduce(partial(task, centers=centers), add_fields)
    return float(inertia), sizes


def cluster_sums(piece: Piece, centers: Operand) -> tuple[Array, Array]:
    """The weight and the weighted sum of the rows nearest each center."""
    return _in_float64(gather(piece.rows.device, len(centers), piece.rows, assign(piece.rows, centers), piece.weights))


def check_finite(operator: str, labels: Array, first_row: int = 0) -> None:
    """`assign` marks the rows that hold NaN or inf."""
    if labels.size and labels.min() < 0:
        raise not_finite(operator, first_row + int(np.argmin(labels)))


def _start_reading(pieces: list[Piece], with_labels: bool, lloyd: ResidentLloyd) -> Callable[[int], Clustering]:
    """The device makes each part while the host takes in the one before."""
    centers, labels = read_later(lloyd.centers), lloyd.labels()
    reads = [read_later(each) for each in labels if with_labels]
    parts = [inertia_of("KMeans", piece, lloyd.centers, own) for piece, own in zip(pieces, labels, strict=True)]

    def result(iterations: int) -> Clustering:
        codes, found = centers(), [read() for read in reads]
        inertia, sizes = add_fields([part() for part in parts])
        whole = np.concatenate(found) if len(found) > 1 else next(iter(found), None)
        return Clustering(codes, float(inertia), iterations, sizes, whole)

    return result


def _refill(shards: Shards, centers: Array, moved: Array, empty: Array, spherical: bool) -> bool:
    """Put empty clusters on the rows farthest from any center. Says whether there were any."""
    if not len(empty):
        return False
    task = partial(_farthest, centers=centers, count=len(empty), spherical=spherical)
    rows = shards.reduce(task, partial(merge_candidates, count=len(empty))).rows
    moved[empty[: len(rows)]] = rows
    return len(rows) > 0


def _farthest(piece: Piece, centers: Array, count: int, spherical: bool) -> Candidates:
    codes = as_float32(piece.rows.device, centers)
    return best_rows(piece.rows, priorities_of(piece, codes, assign(piece.rows, codes), spherical), count)


def _is_safe(piece: Piece) -> bool:
    return is_within(piece, SAFE_MAGNITUDE)()


def _total(piece: Piece) -> tuple[Array, Array]:
    device = piece.rows.device
    return _in_float64(gather(device, 1, piece.rows, device.zeros(len(piece.rows), np.int32), piece.weights))


def _spread(piece: Piece, operator: str, mean: Array) -> tuple[Any, Array]:
    device = piece.rows.device
    return inertia_of(operator, piece, device.tensor(mean), device.zeros(len(piece.rows), np.int32))()


def _measure_by_squares(piece: Piece, centers: Array) -> tuple[Any, Array]:
    codes = as_float32(piece.rows.device, centers)
    return inertia_of("KMeans", piece, codes, assign(piece.rows, codes))()


def _measure_by_cosine(piece: Piece, centers: Array) -> tuple[Any, Array]:
    labels, distances = assign(piece.rows, centers, metric="cosine", return_distances=True)
    check_finite("KMeans", labels.numpy(), piece.first_row)
    column = distances.view((distances.size, 1))
    sizes, sums = _in_float64(gather(piece.rows.device, len(centers), column, labels, piece.weights))
    return sums.sum(), sizes


def _in_float64(statistics: Statistics) -> tuple[Array, Array]:
    return statistics.counts.numpy().astype(np.float64), statistics.sums.numpy().astype(np.float64)


def add_fields(parts: list[Any]) -> Any:
    return tuple(sum(field) for field in zip(*parts, strict=True))
