"""Checks of the kernels of vq.search, by each method that the device can run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches
from hostrt.operators.kernels import builtin, call_with
from hostrt.runtime import Device
from hostrt.testing.checks.check import blaming, check
from hostrt.testing.checks.vq_assign import awkward_data, in_fastest_tilings
from hostrt.testing.references import vq_search as reference
from hostrt.vq.nearest.methods import Sizes
from hostrt.vq.nearest.passes import operands
from hostrt.vq.nearest.reranking import rerank
from hostrt.vq.nearest.search import search_by
from hostrt.vq.nearest.search_methods import Configuration, configurations
from hostrt.vq.nearest.search_passes import Request

# Vectors aligned or not; lists shorter than a workgroup, longer than its queue, than it keeps, and than the base.
CASES = (
    (37, 52, 1301, 7, "l2", "f32"),
    (7, 52, 6011, 301, "l2", "f32"),
    (5, 52, 2500, 1100, "l2", "f32"),
    (19, 261, 245, 3, "cosine", "f16"),
    (21, 104, 133, 150, "dot", "bf16"),
)


def search_methods(device: Device, code_dim: int, base_rows: int, k: int) -> list[Configuration]:
    """Both forms of the direct method, and of each screen that the device can run in its fastest tiling; each sweep."""
    methods = list(configurations(device.info, Sizes(256, code_dim, base_rows), k))
    return in_fastest_tilings(each for each in methods if not each.sweep) + [each for each in methods if each.sweep]


def assert_exact(device: Device, queries: NDArray[Any], base: NDArray[Any], k: int, metric: str) -> None:
    """Search by every method, and compare with brute force."""
    tensors = device.tensor(queries), device.tensor(base)
    for method in search_methods(device, base.shape[1], len(base), k):
        with blaming(method):
            results = search_by(Request("search", k, metric, method), *tensors)
            reference.assert_neighbours(queries, base, k, metric, *results)


@check(*CASES)
def vq_search(device: Device, queries: int, code_dim: int, base_rows: int, k: int, metric: str, dtype: str) -> None:
    x, base = awkward_data(queries, code_dim, base_rows, base_rows // 8, dtype)
    assert_exact(device, x, base, k, metric)


@check()
def _vq_rounded_queries(device: Device) -> None:
    """A search runs this kernel only where the device has cooperative matrices."""
    x = np.random.default_rng(0).standard_normal((19, 45), np.float32)
    rounded, terms = device.empty((2, 3, 16, 16), np.float16), device.empty(4 + 48 + 4 * 32)
    known = operands("dot", device.tensor(x), slice(0, len(x)), device.tensor(x), slice(0, len(x)))
    call_with(builtin("vq_search_round_queries"), known, rounded=rounded, terms=terms, padded_rows=32, padded_dim=48)
    expected = np.pad(256 * x / np.linalg.norm(x, axis=1, keepdims=True), [(0, 0), (0, 3)])
    assert_matches(rounded.numpy().swapaxes(1, 2).reshape(32, 48)[: len(x)], expected, rtol=1e-3, atol=1e-4)


@check()
def _vq_rerank(device: Device) -> None:
    queries, rows = awkward_data(9, 52, 301, 30, "f32")
    candidates = np.random.default_rng(0).integers(-1, len(rows), (len(queries), 200))
    results = rerank(device.tensor(queries), device.tensor(rows), device.tensor(candidates), 7)
    reference.assert_reranked(queries, rows, candidates, 7, "l2", *results)


@check()
def _vq_search_of_float64(device: Device) -> None:
    """Rows that float32 cannot tell apart, in two groups."""
    rng = np.random.default_rng(0)
    queries, base = np.split(rng.standard_normal((300, 52)) + 1e9 * rng.choice([-1, 3], (300, 1)), [21])
    squares = np.square(queries[:, None] - base).sum(axis=2)
    distances, indices = search_by(Request("search", 3, "l2"), queries, base)
    products = search_by(Request("search", 1, "dot"), queries, base[:1])[0]
    assert_matches(indices, squares.argsort(axis=1)[:, :3], name="indices")
    assert_matches(distances, np.sort(squares, axis=1)[:, :3], name="distances")
    assert_matches(products, -queries @ base[:1].T, name="products")
