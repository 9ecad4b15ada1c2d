"""Dask arrays as data to train on or to search.

A task takes one chunk to its worker's own device and returns a summary the size of a codebook.
Summaries merge along a tree that the chunks alone decide, so neither the number of workers nor the
loss of one changes a bit of the result.
"""

import importlib
import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np

from hostrt.data import Rows
from hostrt.errors import Error
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.operators.dask import shared
from hostrt.vq.arguments import reals
from hostrt.vq.frames import PLAIN, Frame
from hostrt.vq.kmeans.shards import FAN_IN, Finish, LocalShards, Prepare, Shard, Shards

T = TypeVar("T")
CHUNK_BYTES = 2**26
CONNECT_TIMEOUT_S = 10
# Dask has few annotations.
_dask: Any = dask
_call = _dask.delayed(operator.call)


class DaskShards(Shards):
    """The row chunks of a Dask array, computed by the current client or scheduler."""

    def __init__(self, x: Any, weights: Any, prepare: Prepare | None = None, frame: Frame = PLAIN) -> None:
        x, self._local = _with_whole_rows(x), partial(LocalShards, prepare=prepare, frame=frame)
        sizes, self.rows = x.chunks[0], x.shape[0]
        weight_chunks = [None] * len(sizes)
        if weights is not None:
            weight_chunks = _dask.array.asarray(weights).rechunk((sizes,)).to_delayed()
        chunks = zip(x.to_delayed().ravel(), weight_chunks, np.cumsum([0, *sizes]).tolist(), strict=False)
        self._chunks = [chunk for chunk, size in zip(chunks, sizes, strict=True) if size]

    def reduce(self, task: Callable[[Shard], T], merge: Callable[[list[T]], T], finish: Finish[T] = None) -> Any:
        return self.reduce_chunks(partial(_reduce_chunk, self._local, task, merge), merge, finish)

    def reduce_chunks(self, task: Callable[..., T], merge: Callable[[list[T]], T], finish: Finish[T] = None) -> Any:
        """`task` takes a chunk as it is, its weights, and its place in the whole."""
        work = shared(task)
        return _merged([_call(work, *chunk) for chunk in self._chunks], merge, finish).compute()


def lazy_labels(label: Callable[[Array], Array], x: Any) -> Any:
    """What `label` gives for each chunk of a matrix. A model's pickle holds the graph, so it names nothing private."""
    rows, meta = _with_whole_rows(x), np.empty(0, np.int32)
    return _dask.array.blockwise(operator.call, "i", shared(label), None, rows, "ij", concatenate=True, meta=meta)


def reduce_pairs(x: Any, others: Any, functions: Sequence[Callable[..., Array]], tail: tuple[int, ...]) -> Any:
    """A lazy int32 array with a row of shape `tail` for each of matrix `x`, made from all the chunks of `others`.

    `functions` are `task(chunk of x, other chunk, its first row)`, `merge(summaries)` and `finish(summary)`.
    """
    (task, merge, finish), others, results = functions, _with_whole_rows(others), []
    if isinstance(x, np.ndarray):
        blocks = [(shared(x), len(x))]
    else:
        blocks = list(zip(_with_whole_rows(x).to_delayed().ravel(), x.chunks[0], strict=True))
    chunks = list(zip(others.to_delayed().ravel(), np.cumsum([0, *others.chunks[0]]).tolist(), strict=False))
    work = shared(task)
    for block, rows in blocks:
        result = _merged([_call(work, block, *chunk) for chunk in chunks], merge, finish)
        results.append(_dask.array.from_delayed(result, (rows, *tail), np.int32))
    return _dask.array.concatenate(results)


def from_files(whole: Rows) -> Any:
    """The rows as one array. Workers read the chunks themselves."""
    width, files = whole.shape[1], [Rows([array], whole.dtype) for array in whole.arrays]
    chunks = [(file, span) for file in files for span in spans(len(file), max(1, CHUNK_BYTES // (4 * width)))]
    name, sizes = f"hostrt-read-{uuid.uuid4().hex}", tuple(span.stop - span.start for _, span in chunks)
    graph = {(name, number, 0): (partial(_read_chunk, *chunk),) for number, chunk in enumerate(chunks)}
    return _dask.array.Array(graph, name, (sizes, (width,)), whole.dtype)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Compute on the cluster of this scheduler."""
    distributed = importlib.import_module("distributed")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            yield
        except (distributed.KilledWorker, CancelledError) as error:
            raise Error(f"the cluster at {address} could not finish the work: {error}") from None


def _merged(level: list[Any], merge: Callable[[list[T]], T], finish: Finish[T]) -> Any:
    while len(level) > 1:
        level = [_call(shared(merge), level[span]) for span in spans(len(level), FAN_IN)]
    return _call(shared(finish), level[0]) if finish else level[0]


def _read_chunk(file: Rows, span: slice) -> Array:
    chunk = np.ascontiguousarray(file[span])
    file.release()
    return chunk


def _with_whole_rows(x: Any) -> Any:
    return x if x.numblocks[-1] == 1 else x.rechunk({x.ndim - 1: -1})


def _reduce_chunk(local: Callable[..., Shards], task: Any, merge: Any, rows: Array, weights: Any, first: int) -> Any:
    return local([reals("fit", "a chunk of X", rows)], weights, first_row=first).reduce(task, merge)
