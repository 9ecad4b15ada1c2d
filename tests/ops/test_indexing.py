"""Arrays of integers and masks as indices, and joining tensors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import ops
from tests.ops.test_views import random_slice

BLOCK = np.arange(60, dtype="f4").reshape(3, 4, 5)


def random_key(random, shape):
    """An index with at least one array in it, and with each kind of part now and then."""
    key, sizes, axis = [], [(3,), (2, 1), (2, 3), (), (1,)], 0
    while axis < len(shape):
        length, choice = shape[axis], random.integers(7)
        if choice < 3 or (axis == len(shape) - 1 and not any(isinstance(each, np.ndarray) for each in key)):
            key.append(random.integers(-length, length, sizes[random.integers(5)], random.choice(["i1", "i4", "i8"])))
        else:
            key.append([int(random.integers(length)), random_slice(random, length), slice(None), None][choice - 3])
        axis += key[-1] is not None
    return tuple(key)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_random_indices_read_and_write_what_numpys_do(dev, dtype):
    random = np.random.default_rng(0)
    for _ in range(60):
        whole = random.integers(100, size=random.integers(1, 6, random.integers(1, 5))).astype(dtype)
        tensor = dev.tensor(whole)
        array, view = (whole[::-1].T, tensor[::-1].T) if random.random() < 0.3 else (whole, tensor)
        key = random_key(random, array.shape)
        own = tuple(dev.tensor(each) if isinstance(each, np.ndarray) else each for each in key)
        assert_array_equal(view[own].numpy(), array[key], strict=True)
        view[own] = array[key] = random.integers(100, size=array[key].shape[random.integers(array[key].ndim + 1) :])
        assert_array_equal(tensor.numpy(), whole)


@pytest.mark.parametrize(
    "key",
    [
        BLOCK > 40,
        BLOCK < 0,
        np.s_[[True, False, True]],
        np.s_[:, BLOCK[0] % 3 == 0],
        np.s_[[0, 2], ..., BLOCK[0, 0] > 2],
        [],
    ],
)
def test_masks_and_lists(dev, key):
    tensor = dev.tensor(array := BLOCK.copy())
    assert_array_equal(tensor[key].numpy(), array[key], strict=True)
    for each in (array, tensor):
        each[key] = -each[key]
        each[key] += 1
    assert_array_equal(tensor, array)
    tensor[key] = array[key] = 7
    assert_array_equal(tensor, array)


def test_the_last_of_repeated_indices_wins(dev):
    indices = np.random.default_rng(0).integers(5, size=20_000)
    tensor = dev.tensor(array := np.zeros((5, 3), "f4"))
    tensor[indices] = array[indices] = np.arange(60_000).reshape(-1, 3)
    assert_array_equal(tensor, array)


@pytest.mark.parametrize("index", [3, -4, 2**32 + 1])
def test_an_index_out_of_range_raises_and_writes_nothing(dev, index):
    tensor, indices = dev.tensor(BLOCK), dev.tensor([index])
    for use in (lambda: tensor[indices], lambda: tensor.__setitem__(indices, -1)):
        use()
        with pytest.raises(IndexError, match=f"{index} is out of range for axis 0, of length 3"):
            dev.wait()
    assert_array_equal(tensor, BLOCK)


def test_indices_on_the_device_are_read_at_each_replay(dev):
    cache, position, row = dev.zeros((4, 3)), dev.zeros(1, "i32"), dev.ones(3)
    with dev.capture() as graph:
        cache[position] = row
        cache[cache > 3] = 0
        row *= hostrt.Variable("gain", 2.0)
        position += 1
    graph.replay(gain=3.0)
    graph.replay()
    assert cache[:, 0].tolist() == [1, 2, 0, 0]


def test_take(dev):
    order = np.argsort(-BLOCK % 7, axis=1)
    for axis in (None, 0, -1):
        assert_array_equal(ops.take(BLOCK, [[2, -1]], axis), np.take(BLOCK, [[2, -1]], axis), strict=True)
    assert_array_equal(ops.take_along_axis(BLOCK, order, 1), np.take_along_axis(BLOCK, order, 1), strict=True)
    with pytest.raises(IndexError, match="must be integers, got float32"):
        ops.take(BLOCK, BLOCK)
    with pytest.raises(IndexError, match=r"a mask of shape \(4,\) does not match axis 0"):
        dev.tensor(BLOCK)[BLOCK[0, :, 0] > 0] = 1


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joining(dev, axis):
    tensor = dev.tensor(BLOCK)
    parts = [tensor, tensor[::-1], BLOCK.astype("i2")]
    for name in ("concatenate", "stack"):
        wanted = getattr(np, name)([BLOCK, BLOCK[::-1], BLOCK], axis)
        assert_array_equal(getattr(ops, name)(parts, axis).numpy(), wanted, strict=True)
    assert_array_equal(ops.concatenate([tensor[:0], tensor.T], None), BLOCK.T.ravel())
