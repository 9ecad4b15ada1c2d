"""Reductions and running totals, against NumPy's."""

import dataclasses
import warnings

import dask.array
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import ops
from tests.operators.samples import counted
from tests.ops.test_views import random_view

exhaustive = pytest.mark.exhaustive
DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", bfloat16, "f4", "f8"]
NAMES = ["sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "count_nonzero", "cumsum", "cumprod"]


def assert_same(result, expected, dtype=None):
    assert (result.shape, result.dtype) == (np.shape(expected), dtype or expected.dtype)
    assert_array_equal(np.asarray(result), expected)


def random_axes(random, ndim):
    axes = tuple(
        int(axis) - ndim * int(random.integers(2)) for axis in random.permutation(ndim) if random.random() < 0.5
    )
    return None if random.random() < 0.2 else axes[0] if len(axes) == 1 else axes


def test_random_views_and_axes(dev):
    random = np.random.default_rng(0)
    for _ in range(120):
        whole = random.integers(-9, 9, random.integers(1, 9, random.integers(1, 6))).astype("f4")
        array, tensor = random_view(random, whole, dev.tensor(whole))
        axis, keepdims = random_axes(random, array.ndim), bool(random.integers(2))
        assert_same(tensor.sum(axis, keepdims=keepdims), array.sum(axis, keepdims=keepdims))
        if not isinstance(axis, tuple):
            assert_same(tensor.cumsum(axis), array.cumsum(axis))
            if array.size:
                assert_same(tensor.argmax(axis, keepdims=keepdims), array.argmax(axis, keepdims=keepdims), "i4")


@pytest.mark.parametrize(
    "shape",
    [
        (70_001,),
        (3, 20_000),
        (2, 17_001),
        (5000, 3),
        (600, 36),
        (2, 700, 33),
        (2100, 260),
        (140_000, 2),
        (9, 1, 65),
        (9000, 64),
    ],
)
def test_every_way_to_share_out_the_lines(dev, shape):
    array = np.random.default_rng(0).integers(-50, 50, shape).astype("f4")
    tensor = dev.tensor(array)
    for axis in range(len(shape)):
        assert_same(tensor.sum(axis), array.sum(axis))
        assert_same(tensor.cumsum(axis), array.cumsum(axis))
        assert_same(tensor.argmax(axis), array.argmax(axis), "i4")


def test_the_position_over_several_axes_counts_in_their_order(dev):
    array = np.random.default_rng(0).integers(9, size=(3, 4, 5)).astype("f4")
    expected = array.transpose(1, 0, 2).reshape(4, 15).argmax(1)
    assert_same(dev.tensor(array).argmax((2, 0), keepdims=True), expected.reshape(1, 4, 1), "i4")


def special_rows(dtype):
    """Rows of random values, of which some have the dtype's ends, ties, zeros of either sign, infinities and NaN."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random((8, 7)) < np.linspace(0, 1, 8)[:, None]
    if dtype.kind in "iu":
        rows = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (8, 7), dtype, endpoint=True)
        rows[0, 1::2], rows[1, 2::2], rows[2], rows[3, :6] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 0
        return rows
    rows = random.choice([-2, -1, -0.5, 0.5, 1, 2], (8, 7))
    rows[0, 2::3], rows[0, 3], rows[1, 5], rows[2, 1::4], rows[3, 6] = -np.nan, np.nan, np.nan, np.inf, -np.inf
    rows[4], rows[5], rows[6, 1:3] = [-0.0, 0.0] * 3 + [-0.0], [0.0, -0.0] * 3 + [0.0], (np.inf, -np.inf)
    return rows.astype(dtype)


QUICK = [("sum", "i4"), ("sum", "bool"), ("sum", "f2"), ("prod", "i8"), ("mean", "u1"), ("min", "f4"), ("max", "f8")]
QUICK += [("min", "i1"), ("max", bfloat16), ("argmin", "f4"), ("argmax", "f8"), ("any", "f4"), ("all", "bool")]
QUICK += [("count_nonzero", "f2"), ("cumsum", "i4"), ("cumsum", "f8"), ("cumprod", "f4")]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if (name, dtype) in QUICK else exhaustive)
        for name in NAMES
        for dtype in DTYPES
    ],
)
def test_every_dtype_with_its_special_values(dev, name, dtype):
    rows = special_rows(dtype)
    is_float = rows.dtype.kind not in "biu"
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(rows.astype("f8") if is_float else rows, axis=1)
    result = getattr(ops, name)(dev.tensor(rows), axis=1)
    wanted = {"argmin": "i4", "argmax": "i4", "any": "?", "all": "?", "count_nonzero": "i8"}.get(name)
    if name in ("min", "max") or (not wanted and (is_float or (dtype == "u8" and name != "mean"))):
        wanted = dtype
    assert result.dtype == (wanted or ("f4" if name == "mean" else "i8"))
    if result.dtype.kind in "biu":
        assert_array_equal(result.numpy(), expected.astype(result.dtype))
    else:
        expected = expected.astype(result.dtype).astype("f8")
        assert_allclose(result.numpy().astype("f8"), expected, rtol=1e-6 if name == "mean" else 0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if (name, dtype) in QUICK[4:6] else exhaustive)
        for name in ("sum", "mean", "min", "max", "argmin", "any", "all", "cumsum")
        for dtype in ("bool", "u1", "i8", "f2", "f4", "f8")
    ],
)
def test_totals_pass_from_chunk_to_chunk(dev, name, dtype):
    rows = np.ones((2, 20_001), dtype)
    rows[0, 19_000], rows[1, :-1] = 0, 0
    result = getattr(ops, name)(rows, axis=1)
    assert_array_equal(result, getattr(np, name)(rows.astype("f8"), axis=1).astype(result.dtype))


def test_signs_of_zeros(dev):
    zeros = dev.tensor(np.full((8, 7), -0.0, "f4"))
    assert not np.signbit(zeros.sum(1).numpy()).any()
    assert np.signbit(zeros.cumsum(1).numpy()).all()
    assert np.signbit(zeros.min(1).numpy()).all()


def test_long_sums_are_accurate_and_repeat_their_bits(dev):
    array = np.random.default_rng(0).random(2**21 + 3, "f4")
    for values in (array, np.full_like(array, 0.1)):
        tensor, exact = dev.tensor(values), values.cumsum(dtype="f8")
        assert abs(float(tensor.sum()) - exact[-1]) <= max(abs(values.sum() - exact[-1]), 2e-7 * exact[-1])
        assert_allclose((running := tensor.cumsum()).numpy(), exact, rtol=2e-6)
        assert_array_equal(tensor.cumsum().numpy(), running.numpy())
    columns = values[: 2**21].reshape(-1, 4)
    assert_allclose(dev.tensor(columns).sum(0).numpy(), columns.sum(0, "f8"), rtol=3e-7)


@exhaustive
def test_more_than_float32_can_count(dev):
    tensor = dev.zeros(2**24 + 9, "bool")
    tensor[-2] = True
    assert (int(tensor.argmax()), int((~tensor).sum())) == (2**24 + 7, 2**24 + 8)
    assert_array_equal((~tensor).cumsum(dtype="i4")[-3:].numpy(), [2**24 + 7, 2**24 + 7, 2**24 + 8])
    assert_same(tensor[:, None].any(1), tensor.numpy())


def test_a_dtype_applies_before_the_sum(dev):
    assert_same(dev.tensor([0.75, 1.75, 2.75], "f4").sum(dtype="i4"), np.int32(3))
    assert_same(dev.tensor([100, 100, 100], "i4").cumsum(dtype="i1"), np.array([100, -56, 44], "i1"))
    assert_same(dev.tensor([6e4, 6e4, 6e4], "f2").mean(), np.float16(6e4))


def test_variance(dev):
    array = np.random.default_rng(0).standard_normal((8, 7), "f4") + 100
    assert_allclose(dev.tensor(array).var(1, ddof=1).numpy(), array.var(1, "f8", ddof=1), rtol=1e-5)
    assert_allclose(ops.std(array, 1, keepdims=True), array.std(1, "f8", keepdims=True), rtol=1e-5)


@exhaustive
def test_variance_of_other_dtypes(dev):
    for array in (np.array([2**30, 2**30 + 1, 2**30 + 3], "i4"), np.array([-(2**31), 2**31 - 1], "i4"), [True, False]):
        assert_allclose(ops.var(array), np.var(array), rtol=1e-6)
    assert_same(ops.std(np.array([-3e4, 3e4], "f2")), np.float16(3e4))
    assert np.isnan(ops.var(np.ones(1, "f4"), ddof=1))


def test_empty_tensors_and_those_with_no_axes(dev):
    empty, single = np.zeros((3, 0), "f4"), np.array(2.5, "f4")
    with warnings.catch_warnings(action="ignore"):
        for name in ("sum", "mean", "any", "cumsum"):
            for array, axis in ((empty, 0), (empty, 1), (empty, None), (single, None)):
                assert_same(getattr(dev.tensor(array), name)(axis), getattr(array, name)(axis))
    assert_same(dev.tensor(empty).max(0), empty.max(0))
    for name in ("min", "argmax"):
        with pytest.raises(hostrt.errors.ArgumentError, match=rf"{name}: there are no elements .* shape \(3, 0\)"):
            getattr(ops, name)(empty, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.sum(2), "sum: axis 2 is out of range for 2 axes"),
        (lambda x: x.max((0, -2)), "max: axis must name each axis at most once"),
        (lambda x: x.cumsum((0, 1)), "cumsum: axis must be an integer"),
        (lambda x: x.any(keepdims="yes"), "any: keepdims must be True or False"),
        (lambda x: x.mean(dtype="i4"), "mean: dtype must be that of floats"),
        (lambda x: x.view(3, [("a", "f4"), ("b", "f4")]).min(), "min: it takes numbers, got structs"),
    ],
)
def test_refusals(dev, call, message):
    with pytest.raises(hostrt.errors.Error, match=message):
        call(dev.zeros((2, 3)))


def test_integer_sums_need_no_64_bit_arithmetic(dev, replanned, monkeypatch):
    lacking = dataclasses.replace(dev.info, capabilities=dev.info.capabilities - {"Int64", "Float64"})
    monkeypatch.setattr(dev, "info", lacking)
    rows = special_rows("i4")
    assert_same(ops.sum(rows, 1), rows.sum(1))
    assert_same(ops.cumsum(rows, 1), rows.cumsum(1))
    with pytest.raises(hostrt.DeviceError, match=r"sum: .* has no arithmetic on float64"):
        ops.sum(rows.astype("f8"))


def test_dask_arrays_stay_lazy_where_rows_are_independent(dev):
    array = np.arange(56, dtype="f4").reshape(8, 7)
    lazy = dask.array.from_array(array, chunks=(3, 7))
    assert_array_equal(ops.sum(lazy, -1).compute(scheduler="synchronous"), array.sum(1))
    assert_same(ops.sum(lazy, -2), array.sum(0))
    assert_same(ops.cumsum(lazy), array.cumsum())


def test_a_new_size_needs_no_trace(dev):
    array = np.random.default_rng(0).integers(9, size=(400, 36)).astype("f4")
    tensor, mask = dev.tensor(array), dev.tensor(array[:, 0] > 3)
    operator, runs = counted(lambda x, mask: (x.sum(0), x.argmax(1), x.cumsum(1), ops.compact(x, mask)[1]))
    for rows in range(260, 400, 4):
        part = array[:rows]
        expected = part.sum(0), part.argmax(1), part.cumsum(1), (part[:, 0] > 3).sum()
        for result, wanted in zip(operator(tensor[:rows], mask[:rows]), expected, strict=True):
            assert_array_equal(result.numpy(), wanted)
    assert len(runs) <= 4


def test_a_graph_follows_its_input(dev):
    tensor = dev.zeros(70_001)
    with dev.capture() as graph:
        total, running = tensor.sum(), tensor.cumsum()
    for value in (1, 2):
        tensor.copy_from(np.full(70_001, value, "f4"))
        graph.replay()
        assert float(total) == float(running[-1]) == 70_001 * value
