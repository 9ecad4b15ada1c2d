"""Small data sets for the tests of VQ."""

import numpy as np
import pytest

# For a sweep in which each backend draws cases of its own.
with_more_draws_if_exhaustive = pytest.mark.parametrize(
    "backend", ["vulkan", pytest.param("kompute", marks=pytest.mark.exhaustive)], indirect=True, scope="session"
)

L2_UNLESS_EXHAUSTIVE = ["l2", *(pytest.param(metric, marks=pytest.mark.exhaustive) for metric in ("cosine", "dot"))]


def blobs(rows=600, clusters=6, dim=5, seed=0, spread=0.05):
    """Rows about well separated centers, the number of each row's center, and the centers."""
    random = np.random.default_rng(seed)
    centers = 4 * np.random.default_rng([clusters, dim]).standard_normal((clusters, dim))
    owners = random.integers(clusters, size=rows)
    return (centers[owners] + spread * random.standard_normal((rows, dim))).astype(np.float32), owners, centers


def noise(rows=500, dim=8, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def awkward(seed, sizes, offset, scale, row_scale, nudge, trouble):
    """Rows almost midway between two codes, and the codes. `trouble` names what else is wrong with them."""
    rows, code_dim, num_codes = sizes
    rng = np.random.default_rng(seed)
    codebook = rng.standard_normal((num_codes, code_dim))
    some = rng.integers(num_codes, size=(6, num_codes // 4 + 1))
    if "lattice" in trouble:
        codebook = codebook.round()
    if "duplicates" in trouble:
        codebook[some[0]] = codebook[some[1]]
    if "twins" in trouble:
        codebook[some[2]] = codebook[some[3]] + 1e-4 * rng.standard_normal(code_dim)
    if "outliers" in trouble:
        codebook[some[4, :3]] *= 10 ** rng.uniform(-12, 12, (len(some[4, :3]), 1))
    x = codebook[rng.integers(num_codes, size=(2, rows))].mean(axis=0) + nudge * rng.standard_normal((rows, code_dim))
    with np.errstate(over="ignore"):
        x, codebook = (((each + offset) * scale).astype(np.float32) for each in (x * row_scale, codebook))
    if "zeros" in trouble:
        x[0], codebook[some[5, :2]] = 0, 0
    if "non-finite" in trouble:
        x[1, 0], x[2, -1], codebook[some[0, 0], -1], codebook[some[1, 0], 0] = np.nan, np.inf, np.nan, -np.inf
    return x, codebook


def squared_distances(x, codes):
    return np.square(np.asarray(x, np.float64)[:, None] - codes).sum(axis=2)


def error_of(model, x):
    return np.mean(np.square(model.decode(model.encode(x)) - x))


def _wide():
    random = np.random.default_rng(0)
    groups = random.integers(4, size=400)
    x = np.c_[20 * groups, np.zeros(400)] + random.standard_normal((400, 2))
    kinds = {
        "ordinary": x,
        "pixels": np.rint(3 * x + 30).astype(np.int64),
        "times": x * [3000, 1] + [1.7e12, 0],
        "nanoseconds": np.rint(1e5 * x).astype(np.int64) + np.int64([17 * 10**17, 0]),
        "tiny": x * 1e-200,
        "huge": x * 1e200,
        "tiny and far": (x + 1e9) * 1e-60,
        "two far groups": x + np.where(groups < 2, 1e12, -1e11)[:, None],
    }
    return {name: (rows, groups) for name, rows in kinds.items()}


# Rows in four clear groups that float32 does not hold, and each row's group.
WIDE = _wide()
