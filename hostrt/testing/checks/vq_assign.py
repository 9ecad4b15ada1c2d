"""Checks of the kernels of vq.assign."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hostrt import vq
from hostrt.runtime import Device
from hostrt.testing.checks.check import Check
from hostrt.testing.compare import assert_matches
from hostrt.testing.references import vq_assign as reference


def checks() -> Iterator[Check]:
    yield Check("vq.assign 131x7x33", partial(_assign, rows=131, code_dim=7, num_codes=33))


def _assign(device: Device, rows: int, code_dim: int, num_codes: int) -> None:
    rng = np.random.default_rng(rows)
    x, codebook = (rng.standard_normal((count, code_dim), np.float32) for count in (rows, num_codes))
    indices, distances = vq.assign(device.tensor(x), device.tensor(codebook), return_distances=True)
    expected_indices, expected_distances = reference.assign(x, codebook)
    assert_matches(indices, expected_indices, name="indices")
    assert_matches(distances, expected_distances, name="distances")
