"""Lloyd's iterations. Devices assign and sum the rows, and the host merges their totals in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, Operand
from hostrt.vq.data.shards import Piece, Shards
from hostrt.vq.nearest.assign import assign
from hostrt.vq.training.candidates import Candidates, find_candidates, merge_candidates
from hostrt.vq.training.statistics import Statistics, gather

# Seeding adds squared distances up in float32.
MAX_INERTIA = 1e36


class Clustering(NamedTuple):
    centers: Array
    inertia: float
    iterations: int
    used: int  # clusters that have rows


def mean_variance(operator: str, shards: Shards, code_dim: int) -> float:
    """The variance of the columns, on average. Refuses data that k-means cannot work on."""
    origin = np.zeros((1, code_dim), np.float32)
    counts, sums = shards.reduce(partial(_finite_sums, operator=operator, origin=origin), _add)
    inertia = np.inf
    if np.isfinite(sums).all():
        inertia, _ = measure(shards, (sums / counts).astype(np.float32))
    if not inertia < MAX_INERTIA:
        raise ArgumentError(f"{operator}: X is too large for its squared distances to fit in float32; scale it down")
    return float(inertia / counts[0] / code_dim)


def iterate(
    shards: Shards,
    centers: Array,
    max_iter: int,
    tolerance: float,
    advance: Callable[[int], object],
    spherical: bool = False,
) -> Clustering:
    """Move the centers until their squared shifts add up to `tolerance` or less.

    If `spherical`, the rows have length 1 or 0, and the centers are kept at length 1.
    """
    iterations, settled, centers = 0, False, unit_codes(centers) if spherical else centers
    while iterations < max_iter and not settled:
        counts, sums = shards.reduce(partial(cluster_sums, centers=centers), _add)
        moved = centers.copy()
        divisors = np.linalg.norm(sums, axis=1) if spherical else counts
        np.divide(sums, divisors[:, None], out=moved, where=divisors[:, None] > 0, casting="same_kind")
        refilled = _refill(shards, centers, moved, np.flatnonzero(divisors == 0), spherical)
        settled = not refilled and np.square(moved - centers, dtype=np.float64).sum() <= tolerance
        centers, iterations = moved, iterations + 1
        advance(1)
    inertia, sizes = measure(shards, centers)
    return Clustering(centers, inertia, iterations, int(np.count_nonzero(sizes)))


def unit_codes(codes: Array) -> Array:
    """At length 1, as float32. One of zeros has no direction, and gets that of the first axis."""
    scaled = np.array(codes, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), np.float32)


def measure(shards: Shards, centers: Array, metric: str = "l2") -> tuple[float, Array]:
    """The weighted sum of distances to the nearest center, and the rows that each center has."""
    inertia, sizes = shards.reduce(partial(_measure_piece, centers=centers, metric=metric), _add)
    return float(inertia), sizes


def cluster_sums(piece: Piece, centers: Operand) -> tuple[Array, Array]:
    """The weight and the weighted sum of the rows nearest each center."""
    return _in_float64(gather(piece.rows.device, len(centers), piece.rows, assign(piece.rows, centers), piece.weights))


def check_finite(operator: str, labels: Array, first_row: int = 0) -> None:
    """`assign` marks the rows that hold NaN or inf."""
    if labels.size and labels.min() < 0:
        row = first_row + int(np.argmin(labels))
        raise ArgumentError(f"{operator}: X must be finite in float32, but row {row} holds NaN or inf")


def _refill(shards: Shards, centers: Array, moved: Array, empty: Array, spherical: bool) -> bool:
    """Put empty clusters on the rows farthest from any center. Says whether there were any."""
    if not len(empty):
        return False
    count = len(empty) + spherical  # one may be all zeros, which is no direction
    rows = shards.reduce(partial(_farthest, centers=centers, count=count), partial(merge_candidates, count=count)).rows
    rows = rows[rows.any(axis=1)][: len(empty)] if spherical else rows
    moved[empty[: len(rows)]] = rows
    return len(rows) > 0


def _farthest(piece: Piece, centers: Array, count: int) -> Candidates:
    distances = assign(piece.rows, centers, return_distances=True)[1].numpy()
    return find_candidates(piece.rows, np.where(piece.host_weights() > 0, distances, 0), count, distances)


def _finite_sums(piece: Piece, operator: str, origin: Array) -> tuple[Array, Array]:
    labels = assign(piece.rows, origin)
    check_finite(operator, labels.numpy(), piece.first_row)
    return _in_float64(gather(piece.rows.device, 1, piece.rows, labels, piece.weights))


def _measure_piece(piece: Piece, centers: Array, metric: str) -> tuple[Any, Array]:
    labels, distances = (each.numpy() for each in assign(piece.rows, centers, metric=metric, return_distances=True))
    check_finite("KMeans", labels, piece.first_row)
    if piece.weights is not None:
        weights = piece.host_weights()
        distances = np.where(weights > 0, distances, 0) * weights
    return distances.sum(dtype=np.float64), np.bincount(labels, minlength=len(centers))


def _in_float64(statistics: Statistics) -> tuple[Array, Array]:
    return statistics.counts.numpy().astype(np.float64), statistics.sums.numpy().astype(np.float64)


def _add(parts: list[Any]) -> Any:
    return tuple(sum(field) for field in zip(*parts, strict=True))
