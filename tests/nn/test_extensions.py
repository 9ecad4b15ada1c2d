"""What pooling does beyond PyTorch, or where PyTorch leaves the answer open."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hostrt
from hostrt import nn
from hostrt.compare import assert_matches
from hostrt.testing.references import pooling as reference
from tests.nn.peer import DTYPES, arranged, noise
from tests.vq.samples import with_more_draws_if_exhaustive


@with_more_draws_if_exhaustive
@settings(max_examples=40)
@given(data=st.data(), rank=st.integers(1, 3), ceil_mode=st.booleans(), counts_padding=st.booleans())
def test_dilation_and_padding_pairs(dev, data, rank, ceil_mode, counts_padding):
    def draw(values):
        return [data.draw(values) for _ in range(rank)]

    kernel, stride, dilation = (draw(st.integers(1, 3)) for _ in range(3))
    padding, x = draw(st.tuples(st.integers(0, 5), st.integers(0, 5))), noise((2, 3, *draw(st.integers(7, 9))))
    windows = [
        reference.fixed_windows(*axis, ceil_mode)
        for axis in zip(x.shape[2:], kernel, stride, padding, dilation, strict=True)
    ]
    options = {
        "kernel_size": kernel,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "ceil_mode": ceil_mode,
    }
    expected, expected_indices = reference.max_pool(x, windows)
    gradient = noise(expected.shape, seed=1)
    values, indices = getattr(nn, f"max_pool{rank}d")(x, **options, return_indices=True)
    assert_matches(values, expected, rtol=0, atol=0)
    assert_matches(indices, expected_indices)
    assert_matches(
        getattr(nn, f"max_pool{rank}d_backward")(gradient, x.shape, indices, **options),
        reference.max_pool_backward(gradient, x.shape, indices, windows),
    )
    options["count_include_pad"] = counts_padding
    assert_matches(getattr(nn, f"avg_pool{rank}d")(x, **options), reference.avg_pool(x, windows, counts_padding))
    assert_matches(
        getattr(nn, f"avg_pool{rank}d_backward")(gradient, x.shape, **options),
        reference.avg_pool_backward(gradient, x.shape, windows, counts_padding),
    )


def test_a_dilated_average_is_a_convolution(dev):
    x = noise((2, 1, 11, 13))
    weights = torch.full((1, 1, 3, 2), 1 / 6)
    expected = torch.nn.functional.conv2d(torch.from_numpy(x), weights, stride=2, padding=1, dilation=(2, 3))
    assert_matches(nn.avg_pool2d(x, (3, 2), 2, 1, dilation=(2, 3)), expected)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("same", [3, 7, 5]), ("same_lower", [1, 5, 9]), ("valid", [3, 7]), ((3, 0), [0, 1, 5, 9])],
)
def test_named_paddings(dev, padding, expected):
    x = np.float32([[1, 2, 3, 4, 5]])
    assert nn.avg_pool1d(x, 2, 2, padding, divisor_override=1).tolist() == [expected]


def test_a_window_that_misses_the_input(dev):
    x = noise((1, 1, 2, 2))
    values, indices = nn.max_pool2d(x, 2, 1, 1, 3, return_indices=True)
    assert (values.item(), indices.item()) == (-np.inf, -1)
    assert not nn.max_pool2d_backward(np.ones_like(values), x.shape, indices, 2, 1, 1, 3).any()


# The first takes the general backward. The others take register_tile, scattered or shared_tile, and sparse.
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 2, 9, 9), (3, 2, 1)),
        ((8, 40, 21, 20), (3, 1, 1)),
        ((2, 4, 30, 28), (9, 1, 4)),
        ((8, 80, 21, 20), (7, 7, 0)),
    ],
)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_backward_skips_indices_outside_their_windows_and_repeats_its_bits(dev, shape, window, layout):
    random, (kernel, stride, padding) = np.random.default_rng(0), window
    windows = [reference.fixed_windows(size, kernel, stride, (padding, padding)) for size in shape[2:]]
    pooled = (*shape[:2], *map(len, windows))
    indices = random.integers(-50, shape[2] * shape[3] + 50, pooled)
    indices.flat[:6] = [-(2**31), 2**31 - 1, -1, 2**32, 2**32 + 1, -(2**63)]
    gradient = arranged(noise(pooled), layout)
    first, second = (nn.max_pool2d_backward(gradient, shape, indices, *window) for _ in range(2))
    assert_matches(first, reference.max_pool_backward(gradient, shape, indices, windows), atol=1e-5)
    assert first.tobytes() == second.tobytes()


def test_max_unpool_skips_bad_indices_and_keeps_the_last_duplicate(dev):
    x, indices = np.float32([[1, 2, 3, 4, 5]]), np.int64([[3, 10, 3, -1, 2**32]])
    assert nn.max_unpool1d(x, indices, 2).tolist() == [[0, 0, 0, 3, 0, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_channels_last_is_kept(dev, dtype):
    x = noise((2, 3, 4, 6), dtype)
    expected = x.reshape(2, 3, 2, 2, 3, 2).max(axis=(3, 5))
    for tensor in (dev.tensor(x, layout="channels_last"), dev.tensor(arranged(x, "channels_last"))):
        for result in (nn.max_pool2d(tensor, 2), nn.max_pool2d(tensor, 2)):  # the second takes a shortcut
            assert (result.layout, result.device, result.dtype) == ("channels_last", dev, dtype)
            assert_matches(result, expected, rtol=0, atol=0)
    assert nn.max_pool2d(arranged(x, "channels_last"), 2).strides[1] == dtype.itemsize
    assert "copy_strided" not in {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize("dtype", ["float64", "int32", "uint8", "bool", "complex64"])
def test_other_dtypes_are_refused_with_the_cast(dev, dtype):
    with pytest.raises(hostrt.ArgumentError, match=rf"max_pool2d: x .*{dtype}.*astype"):
        nn.max_pool2d(np.zeros((1, 1, 2, 2), dtype), 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: nn.max_pool2d(x, 2.0), "kernel_size must hold integers"),
        (lambda x: nn.max_pool2d(x, (2, 2, 2)), "kernel_size must be an integer or 2"),
        (lambda x: nn.max_pool2d(x, 2, padding="full"), "one of"),
        (lambda x: nn.max_pool2d(x[0, 0], 2), r"shape \(N, C, H, W\)"),
        (lambda x: nn.avg_pool2d_backward(x, x.shape, 2), r"grad_output must have the shape \(1, 1, 2, 2\)"),
        (lambda x: nn.max_pool2d_backward(x, x.shape, x, 1), "indices must have dtype int32"),
        (lambda x: nn.max_unpool2d(x, np.int32([1]), 2), "indices must have the shape"),
    ],
)
def test_errors_name_their_cause(dev, call, cause):
    x = noise((1, 1, 4, 4))
    nn.max_pool2d(x, 2)  # what is remembered of 2 must not serve for 2.0
    with pytest.raises(hostrt.ArgumentError, match=cause):
        call(x)


def test_a_missing_argument_names_the_operator():
    with pytest.raises(TypeError, match=r"^avg_pool2d: missing a required argument: 'kernel_size'"):
        nn.avg_pool2d(np.ones((1, 2, 2), np.float32))
