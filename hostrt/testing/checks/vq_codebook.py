"""Checks of the kernels that pick rows, and that step a `Codebook`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.ops.calls import run
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.testing.checks.check import Check
from hostrt.testing.compare import assert_matches
from hostrt.testing.references import vq_codebook as reference
from hostrt.vq.training.candidates import add_picks

Array = NDArray[Any]


def checks() -> Iterator[Check]:
    # Rows, D and the most picks: the least; one tile; one merge; two.
    for shape in ((1, 1, 1), (301, 7, 400), (5003, 8, 1500), (40_001, 5, 70)):
        yield Check(f"vq picks {shape}", partial(_picks, shape=shape))


def pick(device: Device, matrix: Array, priorities: Array, wanted: int, most: int, *barred: Array) -> Tensor:
    """`add_picks`, on arrays."""
    tensors = [device.tensor(each) for each in (matrix, priorities, np.array([wanted], np.uint32), *barred)]
    picks: Tensor = run(_plan_picks, tensors, (most,))
    return picks


def _plan_picks(plan: Builder, matrix: Slot, priorities: Slot, wanted: Slot, *others: Any) -> Slot:
    return add_picks(plan, matrix, priorities, wanted, others[-1], *others[:-1])


def _picks(device: Device, shape: tuple[int, int, int]) -> None:
    rows, code_dim, most = shape
    random = np.random.default_rng(rows)
    # Few values, so that rows repeat, priorities tie, and zeros have both signs.
    matrix = random.choice(np.array([0.0, -0.0, 1.0, -2.5], np.float32), (rows, code_dim))
    priorities = random.integers(-20, 100, rows).astype(np.float32)
    priorities[5::31], priorities[7::97] = np.nan, np.inf
    for wanted, *barred in ((0,), (1,), (most // 2, matrix[::50]), (most + 9,)):
        expected = reference.picks(matrix, priorities, wanted, most, *barred)
        assert_matches(pick(device, matrix, priorities, wanted, most, *barred), expected, name=f"{wanted} picks")
