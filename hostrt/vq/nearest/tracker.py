"""Assigning the same rows again and again, to codes that move.

The rows stay rounded. A scan notes by how much each row's code leads those off its shortlist, and the row is passed
over until the codes have moved that far. The indices are those of `assign`.
"""

from typing import Any

import numpy as np

from hostrt.integers import round_up
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import HALF_PANEL, PANEL, Configuration, Scan, Sizes, cut_up
from hostrt.vq.nearest.passes import add_reranking, shortlist_words
from hostrt.vq.nearest.scanner import SUMMARY_WORDS, Rounded, Scanner, operands

# Rows are rounded about a centre among the codes. The first codes may lie anywhere, but the next are means of rows.
ROUNDING_CALLS = 2
SELECTING_ROWS = 256  # of a workgroup of `vq_select_rows`


class Tracker:
    """The nearest codes of a float32 matrix, by squared distance."""

    def __init__(self, x: Tensor, num_codes: int, method: Configuration | None = None) -> None:
        self._x, self._options, self._calls = x, (Sizes(len(x), x.shape[1], num_codes), method), 0
        self._kept: tuple[Tensor, ...] = run(_plan_kept, [x], self._options)
        self.skips_rows = bool(self._kept)

    def assign(self, codes: Tensor, shifts: Tensor) -> Tensor:
        """The indices, which the next call may overwrite.

        `shifts` bounds how far each code has moved since the last call, and then has the largest of those.
        """
        if not self.skips_rows:
            return assign_by(self._options[1], self._x, codes, "l2", False)  # type: ignore[no-any-return]
        run(_plan, (self._x, codes, shifts, *self._kept), (*self._options, self._calls < ROUNDING_CALLS))
        self._calls += 1
        return self._kept[0]


def _plan_kept(plan: Builder, x: Slot, sizes: Sizes, method: Configuration | None) -> tuple[Slot, ...]:
    """The indices, and then each block's `Rounded`, its shortlists, and which of its rows are packed."""
    blocks = cut_up(plan.info, sizes, method, crowded=True)
    # A problem too small for a scan, or a codebook in several pieces, is simply assigned each time.
    if not blocks.scan or blocks.piece_codes < sizes.num_codes:
        return ()
    kept = [plan.clear(plan.empty(sizes.rows, np.int32))]
    for _ in spans(sizes.rows, blocks.block_rows):
        kept += Rounded.allocate(plan, blocks.scan, blocks.block_rows, sizes.num_codes, copies=2)
        sizes_in_words = shortlist_words(blocks), round_up(blocks.block_rows, SELECTING_ROWS) // 32
        kept += [plan.empty(words, np.uint32) for words in sizes_in_words]
    return tuple(kept)


def _plan(plan: Builder, x: Slot, codes: Slot, shifts: Slot, indices: Slot, *arguments: Any) -> None:
    *kept, sizes, method, with_rows = arguments
    blocks, tensors_per_block = cut_up(plan.info, sizes, method, crowded=True), len(Rounded._fields) + 2
    assert blocks.scan
    for rows, own in zip(spans(sizes.rows, blocks.block_rows), spans(len(kept), tensors_per_block), strict=True):
        *rounded, shortlists, packed = kept[own]
        scanner = Scanner(plan, blocks.scan, Rounded(*rounded))
        vectors = operands("l2", x, rows, codes, slice(0, sizes.num_codes))
        selection = plan.empty(_selection_words(blocks.scan, vectors["rows"]), np.uint32)
        plan.clear(selection[:1])
        if with_rows:
            scanner.add_centring(vectors)
        else:
            plan.clear(scanner.rounded.normalization[:SUMMARY_WORDS])
        scanner.add_rounding(vectors, with_rows)
        scanner.add_selecting(vectors, with_rows, selection=selection, shifts=shifts, indices=indices, packed=packed)
        keys = plan.empty(blocks.scan.key_words(vectors["rows"]), np.uint32) if blocks.scan.splits > 1 else None
        scanner.add_shortlists(vectors, shortlists, keys, selection)
        standing = plan.empty(0, np.uint32)
        add_reranking(plan, blocks, vectors, shortlists, standing, indices, shifts=None if with_rows else shifts)


def _selection_words(scan: Scan, rows: int) -> int:
    padded_rows = round_up(rows, scan.row_multiple)
    return 1 + padded_rows + padded_rows // (HALF_PANEL if scan.half_vectors else PANEL)
