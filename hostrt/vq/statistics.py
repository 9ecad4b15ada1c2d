"""The count and sum of each code's rows, with the same bits on every run.

Float atomics would add rows in any order. So the row numbers are sorted by code, stably, and the
rows are added in that order: first within runs of equal length, then across the runs of each code.
"""

from functools import reduce
from itertools import starmap
from typing import Any, NamedTuple

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div
from hostrt.operators.conversions import narrowed, widened
from hostrt.ops.arguments import Operand, device_of, integer
from hostrt.ops.batches import in_batches
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import as_float32, host_array, resident
from hostrt.ops.cuda import takes_cuda
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, as_rows, code_numbers, reals, reshaped
from hostrt.vq.mapping import in_float32
from hostrt.vq.matrices import add_scaled

# These mirror the shaders, whose `buffer` attributes refuse a size that is too small.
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
        return Statistics(*(add_scaled(as_float32(device, left), as_float32(device, right)) for left, right in pairs))

    def __radd__(self, other: object) -> "Statistics":
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented


@takes_cuda
def gather_statistics(latent: Any, indices: Any, num_codes: int, *, weights: Any = None) -> Statistics:
    """Count and sum the rows of `latent` (..., D) by their `indices` (...), in float32.

    `weights` (...) scale each row and its count. A row adds nothing, even if it holds NaN, where its
    index is out of range or its weight is zero.
    """
    given = (latent, indices) if weights is None else (latent, indices, weights)
    if on_one_device(given):
        return Statistics(*run(_plan, given, (num_codes,)))
    num_codes, operands = _checked(num_codes, *given)
    operands = in_float32("gather_statistics", operands)
    statistics = gather(device_of("gather_statistics", **operands), num_codes, *operands.values())
    is_resident = any(isinstance(each, Tensor) for each in operands.values())
    return statistics if is_resident else Statistics(*map(host_array, statistics))


def gather(
    device: Device, num_codes: int, latent: Operand, indices: Operand, weights: Operand | None = None
) -> Statistics:
    """Statistics on the device, from checked arguments that may be large arrays."""

    def gather_batch(rows: Operand, codes: Operand, scales: Operand | None) -> Statistics:
        tensors = (
            as_float32(device, rows),
            resident(device, codes),
            *([] if scales is None else [as_float32(device, scales)]),
        )
        return Statistics(*run(_plan, tensors, (num_codes,)))

    return reduce(
        Statistics.__add__, starmap(gather_batch, in_batches(device, latent.shape[1], latent, indices, weights))
    )


def sum_by_code(latent: Tensor, indices: Tensor, num_codes: int, weights: Tensor | None = None) -> Statistics:
    """The statistics of a matrix, from checked arguments."""
    device, latent, (rows, code_dim) = latent.device, widened(latent), latent.shape
    partials, aligned = ceil_div(rows, RUN_ROWS) + num_codes, code_dim % 4 == 0
    shared = {"partial_sums": device.empty((partials, code_dim)), "partial_counts": device.empty(partials)}
    scales = {"weights": latent if weights is None else widened(weights), "weighted": weights is not None}
    pairs = _sort_rows(narrowed(indices), num_codes)
    spans = builtin("vq_sum_runs")(latent=latent, pairs=pairs, num_codes=num_codes, aligned=aligned, **scales, **shared)
    codes = min(max(PARTIALS_PER_WORKGROUP * num_codes // partials, 1), 32)
    sums, counts = builtin("vq_sum_partials")(spans=spans, codes_per_workgroup=codes, aligned=aligned, **shared)
    return Statistics(counts, sums)


def _checked(num_codes: Any, latent: Any, indices: Any, *weights: Any) -> tuple[int, dict[str, Any]]:
    """The operands come as a matrix and its columns."""
    operator = "gather_statistics"
    num_codes, latent = integer(operator, "num_codes", num_codes, 1, MAX_CODES), reals(operator, "latent", latent)
    if latent.ndim < 2 or not 1 <= latent.shape[-1] <= MAX_CODE_DIM:
        raise ArgumentError(
            f"{operator}: latent must have shape (rows, D), with D from 1 to {MAX_CODE_DIM:,}, got {latent.shape}"
        )
    columns = {"indices": code_numbers(operator, "indices", indices, latent.shape[:-1])}
    if weights:
        columns["weights"] = reals(operator, "weights", weights[0], latent.shape[:-1])
    rows = as_rows(operator, "latent", latent, latent.shape[-1])
    return num_codes, {"latent": rows} | {name: reshaped(each, rows.shape[:1]) for name, each in columns.items()}


def _plan(plan: Builder, *arguments: Any) -> tuple[Slot, Slot]:
    num_codes, operands = _checked(arguments[-1], *arguments[:-1])
    latent, indices, *weights = operands.values()
    return sum_by_code(latent, indices, num_codes, *weights)


def _sort_rows(indices: Tensor, num_codes: int) -> Tensor:
    """The (code, row) pairs of the rows that have a code, in order, then padding."""
    source, rows = indices, indices.size
    tile_rows = SORT_THREADS * max(1, ceil_div(rows, SORT_THREADS * MAX_TILES))
    for shift in range(0, max(1, (num_codes - 1).bit_length()), DIGIT_BITS):
        shared = {"rows": rows, "tile_rows": tile_rows, "num_codes": num_codes, "shift": shift, "paired": shift > 0}
        digit_counts = builtin("vq_count_digits")(source=source, **shared)
        source = builtin("vq_scatter_digits")(source=source, digit_counts=digit_counts, **shared)
    return source
