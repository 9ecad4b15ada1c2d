"""What a search of an index must give, by float64 brute force over the rows that it may find."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches
from hostrt.testing.references.vq_search import assert_neighbours, distance_matrix, search


def reachable(queries: Any, centers: Any, lists: Any, probes: int, metric: str) -> NDArray[np.bool_]:
    """[queries, rows]: whether a row's list is among those whose centers are nearest to the query."""
    return np.array([np.isin(lists, each) for each in search(queries, centers, probes, metric)[1]])


def assert_found(queries: Any, rows: Any, ids: Any, may_find: Any, metric: str, distances: Any, found: Any) -> None:
    """As `assert_neighbours`, for rows with ascending ids. `may_find` is [queries, rows]."""
    distances, found = np.asarray(distances), np.asarray(found)
    assert_matches(np.isin(found, ids), found != -1, name="ids that a row has")
    indices = np.where(found == -1, -1, np.searchsorted(ids, found))
    for number, own in enumerate(may_find):
        base, at = np.where(own[:, None], rows, np.nan), slice(number, number + 1)
        assert_neighbours(queries[at], base, found.shape[1], metric, distances[at], indices[at])


def assert_within(
    queries: Any, rows: Any, ids: Any, may_find: Any, metric: str, radius: float, results: tuple[Any, Any, Any]
) -> None:
    """The same for a range search. A row whose distance rounds to the radius is within it.

    Cosine distances are known to about 1e-9, so a row that is so close to the radius may be on either side.
    """
    offsets, distances, found = map(np.asarray, results)
    matrix, doubt, counts = distance_matrix(queries, rows, metric), 2e-9 * (metric == "cosine"), np.diff(offsets)
    with np.errstate(over="ignore"):
        fewest, most = (
            (may_find & np.isfinite(matrix) & (each.astype(np.float32) <= np.float32(radius))).sum(axis=1)
            for each in (matrix + doubt, matrix - doubt)
        )
    assert_matches(offsets, np.r_[0, np.cumsum(np.clip(counts, fewest, most))], name="offsets")
    for number in np.flatnonzero(counts):
        at, own = slice(number, number + 1), (None, slice(offsets[number], offsets[number + 1]))
        assert_found(queries[at], rows, ids, may_find[at], metric, distances[own], found[own])
