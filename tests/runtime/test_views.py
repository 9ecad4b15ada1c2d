"""Parts of tensors as arguments, and copies on the device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import nn, vq
from tests.runtime.support import add, counting, mix, words
from tests.snippets import outputs, snippet

BLOCK = np.arange(60, dtype="i2").reshape(3, 4, 5)


@pytest.mark.parametrize(
    "index", [1, -1, np.s_[1:], np.s_[1, 1:3], np.s_[2, 3, 4], np.s_[1:2, 2], np.s_[..., :], np.s_[2:1], np.s_[1:99]]
)
def test_a_view_is_what_numpy_picks(dev, index):
    tensor, expected = dev.tensor(BLOCK), BLOCK.copy()
    assert_array_equal(tensor[index].numpy(), BLOCK[index], strict=True)
    tensor[index].copy_from(-BLOCK[index])
    expected[index] *= -1
    assert_array_equal(tensor.numpy(), expected)


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (True, hostrt.ArgumentError, "takes integers, slices"),
        (3, IndexError, "3 is out of range for axis 0, of length 3"),
        ((0, 0, 0, 0), IndexError, "too many"),
    ],
)
def test_an_index_that_is_no_view(dev, index, error, message):
    with pytest.raises(error, match=message):
        dev.tensor(BLOCK)[index]


def test_views_of_views_and_items(dev):
    tensor = dev.tensor(BLOCK)
    assert tensor[1:][1][2:][0, 3].item() == BLOCK[2, 2, 3]
    assert [each.item() for each in tensor[1, 1]] == BLOCK[1, 1].tolist()
    assert_array_equal(tensor[1].view(10, "i32")[3:].numpy(), BLOCK[1].ravel().view("i4")[3:])
    with pytest.raises(hostrt.ArgumentError, match="must have one element"):
        tensor[0].item()


@settings(max_examples=60)
@given(st.integers(0, 150), st.integers(0, 150), st.integers(0, 150))
def test_a_copy_between_any_bytes_of_one_tensor(plain, source, result, count):
    expected = words(76).view(np.uint8)
    tensor = plain.tensor(expected)
    tensor[result : result + count].copy_from(tensor[source : source + count])
    expected[result : result + count] = expected[source : source + count].copy()
    assert_array_equal(tensor.numpy(), expected)


@pytest.mark.parametrize("start", [0, 1, 3, 64, 67])
def test_a_kernel_at_any_offset(plain, start):
    expected = words(300)
    tensor = plain.tensor(expected)
    mix(tensor[start : start + 70], 5, tensor[start + 70 : start + 140])
    add(tensor[start + 100 :], 1)
    expected[start + 70 : start + 140] = mix(expected[start : start + 70], 5)
    expected[start + 100 :] += np.uint32(1)
    assert_array_equal(tensor.numpy(), expected)


@pytest.mark.parametrize("start", [0, 1, 64])
def test_a_kernel_that_stores_whole_words_spares_the_bytes_after_a_view(dev, start):
    kernel, tensor = snippet("RWByteAddressBuffer result;", "result.Store(4 * id.x, ~0u);"), dev.zeros(80, "u8")
    dev.dispatch(kernel, 2, result=tensor[start : start + 5])
    assert np.flatnonzero(tensor.numpy()).tolist() == list(range(start, start + 5))


def test_a_kernel_sees_the_length_of_a_view(dev):
    kernel = snippet(
        "StructuredBuffer<float> source; RWStructuredBuffer<float> result;", "result[0] = source.getCount();"
    )
    assert [outputs(dev, kernel, 1, source=dev.zeros(200)[start : start + 7]) for start in (0, 1, 64)] == [[7]] * 3


def test_aliasing_is_judged_by_range(plain):
    tensor = plain.tensor(words(20))
    with pytest.raises(hostrt.ArgumentError, match="source and result overlap, and one is written"):
        mix(tensor[:10], 0, tensor[9:19])
    with pytest.raises(hostrt.ArgumentError, match="overlap"):
        mix(tensor[:10], 0, tensor)
    assert_array_equal(tensor.numpy(), words(20))


def test_a_view_keeps_its_memory(plain):
    view = plain.tensor(words(100))[10:20]
    plain.zeros(100, "u32")
    assert_array_equal(view.numpy(), words(100)[10:20])


def test_a_copy_stays_on_the_device_and_can_be_captured(plain):
    source, ring = plain.tensor(words(5)), plain.zeros((3, 5), "u32")
    with plain.capture() as graph:
        ring[1:].copy_from(ring[:2])
        ring[0].copy_from(source)
        add(source, 1)
    with counting(plain) as growth:
        graph.replay()
    assert growth["buffers_created"] == 0
    assert_array_equal(ring.numpy(), [words(5) + np.uint32(1), words(5), [0] * 5])
    with pytest.raises(hostrt.ArgumentError, match=r"must be uint32 of shape \(3, 5\), got uint32 of shape \(5,\)"):
        ring.copy_from(source)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_pooling_takes_views(dev, dtype, layout):
    images = np.random.default_rng(0).standard_normal((4, 3, 5, 7)).astype(dtype)
    batch = dev.tensor(images, layout=layout)
    assert_array_equal(nn.max_pool2d(batch[1:3], 2).numpy(), nn.max_pool2d(images[1:3], 2))


def test_quantization_takes_views(dev):
    rows = np.random.default_rng(0).standard_normal((90, 5), np.float32)
    tensor = dev.tensor(rows)
    indices = vq.assign(tensor[9:], tensor[1:9])
    assert_array_equal(indices.numpy(), vq.assign(rows[9:], rows[1:9]))
    assert_array_equal(vq.lookup(tensor[1:9], indices[3:]).numpy(), rows[1:9][indices.numpy()[3:]])
    assert_array_equal(vq.search(tensor[1:4], tensor[7:], 3)[1].numpy(), vq.search(rows[1:4], rows[7:], 3)[1])
    for make in (lambda: vq.KMeans(4, random_state=0), lambda: vq.ProductQuantizer(5, 4, random_state=0)):
        on_view, on_array = make().fit(tensor[3:]), make().fit(dev.tensor(rows[3:]))
        assert_array_equal(on_view.encode(tensor[1:]).numpy(), on_array.encode(rows[1:]))
    sums, sizes = dev.zeros((9, 5)), dev.zeros(9)
    updated = vq.ema_update(tensor[9:], indices, sums[1:], sizes[1:], decay=0.5)
    assert_allclose(updated[2].numpy(), np.bincount(indices.numpy(), minlength=8) / 2)
