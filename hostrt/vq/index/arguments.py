"""Checking what the methods of an Index are given."""

import math
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, integer
from hostrt.operators.kinds import is_array, is_dask_array
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.spec import as_dtype
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, checked_codes, reals
from hostrt.vq.estimator import fitted
from hostrt.vq.index.contents import Contents
from hostrt.vq.kmeans.model import KMeans

MAX_ID = 2**63 - 1


def checked_lists(lists: Any) -> tuple[int | None, Array | None]:
    """Their number, and their centers if those are given."""
    if isinstance(lists, KMeans):
        lists = fitted(lists, "cluster_centers_")
    if not (isinstance(lists, list | tuple) or is_array(lists)):
        return None if lists is None else integer("Index", "lists", lists, 1, MAX_CODES), None
    centers = checked_codes("Index", "lists", lists, "lists, D").copy()
    if not np.isfinite(centers).all():
        raise ArgumentError("Index: the centers of the lists must be finite, got NaN or inf")
    return len(centers), centers


def checked_dtype(dtype: Any, quantizer: Any) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    if quantizer is not None:
        raise ArgumentError("Index: dtype is that of rows which are stored whole, so it cannot go with a quantizer")
    if (checked := as_dtype(dtype)) not in (np.float32, np.float16):
        raise ArgumentError(f"Index: dtype must be float32 or float16, got {checked}")
    return checked


def checked_rows(rows: Any, dim: int | None) -> Any:
    rows = with_known_sizes("rows", reals("Index", "rows", rows, lazy=True))
    if rows.ndim != 2 or not 1 <= rows.shape[1] <= MAX_CODE_DIM or dim not in (None, rows.shape[1]):
        expected = f"(rows, {dim})" if dim else f"(rows, D), with D from 1 to {MAX_CODE_DIM:,}"
        raise ArgumentError(f"Index: rows must have shape {expected}, got {tuple(rows.shape)}")
    return rows


def column_labels(rows: Any) -> list[str]:
    return list(map(str, getattr(rows, "columns", ())))


def check_column_order(name: str, rows: Any, contents: Contents | None) -> None:
    """A data frame's columns go by position, unless their labels show that this would misread them."""
    known = contents.columns if contents else ()
    for label, expected in zip(column_labels(rows), known, strict=False) if known else ():
        if label != expected and label in known:
            raise ArgumentError(
                f"Index: the columns of {name} must be in the order of the training rows, got {label!r} in the place "
                f"of {expected!r}"
            )


def with_known_sizes(name: str, rows: Any) -> Any:
    if is_dask_array(rows) and math.isnan(rows.size):
        raise ArgumentError(f"Index: {name} must have known chunk sizes; call {name}.compute_chunk_sizes() first")
    return rows


def checked_ids(name: str, ids: Any) -> Array:
    """As int64, in any shape."""
    if isinstance(ids, str | bytes):
        raise ArgumentError(f"Index: {name} must be integers, got {type(ids).__name__}")
    if isinstance(ids, range) and max(abs(ids.start), abs(ids.stop), abs(ids.step)) <= MAX_ID:
        return ids.start + ids.step * np.arange(len(ids))  # NumPy's own steps are counted in floats
    given = list(ids) if isinstance(ids, Set | Iterator) else ids.cpu() if is_cuda_tensor(ids) else ids
    array = as_array(given, f"Index: {name}")
    if array.dtype == object and all(type(each) is int for each in array.flat):
        for outside in (each for each in array.flat if not -MAX_ID - 1 <= each <= MAX_ID):
            raise ArgumentError(f"Index: {name} must fit int64, got {outside}")
        array = array.astype(np.int64)
    if array.size and array.dtype.kind not in "iu":
        advice = "; for a mask, pass the ids that it marks" * (array.dtype == bool)
        raise ArgumentError(f"Index: {name} must be integers that fit int64, got dtype {array.dtype}{advice}")
    if array.size and array.dtype.kind == "u" and int(array.max()) > MAX_ID:
        raise ArgumentError(f"Index: {name} must fit int64, got {array.max()}; for hashes, use .view('int64')")
    return array.astype(np.int64, copy=False)


def new_ids(ids: Any, count: int, next_id: int) -> Array:
    """A copy of those for a batch of rows, which are distinct."""
    if ids is None:
        if next_id + count > MAX_ID + 1:
            raise ArgumentError(f"Index: ids that count up from {next_id} would not fit int64; pass ids")
        return np.arange(count, dtype=np.int64) + min(next_id, MAX_ID)
    if isinstance(ids, Set):
        raise ArgumentError("Index: ids must be in the order of the rows, got a set")
    checked = checked_ids("ids", ids).copy()
    if checked.shape != (count,):
        raise ArgumentError(f"Index: ids must have shape ({count},), one for each row, got {checked.shape}")
    if (checked == -1).any():
        raise ArgumentError("Index: ids must not hold -1, which a search gives where it has found no row")
    ascending = np.sort(checked)
    for repeated in ascending[1:][ascending[1:] == ascending[:-1]]:
        raise ArgumentError(f"Index: ids must be distinct, but {repeated} is repeated; nothing was added")
    return checked


def distinct_ids(name: str, ids: Any, contents: Contents | None) -> Array:
    """In ascending order. Of a range that is longer than the contents, only those ids that they have."""
    if isinstance(ids, range) and ids[contents.count if contents else 0 :] and (step := abs(ids.step)) <= MAX_ID:
        known = contents.latest.all_ids() if contents else np.empty(0, np.int64)
        lowest, highest = sorted((ids[0], ids[-1]))
        return np.extract((known >= lowest) & (known <= highest) & (known % step == lowest % step), known)
    ascending = np.sort(checked_ids(name, ids), axis=None)
    return np.asarray(np.delete(ascending, np.flatnonzero(ascending[1:] == ascending[:-1])))
