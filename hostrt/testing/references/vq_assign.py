"""Nearest-code assignment by float64 brute force."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches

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
    return _nearest(distance_matrix(x, codebook, metric))


def _unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    unit: NDArray[np.float64] = vectors / np.where(norms == 0, 1, norms)
    return unit


def assert_nearest(x: Any, codebook: Any, metric: str, indices: Any, distances: Any = None) -> None:
    """Raise AssertionError unless each index is float64's, or as near to 1e-8 and not a later tie.

    Both that and the distances' tolerance of 1e-5 are relative to the distance for l2, and to
    the product of the norms for dot.
    """
    matrix, indices = distance_matrix(x, codebook, metric), np.asarray(indices)
    expected, least = _nearest(matrix)
    assert_matches(indices < 0, expected < 0, name="rows without a code")
    rows = np.flatnonzero(expected >= 0)
    chosen, expected, least = indices[rows], expected[rows], least[rows]
    if not (chosen < matrix.shape[1]).all() or (indices < -1).any():
        raise AssertionError(f"indices: expected -1 to {matrix.shape[1] - 1}, got {indices.min()} to {indices.max()}")
    found, scale = matrix[rows, chosen], least if metric == "l2" else np.ones(len(rows))
    if metric == "dot":
        row_norms, code_norms = (np.linalg.norm(np.asarray(each, np.float64), axis=1) for each in (x, codebook))
        scale = row_norms[rows] * np.fmax(code_norms[chosen], code_norms[expected])
    is_wrong = ~(found <= least + 1e-8 * scale) | np.isinf(found) | ((found == least) & (chosen > expected))
    if is_wrong.any():
        first = int(np.argmax(is_wrong))
        raise AssertionError(
            f"indices: {is_wrong.sum()} of {len(indices)} rows are wrong; row {rows[first]} got code {chosen[first]} "
            f"at {found[first]!r}, expected code {expected[first]} at {least[first]!r}"
        )
    if distances is not None:
        distances = np.asarray(distances)
        assert_matches(np.isnan(distances), indices < 0, name="rows without a distance")
        with np.errstate(over="ignore", invalid="ignore"):
            is_equal = distances[rows] == found.astype(np.float32)
            errors = np.maximum(np.abs(distances[rows] - found) - np.finfo(np.float32).smallest_normal, 0)
        assert_matches(
            np.where(is_equal, 0, errors) <= 1e-5 * scale, np.ones(len(rows), bool), name="distances are right"
        )


def _nearest(matrix: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    least = matrix.min(axis=1)
    found = np.isfinite(least)
    return np.where(found, matrix.argmin(axis=1), -1).astype(np.int32), np.where(found, least, np.nan)
