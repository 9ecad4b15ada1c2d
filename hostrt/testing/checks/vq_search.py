"""Checks of the kernels of vq.search, by each method that the device can run, and of those for compact indices."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device
from hostrt.testing.checks.check import Check, blaming
from hostrt.testing.references import vq_search as reference
from hostrt.vq.nearest.compact import compact_tensor
from hostrt.vq.nearest.decoding import Decoder
from hostrt.vq.nearest.methods import Sizes
from hostrt.vq.nearest.search import Request, search_by
from hostrt.vq.nearest.search_methods import Configuration, configurations


class Case(NamedTuple):
    queries: int
    code_dim: int
    base_rows: int
    k: int
    metric: str
    dtype: str


# Vectors aligned or not; lists shorter than a workgroup, longer than its queue, and longer than the base.
CASES = (
    Case(37, 52, 1301, 7, "l2", "f32"),
    Case(7, 52, 6011, 301, "l2", "f32"),
    Case(19, 261, 245, 3, "cosine", "f16"),
    Case(21, 100, 133, 150, "dot", "bf16"),
)
# The dtype of the indices, the width of a code, and whether a row's codes lie side by side.
DECODINGS = (("uint8", 4, True), ("int16", 3, True), ("int64", 5, False), ("uint32", 8, False))


def checks() -> Iterator[Check]:
    for case in CASES:
        yield Check("vq.search {} x {} x {}, top {}, {}, {}".format(*case), partial(check_case, case=case))
    yield Check("vq.search of float64", check_float64)
    for decoding in DECODINGS:
        yield Check(f"packing and decoding {decoding[0]} indices", partial(check_decoding, decoding=decoding))


def search_methods(device: Device, code_dim: int, base_rows: int, k: int) -> list[Configuration]:
    """Both forms of the direct method, and of each screen that the device can run, in its fastest tiling."""
    found = list(configurations(device.info, Sizes(256, code_dim, base_rows), k))
    tilings = {each.method: each.tiling for each in reversed(found)}
    return [each for each in found if each.tiling == tilings[each.method]]


def assert_exact(device: Device, queries: NDArray[Any], base: NDArray[Any], k: int, metric: str) -> None:
    """Search by every method, and compare with brute force."""
    tensors = device.tensor(queries), device.tensor(base)
    for method in search_methods(device, base.shape[1], len(base), k):
        with blaming(method):
            results = search_by(Request("search", k, metric, method), *tensors)
            reference.assert_neighbours(queries, base, k, metric, *results)


def check_case(device: Device, case: Case) -> None:
    """Offset data with duplicate rows, queries almost midway between two rows, zeros, NaN and inf."""
    rng = np.random.default_rng(case.queries)
    base = rng.standard_normal((case.base_rows, case.code_dim)) + 3
    copies = rng.integers(case.base_rows, size=(2, case.base_rows // 8))
    base[copies[0]] = base[copies[1]]
    queries = base[rng.integers(case.base_rows, size=(2, case.queries))].mean(axis=0)
    queries += rng.standard_normal(queries.shape) * 10 ** rng.uniform(-7, 0, (case.queries, 1))
    queries[1, -1], queries[2, 0], queries[3], queries[4] = np.nan, -np.inf, 0, base[-1]
    base[0, -1], base[5, 0], base[7] = np.nan, np.inf, 0
    assert_exact(device, queries.astype(DTYPES[case.dtype]), base.astype(DTYPES[case.dtype]), case.k, case.metric)


def check_float64(device: Device) -> None:
    """Rows that float32 cannot tell apart, in two groups."""
    rng = np.random.default_rng(0)
    queries, base = np.split(rng.standard_normal((300, 52)) + 1e9 * rng.choice([-1, 3], (300, 1)), [21])
    squares = np.square(queries[:, None] - base).sum(axis=2)
    with device.as_default():
        distances, indices = search_by(Request("search", 3, "l2"), queries, base)
        products = search_by(Request("search", 1, "dot"), queries, base[:1])[0]
    assert_matches(indices, squares.argsort(axis=1)[:, :3], name="indices")
    assert_matches(distances, np.sort(squares, axis=1)[:, :3], name="distances")
    assert_matches(products, -queries @ base[:1].T, name="products")


def check_decoding(device: Device, decoding: tuple[str, int, bool]) -> None:
    (dtype, code_dim, side_by_side), rng = decoding, np.random.default_rng(0)
    codebooks = rng.standard_normal((3, 200, code_dim), np.float32)
    indices = rng.integers(-1, 200, (331, 3), np.int32)
    packed = compact_tensor("check", device.tensor(indices), np.dtype(dtype), refuses_absent=False)
    assert_matches(packed.numpy(), indices.astype(dtype), name="packed indices")
    rows = Decoder(codebooks, code_dim * (3 if side_by_side else 1)).decode(device, packed)
    assert_matches(rows, reference.decode(codebooks, indices, side_by_side), rtol=0, atol=0)
