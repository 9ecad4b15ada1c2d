"""How far rows are from their centers: in all, and as the priority with which each would refill an empty cluster."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.operators.arguments import LARGEST_FLOAT, Array
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32, read_later
from hostrt.runtime import Tensor
from hostrt.vq.kmeans.means import means_of
from hostrt.vq.kmeans.shards import Shard, Shards, added
from hostrt.vq.kmeans.sums import ClusterSums, exact_total, rounded
from hostrt.vq.matrices import threads_per_row
from hostrt.vq.nearest.assign import assign

# Each thread of `vq_row_costs` takes about this many times four values, or adding up would take longer than loading.
LOADS_PER_THREAD = 4
# Seeding adds squared distances up in float32.
MAX_INERTIA = 1e36
# No data set has so many values that ones this small could reach that.
SAFE_MAGNITUDE = 1e10


def measure(shards: Shards, centers: Array, metric: str = "l2") -> tuple[float, Array]:
    """The weighted sum of distances to the nearest center, and the weight that each center has."""
    inertia, sizes = shards.reduce(partial(_measure, centers, metric), added)
    return rounded(inertia), sizes


def variance(name: str, shards: Shards) -> float:
    """That of the columns, on average. Refuses data that k-means cannot work on."""
    mean, weight = shards.reduce(ClusterSums.of, added).means()
    if (inertia := shards.reduce(partial(_spread, name, mean), added)) >= MAX_INERTIA:
        raise ArgumentError(
            f"{name}: X has rows so far from the others that their squared distances do not fit in float32; "
            "remove them, or give them a weight of 0"
        )
    return float(rounded(inertia) / weight[0] / mean.size)


def inertia_of(shard: Shard, centers: Tensor, labels: Tensor) -> Callable[[], tuple[Fraction, Array]]:
    """Gives, later, the weighted sum of squared distances and each cluster's weight. Refuses a row with NaN or inf."""
    report, sizes = map(read_later, _report_and_sizes(shard.rows, shard.weights, centers, labels))
    return lambda: (_total("KMeans", shard, report()), sizes()[:, 1].astype(np.float64))


def is_safe(shard: Shard) -> Callable[[], bool]:
    """Says, later, whether all values are so small that `variance` would accept them."""
    report = read_later(_report(shard.rows))
    return lambda: not report().flat[0]


def priorities_of(shard: Shard, centers: Tensor, labels: Tensor, spherical: bool) -> Any:
    """Squared distances, or zero for a row that would be no use as a center."""
    return _costs(shard.rows, shard.weights, centers, labels, as_priorities=True, spherical=spherical)[0]


def measure_costs(costs: Array, labels: Array, weights: Array, clusters: int, first_row: int) -> tuple[Fraction, Array]:
    """What `inertia_of` gives, from each row's cost."""
    check_finite("KMeans", labels, first_row)
    return exact_total(weights * np.where(weights > 0, costs, 0)), np.bincount(labels, weights, clusters)


def check_finite(name: str, labels: Array, first_row: int = 0) -> None:
    """`assign` marks the rows that hold NaN or inf."""
    if labels.size and labels.min() < 0:
        raise _not_finite(name, first_row + int(np.argmin(labels)))


def _not_finite(name: str, row: int) -> ArgumentError:
    return ArgumentError(f"{name}: X must be finite, but row {row} holds NaN or inf")


def _total(name: str, shard: Shard, report: Array) -> Fraction:
    """The sum in a report of `vq_row_costs`."""
    if report.flat[0]:
        raise _not_finite(name, shard.first_row + int(~report.flat[0]))
    digits = report[1:].view(np.uint64).sum(axis=(0, 2)).tolist()
    return Fraction(sum(digit << 16 * place for place, digit in enumerate(digits)), 2**149)


def _spread(name: str, mean: Array, shard: Shard) -> Fraction:
    return _total(name, shard, _report(shard.rows, shard.weights, as_float32(shard.rows.device, mean)).numpy())


def _measure(centers: Array, metric: str, shard: Shard) -> tuple[Fraction, Array]:
    if metric == "l2":
        codes = as_float32(shard.rows.device, centers)
        return inertia_of(shard, codes, assign(shard.rows, codes))()
    labels, distances = assign(shard.rows, centers, metric="cosine", return_distances=True)
    weights = np.ones(len(shard.rows)) if shard.weights is None else shard.weights.numpy().astype(np.float64)
    return measure_costs(distances.numpy(), labels.numpy(), weights, len(centers), shard.first_row)


@operator
def _report_and_sizes(x: Tensor, weights: Tensor | None, centers: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    costs, report = _costs(x, weights, centers, labels, summing=True)
    return report, means_of([(costs.view((costs.size, 1)), weights, labels)], len(centers))[1]


@operator
def _report(x: Tensor, weights: Tensor | None = None, mean: Tensor | None = None) -> Any:
    """On the spread about a mean, or else only on the magnitudes. With one center, any words will do as labels."""
    center, mode = (x[:1], {"limit": SAFE_MAGNITUDE}) if mean is None else (mean, {"summing": True})
    return _costs(x, weights, center, x.view(x.size, np.int32)[: x.shape[0]], **mode)[1]


def _costs(x: Tensor, weights: Tensor | None, centers: Tensor, labels: Tensor, **mode: float) -> Any:
    """Each row's cost, and the kernel's report."""
    code_dim = x.shape[1]
    return builtin("vq_row_costs")(
        x=x,
        centers=centers,
        labels=labels,
        lanes=max(threads_per_row(code_dim) // LOADS_PER_THREAD, min(code_dim // 4, 2), 1),
        aligned=code_dim % 4 == 0,
        **Shard(x, weights).weighting(),
        **{"as_priorities": False, "spherical": False, "summing": False, "limit": LARGEST_FLOAT} | mode,
    )
