"""Merging clusters into fewer by Ward's method, with many merges in each round."""

import math
from typing import Any

import numpy as np

from hostrt.backends.protocol import submission_work
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.vq.kmeans.means import means_of

# These mirror shaders/ml/vq/kmeans/compare_clusters.slang.
TILE, PARTS = 64, 16
# The merges of a round do not see how they change each other's costs. So it makes at most this share of the merges
# that are left, until those are this small a share of the clusters that are wanted.
ROUND_SHARE, LAST_ROUND_SHARE = 1 / 2, 1 / 8


def merged(means: Tensor, weights: Array, count: int) -> Array:
    """The means of `count` clusters, the heaviest first, or of all that have weight if those are fewer.

    Clusters that are gone stay at the end with no weight, so that every round has the same plans.
    """
    device, size = means.device, len(weights)
    roots, weights = np.arange(size), weights.astype(np.float64)
    while True:
        totals, places = np.bincount(roots, weights, size), np.empty(size, np.int32)
        order, kept = _lowest_first(~totals.astype(np.float32).view(np.uint32)), np.count_nonzero(totals)
        places[order] = np.arange(size)
        shares, weights = weights / np.where(weights > 0, totals[roots], 1), totals[order]
        means, _ = means_of([(means, device.tensor(shares.astype(np.float32)), device.tensor(places[roots]))], size)
        if (left := kept - count) <= 0:
            return np.asarray(means[:kept])
        costs, partners = cheapest_merges(means, device.tensor(weights.astype(np.float32))).numpy().T
        most = min(left, math.ceil(max(ROUND_SHARE * left, LAST_ROUND_SHARE * count)))
        roots = _roots(_lowest_first(costs)[:most], partners)


@operator
def cheapest_merges(means: Tensor, weights: Tensor) -> Any:
    """For each cluster, the bits of the least cost of a merge with an earlier one, and which that is.

    The first cluster, and those with no weight, get words of ones.
    """
    device, (count, code_dim) = means.device, means.shape
    offers = device.empty((PARTS, count, 2), np.uint32)
    for span in spans(ceil_div(count, TILE), max(submission_work(device.info) // (TILE * count * code_dim), 1)):
        tiles = {"first_tile": span.start, "tiles": span.stop - span.start}
        builtin("vq_compare_clusters")(means=means, weights=weights, offers=offers, **tiles)
    return builtin("vq_choose_partners")(offers=offers)


def _lowest_first(words: Array) -> Array:
    """A stable argsort of uint32, several times as fast as NumPy's."""
    return np.sort(words.astype(np.uint64) << 32 | np.arange(len(words), dtype=np.uint64)).astype(np.uint32)


def _roots(offered: Array, partners: Array) -> Array:
    """The cluster that each one joins, or else itself, once at least half of those offered have joined their partners.

    Only every other link of a chain is merged, or a stretch of light clusters would collapse into one.
    """
    own, is_offered = np.arange(len(partners)), np.zeros(len(partners), bool)
    is_offered[offered] = True
    ends, is_odd = np.where(is_offered, partners, own), is_offered
    while ((further := ends[ends]) != ends).any():
        ends, is_odd = further, is_odd ^ is_odd[ends]
    return np.where(max(is_odd, is_offered & ~is_odd, key=np.count_nonzero), partners, own)
