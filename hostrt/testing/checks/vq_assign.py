"""Checks of the kernels of vq.assign, by each method that the device can run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device
from hostrt.testing.checks.check import blaming, check
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import MIN_TALL_CODES, MIN_TALL_ROWS, Configuration, Sizes, configurations

# Vectors of one slice and of several, aligned or not; codes alone and in groups; one section and two.
CASES = (
    (131, 52, 301, "l2", "f32"),
    (37, 4, 16_411, "l2", "f32"),
    (67, 261, 45, "cosine", "f16"),
    (45, 512, 300, "l2", "f32"),
    (259, 100, 133, "dot", "bf16"),
)


def assign_methods(device: Device, code_dim: int = 48) -> list[Configuration]:
    """The single pass, and each screen that the device can run in its fastest tilings, whole and split."""
    problems = Sizes(256, code_dim, 256), Sizes(MIN_TALL_ROWS, code_dim, MIN_TALL_CODES)
    methods = (each for sizes in problems for each in in_fastest_tilings(configurations(device.info, sizes)))
    return list(dict.fromkeys(methods))


def in_fastest_tilings(methods: Iterable[Any]) -> list[Any]:
    """A screen that can also stream its codes has a fastest tiling for each way."""
    tilings: dict[tuple[str, bool], Any] = {}

    def fastest(method: str, tiling: Any) -> Any:
        return tilings.setdefault((method, bool(tiling and tiling.streamed)), tiling)

    return [each for each in methods if each.tiling == fastest(each.method, each.tiling)]


def assert_exact(device: Device, x: NDArray[Any], codebook: NDArray[Any], metric: str) -> None:
    """Assign by every method, with and without distances, and compare with brute force."""
    tensors = device.tensor(x), device.tensor(codebook)
    for method in assign_methods(device, codebook.shape[1]):
        with blaming(method):
            assert_nearest(x, codebook, metric, assign_by(method, *tensors, metric, False))
            assert_nearest(x, codebook, metric, *assign_by(method, *tensors, metric, True))


def awkward_data(rows: int, code_dim: int, num_codes: int, duplicates: int, dtype: str) -> list[NDArray[Any]]:
    """Offset rows and codes, with duplicate codes, rows almost midway between two codes, zeros, NaN and inf."""
    rng = np.random.default_rng(rows)
    codebook = rng.standard_normal((num_codes, code_dim)) + 3
    copies, originals = rng.integers(num_codes, size=(2, duplicates))
    codebook[copies] = codebook[originals]
    x = codebook[rng.integers(num_codes, size=(2, rows))].mean(axis=0)
    x += rng.standard_normal(x.shape) * 10 ** rng.uniform(-7, 0, (rows, 1))
    x[1, -1], x[2, 0], x[3], x[4] = np.nan, -np.inf, 0, codebook[-1]
    codebook[0, -1], codebook[5, 0], codebook[7] = np.nan, np.inf, 0
    return [each.astype(DTYPES[dtype]) for each in (x, codebook)]


@check(*CASES)
def vq_assign(device: Device, rows: int, code_dim: int, num_codes: int, metric: str, dtype: str) -> None:
    x, codebook = awkward_data(rows, code_dim, num_codes, 9, dtype)
    assert_exact(device, x, codebook, metric)
