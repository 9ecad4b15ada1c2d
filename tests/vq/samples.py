"""Small data sets for the tests of VQ."""

import numpy as np
import pytest

# For tests on many shapes. Both backends run the same SPIR-V, but Kompute compiles it for each shape.
on_one_backend = pytest.mark.parametrize("backend", ["vulkan"], indirect=True, scope="session")


def blobs(rows=600, clusters=6, dim=5, seed=0, spread=0.05):
    """Rows about well separated centers, the number of each row's center, and the centers."""
    random = np.random.default_rng(seed)
    centers = 4 * np.random.default_rng([clusters, dim]).standard_normal((clusters, dim))
    owners = random.integers(clusters, size=rows)
    return (centers[owners] + spread * random.standard_normal((rows, dim))).astype(np.float32), owners, centers


def noise(rows=500, dim=8, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def squared_distances(x, codes):
    return np.square(np.asarray(x, np.float64)[:, None] - codes).sum(axis=2)


def error_of(model, x):
    return np.mean(np.square(model.decode(model.encode(x)) - x))
