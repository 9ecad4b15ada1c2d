"""Searching stage after stage, each in what the ones before it left over."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hostrt.vq.nearest.lookup import lookup

MAX_STAGES = 256

# Given a stage and its rows, gives their indices and the codes that those are of.
Search = Callable[[int, Any], tuple[Any, Any]]


def less_codes(rows: Any, codes: Any, indices: Any) -> Any:
    """Each row of a matrix less its code, or as it is for -1. An array of float64 keeps its digits."""
    with np.errstate(over="ignore", invalid="ignore"):  # later stages give such rows -1
        return rows - lookup(codes, indices)


def by_stage(
    rows: Any, stages: int, search: Search, target: Any = None, subtract: Callable[..., Any] = less_codes
) -> tuple[list[Any], Any]:
    """Each stage's indices, and the rows of the last. Together the stages approximate `target`, or else `rows`."""
    found, left = [], rows if target is None else target
    for stage in range(stages):
        indices, codes = search(stage, rows)
        found.append(indices)
        if stage + 1 < stages:
            rows = left = subtract(left, codes, indices)
    return found, rows
