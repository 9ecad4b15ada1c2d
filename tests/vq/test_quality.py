"""Codebook's defaults reach their quality targets on photos. The slower KMeans is left to the benchmark."""

import pytest

from benchmarks import vq_quality


@pytest.mark.parametrize(
    "method", [pytest.param("Codebook, batches of 1,024", marks=pytest.mark.exhaustive), "Codebook, batches of 128"]
)
def test_the_error_meets_its_target_with_every_code_in_use(dev, method):
    x, (train, target) = vq_quality.photo_patches(), vq_quality.METHODS[method]
    error, used = vq_quality.quality(train(x, 0), x)
    assert error <= target
    assert used == vq_quality.CODES
