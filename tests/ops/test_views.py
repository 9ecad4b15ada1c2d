"""Strided views: as NumPy makes them, and as kernels, operators and models take them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import nn, ops, vq
from tests.operators.samples import axpy, counted, expected, lowered, whole_numbers

PARTICLE = np.dtype([("alive", "u1"), ("position", "f4", 3), ("id", "i8")])  # packed, so its fields are not aligned


def random_slice(random, length):
    ends = [None if random.random() < 0.4 else int(random.integers(-length - 2, length + 3)) for _ in range(2)]
    return slice(*ends, [None, None, 1, 2, 3, -1, -2][random.integers(7)])


def random_view(random, array, tensor):
    """The same few slices, transposes and reshapes of both."""
    for _ in range(random.integers(1, 4)):
        if (choice := random.integers(4)) == 0:
            order = random.permutation(array.ndim).tolist()
            array, tensor = array.transpose(order), tensor.transpose(order)
        elif choice == 1 and array.size:
            shape = [(-1,), (array.shape[0], -1) if array.ndim else (1,), (*array.shape[:-2], -1, 1)][
                random.integers(3)
            ]
            array, tensor = array.reshape(shape), tensor.reshape(shape)
        else:
            key = [
                int(random.integers(-size, size)) if size and random.random() < 0.2 else random_slice(random, size)
                for size in array.shape[: random.integers(array.ndim + 1)]
            ]
            key.insert(random.integers(len(key) + 1), None) if random.random() < 0.3 else None
            array, tensor = array[(*key, ...)], tensor[(*key, ...)]
    return array, tensor


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_random_views_read_and_write_what_numpys_do(dev, dtype):
    random = np.random.default_rng(0)
    for _ in range(60):
        whole = random.integers(100, size=random.integers(1, 8, random.integers(1, 5))).astype(dtype)
        array, view = random_view(random, whole, tensor := dev.tensor(whole))
        assert_array_equal(view.numpy(), array, strict=True)
        view[...] = array[...] = random.integers(100, size=array.shape[random.integers(array.ndim + 1) :])
        assert_array_equal(tensor.numpy(), whole)  # so a reshape copies just when NumPy's does


def test_a_view_has_numpys_strides_and_a_layout_that_names_them(dev):
    array = np.zeros((2, 3, 4, 5), "f4")
    tensor = dev.tensor(array)
    for pick, layout in (
        (lambda x: x[1], "contiguous"),
        (lambda x: x.transpose(0, 3, 1, 2), "channels_last"),
        (lambda x: x[:, ::-1, 1].T, "strided"),
        (lambda x: x.T.T, "contiguous"),
    ):
        assert (pick(tensor).strides, pick(tensor).layout) == (pick(array).strides, layout)


def test_many_axes(dev):
    array = np.arange(2**9, dtype="f4").reshape((2,) * 9)
    tensor = dev.tensor(array)
    assert_array_equal(tensor.T, array.T)
    assert_array_equal(tensor.T - tensor, array.T - array)


def test_the_fields_of_structs(dev):
    array = np.zeros(7, PARTICLE)
    array["position"], array["id"] = whole_numbers(7), 2**40 + np.arange(7)
    tensor = dev.tensor(array)
    for each in (array, tensor):
        each["position"][:, 1] += 2 * each["position"][:, 0]
        each["alive"][::2] = 1
        each[0] = (9, [1, 2, 3], -4)
        each[[6, 1]] = each[2:4]
    assert_array_equal(tensor.numpy(), array)
    assert_array_equal(tensor[::-2]["id"], array[::-2]["id"])
    with pytest.raises(hostrt.ArgumentError, match=r"no field 'positon'.*Did you mean 'position'"):
        tensor["positon"]
    with pytest.raises(hostrt.ArgumentError, match="got structs; pick a field"):
        tensor + 1


@pytest.mark.parametrize(
    ("target", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1]), (np.s_[::2], np.s_[:500]), (np.s_[:], 3)]
)
def test_an_assignment_reads_before_it_writes(dev, target, source):
    tensor = dev.tensor(array := np.arange(1000, dtype="f4"))
    tensor[target] = tensor[source]
    tensor[target] += tensor[source]
    array[target] = array[source].copy()
    array[target] += array[source].copy()
    assert_array_equal(tensor, array)


def test_a_kernel_gets_a_views_values_and_its_writes_reach_the_view(dev):
    tensor = dev.tensor(array := whole_numbers(50))
    with dev.capture() as graph:
        axpy()(x=tensor[::-1, 0], y=tensor[:, 2], gain=2.0)
    graph.replay()
    array[:, 2] += 4 * array[::-1, 0]
    assert_array_equal(tensor, array)
    with pytest.raises(hostrt.ArgumentError, match="x and y overlap"):
        axpy()(x=tensor[:3, 1], y=tensor[1], gain=1.0)


def test_an_operator_takes_views_with_one_plan(dev):
    tensor = dev.tensor(array := whole_numbers(40, 24))
    operator, runs = counted(lambda x, y: axpy()(x=lowered(x).view(y.shape), y=y, gain=1.0) or y)
    sums = dev.tensor(totals := np.zeros((80, 2), "f4"))
    for start in range(2, 22):
        assert operator(tensor[:, start : start + 2], column := sums[:, 1]).strides == column.strides
        totals[:, 1] += expected(array[:, start : start + 2]).ravel()
    assert_array_equal(sums, totals)
    assert len(runs) <= 6


def test_an_operator_returns_a_view_of_a_view(dev):
    tensor, column = dev.tensor(array := whole_numbers(9, 4)), hostrt.operator(lambda x: x[::-1, 1])
    for start in (0, 1, 4):
        assert_array_equal(column(tensor[start:]), array[start:][::-1, 1])


def test_the_built_in_operators_take_views(dev):
    array = np.random.default_rng(0).standard_normal((8, 60), np.float32)
    rows, view = np.ascontiguousarray(array.T[::2]), dev.tensor(array).T[::2]
    assert_array_equal(nn.max_pool1d(view, 2), nn.max_pool1d(rows, 2))
    assert_array_equal(vq.assign(view, view[:4]), vq.assign(rows, rows[:4]))
    assert_array_equal(vq.search(view[:3], view, 2)[1], vq.search(rows[:3], rows, 2)[1])
    assert_array_equal(vq.lookup(view, dev.arange(4)[::-1]), rows[3::-1])
    fits = [vq.KMeans(3, random_state=0).fit(each) for each in (view, dev.tensor(rows))]
    assert_allclose(fits[0].cluster_centers_, fits[1].cluster_centers_)
    assert_array_equal(fits[0].predict(view), fits[1].predict(rows))


def test_channels_last_is_kept_by_arithmetic(dev):
    array = whole_numbers(24, 4).reshape(2, 3, 4, 4)
    view = dev.tensor(array).transpose(0, 3, 1, 2)
    result = view * 2 + dev.ones((4, 1, 1))
    assert result.layout == "channels_last"
    assert_array_equal(result, array.transpose(0, 3, 1, 2) * 2 + 1)
    assert (view + view.copy()).layout == "contiguous"


def test_printing_reads_only_what_it_shows(dev):
    array = np.arange(60_000, dtype="i4").reshape(200, 3, 100)
    for key in (..., 0, (0, 0, slice(4)), (0, 0, 0, ...)):
        assert repr(dev.tensor(array)[key]).endswith(np.array2string(array[key], separator=", ") + ">")
    assert (f"{dev.full((), 1.25):.1f}", float(dev.full(1, 2.5)), int(dev.full((), 7))) == ("1.2", 2.5, 7)
    with dev.capture():
        assert repr(dev.zeros(2)) == f"<Tensor float32[2] on {dev.name}>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.reshape(5, -1), r"no length for the -1 in \(5, -1\) gives 12"),
        (lambda x: x.reshape(-1, -1), "no length"),
        (lambda x: x.reshape(7), r"shape \(3, 4\) cannot take the shape \(7,\)"),
        (lambda x: x.transpose(0, 0), "each of the 2 axes once"),
        (lambda x: x.T.view(12), "not one run of bytes"),
        (lambda x: x[::0], "a step that is not 0"),
        (lambda x: x[1.0], "takes integers, slices"),
        (lambda x: x[..., ...], "only one ellipsis"),
        (lambda x: x.__setitem__(0, x), r"shape \(3, 4\) cannot be broadcast to the shape \(4,\)"),
        (lambda x: x.__setitem__(0, "one"), "real numbers, got str"),
        (lambda x: ops.concatenate([x, x.T]), "may differ only on axis 0"),
        (lambda x: ops.stack([x, x[0]]), "must have one shape"),
        (lambda x: ops.stack([]), "at least one tensor"),
    ],
)
def test_mistakes(dev, call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call(dev.zeros((3, 4)))


def test_an_operator_sees_its_writes_through_an_overlapping_view(dev):
    def steps(whole, column):
        whole += 1
        column += 10
        return whole * 1

    inner = hostrt.operator(steps)
    for operator in (inner, hostrt.operator(lambda whole, _: inner(whole, whole[:, 0]))):
        tensor = dev.zeros((2, 2))
        assert operator(tensor, tensor[:, 0]).tolist() == tensor.tolist() == [[11, 1], [11, 1]]


def test_numpys_other_methods(dev):
    tensor = dev.tensor(array := np.arange(6, dtype="f4").reshape(2, 1, 3) / 4)
    for call in ("ravel()", "T.flatten()", "squeeze()", "squeeze(-2)", "swapaxes(0, -1)", "clip(0.5, 1)", "round()"):
        assert_array_equal(eval(f"tensor.{call}", {"tensor": tensor}), eval(f"array.{call}", {"array": array}))
    tensor.mT[0].fill(9)
    assert (tensor[0].tolist(), ops.ones_like(tensor, "u8").sum().item()) == ([[9, 9, 9]], 6)
    assert ["first", "second"][tensor[:, 0, 0].argmin()] == "second"
    assert tensor[0, 0][: dev.full((), 2)].shape == ops.zeros_like(array[:, 0, 0]).shape
    with pytest.raises(TypeError, match="no axes"):
        list(tensor[0, 0, 0])
