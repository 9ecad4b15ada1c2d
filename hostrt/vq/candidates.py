"""Rows that could restart an unused code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, round_up
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.vq.matrices import distinct, look_up_rows

# A row this near its code, in squared distance over its own squared length, is that code but for
# rounding. A second code on it would only take the first one's rows.
ROUNDING = 1e-12
# The rows that a workgroup of `vq_pick_sort` takes, and the sorted runs that one pass merges.
TILE_ROWS, FAN_IN = 1024, 32


class Candidates(NamedTuple):
    """Rows, with the best first."""

    rows: Array
    priorities: Array


@operator
def pick_rows(matrix: Tensor, priorities: Tensor, wanted: Tensor, most: int, barred: Tensor | None = None) -> Any:
    """The numbers of the best distinct rows of a float32 matrix: int32 (most,), best first, padded with -1.

    Only rows with a positive float32 priority count, and ties go to the lower row. Equal rows, with -0 equal to 0,
    count as the best of them. The first word of `wanted` says how many to pick, and at 0 no row is read.
    A pick that equals a row of `barred` keeps its place, but as -1.
    """
    device, rows, barred_rows = matrix.device, matrix.shape[0], 0 if barred is None else barred.shape[0]
    entries = rows + barred_rows
    table, places = device.empty(round_up(entries + entries // 2 + 1, 4), np.uint32), device.empty(rows, np.uint32)
    shared = {"priorities": priorities, "wanted": wanted, "most": most, "table": table, "places": places}
    entering = {"matrix": matrix, "barred": matrix if barred is None else barred, "barred_rows": barred_rows}
    picks = builtin("vq_pick_clear")(**entering, **shared)
    if not (rows and most):
        return picks
    builtin("vq_pick_distinct")(**entering, **shared)
    kernel, source, source_span, span = "vq_pick_sort", None, TILE_ROWS, TILE_ROWS
    while source is not picks:
        result = picks if rows <= span else device.empty((ceil_div(rows, span), min(span, most), 2), np.uint32)
        builtin(kernel)(source=source, result=result, entries=entries, source_span=source_span, span=span, **shared)
        kernel, source, source_span, span = "vq_pick_merge", result, span, span * FAN_IN
    return picks


def read_picks(matrix: Tensor, priorities: Tensor, picks: Tensor) -> Candidates:
    """The rows that `pick_rows` chose, on the host."""
    numbers = picks.numpy()
    if not len(numbers := numbers[numbers >= 0]):
        return Candidates(np.empty((0, matrix.shape[1]), np.float32), np.empty(0, np.float32))
    rows, column = (look_up_rows(each, numbers).numpy() for each in (matrix, priorities.view((priorities.size, 1))))
    return Candidates(rows, column[:, 0])


def best_rows(matrix: Tensor, priorities: Tensor, count: int) -> Candidates:
    """The best `count` distinct rows of those with a positive priority, on the host."""
    wanted = matrix.device.tensor([count], np.uint32)
    return read_picks(matrix, priorities, pick_rows(matrix, priorities, wanted, min(count, matrix.shape[0])))


def merge_candidates(parts: Sequence[Candidates], count: int) -> Candidates:
    """The best `count` distinct rows. Ties go to the earlier part."""
    rows, priorities = (np.concatenate(field) for field in zip(*parts, strict=True))
    order = np.argsort(-priorities, kind="stable")
    best = order[distinct(rows[order])[:count]]
    return Candidates(rows[best], priorities[best])
