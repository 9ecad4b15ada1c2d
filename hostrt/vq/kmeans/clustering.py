"""k-means on data of any dtype. The device fits it in a frame, and the result is then held to the original values."""

from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from hostrt.operators.arguments import LARGEST_FLOAT, Array
from hostrt.runtime import default_device
from hostrt.vq.frames import MEAN_ROUNDING, Frame, is_wide, resolves, unresolved
from hostrt.vq.kmeans import costs
from hostrt.vq.kmeans.iterations import Clustering
from hostrt.vq.kmeans.lloyd import fit_centers
from hostrt.vq.kmeans.shards import LocalShards, Shard, added
from hostrt.vq.kmeans.sums import ClusterSums, rounded
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.matrices import unit_rows
from hostrt.vq.nearest.assign import assign, nearest_codes
from hostrt.vq.nearest.search import float64_search

# An error that adds no more than this share to the inertia needs no second look.
NEGLIGIBLE = 1e-8
# Below this, a sum of squares in float32 may have lost terms to underflow.
SMALLEST_INERTIA = 1e-25


def fit_data(
    operator: str,
    data: TrainingData,
    count: int,
    seeds: list[int],
    *,
    metric: str = "l2",
    init: str | Array = "k-means++",
    noise: float = 0.0,
    **options: Any,
) -> Clustering:
    """The centers are float64 only if float32 would not do. Refuses data that float32 cannot resolve.

    Rows that differ by `noise` or less may count as equal.
    """
    spherical = metric == "cosine"
    first = Frame(each_row=data.is_wide) if spherical else data.frame()
    # An offset that suits most rows can be too coarse for a few that lie near zero.
    for frame in [first] if first.offset is None else [first, Frame(None, first.exponent)]:
        is_direct = frame.is_plain and not (data.is_wide or spherical)
        shards, shape = data.shards(unit_rows if spherical else None, frame), (count, data.code_dim)
        start = init if isinstance(init, str) else (Frame(each_row=True) if spherical else frame).rounded(init)
        found = fit_centers(
            operator, shards, shape, seeds, init=start, spherical=spherical, with_labels=is_direct, **options
        )
        if np.count_nonzero(found.sizes) < count:
            data.check_weights(operator)
        if is_direct:
            return found
        centers, inertia, sizes = frame.restored(found.centers), found.inertia, found.sizes
        is_resolved, is_settled = True, not data.is_wide or rounding_of(found) <= NEGLIGIBLE * inertia
        if not is_settled:
            centers, is_resolved = _refined(data, frame, found.centers, metric, noise)
        with np.errstate(over="ignore"):
            narrow = centers.astype(np.float32)
            change = float(sizes @ np.square(np.ldexp(centers - narrow, -frame.exponent)).sum(axis=1))
        centers = narrow if not data.is_wide or change <= NEGLIGIBLE * inertia else centers
        if spherical or not (is_settled and data.is_wide):
            inertia, sizes = measure(data, centers, metric, frame.exponent)
        if is_resolved or _is_plainly_best(centers, sizes, inertia * (1 + spherical), frame.exponent):
            with np.errstate(over="ignore"):
                return Clustering(centers, float(np.ldexp(inertia, 2 * frame.exponent)), sizes, found.iterations, None)
    raise unresolved(operator, "X")


def rounding_of(found: Clustering) -> float:
    """About the most that rounding its rows to float32 can have moved them, in summed squares."""
    lengths = np.square(found.centers, dtype=np.float64).sum(axis=1)
    return float(found.sizes @ (2.0**-46 * lengths + SMALLEST_INERTIA * NEGLIGIBLE))


def measure(data: TrainingData, centers: Array, metric: str, exponent: int = 0) -> tuple[float, Array]:
    """As `costs.measure`, on the original values. Euclidean distances are in units of 2**exponent."""
    if not (data.is_wide or is_wide(centers) or exponent):
        inertia, sizes = costs.measure(data.shards(), centers, metric)
        if metric == "cosine" or SMALLEST_INERTIA < inertia < LARGEST_FLOAT:
            return inertia, sizes
    inertia, sizes = data.reduce(partial(_measure_rows, centers, metric, exponent), added)
    return rounded(inertia), sizes


def labels_of(data: TrainingData, centers: Array, metric: str) -> Any:
    """Each row's nearest center, lazily for a Dask array."""
    label = partial(assign, codebook=centers, metric=metric)
    if data.is_distributed:
        from hostrt.vq.distributed import lazy_labels

        return lazy_labels(label, data.parts[0])
    return np.concatenate([np.asarray(label(part)) for part in data.parts])


def _refined(data: TrainingData, frame: Frame, codes: Array, metric: str, noise: float) -> tuple[Array, bool]:
    """The centers with their rounding undone, and whether float32 told the rows apart."""
    centers, to_frame = frame.restored(codes), Frame(None, frame.exponent)
    # Differences from one of a cluster's own rows are small enough for float32, and zero if all are equal.
    anchors = data.reduce(partial(_first_rows, centers), partial(reduce, _earlier)) if metric == "l2" else centers
    anchors = _earlier(anchors, centers)
    sums, lost, spread = data.reduce(partial(_survey_rows, frame, codes, anchors, metric, noise), added)
    shifts = to_frame.exact(anchors - centers) + sums.means()[0]
    # A larger shift would be one more iteration.
    shifts[np.abs(shifts) > MEAN_ROUNDING * np.abs(codes) + 2.0**-126] = 0
    return centers + np.ldexp(shifts, frame.exponent), resolves(lost, spread)


def _is_plainly_best(centers: Array, sizes: Array, inertia: float, exponent: int) -> bool:
    """Whether taking the center from any cluster would cost more than splitting others could gain."""
    gaps = float64_search("KMeans", default_device(), centers, 2).nearest(centers, "l2")[0][:, 1]
    return len(centers) == 1 or bool(inertia < (sizes * np.square(np.ldexp(gaps, -exponent))).min() / 8)


def _measure_rows(
    centers: Array, metric: str, exponent: int, rows: Array, weights: Array, first_row: int
) -> tuple[Fraction, Array]:
    distances, labels = nearest_codes(default_device(), rows, centers, metric, with_distances=True)
    with np.errstate(over="ignore"):
        own = distances if metric == "cosine" else np.square(np.ldexp(distances, -exponent))
    return costs.measure_costs(own, labels, weights, len(centers), first_row)


def _first_rows(centers: Array, rows: Array, weights: Array, _: int) -> Array:
    """Each cluster's first row that has weight, or NaN."""
    rows, firsts = rows[weights > 0].astype(np.float64), np.full(centers.shape, np.nan)
    labels, positions = np.unique(assign(rows, centers), return_index=True)
    firsts[labels] = rows[positions]
    return firsts


def _earlier(firsts: Array, others: Array) -> Array:
    return np.where(np.isnan(firsts), others, firsts)


def _survey_rows(
    frame: Frame, codes: Array, anchors: Array, metric: str, noise: float, rows: Array, weights: Array, _: int
) -> tuple[ClusterSums, float, float]:
    """The sums of the rows' differences from their clusters' anchors, then what `Frame.rounding` gives."""
    rows, weights = rows[weights > 0].astype(np.float64), weights[weights > 0]
    labels, sums = assign(rows, frame.restored(codes), metric=metric), ClusterSums(*codes.shape)

    def sums_of(shard: Shard) -> ClusterSums:
        return ClusterSums.of(shard, shard.rows.device.tensor(labels[shard.first_row :][: len(shard.rows)]), len(codes))

    if len(rows) and metric == "l2":
        sums = LocalShards([rows - anchors[labels]], weights, frame=Frame(None, frame.exponent)).reduce(sums_of, added)
    return sums, *frame.rounding(rows, labels, codes, weights, noise)
