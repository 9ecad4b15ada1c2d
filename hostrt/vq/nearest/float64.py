"""The nearest rows where either side has values that float32 lacks.

A search of rounded rows gives each query a shortlist, which the device then measures on the original values. If
rounding could have kept a nearer row off the list, the query is searched again, with a longer list or a nearer origin.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import spans
from hostrt.operators.arguments import LARGEST_FLOAT, Array
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.vq.frames import Frame, directions, is_wide, row_exponents, sample_positions, unresolved
from hostrt.vq.matrices import mapped, rows_at

# Rounded values stop here, so that no squared distance overflows. That never takes two rows farther apart.
LIMIT = 2.0**56
# The error that rounding both rows puts on a distance, as a share of the query's length; that of the distance which a
# search reports, as a share of itself; and the distance whose square float32 may lose.
ROUNDING, REPORTING, UNDERFLOW = 2.0**-22, 1e-5, 1e-18
# A list starts with some more rows than k, and grows by this factor, up to this length or twice k.
SPARE_ROWS, GROWTH, MAX_K = 4, 16, 1024
# The most places in the lists of one search.
MAX_PLACES = 2**23

# `vq.search` for float32 arrays, with the metric as its last argument.
Search = Callable[[Array, Any, int, str], tuple[Array, Array]]


class Float64Search(NamedTuple):
    operator: str
    device: Device
    search: Search
    base: Any
    k: int

    def nearest(self, queries: Array, metric: str, with_distances: bool = True) -> tuple[Array, Array]:
        """Distances in float64, which for "l2" are not squared, and indices."""
        queries = np.asarray(queries, np.float64)
        distances, indices = np.full((len(queries), self.k), np.inf), np.full((len(queries), self.k), -1, np.int32)
        if len(finite := np.flatnonzero(np.isfinite(queries).all(axis=1))) and self.base.shape[0]:
            method = {"l2": self._by_distance, "cosine": self._by_angle, "dot": self._by_product}[metric]
            distances[finite], indices[finite] = method(queries[finite], with_distances)
        return np.where(indices < 0, np.nan, distances), indices

    def among(self, queries: Array, candidates: Array, metric: str) -> tuple[Array, Array]:
        """As `nearest`, but each query has its own candidates, or -1, in a base that is an array. All are measured."""
        queries, found = np.asarray(queries, np.float64), np.sort(candidates, axis=1)
        is_usable = np.append(np.isfinite(self.base).all(axis=1), False)[found] & (np.diff(found, prepend=-1) > 0)
        found = np.where(is_usable & np.isfinite(queries).all(axis=1, keepdims=True), found, -1)
        found = np.pad(found, ((0, 0), (0, max(self.k - found.shape[1], 0))), constant_values=-1)
        asked = Frame(each_row=True).exact(queries) if metric == "dot" else queries
        measure = {"l2": euclidean, "cosine": _by_cosine, "dot": _minus_product}[metric]
        distances, indices = _first(self.k, self._measured(asked, found, measure), found)
        with np.errstate(over="ignore"):
            distances = np.ldexp(distances, row_exponents(queries)) if metric == "dot" else distances
        return np.where(indices < 0, np.nan, distances), indices

    def _by_distance(self, queries: Array, with_distances: bool) -> tuple[Array, Array]:
        k, everyone = self.k, np.arange(len(queries))
        distances, indices = np.zeros((len(queries), k)), np.empty((len(queries), k), np.int32)
        frame = Frame.of(queries[sample_positions(len(queries))]) if is_wide(self.base) else Frame()
        work = self._cut(everyone, k + (SPARE_ROWS if k > 1 else 1), frame)
        while work:
            own, count, frame = work.pop()
            rounded = frame.rounded(queries[own], LIMIT)
            squares, found = self.search(rounded, self._framed(frame), count, "l2")
            lengths = np.sqrt(np.einsum("ij,ij->i", rounded, rounded), dtype=np.float64)
            rough = np.where(found < 0, np.inf, np.sqrt(np.minimum(squares, LARGEST_FLOAT), dtype=np.float64))
            slack = ROUNDING * lengths + UNDERFLOW
            unlisted = rough[:, -1] * (1 - REPORTING) - slack  # no row off the list is nearer
            if k == 1:
                most = rough[:, 0] * (1 + REPORTING) + slack
                is_clear = (most < rough[:, 1] * (1 - REPORTING) - slack) & (lengths + most < LIMIT)
                indices[own], found[is_clear, 1:], unlisted[is_clear] = found[:, :1], -1, np.inf
                if not with_distances:
                    own, found, lengths, slack, unlisted = (
                        each[~is_clear] for each in (own, found, lengths, slack, unlisted)
                    )
            distances[own], indices[own] = _first(k, self._measured(queries[own], found, euclidean), found)
            with np.errstate(over="ignore"):
                last = np.ldexp(distances[own, -1], -frame.exponent)
            is_open = (
                (last >= unlisted) & (unlisted < np.inf) & (distances[own, -1] > 0) & (distances[own, -1] < np.inf)
            )
            is_tied = (slack <= REPORTING * last) & (lengths + last < LIMIT)
            if count < self._longest:
                work += self._cut(own[is_open & is_tied], count * GROWTH, frame)
            for half, middle in _halves(queries, own[is_open & ~is_tied]):
                nearer = Frame(queries[middle], int(np.frexp(distances[middle, -1])[1]))
                work += self._cut(half, max(count, k + SPARE_ROWS), nearer)
        return distances, indices

    def _by_angle(self, queries: Array, _: bool) -> tuple[Array, Array]:
        """Between directions, 1 - cos is half the squared distance. A zero vector has none, and is at 1 from all."""
        k, width, is_zero = self.k, queries.shape[1], ~queries.any(axis=1, keepdims=True)
        units = self._replace(base=mapped(self.base, _directions_or_nan, width, np.float64))
        roots, indices = units.nearest(_directions_or_nan(queries), "l2")
        distances = np.where(indices < 0, np.inf, np.minimum(roots**2 / 2, 2))
        # Rounding must not part rows at a right angle from each other, or from a zero vector.
        distances[np.abs(distances - 1) < 1e-12] = 1
        if (distances[:, -1] < 1).all():
            return distances, indices
        largest = np.asarray(mapped(self.base, _largest, 1, np.float64))[:, 0]
        zeros, finite = (np.r_[np.flatnonzero(each)[:k], [-1] * k][:k] for each in (largest == 0, np.isfinite(largest)))
        others = np.where(is_zero, finite, zeros)
        return _first(k, np.hstack([distances, np.where(others < 0, np.inf, 1)]), np.hstack([indices, others]))

    def _by_product(self, queries: Array, _: bool) -> tuple[Array, Array]:
        """Neither a query's scale nor an offset of the base changes the order."""
        k, scaled = self.k, Frame(each_row=True).exact(queries)
        frame = Frame.of(rows_at(self.base, sample_positions(self.base.shape[0])))
        framed, indices = self._framed(frame), np.empty((len(queries), k), np.int32)
        largest = np.asarray(mapped(framed, _largest, 1, np.float64))
        errors = ROUNDING * np.abs(scaled).sum(axis=1) * largest.max(where=np.isfinite(largest), initial=0)

        def in_frame(device: Device, left: Array, right: Array) -> Array:
            return _minus_product(device, left, np.nan_to_num(frame.exact(right)))

        work = self._cut(np.arange(len(queries)), k + SPARE_ROWS, frame)
        while work:
            own, count, frame = work.pop()
            found = self.search(scaled[own].astype(np.float32), framed, count, "dot")[1]
            values = self._measured(scaled[own], found, in_frame)
            best, indices[own] = _first(k, values, found)
            is_open = (found[:, -1] >= 0) & (best[:, -1] > values[:, -1] - errors[own])
            if count < self._longest:
                work += self._cut(own[is_open], count * GROWTH, frame)
            elif (((span := np.ptp(values[is_open], axis=1)) > 0) & (span < errors[own[is_open]])).any():
                raise unresolved(self.operator, "the products with the rows to search")
        with np.errstate(over="ignore"):
            return np.ldexp(self._measured(scaled, indices, _minus_product), row_exponents(queries)), indices

    @property
    def _longest(self) -> int:
        return max(MAX_K, 2 * self.k)

    def _cut(self, queries: Array, count: int, frame: Frame) -> list[tuple[Array, int, Frame]]:
        """Searches for these queries with lists of this length."""
        count = min(count, self._longest)
        return [(queries[span], count, frame) for span in spans(len(queries), max(MAX_PLACES // count, 1))]

    def _framed(self, frame: Frame) -> Any:
        if frame.is_plain and not is_wide(self.base):
            return self.base
        return mapped(self.base, partial(frame.rounded, limit=LIMIT), self.base.shape[1], np.float32)

    def _measured(self, queries: Array, found: Array, measure: Callable[[Device, Array, Array], Array]) -> Array:
        """The measure from each query to each row on its list, and inf for an empty place."""
        values, (askers, places) = np.full(found.shape, np.inf), np.nonzero(found >= 0)
        for span in pair_spans(self.device, len(askers), queries.shape[1]):
            pairs = askers[span], places[span]
            values[pairs] = measure(self.device, queries[pairs[0]], rows_at(self.base, found[pairs]))
        return values


def pair_spans(device: Device, pairs: int, width: int) -> list[slice]:
    return list(spans(pairs, batch_rows(device.info, 16 * width)))


def euclidean(device: Device, left: Array, right: Array) -> Array:
    """The distance between the matching rows of two finite float64 matrices, to about 13 digits."""
    values, exponents = _of_pairs(device, left, right, is_product=False)
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(np.sqrt(np.ldexp(values, exponents & 1)), exponents >> 1))


def _by_cosine(device: Device, left: Array, right: Array) -> Array:
    distances = np.minimum(euclidean(device, directions(left), directions(right)) ** 2 / 2, 2)
    return np.where(left.any(axis=1) & right.any(axis=1) & (np.abs(distances - 1) >= 1e-12), distances, 1)


def _minus_product(device: Device, left: Array, right: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(-np.ldexp(*_of_pairs(device, left, right, is_product=True)))


def _of_pairs(device: Device, left: Array, right: Array, is_product: bool) -> tuple[Array, Array]:
    words = (
        device.tensor(np.ascontiguousarray(each)[..., None].view(np.uint32), layout=CONTIGUOUS)
        for each in (left, right)
    )
    found = builtin("vq_float64_pairs")(left=next(words), right=next(words), is_product=is_product).numpy()
    return found.view(np.float32)[:, :2].sum(axis=1, dtype=np.float64), found.view(np.int32)[:, 2]


def _halves(queries: Array, own: Array) -> list[tuple[Array, int]]:
    """Some queries, split in the middle of their widest column, each part with the number of its median query."""
    if not len(own):
        return []
    halved = queries[own] / 2
    column = queries[own, np.ptp(halved, axis=0).argmax()]
    own, column = own[np.argsort(column)], np.sort(column)
    middle = max(np.searchsorted(column, column[0] / 2 + column[-1] / 2), np.searchsorted(column, column[0], "right"))
    middle = middle if middle < len(own) or (queries[own] == queries[own[0]]).all() else 1
    return [(half, int(half[len(half) // 2])) for half in np.split(own, [middle]) if len(half)]


def _first(k: int, distances: Array, indices: Array) -> tuple[Array, Array]:
    order = np.lexsort((indices.astype(np.uint32), distances))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)


def _directions_or_nan(rows: Array) -> Array:
    return np.where(rows.any(axis=1, keepdims=True), directions(rows), np.nan)


def _largest(rows: Array) -> Array:
    return np.asarray(np.abs(rows, dtype=np.float64).max(axis=1, keepdims=True))
