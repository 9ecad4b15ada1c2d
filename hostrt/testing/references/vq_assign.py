"""Nearest-code assignment by float64 brute force."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Differences held at once.
_BLOCK_ELEMENTS = 2**22


def distance_matrix(x: Any, codebook: Any, metric: str = "l2") -> NDArray[np.float64]:
    """[rows, codes] distances, infinite where the row or the code is not finite."""
    rows, codes = np.array(x, np.float64), np.array(codebook, np.float64)
    bad_rows, bad_codes = ~np.isfinite(rows).all(axis=1), ~np.isfinite(codes).all(axis=1)
    rows[bad_rows], codes[bad_codes] = 0, 0
    if metric == "cosine":
        rows, codes = _unit(rows), _unit(codes)
    distances = np.empty((len(rows), len(codes)))
    step = max(_BLOCK_ELEMENTS // codes.size, 1)
    for first in range(0, len(rows), step):
        # Not a matrix product, which may round the same sum differently for two equal codes.
        block = rows[first : first + step, None]
        terms = np.square(block - codes) if metric == "l2" else -block * codes
        distances[first : first + step] = terms.sum(axis=2) + (metric == "cosine")
    distances[bad_rows], distances[:, bad_codes] = np.inf, np.inf
    return distances


def assign(x: Any, codebook: Any, metric: str = "l2") -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Each row's nearest code and its distance, or -1 and NaN if there is none."""
    distances = distance_matrix(x, codebook, metric)
    least = distances.min(axis=1)
    found = np.isfinite(least)
    return np.where(found, distances.argmin(axis=1), -1).astype(np.int32), np.where(found, least, np.nan)


def _unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    unit: NDArray[np.float64] = vectors / np.where(norms == 0, 1, norms)
    return unit
