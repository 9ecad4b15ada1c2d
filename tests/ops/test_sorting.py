"""`sort`, `argsort` and `top_k`, against NumPy's stable sort, bit for bit."""

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import ops
from hostrt.operators.tracing import trace
from hostrt.ops import radix
from hostrt.testing.references.sorting import argsort, assert_same_bits, awkward_values
from tests.ops.test_views import random_view

DTYPES = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "bf16", "f32", "f64"]


def assert_sorts(x, tensor, axis=-1, descending=False):
    order = argsort(x, axis, descending)
    assert_same_bits(ops.argsort(tensor, axis, descending=descending), order)
    assert_same_bits(ops.sort(tensor, axis, descending=descending), np.take_along_axis(x, order, axis))


def assert_top(x, tensor, k, axis=-1, largest=True):
    order = argsort(x, axis, largest).take(range(k), axis)
    found = ops.top_k(tensor, k, axis, largest=largest)
    assert_same_bits(found.indices, order)
    assert_same_bits(found.values, np.take_along_axis(x, order, axis))


def sampled(*quick):
    return [each if each in quick else pytest.param(each, marks=pytest.mark.exhaustive) for each in DTYPES]


@pytest.mark.parametrize("dtype", sampled("bool", "u32", "i32", "f32", "f16", "bf16", "f64"))
def test_short_rows(dev, dtype):
    x = awkward_values(np.random.default_rng(0), (31, 301), dtype)
    for descending in (False, True):
        assert_sorts(x, dev.tensor(x), descending=descending)


@pytest.mark.parametrize("dtype", sampled("u32", "i32", "f32"))
def test_long_rows(dev, dtype):
    x = awkward_values(np.random.default_rng(0), (3, 9001), dtype)
    for descending in (False, True):
        assert_sorts(x, dev.tensor(x), descending=descending)


@pytest.mark.parametrize("dtype", sampled("i32", "u32", "f32"))
@pytest.mark.parametrize("largest", [False, True])
def test_the_top_of_long_rows(dev, dtype, largest):
    x = awkward_values(np.random.default_rng(0), (3, 9001), dtype)
    ordered = np.take_along_axis(x, argsort(x, descending=largest), -1)
    x[1], x[2] = ordered[1, ::-1], ordered[2, -1]  # the best come last; and all tie with what pads a chunk
    x[2, -1] = ordered[2, 0]
    for k in (1, 7, 100):
        assert_top(x, dev.tensor(x), k, largest=largest)


def test_lengths_around_a_tile(dev):
    random, tile = np.random.default_rng(0), radix.TILE
    for shape in [
        (5000, 1),
        (4001, 2),
        (300, 32),
        (3, tile // 2 + 1),
        *((2, tile + more) for more in (-1, 0, 1, tile)),
    ]:
        x = awkward_values(random, shape, "f32")
        assert_sorts(x, tensor := dev.tensor(x))
        for k in {1, shape[1] // 16, shape[1] // 2, shape[1]}:
            assert_top(x, tensor, k)


@pytest.mark.parametrize("is_scanned", [False, True])
def test_runs_of_several_tiles(dev, replanned, monkeypatch, is_scanned):
    monkeypatch.setattr(radix, "RUNS", 8)
    monkeypatch.setattr(radix, "FEW_RUNS", 0)
    monkeypatch.setattr(radix, "FEW_READS", 0 if is_scanned else 2**20)
    x = awkward_values(np.random.default_rng(0), (2, 10 * radix.TILE + 5), "i32")
    assert_sorts(x, dev.tensor(x))
    assert any(kernel.name == "sort_scan_counts" for kernel in dev.reached) == is_scanned


def test_chunks_of_chunks_and_of_short_rows(dev, replanned, monkeypatch):
    monkeypatch.setattr(radix, "FEW_ELEMENTS", 0)
    random = np.random.default_rng(0)
    for shape, k in (((150_001,), 3), ((150_001,), 2000), ((300, 77), 2)):
        x = random.integers(-999, 999, shape, "i4")
        assert_top(x, dev.tensor(x), k)


@pytest.mark.parametrize(
    "shape", [(258, radix.TILE // 2 + 1), pytest.param((2**24 + 3,), marks=pytest.mark.exhaustive)]
)
def test_folded_grids(dev, shape):
    x = np.random.default_rng(0).integers(256, size=shape, dtype="i4")
    assert_sorts(x, tensor := dev.tensor(x))
    if x.ndim == 1:
        assert_top(x, tensor, 100)


def test_random_views_and_axes(dev):
    random = np.random.default_rng(0)
    for _ in range(25):
        whole = awkward_values(random, tuple(random.integers(1, 9, random.integers(1, 4))), "f32")
        array, view = random_view(random, whole, tensor := dev.tensor(whole))
        assert_same_bits(ops.argsort(view, axis=None), argsort(array.reshape(-1)))
        for axis in range(-array.ndim, 0):
            assert_sorts(array, view, axis, descending=bool(random.integers(2)))
            assert_top(array, view, random.integers(array.shape[axis] + 1), axis)
        assert_same_bits(tensor, whole)


def test_long_columns_and_channels_last(dev):
    x = awkward_values(np.random.default_rng(0), (2, 3, 9001), "f32")
    assert_sorts(x, tensor := dev.tensor(x, layout="channels_last"))
    assert_sorts(x[0].T, dev.tensor(x[0].T.copy()), 0)
    assert_top(x, tensor, 2, 1)
    assert ops.sort(tensor, 1).layout == "contiguous"


def test_empty_and_scalar_tensors(dev):
    for shape in ((0,), (0, 3), (3, 0), (0, 9001)):
        for axis in (0, -1):
            assert_sorts(x := np.zeros(shape, "f4"), dev.tensor(x), axis)
            assert_top(x, dev.tensor(x), min(shape[axis], 2), axis)
    scalar = dev.tensor(np.float32(2.5))
    assert (ops.argsort(scalar).tolist(), ops.sort(scalar, axis=None).tolist()) == ([0], [2.5])


@pytest.mark.parametrize("bits", [0, 5, 8, 11, 17])
def test_keys_of_a_known_number_of_bits(dev, bits):
    for length in (500, 9001):
        keys = np.random.default_rng(bits).integers(2**bits, size=length, dtype="i4")
        ordered, indices = radix.sort_by_bits(dev.tensor(keys), bits)
        assert_same_bits(indices, argsort(keys))
        assert_same_bits(ordered, np.sort(keys))


def test_arrays_lists_and_dask(dev):
    x = np.random.default_rng(0).standard_normal((6, 5), "f4")
    assert_array_equal(ops.sort(x, 0, kind="stable"), np.sort(x, 0), strict=True)
    assert ops.argsort([3, 1, 2], stable=True).tolist() == [1, 2, 0]
    chunked = dask.array.from_array(x, (2, 5))
    assert_array_equal(ops.sort(chunked).compute(scheduler="synchronous"), np.sort(x))
    assert_array_equal(ops.top_k(chunked, 2).indices.compute(scheduler="synchronous"), np.argsort(-x)[:, :2])
    for axis in (0, -2, None):
        assert_array_equal(ops.sort(chunked, axis), np.sort(x, axis))


def test_a_graph_sorts_new_values(dev):
    first, second = np.random.default_rng(0).standard_normal((2, 9001), "f4")
    x = dev.tensor(first)
    with dev.capture() as graph:
        order, top = ops.argsort(x), ops.top_k(x, 5).indices
    x.copy_from(second)
    graph.replay()
    assert_same_bits(order, argsort(second))
    assert_same_bits(top, argsort(second, descending=True)[:5])


@pytest.mark.parametrize("axis", [0, 1])
def test_scratch_is_at_most_twice_the_values_and_indices(dev, axis):
    for dtype in ("u8", "f16", "f32", "f64"):
        x = dev.empty((300, 4001), dtype)
        for function, index_bytes in ((ops.sort, 0), (ops.argsort, 4)):
            plan = trace(function.__wrapped__, dev, [x, axis], {}).plan
            scratch = sum(each.spec.nbytes for each in plan.allocated if each not in plan.outputs)
            assert scratch <= 2 * (x.nbytes + index_bytes * x.size)


def test_new_lengths_take_no_trace(dev):
    traces = []

    @hostrt.operator
    def both(x, k):
        traces.append(None)
        return ops.argsort(x), ops.top_k(x, k).indices

    x = np.random.default_rng(0).standard_normal(12_000, "f4")
    for k, length in enumerate(range(9001, 12_000, 211), 20):
        order, top = both(dev.tensor(x[:length]), k)
        assert_same_bits(order, argsort(x[:length]))
        assert_same_bits(top, argsort(x[:length], descending=True)[:k])
    assert len(traces) <= 6


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.sort(x, 2), "sort: axis 2 is out of range for 2 axes"),
        (lambda x: ops.sort(x[0, 0]), "sort: axis -1 is out of range for 0 axes"),
        (lambda x: ops.argsort(x, 1.0), "argsort: axis must be an integer"),
        (lambda x: ops.sort(x, kind="bubble"), "sort: kind must be one of"),
        (lambda x: ops.sort(x, descending="yes"), "sort: descending must be True or False, got 'yes'"),
        (lambda x: ops.sort(x.view(6, [("a", "f4")])), "sort: it takes numbers, got structs"),
        (lambda x: ops.top_k(x, 4), "top_k: k must be an integer from 0 to the axis's length, 3, got 4"),
        (lambda x: ops.top_k(x, -1), "got -1"),
        (lambda x: ops.top_k(x, 1.0), "got 1.0"),
    ],
)
def test_bad_arguments(dev, call, words):
    with pytest.raises(hostrt.Error, match=words):
        call(dev.zeros((2, 3)))
