"""`vq` takes a Tensor in any order in memory."""

import numpy as np
import pytest

from hostrt import vq
from tests.vq.samples import noise

X, CODES = noise(120).reshape(4, 5, 6, 8), noise(9, seed=1)
INDICES = np.random.default_rng(0).integers(9, size=X.shape[:-1], dtype=np.int32)
STATE, RULE = (CODES, np.ones(9, np.float32)), {"decay": 0.5, "dead_threshold": 7.0}


def product_quantizer():
    model = vq.ProductQuantizer(2, 9)
    model.codebooks_ = np.stack(np.split(CODES, 2, axis=1))
    return model


def two_updates(x, mask):
    book = vq.Codebook(9, 8)
    return book.update(x), book.update(x, mask), book.encode(x, mask), book.codes


CALLS = {
    "assign": lambda put, last: [vq.assign(last(X), put(CODES)), vq.assign(last(X), CODES)],
    "search": lambda put, last: vq.search(last(X), put(CODES), 2),
    "lookup": lambda put, last: [vq.lookup(put(CODES), last(INDICES))],
    "ema_update": lambda put, last: vq.ema_update(last(X), last(INDICES), *map(put, STATE), **RULE),
    "gather": lambda put, last: vq.gather_statistics(last(X), last(INDICES), 9, weights=last(X[..., 0] ** 2)),
    "apply": lambda put, last: vq.apply_statistics([*map(put, STATE[::-1])], *map(put, STATE), latent=last(X), **RULE),
    "Codebook": lambda put, last: two_updates(last(X), last(INDICES > 2)),
    "encode": lambda put, last: [product_quantizer().encode(last(X))],
    "decode": lambda put, last: [product_quantizer().decode(last(np.stack([INDICES, 8 - INDICES], axis=-1)))],
}


@pytest.mark.parametrize("name", CALLS)
def test_channels_last_gives_what_contiguous_does(dev, name):
    expected = CALLS[name](dev.tensor, dev.tensor)
    actual = CALLS[name](dev.tensor, lambda array: dev.tensor(array, layout="channels_last"))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted))
