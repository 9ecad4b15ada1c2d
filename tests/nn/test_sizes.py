"""Pooling at and beyond a device's limits."""

import collections
import dataclasses
import math

import numpy as np
import pytest

import hostrt
from hostrt import nn
from hostrt.compare import assert_matches
from hostrt.runtime.queue import Observer
from tests.nn.peer import arranged, assert_equals_torch, noise


def test_a_mean_over_millions_of_values_near_100(dev):
    x = noise((1, 1, 2048, 2048)) + 100
    mean = x.mean(dtype=np.float64)
    assert nn.adaptive_avg_pool2d(x, 1).item() == pytest.approx(mean, rel=2e-7)
    assert nn.avg_pool2d(x, 2048).item() == pytest.approx(mean, rel=2e-7)
    # Windows that are not global have no first pass over runs of taps.
    assert nn.avg_pool2d(x, 2048, padding=1).item() == pytest.approx(
        x[..., :-1, :-1].sum(dtype=float) / 2**22, rel=2e-7
    )


def test_a_maximum_over_millions_of_values(dev):
    x = noise((1, 1, 2048, 2048))
    x[0, 0, 2047, 2040:] = 9
    values, indices = nn.adaptive_max_pool2d(x, 1, return_indices=True)
    assert (values.item(), indices.item()) == (9, 2048 * 2048 - 8)


@pytest.mark.parametrize("name", ["adaptive_avg_pool1d", "adaptive_max_pool1d"])
@pytest.mark.parametrize(("size", "bins"), [(100_003, 99_991), (70_001, 130_003), (1, 70_000)])
def test_bins_whose_products_pass_32_bits(dev, name, size, bins):
    assert_equals_torch(name, noise((1, size)), {"output_size": bins})


def test_more_groups_than_an_axis_allows(dev):
    x = noise((1, 1, 65_536 * 256 + 300), np.float16)
    assert np.array_equal(nn.max_pool1d(x, 1, dilation=2), x)


@pytest.fixture
def small_buffers(dev, monkeypatch):
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=4096))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("shape", [(7, 3, 9, 10), (2, 31, 9, 10), (31, 9, 10)])
def test_an_array_beyond_the_largest_buffer_is_streamed(small_buffers, shape, layout):
    x = np.abs(noise(shape)) + 0.25
    assert_equals_torch("max_pool2d", x, {"kernel_size": 3, "stride": 2}, layout)
    assert_equals_torch("adaptive_avg_pool2d", x, {"output_size": 12}, layout)
    assert_equals_torch("lp_pool2d", x.astype(np.float16), {"norm_type": 2, "kernel_size": 2}, layout)


def test_an_array_beyond_the_real_largest_buffer(dev):
    plane = noise((1, 1, 1024, 1024))
    x = np.broadcast_to(plane, (dev.info.max_buffer_bytes // plane.nbytes + 1, 1, 1024, 1024))
    assert_matches(nn.max_pool2d(x, 1, 512), x[..., ::512, ::512], rtol=0, atol=0)


def test_a_plane_beyond_the_largest_buffer_is_refused(small_buffers):
    with pytest.raises(hostrt.Error, match=r"max_pool2d: one plane .* too large.* limit for a buffer"):
        nn.max_pool2d(noise((1, 1, 40, 40)), 2)


def test_an_output_too_large_to_hold_is_refused(dev):
    x = np.broadcast_to(np.float32(1), (2**20, 2**10, 1, 1))
    with pytest.raises(hostrt.Error, match="too large to hold"):
        nn.adaptive_avg_pool2d(x, 1024)
    with pytest.raises(hostrt.Error, match=r"limit|too large"):
        nn.adaptive_avg_pool2d(dev.tensor(x[:64]), 1024)
    assert not dev.reached


def test_streaming_keeps_channels_last(small_buffers):
    x = arranged(noise((2, 31, 9, 10)), "channels_last")
    assert nn.max_pool2d(x, 2).strides[1] == x.itemsize


@pytest.mark.parametrize("batch", [1, 6, 8])
def test_a_streamed_backward_checks_the_whole_batch(small_buffers, batch):
    with pytest.raises(
        hostrt.ArgumentError, match=rf"grad_output must have the shape \({batch}, 3, .*got \(7, 3, 9, 10\)"
    ):
        nn.avg_pool2d_backward(noise((7, 3, 9, 10)), (batch, 3, 18, 20), 2)


@pytest.mark.parametrize(
    ("name", "window", "most"),
    [
        ("max_pool2d", (3, 2, 1), 10),
        ("avg_pool2d", (3, 1, 1), 10),
        ("max_pool2d", (13, 1, 6), 24),
        ("avg_pool2d", (7, 7, 0), 24),
        ("adaptive_avg_pool2d", (1,), 10),
        ("adaptive_max_pool2d", (7,), 48),
    ],
)
def test_thousands_of_sizes_take_few_pipelines(dev, name, window, most):
    programs = collections.defaultdict(set)

    def note(_, run):
        programs[direction].update(step.program for step in run.plan.steps)
        run.execute = lambda *_: None

    with hostrt.Device("vulkan", checked=False) as device:
        device.queue.watch(observer := Observer())
        observer.starting, whole = note, device.empty(32 * 256**2)
        for size in np.random.default_rng(0).permutation(224**2)[:2000].tolist():
            shape, direction = (1, 32, 32 + size // 224, 32 + size % 224), "forward"
            pooled = getattr(nn, name)(whole[: math.prod(shape)].view(shape), *window)
            indices, direction = [pooled.view(pooled.shape, "i32")] * ("max" in name), "backward"
            getattr(nn, f"{name}_backward")(pooled, shape, *indices, *window * ("adaptive" not in name))
    assert 1 <= len(programs["forward"]) <= most
    assert 1 <= len(programs["backward"]) <= most
