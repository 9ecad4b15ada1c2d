"""Masks: `x[mask]`, `nonzero` and `compact`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import ops
from tests.ops.test_reductions import assert_same
from tests.ops.test_views import PARTICLE, random_view


def assert_selects(array, tensor, mask):
    own = tensor.device.tensor(mask)
    assert_same(tensor[own], kept := array[mask])
    rows, count = ops.compact(tensor, own)
    assert_same(count, np.int32(len(kept)))
    assert_same(rows, np.concatenate([kept, np.zeros_like(array[~mask])]))


@pytest.mark.parametrize("size", [0, 1, 31, 8192, 100_003])
def test_sizes_and_densities(dev, size):
    random = np.random.default_rng(size)
    array = random.standard_normal(size, "f4")
    for density in (0, 0.0002, 0.5, 1):
        assert_selects(array, dev.tensor(array), mask := random.random(size) < density)
        assert_same(ops.nonzero(mask)[0], mask.nonzero()[0], "i4")


def test_rows_of_random_views(dev):
    random = np.random.default_rng(0)
    for _ in range(12):
        whole = random.integers(1, 99, random.integers(1, 6, random.integers(1, 4)), "i4")
        array, tensor = random_view(random, whole, dev.tensor(whole))
        if array.ndim:
            assert_selects(array, tensor, random.random(array.shape[: random.integers(1, array.ndim + 1)]) < 0.6)


def test_structs_and_their_fields(dev):
    array = np.zeros(50, PARTICLE)
    array["alive"], array["position"] = np.arange(50) % 3, np.arange(150).reshape(50, 3)
    tensor, mask = dev.tensor(array), array["alive"] > 0
    assert_selects(array, tensor, mask)
    assert_same(tensor["position"][:, 0][tensor["alive"].copy().view(50, bool)], array["position"][mask, 0])


def test_nonzero_gives_each_axis(dev):
    array = np.random.default_rng(0).choice(np.array([0, -0.0, np.nan, 2], "f4"), (4, 5, 6))
    for result, expected in zip(dev.tensor(array).T.nonzero(), array.T.nonzero(), strict=True):
        assert_same(result, expected, "i4")
    assert [each.shape for each in dev.zeros((3, 0), bool).nonzero()] == [(0,), (0,)]
    with pytest.raises(hostrt.errors.ArgumentError, match="nonzero: x must have at least one axis"):
        ops.nonzero(dev.zeros(()))


def test_only_compact_can_be_captured(dev):
    x, mask = dev.tensor([1, 2, 3], "f4"), dev.zeros(3, bool)
    with dev.capture() as graph:
        rows, count = ops.compact(x, mask)
        with pytest.raises(hostrt.errors.Error, match=r"ops\.compact has a fixed one.* during capture"):
            x[mask]
    for marks, expected in (([True, False, True], [1, 3, 0]), ([False, True, False], [2, 0, 0])):
        mask.copy_from(np.array(marks))
        graph.replay()
        assert (rows.tolist(), int(count)) == (expected, sum(marks))


def test_an_operator_may_index_by_a_mask(dev):
    pick = hostrt.operator(lambda x, mask: x[mask])
    for marks in ([True, False, True], [False, True, False]):
        assert_array_equal(pick(x := np.array([1, 2, 3], "f4"), np.array(marks)), x[marks])


@pytest.mark.parametrize("mask", [np.ones(3, bool), np.ones(2, "i4")])
def test_compact_refuses_other_masks(dev, mask):
    with pytest.raises(hostrt.errors.ArgumentError, match=r"compact: mask must be bools .* \(2, 3\), got"):
        ops.compact(np.ones((2, 3), "f4"), mask)
