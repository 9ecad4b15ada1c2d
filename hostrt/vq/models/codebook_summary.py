"""What a `Codebook` needs of a batch: making it from rows of any size, and merging several for one step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, Operand
from hostrt.ops.batches import in_batches
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32, host_array
from hostrt.runtime import Device, Tensor
from hostrt.vq.data.arguments import reals
from hostrt.vq.models.codebook_step import Rule, plan_gather
from hostrt.vq.training.candidates import Candidates, merge_candidates, read_picks
from hostrt.vq.training.statistics import Statistics


class BatchSummary(NamedTuple):
    """All that `Codebook.apply` needs of a batch, as arrays."""

    counts: Array  # (num_codes,)
    sums: Array  # (num_codes, code_dim)
    candidates: Array  # (n, code_dim): rows to start or revive codes from; usually there are none
    priorities: Array  # (n,)


def uploaded(device: Device, rows: Operand, mask: Operand | None) -> list[Tensor]:
    """Rows and their mask, if there is one, as the plans take them."""
    tensors = [rows if isinstance(rows, Tensor) else as_float32(device, rows)]
    if mask is not None:
        tensors.append(mask if isinstance(mask, Tensor) else device.tensor(mask, layout="contiguous"))
    return tensors


def summarize(state: Sequence[Tensor], rule: Rule, rows: Operand, mask: Operand | None) -> tuple[Operand, BatchSummary]:
    """The indices and the summary of a Tensor, or of a matrix on the host, which streams through the device."""
    device, (num_codes, code_dim) = state[0].device, state[0].shape
    parts: list[Any] = []
    best, total, first_row = Candidates(np.empty((0, code_dim), np.float32), np.empty(0, np.float32)), None, 0
    for piece in in_batches(device, code_dim, rows, mask):
        indices, counts, sums, *offers = run(plan_gather, [*state, *uploaded(device, *piece)], (rule, first_row))
        total = Statistics(counts, sums) if total is None else total + Statistics(counts, sums)
        best = merge_candidates([best, read_picks(*offers)], num_codes)
        parts.append(indices if isinstance(rows, Tensor) else indices.numpy())
        first_row += indices.size
    assert total is not None  # even an empty batch is one piece
    summary = BatchSummary(total.counts.numpy(), total.sums.numpy(), *best)
    return parts[0] if len(parts) == 1 else np.concatenate(parts), summary


def checked_summary(summary: Any, num_codes: int, code_dim: int) -> BatchSummary:
    """In float32."""
    if not (isinstance(summary, tuple) and len(summary) == len(BatchSummary._fields)):
        raise ArgumentError(f"Codebook: apply takes the summaries that gather gives, got {type(summary).__name__}")
    with np.errstate(over="ignore"):
        counts, sums, candidates, priorities = (
            np.asarray(host_array(reals("Codebook", "a summary", each)), np.float32) for each in summary
        )
    expected = (num_codes,), (num_codes, code_dim), (priorities.size, code_dim)
    if (got := (counts.shape, sums.shape, candidates.shape)) != expected:
        raise ArgumentError(f"Codebook: a summary's counts, sums and candidates must be {expected}, got {got}")
    if not counts.min() >= 0:
        raise ArgumentError(f"Codebook: a summary's counts must be 0 or more, got {counts.min()}")
    if not np.isfinite(candidates).all():
        raise ArgumentError("Codebook: a summary's candidates must be finite, got NaN or inf")
    return BatchSummary(counts, sums, candidates, priorities.ravel())


def merged(device: Device, summaries: Sequence[BatchSummary]) -> list[Tensor]:
    """One or more summaries as one, on a device."""
    first, *others = (Statistics(each.counts, each.sums) for each in summaries)
    with np.errstate(over="ignore", invalid="ignore"):  # the step finds an overflow
        total = sum(others, first)
    num_codes = len(total.counts)
    rows, priorities = merge_candidates([Candidates(each.candidates, each.priorities) for each in summaries], num_codes)
    # So that few plans serve any number of rows. The padding has no priority.
    padding = min(num_codes, 1 << (len(rows) - 1).bit_length()) - len(rows) if len(rows) else 0
    offers = np.pad(rows, ((0, padding), (0, 0))), np.pad(priorities, (0, padding))
    return [as_float32(device, each) for each in (*total, *offers)]
