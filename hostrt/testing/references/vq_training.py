"""Plain float64 references for the kernels that look up and train a codebook."""

import numpy as np

from hostrt.operators.arguments import Array


def lookup(codebook: Array, indices: Array) -> Array:
    known = (indices >= 0) & (indices < len(codebook))
    result = np.zeros((*indices.shape, codebook.shape[1]), codebook.dtype)
    result[known] = codebook[indices[known]]
    return result


def gather_statistics(
    latent: Array, indices: Array, num_codes: int, weights: Array | None = None
) -> tuple[Array, Array]:
    weights = np.ones(len(latent)) if weights is None else weights.astype(np.float64)
    kept = (indices >= 0) & (indices < num_codes) & (weights != 0)
    owners, weights = indices[kept].astype(np.intp), weights[kept]
    sums = [np.bincount(owners, column.astype(np.float64) * weights, num_codes) for column in latent[kept].T]
    return np.bincount(owners, weights, num_codes), np.stack(sums, axis=1)


def revival_row(code: int, seed: int, rows: int) -> int:
    mixed = ((code + 1) * 2654435761 ^ seed * 2246822519 ^ seed >> 15) % 2**32
    mixed = (mixed ^ mixed >> 13) * 3266489917 % 2**32
    return (mixed ^ mixed >> 16) % rows


def ema_update(
    latent: Array,
    indices: Array,
    embed_sum: Array,
    cluster_size: Array,
    *,
    decay: float,
    epsilon: float = 1e-5,
    dead_threshold: float = 0.0,
    seed: int = 0,
    normalize: bool = False,
) -> tuple[Array, Array, Array]:
    counts, sums = gather_statistics(latent, indices, len(embed_sum))
    decay = float(np.float32(decay))
    cluster_size = decay * cluster_size.astype(np.float64) + (1 - decay) * counts
    embed_sum = decay * embed_sum.astype(np.float64) + (1 - decay) * sums
    codebook = embed_sum / np.maximum(cluster_size, epsilon)[:, None]
    if normalize:
        root_mean_square = np.sqrt(np.mean(codebook**2, axis=1, keepdims=True))
        codebook /= np.where(root_mean_square > epsilon, root_mean_square, 1)
    for code in np.flatnonzero(cluster_size < dead_threshold):
        if np.isfinite(row := latent[revival_row(int(code), seed, len(latent))]).all():
            codebook[code], embed_sum[code], cluster_size[code] = row, row, 1
    return codebook, embed_sum, cluster_size


def distances(x: Array, codebook: Array) -> Array:
    return np.asarray(np.linalg.norm(x[:, None].astype(np.float64) - codebook, axis=2))


def merge_costs(means: Array, weights: Array) -> Array:
    """What a merge of each cluster with each earlier one adds to the inertia, and inf for the other pairs."""
    costs = np.square(distances(means, means)) * np.outer(weights, weights) / np.add.outer(weights, weights)
    return np.where(np.tri(len(means), k=-1, dtype=bool), costs, np.inf)


def unit_rows(x: Array) -> Array:
    lengths = np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    return np.where(np.isfinite(lengths), x / np.where((lengths > 0) & (lengths < np.inf), lengths, 1), np.nan)


def lloyd(x: Array, weights: Array, centers: Array, iterations: int, spherical: bool = False) -> tuple[Array, float]:
    """The centers and their inertia. Empty clusters go to the rows with any weight that were farthest from a center."""
    centers = centers.astype(np.float64)
    for _ in range(iterations):
        lengths = distances(x, centers)
        counts, sums = gather_statistics(x, lengths.argmin(axis=1), len(centers), weights)
        divisors = np.linalg.norm(sums, axis=1) if spherical else counts
        centers, empty = sums / np.where(divisors > 0, divisors, 1)[:, None], np.flatnonzero(divisors == 0)
        centers[empty] = x[np.argsort(-lengths.min(axis=1) * (weights > 0), kind="stable")[: len(empty)]]
    return centers, float(weights @ distances(x, centers).min(axis=1) ** 2)
