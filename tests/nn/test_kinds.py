"""Pooling takes every kind of data that operators do, and gives results of its kind."""

import dataclasses
import inspect
import pickle

import cloudpickle
import dask.array
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn, vq
from tests.nn.peer import arranged, noise

X = noise((6, 4, 8, 10))
POOLED, INDICES = (each.numpy() for each in torch.nn.functional.max_pool2d(torch.from_numpy(X), 2, return_indices=True))
UNPOOLED = torch.nn.functional.max_unpool2d(torch.from_numpy(POOLED), torch.from_numpy(INDICES), 2).numpy()
# Each is given a function that makes data of one kind, and comes with what it must give.
CALLS = {
    "forward": (lambda of: nn.max_pool2d(of(X), 2), POOLED),
    "indices": (lambda of: nn.max_pool2d(of(X), 2, return_indices=True)[1], INDICES),
    "backward": (lambda of: nn.max_pool2d_backward(of(POOLED), X.shape, of(INDICES), 2), UNPOOLED),
    "adaptive": (lambda of: nn.adaptive_avg_pool2d_backward(of(POOLED), X.shape), POOLED.repeat(2, 2).repeat(2, 3) / 4),
    "norm": (lambda of: nn.lp_pool2d(of(abs(X)), np.inf, 1), abs(X)),
    "unpool": (lambda of: nn.max_unpool2d(of(POOLED), of(INDICES), 2), UNPOOLED),
}


@pytest.mark.parametrize(("call", "expected"), CALLS.values(), ids=CALLS)
def test_a_dask_array_gives_a_lazy_one(dev, call, expected):
    result = call(lambda array: dask.array.from_array(array, chunks=(4, 3, 3, -1)))
    assert isinstance(result, dask.array.Array)
    assert not dev.reached
    sent = pickle.loads(cloudpickle.dumps(result))  # as to a worker
    assert_array_equal(sent.compute(scheduler="synchronous"), expected)


@pytest.mark.parametrize("max_buffer_bytes", [2**20, 2048])
def test_lazy_rows_give_arrays(dev, tmp_path, monkeypatch, max_buffer_bytes):
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=max_buffer_bytes))
    np.save(tmp_path / "signals.npy", signals := X.reshape(24, 80))
    rows = vq.open(tmp_path / "signals.npy")
    assert_array_equal(nn.max_pool1d(rows, 4), signals.reshape(24, 20, 4).max(axis=2), strict=True)
    assert_array_equal(nn.avg_pool1d_backward(rows, (24, 160), 2), signals.repeat(2, 1) / 2, strict=True)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(("call", "expected"), CALLS.values(), ids=CALLS)
def test_a_cuda_tensor_gives_one(call, expected):
    result = call(lambda array: torch.from_numpy(array).cuda())
    assert result.is_cuda
    assert_array_equal(result.cpu(), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", ">i4", "uint32", "uint64"])
def test_an_array_of_indices_may_have_any_integer_type(dev, dtype):
    assert_array_equal(nn.max_unpool2d(POOLED, arranged(INDICES.astype(dtype), "channels_last"), 2), UNPOOLED)


def test_a_tensor_of_narrow_indices_is_refused(dev):
    with pytest.raises(hostrt.ArgumentError, match="max_unpool2d: indices must have dtype int32 or int64, got int16"):
        nn.max_unpool2d(dev.tensor(POOLED), dev.tensor(INDICES, "int16"), 2)


def test_operators_have_typed_parameters_and_pickle_by_name():
    for name in nn.__all__:
        function = getattr(nn, name)
        assert all(each.annotation is not each.empty for each in inspect.signature(function).parameters.values())
        assert pickle.loads(pickle.dumps(function)) is function
