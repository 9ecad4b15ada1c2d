"""Checks of the kernels of vq.assign, by each method that the device can run."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device
from hostrt.testing.checks.check import Check, blaming
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import Configuration, Sizes, configurations


class Case(NamedTuple):
    rows: int
    code_dim: int
    num_codes: int
    metric: str
    dtype: str


# Vectors of one slice and of several, aligned or not; codes alone and in groups; one section and two.
CASES = (
    Case(131, 52, 301, "l2", "f32"),
    Case(37, 4, 16_411, "l2", "f32"),
    Case(67, 261, 45, "cosine", "f16"),
    Case(259, 100, 133, "dot", "bf16"),
)


def checks() -> Iterator[Check]:
    for case in CASES:
        yield Check("vq.assign {} x {} x {}, {}, {}".format(*case), partial(check_case, case=case))


def assign_methods(device: Device, code_dim: int = 48) -> list[Configuration]:
    """The single pass, and each screen that the device can run in its fastest tiling, whole and split."""
    found = list(configurations(device.info, Sizes(rows=256, code_dim=code_dim, num_codes=256)))
    tilings = {each.method: each.tiling for each in reversed(found)}
    return [each for each in found if each.tiling == tilings[each.method]]


def assert_exact(device: Device, x: NDArray[Any], codebook: NDArray[Any], metric: str) -> None:
    """Assign by every method, with and without distances, and compare with brute force."""
    tensors = device.tensor(x), device.tensor(codebook)
    for method in assign_methods(device, codebook.shape[1]):
        with blaming(method):
            assert_nearest(x, codebook, metric, assign_by(method, *tensors, metric, False))
            assert_nearest(x, codebook, metric, *assign_by(method, *tensors, metric, True))


def check_case(device: Device, case: Case) -> None:
    """Offset data with duplicate codes, rows almost midway between two codes, zeros, NaN and inf."""
    rng = np.random.default_rng(case.rows)
    codebook = rng.standard_normal((case.num_codes, case.code_dim)) + 3
    codebook[rng.integers(case.num_codes, size=9)] = codebook[rng.integers(case.num_codes, size=9)]
    x = codebook[rng.integers(case.num_codes, size=(2, case.rows))].mean(axis=0)
    x += rng.standard_normal(x.shape) * 10 ** rng.uniform(-7, 0, (case.rows, 1))
    x[1, -1], x[2, 0], x[3], x[4] = np.nan, -np.inf, 0, codebook[-1]
    codebook[0, -1], codebook[5, 0], codebook[7] = np.nan, np.inf, 0
    assert_exact(device, x.astype(DTYPES[case.dtype]), codebook.astype(DTYPES[case.dtype]), case.metric)
