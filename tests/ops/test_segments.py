"""`searchsorted`, `bincount` and `segment_sum`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hostrt import ops
from hostrt.errors import ArgumentError, IndexOutOfRangeError
from hostrt.testing.references.sorting import argsort, awkward_values
from tests.ops.test_reductions import DTYPES, assert_same, exhaustive


@pytest.mark.parametrize(
    "dtype", [pytest.param(each, marks=() if each in ("i1", "u8", "f2", "f4", "f8") else exhaustive) for each in DTYPES]
)
def test_searchsorted_at_the_edges_of_each_dtype(dev, dtype):
    values = awkward_values(np.random.default_rng(0), (4, 50), np.dtype(dtype))
    row = values[0][argsort(values[0])]
    with np.errstate(invalid="ignore"):
        wide_row, wide_values = (each if each.dtype.kind in "biu" else each.astype("f8") for each in (row, values))
    for side in ("left", "right"):
        assert_same(ops.searchsorted(row, values, side), np.searchsorted(wide_row, wide_values, side), "i4")


def test_searchsorted_takes_numbers_lists_and_other_dtypes(dev):
    row = dev.tensor([-3, 0, 0, 2049], "i4")
    assert [int(ops.searchsorted(row, value)) for value in (0, 0.5, 2**40, -(2**40))] == [1, 3, 4, 0]
    assert int(ops.searchsorted(row, dev.tensor(np.float16(2048)), "right")) == 3
    assert ops.searchsorted(np.array([0.1, 0.2]), [0.1, 0.2]).tolist() == [0, 1]
    assert ops.searchsorted(row[:0], row).tolist() == [0] * 4
    assert ops.searchsorted(row, row[:0]).shape == (0,)


@pytest.mark.parametrize(("rows", "count"), [(0, 3), (1, 1), (16, 5), (17, 1), (300, 400), (5000, 3), (5000, 300)])
def test_segment_sums(dev, rows, count):
    random = np.random.default_rng(rows)
    x, ids = random.integers(-99, 99, (rows, 2, 3)).astype("f4"), (random.random(rows) ** 3 * count).astype("i4")
    np.add.at(expected := np.zeros((count, 2, 3), "f4"), ids, x)
    assert_same(ops.segment_sum(x, ids, count), expected)
    assert_same(ops.segment_sum(x, np.stack([ids, ids], 1), count), expected.sum(1))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("i4", "i8"), *(pytest.param(*each, marks=exhaustive) for each in (("?", "i8"), ("f2", "f2")))],
)
def test_segment_sums_of_other_dtypes(dev, dtype, result):
    x, ids = np.full(9000, 2**31 - 1 if dtype == "i4" else 1, dtype), np.arange(9000) % 3
    assert_same(ops.segment_sum(x, ids, 3), np.full(3, 3000 * int(x[0]), result))


def test_segment_sums_are_accurate_and_repeat_their_bits(dev):
    random = np.random.default_rng(0)
    x, ids = dev.tensor(random.random(200_000, "f4")), dev.tensor(random.integers(3, size=200_000, dtype="i4"))
    with dev.capture() as graph:
        sums = ops.segment_sum(x, ids, 3)
    graph.replay()
    assert_allclose(sums.numpy(), np.bincount(ids.numpy(), x.numpy()), rtol=3e-7)
    assert_array_equal(ops.segment_sum(x, ids, 3).numpy(), sums.numpy())


@pytest.mark.parametrize(("wrong", "count"), [(-1, 3), (3, 3), (2**32, 3), (0, 0)])
def test_an_id_out_of_range_raises(dev, wrong, count):
    with pytest.raises(
        IndexOutOfRangeError, match=f"segment_sum: the id {wrong} is out of range for a count of {count}"
    ):
        ops.segment_sum(np.ones(2, "f4"), np.array([0, wrong]), count)


def test_bincount(dev):
    random = np.random.default_rng(0)
    for size, top, minlength in ((0, 1, 0), (0, 1, 3), (1, 1, 9), (20_001, 7, 3), (20_001, 9000, 0)):
        x, weights = random.integers(top, size=size, dtype="i4"), random.integers(9, size=size).astype("f4")
        assert_same(ops.bincount(x, minlength=minlength), np.bincount(x, minlength=minlength))
        assert_same(ops.bincount(x, weights, minlength), np.bincount(x, weights, minlength), "f4")
    assert ops.bincount(dev.tensor([True, False, True])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.bincount(np.array([1, -4], "i4")), "bincount: x must have no negative numbers, got -4"),
        (lambda: ops.bincount([2**40]), "bincount: its indices are int32, which cannot number 1,099,511,627,777"),
        (lambda: ops.bincount([0.5]), "bincount: x must be one row of integers, got float64"),
        (lambda: ops.bincount([1, 2], [1.0]), r"bincount: weights must have the shape of x, \(2,\), got \(1,\)"),
        (lambda: ops.bincount([1], minlength=-1), "bincount: minlength must be an integer from 0"),
        (lambda: ops.segment_sum([1.0], [0.0], 1), "segment_sum: ids must be integers for the first axes of x"),
        (lambda: ops.segment_sum([1.0], [0, 0], 1), r"whose shape is \(1,\), got int64 of shape \(2,\)"),
        (lambda: ops.searchsorted([[1]], 1), r"searchsorted: a must have one axis, got shape \(1, 1\)"),
        (lambda: ops.searchsorted([1], 1, "l"), "searchsorted: side must be 'left' or 'right', got 'l'"),
    ],
)
def test_refusals(dev, call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
