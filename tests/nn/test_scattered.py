"""The max backward for overlapping windows, whose sums are in fixed point."""

import numpy as np
import pytest

from hostrt import nn
from hostrt.compare import assert_matches
from hostrt.testing.references import pooling as reference
from tests.nn.peer import noise

SHAPE = (1, 2, 40, 40)


def backward(dev, gradient, indices, kernel=13):
    """hostrt's result, float64's, and the sum of each element's terms' magnitudes."""
    actual = nn.max_pool2d_backward(gradient, gradient.shape, indices, kernel, 1, kernel // 2)
    assert "max_pool_scattered_backward" in {each.name for each in dev.reached}
    windows = [reference.fixed_windows(size, kernel, 1, (kernel // 2,) * 2) for size in gradient.shape[2:]]
    with np.errstate(invalid="ignore"):
        sums = [
            reference.max_pool_backward(each, gradient.shape, indices, windows) for each in (gradient, abs(gradient))
        ]
    return actual, *sums


def scaled_noise(shape, exponents):
    random = np.random.default_rng(0)
    return np.ldexp(random.uniform(1, 2, shape) * random.choice([-1, 1], shape), random.integers(*exponents, shape))


def test_a_lone_term_of_any_size_keeps_its_bits(dev):
    gradient = scaled_noise(SHAPE, (-126, 128)).astype(np.float32)
    own_positions = np.broadcast_to(np.arange(1600).reshape(40, 40), SHAPE)
    assert backward(dev, gradient, own_positions)[0].tobytes() == gradient.tobytes()


@pytest.mark.parametrize("shape", [SHAPE, (1, 1, 67, 71)], ids=["planes", "bands"])
@pytest.mark.parametrize("exponents", [(0, 1), (-110, -100), (-100, 100)], ids=str)
def test_each_sum_is_within_the_rounding_of_its_own_terms(dev, shape, exponents):
    indices = nn.max_pool2d(noise(shape), 13, 1, 6, return_indices=True)[1]
    actual, expected, magnitude = backward(dev, scaled_noise(shape, exponents).astype(np.float32), indices)
    assert (abs(actual - expected) <= 1e-6 * magnitude).all()


def test_the_most_terms_do_not_overflow(dev):
    """One window of each four names the centre, with the largest significand."""
    gradient, indices = np.full(SHAPE, np.nextafter(np.float32(2), 0)), np.full(SHAPE, -1)
    indices[..., [10, 12, 16, 20, 24, 28]] = 20 * 40 + 20
    actual, expected, _ = backward(dev, gradient, indices, kernel=21)
    assert expected.max() > 251
    assert_matches(actual, expected)


def test_terms_that_are_not_finite_add_as_floats_do(dev):
    gradient, indices = noise(SHAPE), nn.max_pool2d(noise(SHAPE, seed=1), 13, 1, 6, return_indices=True)[1]
    gradient.flat[::29] = np.random.default_rng(0).choice([np.inf, -np.inf, np.nan], 111, p=[0.45, 0.45, 0.1])
    actual, expected, _ = backward(dev, gradient, indices)
    assert {"inf", "-inf", "nan"} <= set(map(str, expected.flat))
    assert_matches(actual, expected, atol=1e-5)
