"""What a `Codebook` needs of a batch: making it from rows of any size, and merging several for one step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.operators.arguments import LARGEST_FLOAT, Array, Operand
from hostrt.operators.batches import batch_rows
from hostrt.operators.transfers import resident
from hostrt.runtime import Device, Tensor
from hostrt.vq.arguments import reals
from hostrt.vq.candidates import ROUNDING, Candidates, merge_candidates, read_picks
from hostrt.vq.codebook import step
from hostrt.vq.codebook.state import KeptState
from hostrt.vq.codebook.step import Rule
from hostrt.vq.frames import SMALLEST_MAGNITUDE, Frame, directions, is_wide, resolves, unresolved
from hostrt.vq.matrices import blocks_of
from hostrt.vq.nearest.assign import assign
from hostrt.vq.statistics import Statistics

# Where rows are this near their codes in squared angle, a step's assignment may take different codes for a tie.
NARROW_ANGLES = 1e-6


class BatchSummary(NamedTuple):
    """All that `Codebook.apply` needs of a batch, as arrays."""

    counts: Array  # (num_codes,)
    sums: Array  # (num_codes, code_dim), in the codebook's frame
    candidates: Array  # (n, code_dim): rows to start or revive codes from; usually there are none
    priorities: Array  # (n,)


def batch_on(device: Device, frame: Frame, metric: str, rows: Operand, mask: Operand | None) -> list[Tensor]:
    """Rows and their mask, if there is one, as the step takes them. An array is put in the frame, as float32."""
    if not isinstance(rows, Tensor):
        seen = Frame(each_row=True) if metric == "cosine" and (is_wide(rows) or not frame.is_plain) else frame
        rows = seen.on_device(device, rows)
    return [rows] if mask is None else [rows, resident(device, mask)]


def check_resolved(frame: Frame, rule: Rule, codes: Array, rows: Any, indices: Array) -> None:
    """Refuse a matrix whose rounding changed its rows too much for these codes, which are in the frame."""
    seen = Frame(each_row=True) if rule.metric == "cosine" else frame
    if rule.code_length(rows.shape[1]):
        frame, codes = Frame(each_row=True), directions(codes)
    for span in blocks_of(rows):
        block, own = np.asarray(rows[span], np.float64), indices[span]
        sizes = np.abs(seen.exact(block[own >= 0])).max(axis=1)
        if sizes.max(initial=0) > LARGEST_FLOAT or (rule.normalize and 0 < sizes.max(initial=0) < SMALLEST_MAGNITUDE):
            raise ArgumentError(
                "Codebook: float32 cannot resolve the batch: its scale is too far from that of the codes"
            )
        lost, spread = frame.rounding(block, own, codes)
        if frame.each_row and spread < NARROW_ANGLES * len(block):
            lost += _cost_of_ties(directions(block[own >= 0]), codes, own[own >= 0])
        if not resolves(lost, spread):
            raise unresolved("Codebook", "the batch")


def _cost_of_ties(units: Array, codes: Array, indices: Array) -> float:
    """How much farther unit rows are from these codes than from their nearest, beyond rounding."""
    given, least = (np.square(units - codes[each]).sum(axis=1) for each in (indices, assign(units, codes)))
    return float(np.maximum(given - least - ROUNDING, 0)[units.any(axis=1)].sum())


def summarize(
    device: Device, state: KeptState, rule: Rule, rows: Operand, mask: Operand | None
) -> tuple[Operand, BatchSummary]:
    """The indices and the summary of a Tensor, or of a matrix that is not one, which streams through the device."""
    (tensors, _), frame, parts = state.tensors(device), state.frame, list[Any]()
    num_codes, code_dim = tensors.codes.shape
    best, total = Candidates(np.empty((0, code_dim), np.float32), np.empty(0, np.float32)), None
    is_whole = isinstance(rows, Tensor) or not len(rows)
    for span in [slice(0, None)] if is_whole else spans(len(rows), batch_rows(device.info, code_dim)):
        piece, kept = (rows, mask) if is_whole else (rows[span], None if mask is None else mask[span])
        operands = batch_on(device, frame, rule.metric, piece, kept)
        indices, statistics, *offers = step.summarize(tensors, rule, span.start % 2**32, *operands)
        total = statistics if total is None else total + statistics
        best = merge_candidates([best, read_picks(*offers)], num_codes)
        parts.append(indices if isinstance(rows, Tensor) else indices.numpy())
        if is_wide(piece) or not frame.is_plain:
            check_resolved(frame, rule, state.array("codes"), piece, parts[-1])
    assert total is not None  # even an empty batch is one piece
    candidates = best.rows if frame.is_plain else frame.restored(best.rows)
    summary = BatchSummary(total.counts.numpy(), total.sums.numpy(), candidates, best.priorities)
    return parts[0] if len(parts) == 1 else np.concatenate(parts), summary


def checked_summary(summary: Any, num_codes: int, code_dim: int) -> BatchSummary:
    """In float32, but for candidates that need float64."""
    if not (isinstance(summary, tuple) and len(summary) == len(BatchSummary._fields)):
        raise ArgumentError(f"Codebook: apply takes the summaries that gather gives, got {type(summary).__name__}")
    counts, sums, candidates, priorities = (np.asarray(reals("Codebook", "a summary", each)) for each in summary)
    with np.errstate(over="ignore"):
        counts, sums, priorities = (np.asarray(each, np.float32) for each in (counts, sums, priorities))
    candidates = np.asarray(candidates, np.float64 if is_wide(candidates) else np.float32)
    expected = (num_codes,), (num_codes, code_dim), (priorities.size, code_dim)
    if (got := (counts.shape, sums.shape, candidates.shape)) != expected:
        raise ArgumentError(f"Codebook: a summary's counts, sums and candidates must be {expected}, got {got}")
    if not counts.min() >= 0:
        raise ArgumentError(f"Codebook: a summary's counts must be 0 or more, got {counts.min()}")
    if not np.isfinite(candidates).all():
        raise ArgumentError("Codebook: a summary's candidates must be finite, got NaN or inf")
    return BatchSummary(counts, sums, candidates, priorities.ravel())


def merged(frame: Frame, summaries: Sequence[BatchSummary]) -> tuple[Statistics, Candidates]:
    """One or more summaries as one, in the frame."""
    with np.errstate(over="ignore", invalid="ignore"):  # the step finds an overflow
        total: Any = sum(Statistics(each.counts, each.sums) for each in summaries)
    candidates = [Candidates(frame.rounded(each.candidates), each.priorities) for each in summaries]
    return total, merge_candidates(candidates, len(total.counts))
