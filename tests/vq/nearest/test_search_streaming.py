"""What `vq.search` takes and gives, and how it cuts up work that is too large for one dispatch or one device."""

import dataclasses
import doctest
import itertools
import sys
import tracemalloc

import dask
import dask.array as da
import distributed
import ml_dtypes
import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.backends.protocol import submission_work
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.operators.tracing import trace
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime.spec import make_spec
from hostrt.testing.checks.vq_search import search_methods
from hostrt.testing.references import vq_search as reference
from hostrt.vq.nearest import search_methods as methods
from hostrt.vq.nearest.methods import DIRECT
from hostrt.vq.nearest.search import search_by
from hostrt.vq.nearest.search_passes import Request
from tests.vq.samples import noise

launcher = sys.modules["hostrt.vq.nearest.search"]
K, QUERIES, BASE = 5, noise(60, 52), noise(700, 52, seed=1)
QUERIES[7, 3], BASE[:130], BASE[600:] = np.nan, np.inf, BASE[300:400]
DISTANCES, INDICES = reference.search(QUERIES, BASE, K)


@pytest.fixture
def small_parts(monkeypatch, replanned):
    """Batches of 30 queries in bands of 15, and sections of 128 rows."""
    monkeypatch.setattr(methods, "SECTION_ROWS", 128)
    monkeypatch.setattr(methods, "SWEPT_ROWS", 128)
    monkeypatch.setattr(methods, "BATCH_ROWS", 40)
    monkeypatch.setattr(methods, "submission_work", lambda info: 16 * 128 * (52 + 16))


@pytest.fixture
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_right(results, kind=np.ndarray, rows=slice(None)):
    assert [(type(each), each.dtype) for each in results] == [(kind, np.float32), (kind, np.int32)]
    assert_matches(np.asarray(results[0]), DISTANCES[rows])
    assert_matches(np.asarray(results[1]), INDICES[rows])


@pytest.mark.parametrize("queries_on_device", [False, True])
@pytest.mark.parametrize("base_on_device", [False, True])
def test_batches_bands_and_sections(dev, small_parts, queries_on_device, base_on_device):
    arguments = dev.tensor(QUERIES) if queries_on_device else QUERIES, dev.tensor(BASE) if base_on_device else BASE
    every = search_methods(dev, 52, 700, K)
    for method in (*every[1:3], every[-1]):
        assert methods.cut_up(dev.info, methods.Sizes(60, 52, 700), K, method)[-3:] == (30, 15, 128)
        assert_right(search_by(Request("search", K, "l2", method), *arguments), type(arguments[0]))


def test_more_than_1024_neighbours(dev):
    base = np.arange(1500, dtype=np.float32)[:, None]
    assert vq.search(np.float32([-1]), base, 1200)[1].tolist() == list(range(1200))


@pytest.mark.parametrize("place", ["tensor", "array", "dask", "float64"])
@pytest.mark.parametrize("k", [1025, 4000])
def test_long_lists_from_sections_and_chunks(dev, in_this_thread, monkeypatch, replanned, place, k):
    monkeypatch.setattr(methods, "SECTION_ROWS", 1280)
    monkeypatch.setattr(methods, "BATCH_ROWS", 2)
    queries, base = QUERIES[5:8], np.vstack([BASE, noise(2000, 52, seed=2), BASE])
    places = {"tensor": dev.tensor, "array": np.asarray, "float64": np.float64}
    given = da.from_array(base, ((7, 0, 3000, 393), 52)) if place == "dask" else places[place](base)
    reference.assert_neighbours(queries, base, k, "l2", *vq.search(queries, given, k))


def test_many_lists_merge_in_a_tree(dev):
    assert_right(search_by(Request("search", K, "l2", methods.Configuration(DIRECT, splits=300)), QUERIES, BASE))


@pytest.mark.parametrize("store", [np.asfortranarray, lambda a: a.astype(">f4"), lambda a: a[::-1].copy()[::-1]])
def test_any_strides(dev, store):
    assert_right(vq.search(store(QUERIES), store(BASE), K))


def test_formats_may_differ(dev):
    queries, base = QUERIES.astype(ml_dtypes.bfloat16), BASE.astype(np.float16)
    reference.assert_neighbours(queries, base, K, "l2", *vq.search(queries, base, K))


@pytest.mark.parametrize("place", [np.asarray, "tensor"])
def test_one_query_leading_axes_and_none(dev, place):
    place, order = dev.tensor if place == "tensor" else place, np.arange(60).reshape(6, 10)
    for rows in (3, order, order[:, :0]):
        queries = place(QUERIES[rows])
        assert_right(vq.search(queries, place(BASE), K), type(queries), rows)
    assert_right(vq.search(QUERIES.reshape(6, 10, 52).swapaxes(0, 1), BASE, K), rows=order.T)


@pytest.mark.parametrize("rows", [0, 3])
def test_a_short_base_leaves_places_empty(dev, in_this_thread, rows):
    base = BASE[200 : 200 + rows]
    for arguments in ((QUERIES, base), (dev.tensor(QUERIES), dev.tensor(base)), (QUERIES, da.from_array(base))):
        distances, indices = map(np.asarray, vq.search(*arguments, K))
        reference.assert_neighbours(QUERIES, base, K, "l2", distances, indices)
        assert (indices[:, rows:] == -1).all()


def test_tensors_take_one_plan_that_a_graph_replays(dev, small_parts):
    queries, base = dev.tensor(QUERIES[::-1]), dev.tensor(BASE)
    for _ in range(2):  # the first call of new sizes may go without a plan
        vq.search(queries, base, K)
    plans = len(dev.plans)
    with dev.capture() as graph:
        results = vq.search(queries, base, np.int64(K))
    assert len(dev.plans) == plans
    queries.copy_from(QUERIES)
    graph.replay()
    assert_right(results, hostrt.Tensor)


def test_lazy_rows(dev, tmp_path, small_parts):
    np.savez_compressed(tmp_path / "rows.npz", queries=QUERIES, base=BASE.astype(np.float64))
    queries, base = (vq.open(tmp_path / "rows.npz", key) for key in ("queries", "base"))
    assert_right(vq.search(queries, base.astype("float32"), K))


def test_a_memory_map_larger_than_a_buffer_streams(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    base = np.lib.format.open_memmap(tmp_path / "base.npy", "w+", np.float32, (2**20 + 77, 36))
    base[:, 0] = np.arange(len(base))
    with hostrt.Device(backend) as device, device.as_default():
        tracemalloc.start()
        distances, indices = vq.search(np.float32([2**20 + 75.75] + [0] * 35), base, 3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert max(peak, device.statistics()["reserved_bytes"]) < base.nbytes * 3 // 4
    assert (indices - 2**20).tolist() == [76, 75, 74]
    assert distances.tolist() == [0.25**2, 0.75**2, 1.75**2]


class TestDask:
    CHUNKED = da.from_array(BASE, ((100, 0, 3, *[60] * 9, 57), 20))

    def test_a_base_in_chunks(self, dev, in_this_thread, monkeypatch):
        monkeypatch.setattr(launcher, "TRAVELLING_BYTES", 4 * 52 * 40)
        assert_right(vq.search(QUERIES, self.CHUNKED, K))
        assert_right(vq.search(dev.tensor(QUERIES[3]), self.CHUNKED, K), hostrt.Tensor, 3)
        assert_right(vq.search(QUERIES[:0], self.CHUNKED, K), rows=slice(0))

    def test_queries_in_chunks_give_lazy_results(self, dev, in_this_thread, monkeypatch):
        monkeypatch.setattr(launcher, "TRAVELLING_BYTES", 4 * 52 * 25)
        queries = da.from_array(QUERIES.reshape(6, 10, 52), (4, 10, 30))
        for base in (BASE, dev.tensor(BASE), da.from_array(BASE, 400)):
            dev.reached.clear()
            results = vq.search(queries, base, K)
            assert not [kernel for kernel in dev.reached if kernel.domain == "ml"]
            assert_right(results, da.Array, np.arange(60).reshape(6, 10))
            assert_right(vq.search(queries[0, 3], base, K), da.Array, 3)
            assert_right(vq.search(queries[0, :0], base, K), da.Array, slice(0))

    def test_chunks_merge_by_more_than_float32(self, dev, in_this_thread):
        base = np.ones((4, 52), np.float32)
        base[:, -1] = np.float32([3, 2, 1, 2]) * 2**-11
        distances, indices = vq.search(np.zeros(52, np.float32), da.from_array(base, (1, -1)), 4)
        assert (indices.tolist(), len(set(distances[:3].tolist()))) == ([2, 1, 3, 0], 1)

    def test_on_a_cluster(self, backend, monkeypatch):
        monkeypatch.setenv("HOSTRT_BACKEND", backend)
        with distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1"):
            assert_right(vq.search(QUERIES, self.CHUNKED, K))


@pytest.mark.parametrize(
    ("kind", "gigabytes", "shared_bytes", "shapes"),
    [("discrete", 4, 49152, ("16x16x16",)), ("integrated", 32, 32768, ("16x16x16",)), ("integrated", 1, 16384, ())],
)
def test_plans_fit_other_devices(dev, monkeypatch, kind, gigabytes, shared_bytes, shapes):
    needs = {need for kernel in hostrt.Registry.builtin() for need in kernel.capabilities} if shapes else ()
    limits = {"max_shared_bytes": shared_bytes, "max_bindings": 8, "max_workgroup_threads": 256}
    features = {
        "matrix_shapes": shapes,
        "subgroup_sizes": (32,),
        "capabilities": frozenset({*needs, "computeFullSubgroups"}),
    }
    info = dataclasses.replace(dev.info, kind=kind, memory_bytes=gigabytes * 2**30, **limits, **features)
    monkeypatch.setattr(dev, "info", info)
    for rows, dim, base_rows, k in itertools.product(
        [1, 16, 10**7], [1, 96, 257, 4096], [1, 5000, 10**9], [1, 1024, 5000]
    ):
        partition = methods.cut_up(info, methods.Sizes(rows, dim, base_rows), k)
        assert 1 <= partition.band_rows * partition.section_rows * (dim + 16) <= submission_work(info)
        constants = {**partition.selection.defaults, "capacity": methods.capacity(k), "threads": partition.threads}
        assert unsupported_reason(partition.selection, info, constants) is None
        # Planning checks each step against the limits.
        specs = (make_spec((count, dim), np.float32) for count in (partition.band_rows, partition.section_rows))
        arguments = *(hostrt.Tensor(dev, None, spec) for spec in specs), "search", k, "l2", None
        plan = trace(launcher._search, dev, arguments, {}).plan
        assert max(nbytes for nbytes, *_ in plan.allocations) <= 2 * batches.batch_bytes(info)


@pytest.mark.parametrize(
    ("queries", "base", "k", "words"),
    [
        (QUERIES, BASE, 0, "k must be an integer from 1 to 2,147,483,647, got 0"),
        (QUERIES, BASE, 2**31, "k must be an integer from 1 to 2,147,483,647"),
        (QUERIES, BASE, 2**31 - 1, "k must be at most .* so that two lists fit a buffer"),
        (QUERIES, BASE, 2.0, "k must be an integer"),
        (QUERIES, BASE, True, "k must be an integer"),
        (QUERIES * 1j, BASE, K, "queries must hold real numbers, got dtype complex64"),
        (QUERIES, da.zeros((9, 52), dtype=complex), K, "base must hold real numbers, got dtype complex128"),
        (da.zeros((9, 52), dtype=complex), BASE, K, "queries must hold real numbers"),
        (QUERIES[:, :5], BASE, K, r"queries must have shape \(..., 52\).*got \(60, 5\)"),
        (QUERIES[0, 0], BASE, K, r"queries must have shape \(..., 52\).*got \(\)"),
        (QUERIES, BASE[0], K, r"base must have shape \(rows, D\).*got \(52,\)"),
        (QUERIES[:, :0], BASE[:, :0], K, "D from 1 to 4,096"),
        (QUERIES, np.broadcast_to(np.float32(0), (3, 4097)), K, "D from 1 to 4,096"),
        (QUERIES, np.broadcast_to(np.float32(0), (2**31, 52)), K, "at most 2,147,483,647 rows"),
        (QUERIES, TestDask.CHUNKED[TestDask.CHUNKED[:, 0] > 0], K, "sizes of the chunks must be known"),
        (None, BASE, K, "queries must hold real numbers"),
    ],
)
def test_bad_arguments(backend, queries, base, k, words):
    with pytest.raises(hostrt.ArgumentError, match="search: .*" + words):
        vq.search(queries, base, k)


def test_bad_tensors_and_metrics(dev):
    queries = dev.tensor(QUERIES)
    with hostrt.Device(dev.backend) as other:
        for call, words in [
            (lambda: vq.search(queries, other.tensor(BASE), K), "base must be on the device of queries"),
            (lambda: vq.search(queries, dev.tensor(BASE[0]), K), r"base must have shape \(rows, D\)"),
            (lambda: vq.search(queries, queries, K, metric="L2"), "metric must be 'l2', 'cosine' or 'dot', got 'L2'"),
        ]:
            with pytest.raises(hostrt.ArgumentError, match="search: " + words):
                call()


def test_a_tensor_can_be_searched_for_itself(dev):
    rows = dev.tensor(BASE[130:300])
    assert_matches(vq.search(rows, rows, 1)[1], np.arange(170)[:, None])


def test_the_docstrings_example(dev):
    results = doctest.DocTestRunner().run(
        doctest.DocTestFinder().find(vq.search, globs={"np": np, "search": vq.search})[0]
    )
    assert (results.attempted, results.failed) == (1, 0)
