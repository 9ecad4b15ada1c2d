"""Arrays whose leading axes cannot be merged without a copy are still read a part at a time."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hostrt import vq
from hostrt.data.lazy import merge_axes
from hostrt.operators import batches
from tests.data.files import peak_bytes
from tests.vq.samples import noise


@pytest.mark.parametrize("kept", [0, 1])
def test_every_span_of_every_order_of_axes(kept):
    for order in itertools.permutations(range(4)):
        array = np.arange(24).reshape(2, 3, 1, 4).transpose(order)[:, ::-1]
        merged, expected = merge_axes(array, kept), array.reshape(-1, *array.shape[4 - kept :])
        for start, stop in itertools.combinations(range(len(expected) + 1), 2):
            assert merged[start:stop].tolist() == expected[start:stop].tolist()
        assert_array_equal(merged[[-1, 0, 1]], expected[[-1, 0, 1]])


def test_a_transposed_array_is_not_copied_whole(dev, monkeypatch):
    x = noise(2**13, 128).reshape(64, 128, 128).swapaxes(0, 1)
    codes, indices = noise(4, 128), np.arange(2**13).reshape(64, 128).T % 4
    model, stream = vq.KMeans(4, init=codes, max_iter=1).fit(codes), vq.Codebook(4, 128)
    stream.update(codes)
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 2**18)
    for call in (
        model.encode,
        lambda x: stream.gather(x)[1].sums,
        lambda x: vq.assign(x, codes),
        lambda x: vq.gather_statistics(x, indices, 4).sums,
        lambda x: vq.ema_update(x, indices, codes, np.ones(4, np.float32), decay=0.5, dead_threshold=1e6)[0],
    ):
        expected = call(x.copy())
        result, peak = peak_bytes(call, x)
        assert_array_equal(result, expected, strict=True)
        assert peak < x.nbytes / 2


def test_transposed_indices(dev):
    model = vq.ProductQuantizer(2, 4, max_iter=1, random_state=0).fit(noise(20, 4))
    indices, codes = (np.arange(60) % 4).reshape(5, 6, 2).swapaxes(0, 1), noise(4, 3)
    assert_array_equal(model.decode(indices), model.decode(indices.copy()))
    assert_array_equal(vq.lookup(codes, indices), codes[indices])
    state = codes, np.ones(4, np.float32)
    updates = (vq.ema_update(codes[each], each, *state, decay=0.5)[0] for each in (indices, indices.copy()))
    assert_array_equal(*updates)
