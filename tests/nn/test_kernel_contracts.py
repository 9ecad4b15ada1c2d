"""The built-in kernels with fixed argument lists, tested as a user would test their own."""

import numpy as np
import pytest

from hostrt.testing import check_kernel
from hostrt.testing.references import vq_training

# Batch, channels, height, width, then the kernel size, stride and padding.
WINDOWS = [(1, 1, 1, 1, 1, 1, 0), (2, 3, 9, 7, 3, 2, 1), (1, 5, 17, 33, 2, 2, 0), (2, 1, 6, 5, 3, 1, 1)]


def pooling_case(batch, channels, height, width, kernel_size, stride, padding):
    """The scalars, an input with ties, and the position in the whole input of each window's first maximum."""
    x = np.random.default_rng(height).integers(-4, 4, (batch, channels, height, width)).astype(float)

    def windows(array, filler):
        padded = np.pad(array, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=filler)
        view = np.lib.stride_tricks.sliding_window_view(padded, (kernel_size, kernel_size), (2, 3))
        return view[:, :, ::stride, ::stride].reshape(*view[:, :, ::stride, ::stride].shape[:4], -1)

    best = windows(x, -np.inf).argmax(axis=-1, keepdims=True)
    indices = np.take_along_axis(windows(np.arange(x.size).reshape(x.shape), 0), best, -1)[..., 0]
    scalars = {"batch_size": batch, "channels": channels, "input_height": height, "input_width": width}
    scalars |= {"output_height": indices.shape[2], "output_width": indices.shape[3]}
    return scalars | {"kernel_size": kernel_size, "stride": stride, "padding": padding}, x, indices


@pytest.mark.parametrize("window", WINDOWS)
def test_max_pool_2d(device, window):
    scalars, x, indices = pooling_case(*window)
    check_kernel(
        device, "max_pool_2d", lambda input: {"output": input.flat[indices], "indices": indices}, scalars | {"input": x}
    )


@pytest.mark.parametrize("window", WINDOWS)
def test_max_pool_2d_backward(device, window):
    scalars, x, indices = pooling_case(*window)

    def reference(indices, output_gradient):
        return np.bincount(indices.ravel(), output_gradient.ravel(), x.size).reshape(x.shape)

    gradient = np.random.default_rng(0).standard_normal(indices.shape)
    check_kernel(device, "max_pool_2d_backward", reference, scalars | {"indices": indices, "output_gradient": gradient})


@pytest.mark.parametrize(
    ("rows", "code_dim", "num_codes", "dead_threshold", "normalize"),
    [(1, 1, 1, 0.0, 0), (300, 7, 5, 0.0, 1), (33, 64, 40, 0.6, 0), (33, 1030, 3, 2.0, 1)],
)
def test_vq_ema_update(device, rows, code_dim, num_codes, dead_threshold, normalize):
    random = np.random.default_rng(rows)
    options = {
        "decay": 0.9,
        "epsilon": 1e-5,
        "dead_threshold": dead_threshold,
        "seed": 2**31 + 7,
        "normalize": normalize,
    }

    def reference(latent, indices, embed_sum_input, cluster_size_input):
        outputs = vq_training.ema_update(latent, indices, embed_sum_input, cluster_size_input, **options)
        return dict(zip(("codebook_output", "embed_sum_output", "cluster_size_output"), outputs, strict=True))

    arguments = {
        "latent": random.standard_normal((rows, code_dim)),
        "indices": random.integers(-1, num_codes + 1, rows),
        "embed_sum_input": random.standard_normal((num_codes, code_dim)),
        "cluster_size_input": random.uniform(0.1, 1, num_codes),
        "rows": rows,
        "code_dim": code_dim,
        "num_codes": num_codes,
    }
    check_kernel(device, "vq_ema_update", reference, arguments | options)
