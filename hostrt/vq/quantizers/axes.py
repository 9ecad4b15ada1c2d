"""A start for k-means that is fitted on a growing number of the rows' principal axes.

Residuals have little structure and many dimensions. There a center that starts on a row is nearer to no other row, and
keeps that one for good. In few dimensions every center finds many rows, and it keeps them as more axes are added.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hostrt import ops
from hostrt.operators.arguments import Array
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Tensor, default_device
from hostrt.vq.kmeans.iterations import Clustering
from hostrt.vq.kmeans.lloyd import fit_centers
from hostrt.vq.kmeans.shards import LocalShards, Shards, added
from hostrt.vq.kmeans.sums import ClusterSums
from hostrt.vq.quantizers.samples import MAX_SAMPLE_BYTES, with_sample
from hostrt.vq.quantizers.subspaces import Options

# The sample has at most so many rows for each code. If it has no room for the second number, it is of no use.
SAMPLE_ROWS_PER_CODE, FEWEST_ROWS_PER_CODE = 256, 4
ITERATIONS_PER_STEP = 4
# Steps are padded with zeros to a power of two from this on, so that they share pipelines.
NARROWEST_STEP = 8

# Turns rows into what is fitted: (rows, points for each, D), for some rows at a time.
Expand = Callable[[Tensor], Iterable[Tensor]]


def sample_size(rows: int, shape: tuple[int, int]) -> int:
    return min(rows, SAMPLE_ROWS_PER_CODE * shape[0], MAX_SAMPLE_BYTES // (4 * shape[1]))


def fit_on_axes(
    name: str, shards: Shards, expand: Expand | None, shape: tuple[int, int], seed: int, last: Options
) -> Clustering | None:
    """The k-means of a sample, or None if that would be too small. `last` is for the step that has all the axes."""
    size = sample_size(shards.rows, shape)
    if size < min(shards.rows, FEWEST_ROWS_PER_CODE * shape[0]):
        return None
    positions = None if size == shards.rows else np.sort(np.random.default_rng(seed).choice(shards.rows, size, False))
    return with_sample(shards, positions, partial(_fit, name, expand, shape, seed, last))


def _fit(
    name: str, expand: Expand | None, shape: tuple[int, int], seed: int, last: Options, rows: Array, weights: Any
) -> Clustering | None:
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) < shape[0]:
        return None
    device = default_device()
    groups = list(expand(as_float32(device, rows))) if expand else [as_float32(device, rows[:, None])]
    points = [each.reshape(-1, shape[1]) for each in groups]
    weights = None if weights is None else np.repeat(weights, groups[0].shape[1])
    shards = LocalShards(points, weights)
    mean, axes = _principal_axes(shards)
    coordinates = [(each - as_float32(device, mean)) @ as_float32(device, axes) for each in points]
    init: Any = "k-means++"
    for used, width in _steps(shape[1]):
        mask = as_float32(device, np.arange(width) < used)
        step = LocalShards([each[:, :width] * mask for each in coordinates], weights)
        init = init if isinstance(init, str) else np.pad(init, ((0, 0), (0, width - init.shape[1])))
        iterations = min(ITERATIONS_PER_STEP, last.max_iter)
        init = fit_centers(name, step, (shape[0], width), [seed], init=init, max_iter=iterations, tol=0).centers
    if not isinstance(init, str):
        init = ops.matmul(init, axes[:, : init.shape[1]].T) + mean
    return fit_centers(name, shards, shape, [seed], init=init, **last._asdict())


def _principal_axes(shards: Shards) -> tuple[Array, Array]:
    """The mean, and the axes as columns, the longest first."""
    mean = shards.reduce(ClusterSums.of, added).means()[0].astype(np.float32)

    def scatter(shard: Any) -> Array:
        centred = shard.rows - as_float32(shard.rows.device, mean)
        weighted = centred if shard.weights is None else centred * shard.weights[:, None]
        return np.asarray(weighted.T @ centred, np.float64)

    return mean, np.linalg.eigh(shards.reduce(scatter, added))[1][:, ::-1].astype(np.float32)


def _steps(code_dim: int) -> Iterator[tuple[int, int]]:
    """For 2, 3, 4, 6, 8, 12 and so on of the axes, short of all: their number, and that with its padding."""
    for power in range(1, code_dim.bit_length()):
        for used in (2**power, 3 * 2 ** (power - 1)):
            if used < code_dim:
                yield used, min(max(1 << (used - 1).bit_length(), NARROWEST_STEP), code_dim)
