"""Running one pooling call, forward and backward, through hostrt and through PyTorch in float64."""

import ml_dtypes
import numpy as np
import torch

from hostrt import nn
from hostrt.compare import TOLERANCES, assert_matches

DTYPES = [np.dtype(each) for each in (np.float32, np.float16, ml_dtypes.bfloat16)]


def arranged(x, layout):
    """The same values, stored another way."""
    if layout == "channels_last":
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)
    if layout == "strided":
        return np.repeat(x, 2, axis=-1)[..., ::2]
    return x


def noise(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32).astype(dtype)


def awkward(shape, dtype, seed):
    """Many ties, both zeros, and some values that are not finite."""
    random = np.random.default_rng(seed)
    values = np.round(2 * random.standard_normal(shape) - 1) / 2
    rare = random.random(shape) < random.choice([0, 0.03, 0.5])
    values[rare] = random.choice([np.nan, np.inf, -np.inf, -np.inf], np.count_nonzero(rare))
    return values.astype(dtype)


def values(family, shape, dtype, seed):
    if family == "lp_pool":  # away from 0, where fractional powers have no gradient
        return (np.abs(noise(shape, seed=seed)) + 0.25).astype(dtype)
    return (awkward if "max" in family else noise)(shape, dtype, seed)


def backward(name, gradient, x, indices, options):
    function = getattr(nn, f"{name}_backward")
    if name.startswith("lp"):
        return function(gradient, x, **options)
    operands = (gradient, x.shape) if indices is None else (gradient, x.shape, indices)
    return function(*operands, **({} if name.startswith("adaptive") else options))


def torch_forward(name, x, options):
    """The leaf, the output, and the indices of a maximum."""
    leaf, function = (
        torch.from_numpy(x.astype(np.float64, order="C")).requires_grad_(),
        getattr(torch.nn.functional, name),
    )
    if "max" in name:
        return leaf, *function(leaf, **options, return_indices=True)
    return leaf, function(leaf, **options), None


def assert_equals_torch(name, x, options, layout="contiguous"):
    leaf, expected, expected_indices = torch_forward(name, x, options)
    x, wanted, indices = arranged(x, layout), expected.detach().numpy(), None
    actual = getattr(nn, name)(x, **options)
    assert actual.dtype == x.dtype
    if expected_indices is None:
        assert_close(actual, wanted, "output")
    else:
        with_indices, indices = getattr(nn, name)(x, **options, return_indices=True)
        assert indices.dtype == np.int32
        assert_matches(indices, expected_indices.numpy(), name="indices")
        for result in (actual, with_indices):
            assert_matches(result, wanted, name="output", rtol=0, atol=0)
            assert (np.signbit(result) == np.signbit(wanted))[wanted == 0].all()
    if wanted.size:
        gradient = noise(wanted.shape, x.dtype, seed=1)
        expected.backward(torch.from_numpy(gradient.astype(np.float64)))
        assert_close(backward(name, arranged(gradient, layout), x, indices, options), leaf.grad.numpy(), "gradient")


def assert_close(actual, expected, name):
    """Within the dtype's rounding. Terms can cancel, so the float32 sum's error is judged by the largest result."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_matches(actual, expected, name=name, atol=max(TOLERANCES[actual.dtype.name][1], 2e-6 * largest))
