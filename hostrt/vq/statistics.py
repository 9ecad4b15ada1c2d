"""The count and sum of each code's rows, with the same bits on every run.

Float atomics would add rows in any order. So the row numbers are sorted by code, stably, and the
rows are added in that order: first within runs of equal length, then across the runs of each code.
"""

from typing import Any, NamedTuple

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div
from hostrt.operators.arguments import device_of
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32, narrowed, widened
from hostrt.runtime import Tensor

# These mirror the shaders.
DIGIT_BITS = 8
SORT_THREADS = 256
RUN_ROWS = 64
# Every tile reads the counts of all the others, so more tiles soon cost more than they save.
MAX_TILES = 128
# The partial sums that a workgroup of `vq_sum_partials` should have, on average.
PARTIALS_PER_WORKGROUP = 64


class Statistics(NamedTuple):
    """The count (codes,) and sum (codes, D) of each code's rows. `a + b` merges two."""

    counts: Any
    sums: Any

    def __add__(self, other: object) -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if other.sums.shape != self.sums.shape or other.counts.shape != self.counts.shape:
            raise ArgumentError(f"Statistics: both must have sums of shape {self.sums.shape}, got {other.sums.shape}")
        if not any(isinstance(each, Tensor) for each in (*self, *other)):
            return Statistics(self.counts + other.counts, self.sums + other.sums)
        device = device_of("Statistics", left=self.sums, right=other.sums)
        pairs = zip(self, other, strict=True)
        return Statistics(*(as_float32(device, left) + as_float32(device, right) for left, right in pairs))

    def __radd__(self, other: object) -> "Statistics":
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented


def sum_by_code(latent: Tensor, indices: Tensor, num_codes: int, weights: Tensor | None = None) -> Statistics:
    """The statistics of a matrix, from checked arguments."""
    device, latent, (rows, code_dim) = latent.device, widened(latent), latent.shape
    partials, aligned = ceil_div(rows, RUN_ROWS) + num_codes, code_dim % 4 == 0
    shared = {"partial_sums": device.empty((partials, code_dim)), "partial_counts": device.empty(partials)}
    scales = {"weights": latent if weights is None else widened(weights), "weighted": weights is not None}
    pairs = sort_rows(narrowed(indices), num_codes)
    spans = builtin("vq_sum_runs")(latent=latent, pairs=pairs, num_codes=num_codes, aligned=aligned, **scales, **shared)
    codes = min(max(PARTIALS_PER_WORKGROUP * num_codes // partials, 1), 32)
    sums, counts = builtin("vq_sum_partials")(spans=spans, codes_per_workgroup=codes, aligned=aligned, **shared)
    return Statistics(counts, sums)


def sort_rows(indices: Tensor, num_codes: int) -> Tensor:
    """The (code, row) pairs of the rows that have a code, in order, then padding."""
    source, rows = indices, indices.size
    tile_rows = SORT_THREADS * max(1, ceil_div(rows, SORT_THREADS * MAX_TILES))
    for shift in range(0, max(1, (num_codes - 1).bit_length()), DIGIT_BITS):
        shared = {"rows": rows, "tile_rows": tile_rows, "num_codes": num_codes, "shift": shift, "paired": shift > 0}
        digit_counts = builtin("vq_count_digits")(source=source, **shared)
        source = builtin("vq_scatter_digits")(source=source, digit_counts=digit_counts, **shared)
    return source
