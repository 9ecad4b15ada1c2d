"""The count and sum of each code's rows, with the same bits on every run.

Float atomics would add rows in any order. So the row numbers are sorted by code, stably, and the
rows are added in that order: first within runs of equal length, then across the runs of each code.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, round_up
from hostrt.ops.arguments import Operand, device_of, int32_indices
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.vq.data.arguments import MAX_CODE_DIM, MAX_CODES, as_rows, code_numbers, floats, integer, reshaped
from hostrt.vq.data.batches import add_scaled, as_float32, in_batches

# These mirror the shaders, whose `buffer` attributes refuse a size that is too small.
DIGIT_BITS = 8
SORT_THREADS = 256
RUN_ROWS = 64
# Every tile reads the counts of all the others, so more tiles soon cost more than they save.
MAX_TILES = 128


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
        return Statistics(*(add_scaled(as_float32(device, left), as_float32(device, right)) for left, right in pairs))

    def __radd__(self, other: object) -> "Statistics":
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented


def gather_statistics(latent: Any, indices: Any, num_codes: int, *, weights: Any = None) -> Statistics:
    """Count and sum the rows of `latent` (..., D) by their `indices` (...), in float32.

    `weights` (...) scale each row and its count. A row adds nothing, even if it holds NaN, where its
    index is out of range or its weight is zero.
    """
    operator = "gather_statistics"
    num_codes = integer(operator, "num_codes", num_codes, 1, MAX_CODES)
    latent = floats(operator, "latent", latent)
    if latent.ndim < 2 or not 1 <= latent.shape[-1] <= MAX_CODE_DIM:
        raise ArgumentError(
            f"{operator}: latent must have shape (rows, D), with D from 1 to {MAX_CODE_DIM:,}, got {latent.shape}"
        )
    columns = {"indices": code_numbers(operator, "indices", indices, latent.shape[:-1])}
    if weights is not None:
        columns["weights"] = floats(operator, "weights", weights, latent.shape[:-1])
    device = device_of(operator, latent=latent, **columns)
    rows = as_rows(operator, "latent", latent, latent.shape[-1])
    statistics = gather(device, num_codes, rows, *(reshaped(each, (len(rows),)) for each in columns.values()))
    if any(isinstance(each, Tensor) for each in (latent, *columns.values())):
        return statistics
    return Statistics(statistics.counts.numpy(), statistics.sums.numpy())


def gather(
    device: Device, num_codes: int, latent: Operand, indices: Operand, weights: Operand | None = None
) -> Statistics:
    """Statistics on the device, from checked arguments."""
    pieces = in_batches(device, latent.shape[1], latent, indices, weights)
    return reduce(Statistics.__add__, (_gather_piece(device, num_codes, *piece) for piece in pieces))


def _gather_piece(
    device: Device, num_codes: int, latent: Operand, indices: Operand, weights: Operand | None
) -> Statistics:
    rows, code_dim = latent.shape
    slots = ceil_div(rows, RUN_ROWS) + num_codes
    values = as_float32(device, latent)
    scales = values if weights is None else as_float32(device, weights)
    shared = {
        "partial_sums": device.empty((slots, code_dim)),
        "partial_counts": device.empty(slots),
        "spans": device.zeros((num_codes, 2), np.uint32),
        "code_dim": code_dim,
        "num_codes": num_codes,
        "aligned": code_dim % 4 == 0,
    }
    counts, sums = device.empty(num_codes), device.empty((num_codes, code_dim))
    pairs = _sort_rows(int32_indices(device, indices, CONTIGUOUS), num_codes)
    device.dispatch(
        builtin("vq_sum_runs"),
        latent=values,
        weights=scales,
        weighted=weights is not None,
        pairs=pairs,
        rows=rows,
        **shared,
    )
    device.dispatch(builtin("vq_sum_partials"), counts=counts, sums=sums, slots=slots, **shared)
    return Statistics(counts, sums)


def _sort_rows(indices: Tensor, num_codes: int) -> Tensor:
    """The (code, row) pairs of the rows that have a code, in order, then padding."""
    device, rows = indices.device, indices.size
    tile_rows = SORT_THREADS * max(1, ceil_div(rows, SORT_THREADS * MAX_TILES))
    digit_counts = device.empty((ceil_div(rows, 4 * tile_rows), 2**DIGIT_BITS, 4), np.uint32)
    source = indices
    for shift in range(0, max(1, (num_codes - 1).bit_length()), DIGIT_BITS):
        pairs = device.empty((round_up(rows, SORT_THREADS), 2), np.int32)
        for kernel in (builtin("vq_count_digits"), builtin("vq_scatter_digits")):
            device.dispatch(
                kernel,
                source=source,
                digit_counts=digit_counts,
                pairs=pairs,
                rows=rows,
                tile_rows=tile_rows,
                num_codes=num_codes,
                shift=shift,
                paired=shift > 0,
            )
        source = pairs
    return source
