"""Nothing takes the values under a mask for data."""

import dask
import dask.array as da
import numpy as np
import pytest

import hostrt
from hostrt import nn, vq
from tests.vq.samples import noise

X = noise(8, 4)


def fitted():
    return vq.KMeans(2, random_state=0).fit(X)


def chunked(x):
    return da.from_array(x, (4, 2)[: x.ndim], asarray=False)


def copied(dev, x):
    tensor = dev.empty(x.shape)
    tensor.copy_from(x)
    return tensor.numpy()


CALLS = {
    "tensor": lambda dev, x: dev.tensor(x).numpy(),
    "tensor of lists": lambda dev, x: dev.tensor([list(x)]).numpy(),
    "copy_from": copied,
    "pooling": lambda dev, x: nn.max_pool1d(x, 2),
    "pooling of chunks": lambda dev, x: nn.max_pool1d(chunked(x), 2).compute(),
    "assign": lambda dev, x: vq.assign(x, X),
    "codebook": lambda dev, x: vq.assign(X, x),
    "queries": lambda dev, x: vq.search(x, X, 2)[1],
    "base": lambda dev, x: vq.search(X, x, 2)[1],
    "base in chunks": lambda dev, x: vq.search(X, chunked(x), 2)[1],
    "indices": lambda dev, x: vq.lookup(X, x.astype(np.int32)),
    "statistics": lambda dev, x: vq.gather_statistics(x, np.arange(8), 8).sums,
    "fit": lambda dev, x: vq.KMeans(2, random_state=0).fit(x).labels_,
    "predict": lambda dev, x: fitted().predict(x),
    "shards": lambda dev, x: vq.KMeans(2, random_state=0).fit([X, x]).labels_,
    "weights": lambda dev, x: fitted().score(X, sample_weight=abs(x[:, 1])),
    "update": lambda dev, x: vq.Codebook(2, 4).update(x),
    "fit of chunks": lambda dev, x: vq.KMeans(2, random_state=0).fit(chunked(x)).cluster_centers_,
    "weights in chunks": lambda dev, x: fitted().score(X, sample_weight=chunked(abs(x[:, 1]))),
    "encode of chunks": lambda dev, x: fitted().encode(chunked(x)).compute(),
    "decode of chunks": lambda dev, x: fitted().decode(chunked((x > 0).astype(np.int32))).compute(),
    "assign of chunks": lambda dev, x: vq.assign(chunked(x), X).compute(),
}


@pytest.mark.parametrize("name", CALLS)
def test_masked_values_are_refused_and_an_empty_mask_is_not(dev, name):
    call, x = CALLS[name], np.ma.array(X, mask=np.zeros(X.shape, bool))
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_array_equal(call(dev, x), call(dev, X), strict=True)
        x[5, 1] = np.ma.masked
        with pytest.raises(hostrt.ArgumentError, match="must have no masked values"):
            call(dev, x)
