"""What arithmetic takes: shapes that broadcast, every kind of data, and dtypes that promote as PyTorch's do."""

import dataclasses
import itertools

import dask.array
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import hostrt
from hostrt import ops, vq
from hostrt.ops.types import result_type
from hostrt.runtime.spec import make_spec
from tests.operators.samples import counted, whole_numbers
from tests.ops.test_views import random_view


def test_promotion_is_pytorchs(dev):
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    tensors = [
        (hostrt.Tensor(dev, None, make_spec(shape, name)), torch.zeros(shape, dtype=getattr(torch, name)))
        for name in names
        for shape in ((), (1,))
    ]
    for (x, their_x), (y, their_y) in itertools.product(tensors, [*tensors, (True, True), (2, 2), (0.5, 0.5)]):
        wanted = str(torch.result_type(their_x, their_y)).removeprefix("torch.")
        if type(y) is int and x.dtype == bool:
            wanted = "int32"  # as indices are
        assert result_type("add", [x, y]).name == wanted


def test_random_views_broadcast(dev):
    random = np.random.default_rng(0)
    for _ in range(40):
        whole = random.integers(50, size=random.integers(1, 7, random.integers(1, 5))).astype("f4")
        array, view = random_view(random, whole, tensor := dev.tensor(whole))
        sizes = [size if random.random() < 0.6 else 1 for size in array.shape[random.integers(array.ndim + 1) :]]
        other = random.integers(50, size=sizes).astype("f4")
        assert_array_equal((dev.tensor(other) - view).numpy(), other - array, strict=True)
        view -= dev.tensor(other)
        array -= other
        assert_array_equal(tensor, whole)


def test_pythons_operators(dev):
    array = np.int32([7, -3, 12, 1, 5])
    formulas = ["2 - x + x", "+x * -x", "7 // x + 9 % x", "divmod(x, 4)[1]", "x**2 + 2 ** abs(x)", "(x > 2) | (3 == x)"]
    formulas += ["~x & 6 ^ 1 << (x >> 2 & 3)", "(x <= 5) != (1 >= x)", "np.int32(3) * x - np.arange(5, dtype='i4')"]
    for formula in formulas:
        result = eval(formula, {"np": np, "x": dev.tensor(array)})
        assert_array_equal(result.numpy(), eval(formula, {"np": np, "x": array}), strict=True)
    assert (dev.tensor(array) == None, 12 in dev.tensor(array), 2 in dev.tensor(array)) == (False, True, False)  # noqa: E711


def test_numbers_and_lists_never_widen(dev):
    small, half = dev.tensor([1, 200], "u8"), dev.tensor([1, 2], "f16")
    results = (
        small + 100,
        small - [1, 2],
        small * 0.5,
        half * [0.5, 2.0],
        half * np.float64(2),
        small / 2,
        small - [-1, 0],
    )
    assert [each.dtype.name for each in results] == [
        "uint8",
        "uint8",
        "float32",
        "float16",
        "float16",
        "float32",
        "int32",
    ]
    assert ((small < 300).tolist(), (small == -56).tolist(), ops.clip(small, -5, 9).tolist()) == (
        [1, 1],
        [0, 0],
        [1, 9],
    )
    assert (dev.ones(1) * 1e300).item() == np.inf
    assert (dev.tensor([0.1]) == [0.1]).item()


def test_a_new_scalar_or_size_needs_no_trace(dev):
    tensor = dev.tensor(array := whole_numbers(100))
    operator, runs = counted(lambda x, gain: x[1:] * gain - x[:-1, :1])
    for rows in range(8, 100, 4):
        assert_array_equal(operator(tensor[:rows], rows / 4), array[1:rows] * (rows / 4) - array[: rows - 1, :1])
    assert len(runs) <= 6


def test_every_kind_of_data(dev, tmp_path, monkeypatch):
    array, row = whole_numbers(900), np.float32([1, 2, 3])
    np.save(tmp_path / "rows.npy", array)
    assert isinstance(ops.add(array, dev.tensor(row)), hostrt.Tensor)
    lazy = ops.where(dask.array.from_array(array, 200) > 0, row, 0)
    assert_array_equal(lazy.compute(), np.where(array > 0, row, 0))
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=4096))
    assert_array_equal(ops.subtract(row[None], vq.open(tmp_path / "rows.npy")), row - array, strict=True)


def test_numpys_functions_read_the_values(dev):
    tensor, total = dev.tensor(array := whole_numbers(4)), np.zeros((4, 3), "f4")
    same = total
    total += tensor
    assert total is same
    for function in (np.sum, np.square, np.transpose, np.shape, lambda x: np.concatenate([x, x]), lambda _: total):
        assert_array_equal(found := function(tensor), function(array))
        assert not isinstance(found, hostrt.Tensor)
    for write in (lambda: np.add(array, 1, out=tensor), lambda: np.copyto(tensor, 0), lambda: np.add.at(tensor, 0, 1)):
        with pytest.raises((TypeError, ValueError)):
            write()


def test_full_and_arange(dev):
    assert_array_equal(dev.full((2, 3), [1, 2, 3]).numpy(), np.full((2, 3), [1, 2, 3], "i4"), strict=True)
    assert [dev.full(1, each).dtype for each in (True, 2, 0.5)] == [bool, np.int32, np.float32]
    assert dev.ones((), "i8").item() == 1
    for limits, dtype in (((5,), "i4"), ((3, -9, -4), "i4"), ((0,), "i4"), ((0, 1, 0.25), "f4")):
        assert_array_equal(dev.arange(*limits).numpy(), np.arange(*limits, dtype=dtype), strict=True)
    assert dev.arange(250, 0, -100, "u8").tolist() == [250, 150, 50]


def test_sizes_past_two_to_the_24(dev):
    tensor = dev.arange(count := 2**24 + 2**16 + 3)
    tensor += 1
    assert tensor[[0, 2**24 + 1, -1]].tolist() == [1, 2**24 + 2, count]


def test_a_dtype_that_the_device_lacks_is_refused_by_name(dev, monkeypatch):
    wide, capabilities = dev.tensor([2.5, 1e300]), dev.info.capabilities - {"Float64", "Int64"}
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, capabilities=capabilities))
    with pytest.raises(hostrt.DeviceError, match=r"add: .* has no arithmetic on float64"):
        wide + 1
    assert (wide[::-1].astype("f32").tolist(), (dev.ones(1) / dev.tensor(4)).item()) == ([np.inf, 2.5], 0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + x.T, r"the shapes \(3, 4\) and \(4, 3\) cannot be broadcast"),
        (lambda x: x + 2**40, "1099511627776 does not fit int32"),
        (lambda x: x + "one", "real numbers, got str"),
        (lambda x: x + 1j, "real numbers, got complex"),
        (lambda x: x.__itruediv__(2), "float32 of shape .* cannot be stored in place in int32"),
        (lambda x: x[0].__iadd__(x), r"shape \(3, 4\), which cannot be stored in place"),
        (lambda x: x**-1, "no negative powers"),
        (lambda x: x.__setitem__(0, [2**40, 1, 2, 3]), "cannot convert"),
        (lambda x: x.astype("text"), "astype: dtype must be"),
        (lambda x: x.view("f32"), "the shape comes first"),
        (lambda x: ops.concatenate(x, x), "axis must be an integer, got hostrt.Tensor"),
        (lambda x: (x > 0) - (x > 1), "not defined for bool"),
        (lambda x: x.device.arange(0, 1, 0), "no finite range"),
        (lambda x: x.device.arange(300, dtype="u8"), "does not fit uint8"),
    ],
)
def test_mistakes(dev, call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call(dev.zeros((3, 4), "i32"))


@pytest.mark.parametrize("number", [1700000001.5, 1700000001.0, -0.5, 1e30, -np.inf, np.nan])
def test_integers_are_compared_exactly_with_a_float(dev, number):
    tensor = dev.tensor(array := np.int32([-1, 0, 1700000000, 1700000001, 1700000002]))
    for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
        assert_array_equal(getattr(ops, name)(tensor, number), getattr(np, name)(array, number))
        assert_array_equal(getattr(ops, name)(number, tensor), getattr(np, name)(number, array))
    for side in ("left", "right"):
        assert ops.searchsorted(tensor, number, side).item() == np.searchsorted(array, number, side)


def test_a_variable_keeps_its_value_beside_narrow_integers_and_as_an_index(dev):
    small = dev.tensor([200, 3], "u8")
    with dev.capture() as graph:
        results = small > hostrt.Variable("limit", 5), small[hostrt.Variable("at", 0)]
    graph.replay(limit=300, at=-1)
    assert [each.tolist() for each in results] == [[False, False], 3]


def test_a_list_takes_the_dtype_of_a_tensor_that_is_changed_in_place(dev):
    wide, unsigned = dev.zeros(1, "f64"), dev.zeros(1, "u64")
    wide += [0.1]
    unsigned += [3]
    assert (wide.item(), unsigned.item(), ops.full_like(wide, [0.1]).item()) == (0.1, 3, 0.1)
