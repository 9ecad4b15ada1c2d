"""A search of an index is exact over the lists that it probes."""

import copy
import pickle
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import vq
from hostrt.testing.checks import vq_index as checks
from hostrt.vq.index import passes
from hostrt.vq.index.training import Settings
from tests.vq.index.support import DIM, assert_exact, assert_range, assert_same, clustered, recall
from tests.vq.samples import L2_UNLESS_EXHAUSTIVE, WIDE, awkward

ROWS, QUERIES = clustered(3000), clustered(40, seed=1)


@cache
def built_on(_):
    (index := vq.Index(ROWS[:24])).add(ROWS)
    return index


@pytest.fixture
def index(dev):
    return copy.copy(built_on(dev))


class TestByEveryMethod:
    @pytest.mark.parametrize("metric", L2_UNLESS_EXHAUSTIVE)
    @pytest.mark.parametrize(
        ("offset", "scale", "trouble"),
        [(1e4, 1, "lattice"), (0, 1e-25, "twins"), (3, 1e15, "duplicates zeros"), (0, 1, "outliers")],
    )
    def test_awkward_rows(self, dev, metric, offset, scale, trouble):
        queries, rows = awkward(0, (9, DIM, 700), offset, scale, 1, 1e-4, trouble)
        checks.assert_exact(dev, queries, rows, Settings(4, rows[:4], None, metric, 0, None), 5, probes=4)

    def test_a_list_in_which_every_row_ties(self, dev):
        rows = np.r_[np.ones((6000, DIM), np.float32), ROWS[:100]]
        checks.assert_exact(dev, QUERIES[:2] / 9 + 1, rows, Settings(4, rows[-104::30], None, "l2", 0, None), 5)


@pytest.mark.parametrize("metric", L2_UNLESS_EXHAUSTIVE)
def test_with_no_lists_it_equals_search(dev, metric):
    rows, index = np.r_[ROWS[:500], ROWS[:100]], vq.Index(metric=metric)
    assert_array_equal(index.add(rows[:1]), [0])
    assert_array_equal(index.add(rows[1:]), np.arange(1, 600))
    (distances, ids), (true_distances, true_ids) = index.search(QUERIES, 7), vq.search(QUERIES, rows, 7, metric=metric)
    assert_array_equal(ids, true_ids.astype(np.int64), strict=True)
    assert_allclose(distances, true_distances, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("probes", [1, 5, 24, 1000])
def test_probes(index, probes):
    together = assert_exact(index, QUERIES, 10, probes)
    assert_same(index.search(QUERIES[3], 10, probes=probes), [each[3] for each in together])


@pytest.mark.parametrize(("k", "probes"), [(100, 1), (513, 24), (1100, 20), (3100, 24)])
def test_any_k(index, k, probes):
    assert_exact(index, QUERIES[:3], k, probes)


def quantizers():
    costly = {"marks": pytest.mark.exhaustive}
    yield pytest.param(vq.ProductQuantizer(13, 16, max_iter=2), "dot", 7, id="product of 4 bits")
    yield pytest.param(vq.ProductQuantizer(4, 300, max_iter=2), "cosine", 8, id="product of 16 bits", **costly)
    yield pytest.param(vq.ProductQuantizer(26, 40, max_iter=2), "l2", 26, id="product of pairs", **costly)
    yield pytest.param(vq.ResidualQuantizer(3, 20, max_iter=2), "l2", 3, id="residual", **costly)


@pytest.mark.parametrize(("quantizer", "metric", "row_bytes"), list(quantizers()))
def test_codes_are_of_differences_from_the_centers(dev, quantizer, metric, row_bytes):
    index = vq.Index(ROWS[:6], quantizer, metric, random_state=0)
    ids = index.add(rows := ROWS[:1000])
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
    centers, trained = index.centers[index.list_of(ids)], index.quantizer
    assert_allclose(index.reconstruct(ids), centers + trained.decode(trained.encode(rows - centers)), atol=1e-6)
    assert (index.row_bytes, index.nbytes, index.dtype) == (row_bytes, 1000 * (row_bytes + 8), None)
    assert not hasattr(quantizer, "codebooks_")
    assert_exact(index, QUERIES, 5, probes=3)
    assert_exact(index, QUERIES[:1], 5, probes=3)


@pytest.mark.parametrize(
    ("bits", "metric"),
    [(3, "l2"), *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in [(1, "cosine"), (8, "dot")])],
)
def test_scalar_codes_are_searched_as_they_decode(dev, bits, metric):
    quantizer = vq.ScalarQuantizer(bits, random_state=0).fit(ROWS[:900] + 2)
    index = vq.Index(quantizer=quantizer, metric=metric)
    stored = quantizer.decode(quantizer.encode(ROWS[:900] + 2))
    assert_array_equal(index.reconstruct(index.add(ROWS[:900] + 2)), stored)
    (distances, ids), (true_distances, true_ids) = (
        index.search(QUERIES, 5),
        vq.search(QUERIES, stored, 5, metric=metric),
    )
    assert_array_equal(ids, true_ids)
    assert_allclose(distances, true_distances, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("subspaces", [13, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_product_codes_go_where_rows_are_dense(dev, subspaces):
    rows = ROWS[:1000] * np.where(np.arange(1000) % 4, 0.01, 1).astype(np.float32)[:, None]
    index = vq.Index(quantizer=vq.ProductQuantizer(subspaces, 16, max_iter=2), random_state=0).fit(rows)
    assert (np.abs(index.quantizer.codebooks_).max(axis=2) < 0.2).sum(axis=1).min() >= 3  # k-means++ puts one there


def test_default_probes_find_95_percent(dev):
    rows, queries, index = clustered(3000), clustered(200, seed=1), vq.Index(100, random_state=0)
    index.add(rows)
    for k in (1, 10):
        true, probes = index.search(queries, k, probes=100)[1], index.default_probes(k)
        assert (
            recall(index.search(queries, k)[1], true)
            >= 0.95
            > recall(index.search(queries, k, probes=probes // 2)[1], true)
        )
    assert (index.search(queries[:2], 500)[1] >= 0).all()
    index.remove(np.arange(300, 3000))
    assert index.default_probes() > probes
    assert recall(index.search(queries, 10)[1], index.search(queries, 10, probes=100)[1]) >= 0.95


@pytest.mark.exhaustive
def test_lists_for_dot_go_by_direction(dev):
    rows = ROWS * np.exp(np.random.default_rng(0).standard_normal((3000, 1), np.float32))
    (index := vq.Index(20, metric="dot", random_state=0)).add(rows)
    assert_allclose(np.linalg.norm(index.centers, axis=1), np.linalg.norm(index.centers[0]), rtol=1e-5)
    assert_array_equal(index.list_of(index.ids), (rows @ index.centers.T).argmax(axis=1))
    assert index.list_sizes.min() > 50


@pytest.mark.parametrize(
    ("distinct", "copies", "noise"), [(750, 4, 1e-4), pytest.param(5, 600, 0, marks=pytest.mark.exhaustive)]
)
def test_repeated_rows_do_not_lower_the_default_probes(dev, distinct, copies, noise):
    queries, index = clustered(200, seed=1), vq.Index(ROWS[-24:])
    index.add(np.tile(ROWS[:distinct], (copies, 1)) + noise * ROWS)
    assert recall(index.search(queries, 1)[1], index.search(queries, 1, probes=24)[1]) >= 0.95
    assert (index.default_probes(1) < 12) == (distinct > 100)


def test_a_data_frame_with_its_columns_in_another_order_is_refused(dev):
    frame, index = pd.DataFrame(ROWS[:50]).add_prefix("x"), vq.Index()
    index.add(frame)
    index, turned = pickle.loads(pickle.dumps(index)), frame.iloc[:, ::-1]
    for call in (index.add, lambda rows: index.search(rows, 1), lambda rows: index.range_search(rows, 1)):
        with pytest.raises(hostrt.ArgumentError, match="got 'x51' in the place of 'x0'"):
            call(turned)
    for queries in (frame, pd.DataFrame(ROWS[:50]), ROWS[:50]):
        assert_array_equal(index.search(queries, 1)[1][:, 0], np.arange(50))


def test_an_operator_sees_later_rows(index, dev):
    nearest, query = hostrt.operator(lambda queries: index.search(queries, 1, probes=24)[1]), dev.tensor(QUERIES[0])
    assert nearest(query).item() < 3000
    index.add(QUERIES[:1])
    assert nearest(query).item() == 3000


def test_allow_comes_before_the_top_k(index):
    allow = np.r_[np.arange(0, 3000, 7), 7, -5, 10**12]
    found = assert_exact(index, QUERIES, 10, probes=4, allow=allow)
    assert_same(index.search(QUERIES, 10, probes=4, allow=set(allow.tolist())), found)
    assert (index.search(QUERIES, 3, allow=[])[1] == -1).all()


@pytest.mark.parametrize(
    "ids", [range(10**15), range(2**80, -(2**80), -3), range(-7, 10**18 + 1, 10**18 + 7), range(5, 6, 2**70)], ids=str
)
def test_a_range_of_ids_may_have_any_length(dev, ids):
    own, index = [-(2**63), -7, -2, 0, 1, 5, 10**15, 10**18], vq.Index()
    assert index.remove(ids) == 0
    index.add(ROWS[:8], own)
    inside = [each for each in own if each in ids]
    assert sorted(index.search(QUERIES[0], 7, allow=ids)[1]) == sorted(inside + [-1] * (7 - len(inside)))
    assert index.remove(ids) == len(inside)


def test_default_probes_find_k_allowed_rows(index):
    lists = index.list_of(index.ids)
    for allow in ([5, 1700, 2999], np.flatnonzero(lists == 3), np.flatnonzero(index.centers[lists, 0] > 0)):
        found = index.search(QUERIES, k := min(len(allow), 20), allow=allow)[1]
        assert np.isin(found, allow).all()
        assert recall(found, index.search(QUERIES, k, probes=24, allow=allow)[1]) >= 0.95


def test_given_centers_settle_the_width_of_queries():
    with pytest.raises(hostrt.ArgumentError, match=rf"queries must have shape \(\.\.\., {DIM}\)"):
        vq.Index(ROWS[:4]).search(np.zeros(DIM + 1), 1)


def test_range_search(index, dev, monkeypatch):
    offsets, distances, _ = found = assert_range(index, QUERIES, 60, probes=5)
    assert 0 in np.diff(offsets)
    assert offsets[-1] > 500
    assert index.range_search(QUERIES, distances.max(), probes=5)[0][-1] == offsets[-1]
    assert_array_equal(index.range_search(ROWS[7], 0)[2], [7])
    assert index.range_search(ROWS[7], -(10**400))[0].tolist() == [0, 0]
    assert_range(index, QUERIES[:2], np.inf, probes=2, allow=np.arange(0, 3000, 2))
    assert [len(each) for each in index.range_search(QUERIES, -1)] == [41, 0, 0]
    assert_same(index.range_search(da.from_array(QUERIES, 7), 60, probes=5), found)
    monkeypatch.setattr(passes, "MOST_RECORDS", 100)
    on_device = index.range_search(dev.tensor(QUERIES), 60, probes=5)
    assert_same([each.numpy() for each in on_device], found)


def test_kinds_of_queries(index, dev, tmp_path):
    found = index.search(QUERIES, 4, probes=3)
    np.save(tmp_path / "queries.npy", QUERIES)
    for queries in (
        QUERIES.tolist(),
        np.asfortranarray(QUERIES),
        QUERIES.astype(">f4"),
        vq.open(tmp_path / "queries.npy"),
    ):
        assert_same(index.search(queries, 4, probes=3), found)
    lazy = index.search(da.from_array(QUERIES, 20), 4, probes=3)
    index.remove(found[1][:, 0])
    assert_same([each.compute() for each in lazy], found)
    found = index.search(QUERIES, 4, probes=3)
    on_device = index.search(dev.tensor(QUERIES).reshape(5, 8, DIM), 4, probes=3)
    assert_same([each.numpy().reshape(40, 4) for each in on_device], found)
    assert [each.shape for each in index.search(QUERIES[:0], 4)] == [(0, 4), (0, 4)]
    assert [each.shape for each in index.search(dev.tensor(QUERIES[:0]), 4)] == [(0, 4), (0, 4)]


def test_a_graph_replays_a_search(index, dev):
    queries = dev.tensor(QUERIES)
    index.search(queries, 4)
    with dev.capture() as graph:
        results = index.search(queries, 4)
    queries.copy_from(QUERIES[::-1].copy())
    graph.replay()
    assert_same(results, index.search(QUERIES[::-1], 4))


def test_an_empty_index_finds_nothing(dev):
    for index in (vq.Index(), vq.Index(ROWS[:3]).fit(ROWS)):
        assert_same(index.search(QUERIES[0], 2), [np.float32([np.nan, np.nan]), np.int64([-1, -1])])
        assert index.range_search(QUERIES[:2], 1e9)[0].tolist() == [0, 0, 0]
        assert (index.search(QUERIES[0], 600)[1] == -1).all()


@pytest.mark.parametrize("name", ["ordinary", "pixels", "times", "nanoseconds"])
def test_rows_that_float32_does_not_hold(dev, name):
    rows, index = np.tile(WIDE[name][0], 2), vq.Index()
    index.add(rows[20:])
    squares = np.square(rows[:20, None].astype(np.float64) - rows[20:]).sum(axis=2)
    assert_allclose(index.search(rows[:20], 3)[0], np.sort(squares, axis=1)[:, :3], rtol=1e-3)


@pytest.mark.parametrize(("name", "words"), [("tiny", "resolve"), ("huge", "range"), ("two far groups", "resolve")])
def test_rows_that_float32_would_lose_are_refused(dev, name, words):
    with pytest.raises(hostrt.ArgumentError, match=words):
        vq.Index().add(np.tile(WIDE[name][0], 2))


def test_float32_rows_that_the_offset_would_blur_are_refused(dev):
    index = vq.Index()
    index.add(np.full((1, DIM), 1e9))
    for rows in (ROWS[:50], dev.tensor(ROWS[:50])):
        with pytest.raises(hostrt.ArgumentError, match="far from the offset that the index took from its first rows"):
            index.add(rows)
    near = np.float32(1e9) + 1000 * ROWS[:50]
    assert_array_equal(index.reconstruct(index.add(near)), near)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda index: index.search(QUERIES[:, 1:], 1), r"queries must have shape \(..., 52\), got \(40, 51\)"),
        (lambda index: index.search(QUERIES, 0), "k must be an integer from 1"),
        (lambda index: index.search(QUERIES, 1, probes=0), "probes must be an integer of at least 1"),
        (lambda index: index.search(QUERIES, 1, allow=np.ones(3000, bool)), "for a mask, pass the ids"),
        (lambda index: index.search(QUERIES * np.float64(1e60), 1), "within the range of float32"),
        (lambda index: index.range_search(QUERIES, np.nan), "radius must be a number, got nan"),
        (lambda index: index.reconstruct([3, 3000]), "no row has the id 3000"),
        (lambda index: index.fit(ROWS), "fit needs an empty index"),
        (lambda _: vq.Index(0), "lists must be an integer from 1"),
        (lambda _: vq.Index(metric="ip"), "metric must be 'l2', 'cosine' or 'dot'"),
        (lambda _: vq.Index(quantizer="float16"), "pass dtype='float16'"),
        (lambda _: vq.Index(dtype="int8"), "dtype must be float32 or float16"),
        (lambda _: vq.Index(50).add(ROWS[:49]), "training needs at least 50 rows"),
    ],
)
def test_bad_arguments(index, call, words):
    with pytest.raises(hostrt.ArgumentError, match=f"Index: .*{words}"):
        call(index)
