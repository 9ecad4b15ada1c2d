"""The nearest code and the k nearest rows by float64 brute force, and decoding a quantizer's indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches
from hostrt.testing.references.vq_training import unit_rows

# Differences held at once.
_BLOCK_ELEMENTS = 2**22


def distance_matrix(x: Any, codebook: Any, metric: str = "l2") -> NDArray[np.float64]:
    """[rows, codes] distances, infinite where the row or the code is not finite."""
    rows, codes = np.array(x, np.float64), np.array(codebook, np.float64)
    bad_rows, bad_codes = ~np.isfinite(rows).all(axis=1), ~np.isfinite(codes).all(axis=1)
    rows[bad_rows], codes[bad_codes] = 0, 0
    if metric == "cosine":
        rows, codes = unit_rows(rows), unit_rows(codes)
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
    distances, indices = search(x, codebook, 1, metric)
    return indices[:, 0], distances[:, 0]


def search(queries: Any, base: Any, k: int, metric: str = "l2") -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Each query's distances and indices, nearest first, filled up with NaN and -1."""
    return _nearest(_matrix(queries, base, k, metric), k)


def decode(codebooks: Any, indices: Any, side_by_side: bool) -> NDArray[np.float32]:
    """Each row's codes next to each other, or summed in their order. An index out of range gives zeros."""
    codebooks, indices = np.asarray(codebooks, np.float32), np.asarray(indices)
    is_known = (indices >= 0) & (indices < codebooks.shape[1])
    codes = codebooks[np.arange(len(codebooks)), np.where(is_known, indices, 0)] * is_known[..., None]
    rows: NDArray[np.float32] = codes.reshape(len(indices), -1) if side_by_side else codes.cumsum(axis=1)[:, -1]
    return rows


def assert_nearest(x: Any, codebook: Any, metric: str, indices: Any, distances: Any = None) -> None:
    """As `assert_neighbours`, for the results of an assignment."""
    columns = (None if each is None else np.asarray(each)[..., None] for each in (distances, indices))
    assert_neighbours(x, codebook, 1, metric, *columns)


def assert_neighbours(queries: Any, base: Any, k: int, metric: str, distances: Any, indices: Any) -> None:
    """Raise AssertionError unless each place has float64's row, or one as near to 1e-8 that is not a later tie.

    Both that and the distances' tolerance of 1e-5 are relative to the distance for l2, and to the product of the norms
    for dot. `distances` may be None.
    """
    matrix, indices = _matrix(queries, base, k, metric), np.asarray(indices)
    least, expected = _nearest(matrix, k)
    is_found = expected >= 0
    assert_matches(indices == -1, ~is_found, name="places without a row")
    if not ((indices >= -1) & (indices < len(base))).all():
        raise AssertionError(f"indices: expected -1 to {len(base) - 1}, got {indices.min()} to {indices.max()}")
    found, scale = np.take_along_axis(matrix, indices, axis=1), least if metric == "l2" else np.ones(least.shape)
    if metric == "dot" and len(base):
        query_norms, norms = (np.linalg.norm(np.asarray(each, np.float64), axis=1) for each in (queries, base))
        scale = query_norms[:, None] * np.fmax(norms[indices], norms[expected])
    with np.errstate(over="ignore", invalid="ignore"):
        is_wrong = is_found & (np.isinf(found) | ~(np.abs(found - least) <= 1e-8 * scale))
    for query in np.flatnonzero((indices != expected).any(axis=1)):
        is_wrong[query] |= is_found[query] & _skips_a_tie(matrix[query], indices[query])
    if is_wrong.any():
        query, place = np.argwhere(is_wrong)[0]
        raise AssertionError(
            f"indices: {is_wrong.any(axis=1).sum()} of {len(indices)} queries are wrong; "
            f"place {place} of query {query} got row {indices[query, place]} at {found[query, place]!r}, "
            f"expected row {expected[query, place]} at {least[query, place]!r}"
        )
    if distances is None:
        return
    distances = np.asarray(distances)
    assert_matches(np.isnan(distances), ~is_found, name="places without a distance")
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.maximum(np.abs(distances - found) - np.finfo(np.float32).smallest_normal, 0)
        is_close = (distances == found.astype(np.float32)) | (errors <= 1e-5 * scale)
    assert_matches(is_close | ~is_found, np.ones(least.shape, bool), name="distances are right")
    assert_matches(distances[:, 1:] < distances[:, :-1], np.zeros((len(least), k - 1), bool), name="distances fall")


def assert_reranked(queries: Any, rows: Any, candidates: Any, k: int, metric: str, *results: Any) -> None:
    """As `assert_neighbours`, where each query may only find its own candidates."""
    for query, own, *found in zip(queries, candidates, *map(np.asarray, results), strict=True):
        hidden = np.where(np.isin(np.arange(len(rows)), own)[:, None], np.asarray(rows, np.float64), np.nan)
        assert_neighbours(query[None], hidden, k, metric, *(each[None] for each in found))


def _matrix(queries: Any, base: Any, k: int, metric: str) -> NDArray[np.float64]:
    """With infinite distances to fill up k places."""
    matrix = distance_matrix(queries, base, metric) if len(base) else np.empty((len(queries), 0))
    return np.pad(matrix, ((0, 0), (0, max(k - len(base), 0))), constant_values=np.inf)


def _nearest(matrix: NDArray[np.float64], k: int) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    order = matrix.argmin(axis=1, keepdims=True) if k == 1 else np.argsort(matrix, axis=1, kind="stable")[:, :k]
    least = np.take_along_axis(matrix, order, axis=1)
    return np.where(np.isfinite(least), least, np.nan), np.where(np.isfinite(least), order, -1).astype(np.int32)


def _skips_a_tie(distances: NDArray[np.float64], indices: NDArray[Any]) -> NDArray[np.bool_]:
    """For each place, whether it has any but the first of the equally far rows that no earlier place has."""
    order = np.argsort(distances, kind="stable")
    firsts, taken = np.searchsorted(distances[order], distances[indices]), dict[int, int]()
    due = np.empty_like(indices)
    for place, first in enumerate(firsts.tolist()):
        taken[first] = taken.get(first, -1) + 1
        due[place] = order[min(first + taken[first], len(order) - 1)]
    skips: NDArray[np.bool_] = due != indices
    return skips
