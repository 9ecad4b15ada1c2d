"""`vq.rerank` against float64 brute force, for every kind of rows."""

import doctest

import dask
import dask.array as da
import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.data.lazy import Computed
from hostrt.operators import batches
from hostrt.testing.references.vq_search import assert_reranked
from hostrt.vq.nearest.passes import METRICS
from tests.vq.samples import noise

K, QUERIES, ROWS = 5, noise(12, 52), noise(300, 52, seed=1)
CANDIDATES = np.random.default_rng(0).integers(-1, 100, (12, 40)) * 3 % 301 - 1
QUERIES[7, 3], QUERIES[8], ROWS[:30], ROWS[32], ROWS[150:] = np.nan, 0, np.inf, 0, ROWS[:150]
CANDIDATES[2, 2:], CANDIDATES[3], CANDIDATES[4], CANDIDATES[5, :3] = -1, -1, 77, (182, 32, 182)


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_right(results, kind=np.ndarray, metric="l2"):
    assert [(type(each), each.dtype) for each in results] == [(kind, np.float32), (kind, np.int32)]
    assert_reranked(QUERIES, ROWS, CANDIDATES, K, metric, *(np.asarray(each).reshape(12, K) for each in results))


@pytest.mark.parametrize("queries", ["array", "tensor", "dask"])
@pytest.mark.parametrize("rows", ["array", "tensor", "dask"])
@pytest.mark.parametrize("candidates", ["array", "tensor", "dask"])
def test_kinds_of_data(dev, queries, rows, candidates):
    place = {"array": np.asarray, "tensor": dev.tensor, "dask": lambda array: da.from_array(array, (100, 30))}
    x = da.from_array(QUERIES, (5, 30)) if queries == "dask" else place[queries](QUERIES)
    assert_right(vq.rerank(x, place[rows](ROWS), place[candidates](CANDIDATES), K), type(x))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_metrics(dev, metric, dtype):
    assert_right(vq.rerank(QUERIES.astype(dtype), ROWS, CANDIDATES, K, metric=metric), metric=metric)


@pytest.mark.parametrize("rows_on_device", [False, True])
def test_float64_is_not_rounded(dev, rows_on_device):
    rows = np.float32([[0], [2], [5]])
    found = vq.rerank([[1 + 1e-12], [1 - 1e-12]], dev.tensor(rows) if rows_on_device else rows, [[0, 1], [1, 0]], 3)
    assert found[1].tolist() == [[1, 0, -1], [0, 1, -1]]
    distances, indices = vq.rerank([[2**40]] * 2, 2**40 + np.arange(4)[:, None], [[3, 1, 2]] * 2, 2)
    assert (distances.tolist(), indices.tolist()) == ([[1, 4]] * 2, [[1, 2]] * 2)


@pytest.mark.parametrize("batch_bytes", [2**20, 30_000, 1000])
def test_lazy_rows_are_read_only_at_the_candidates(dev, monkeypatch, replanned, batch_bytes):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", batch_bytes)
    read = set()
    rows = Computed((2**30, 52), np.float32, lambda selection: read.update(selection.tolist()) or ROWS[selection])
    assert_right(vq.rerank(QUERIES, rows, CANDIDATES, K))
    assert read == set(CANDIDATES.ravel().tolist()) - {-1}


@pytest.mark.parametrize("place", [np.asarray, "tensor"])
def test_leading_axes_and_empty_ones(dev, place):
    place = dev.tensor if place == "tensor" else place
    queries, rows, candidates = place(QUERIES), place(ROWS), place(CANDIDATES.astype(np.int16))
    results = vq.rerank(queries.reshape(3, 4, 52), rows, candidates.reshape(3, 4, 40), K)
    assert results[0].shape == (3, 4, K)
    assert_right(results, type(queries))
    assert_matches(vq.rerank(queries[1], rows, candidates[1], K)[1], np.asarray(results[1])[0, 1])
    assert vq.rerank(queries[:0], rows, candidates[:0], K)[1].shape == (0, K)
    for empty in (vq.rerank(queries, rows, candidates[:, :0], K), vq.rerank(queries[3], rows[:0], candidates[3], K)):
        assert np.isnan(np.asarray(empty[0])).all()
        assert (np.asarray(empty[1]) == -1).all()


@pytest.mark.parametrize("k", [3, 1100])
def test_many_candidates_in_a_graph(dev, k):
    queries, rows = noise(2, 52), noise(3000, 52, seed=1)
    candidates = np.random.default_rng(0).integers(3000, size=(2, 2500), dtype=np.uint32)
    tensors = [dev.tensor(each) for each in (queries, rows, candidates[::-1])]
    with dev.capture() as graph:
        results = vq.rerank(*tensors, k)
    tensors[2].copy_from(candidates)
    graph.replay()
    assert_reranked(queries, rows, candidates, k, "l2", *results)


@pytest.mark.parametrize("wrong", [300, -2, 2**32 + 1, 2**32 - 1])
def test_candidates_out_of_range(dev, wrong):
    candidates = np.where(CANDIDATES == 77, wrong, CANDIDATES)
    for arguments in ((QUERIES, ROWS, candidates), map(dev.tensor, (QUERIES, ROWS, candidates))):
        with pytest.raises(
            hostrt.ArgumentError, match=f"candidates must be -1 or numbers of the 300 rows, got {wrong}"
        ):
            np.asarray(vq.rerank(*arguments, K)[1])


@pytest.mark.parametrize(
    ("queries", "rows", "candidates", "k", "words"),
    [
        (QUERIES, ROWS, CANDIDATES, 0, "k must be an integer from 1"),
        (QUERIES, ROWS, CANDIDATES, 2**31 - 1, "k must be at most"),
        (QUERIES, ROWS, CANDIDATES * 1.0, K, "candidates must have dtype int32 or another integer type, got float64"),
        (QUERIES, ROWS, CANDIDATES[:5], K, r"candidates must have shape \(12, C\).*got \(5, 40\)"),
        (QUERIES[0], ROWS, np.array(3), K, r"candidates must have shape \(C\).*got \(\)"),
        (QUERIES, ROWS[0], CANDIDATES, K, r"rows must have shape \(rows, D\)"),
        (QUERIES[:, :5], ROWS, CANDIDATES, K, r"queries must have shape \(..., 52\)"),
    ],
)
def test_bad_arguments(dev, queries, rows, candidates, k, words):
    for arguments in ((queries, rows, candidates), map(dev.tensor, (queries, rows, candidates))):
        with pytest.raises(hostrt.ArgumentError, match="rerank: " + words):
            vq.rerank(*arguments, k)


def test_the_docstrings_example(dev):
    example = doctest.DocTestFinder().find(vq.rerank, globs={"np": np, "rerank": vq.rerank})[0]
    results = doctest.DocTestRunner().run(example)
    assert (results.attempted, results.failed) == (1, 0)
