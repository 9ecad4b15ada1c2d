"""Assigning the same rows again and again, to codes that move.

The rows are rounded once. A scan notes by how much each row's code leads the others, and the row is passed over until
the codes have moved that far. The indices are those of `assign`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hostrt.integers import round_up
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import HALF_PANEL, PANEL, Blocks, Configuration, Scan, Sizes, cut_up
from hostrt.vq.nearest.passes import add_reranking, shortlist_words
from hostrt.vq.nearest.scanner import SUMMARY_WORDS, Rounded, Scanner, operands


class Tracker:
    """The nearest codes of a float32 matrix, by squared distance."""

    def __init__(self, x: Tensor, num_codes: int, method: Configuration | None = None) -> None:
        self._x, self._method, device = x, method, x.device
        self._sizes = Sizes(len(x), x.shape[1], num_codes)
        blocks, self._kept = cut_up(device.info, self._sizes, method), list[Tensor]()
        # A problem too small for a scan, or a codebook in several pieces, is simply assigned each time.
        self.skips_rows = blocks.scan is not None and blocks.piece_codes == num_codes
        if blocks.scan and self.skips_rows:
            self._indices: Tensor = device.empty(len(x), np.int32)
            for _ in spans(len(x), blocks.block_rows):
                self._kept += Rounded.allocate(device, blocks.scan, blocks.block_rows, num_codes, copies=2)
                self._kept.append(device.empty(shortlist_words(blocks), np.uint32))
            run(_plan_start, (x, *self._kept), (self._sizes, method))

    def assign(self, codes: Tensor, shifts: Tensor) -> Tensor:
        """The indices, which the next call may overwrite.

        `shifts` bounds how far each code has moved since the last call, and then has the largest of those.
        """
        if not self.skips_rows:
            return assign_by(self._method, self._x, codes, "l2", False)  # type: ignore[no-any-return]
        run(_plan_assign, (self._x, codes, shifts, self._indices, *self._kept), (self._sizes, self._method))
        return self._indices


def _blocks(plan: Builder, *arguments: Any) -> Iterator[tuple[Blocks, slice, Scanner, Slot]]:
    """Each block's rows, scanner and shortlists, from the kept tensors and the options."""
    *kept, sizes, method = arguments
    blocks, each = cut_up(plan.info, sizes, method), len(Rounded._fields) + 1
    assert blocks.scan
    for number, rows in enumerate(spans(sizes.rows, blocks.block_rows)):
        *rounded, shortlists = kept[number * each :][:each]
        yield blocks, rows, Scanner(plan, blocks.scan, Rounded(*rounded)), shortlists


def _plan_start(plan: Builder, x: Slot, *arguments: Any) -> None:
    # The rows stand in for the codes, which may start anywhere but end up among them.
    for _, rows, scanner, _ in _blocks(plan, *arguments):
        scanner.add_centring(operands("l2", x, rows, x, rows))
        scanner.add_rounding(operands("l2", x, rows, x, slice(0, 1)))


def _plan_assign(plan: Builder, x: Slot, codes: Slot, shifts: Slot, indices: Slot, *arguments: Any) -> None:
    for blocks, rows, scanner, shortlists in _blocks(plan, *arguments):
        scan, rounded = scanner.scan, scanner.rounded
        vectors = operands("l2", x, rows, codes, slice(0, codes.shape[0]))
        padded_rows = round_up(vectors["rows"], scan.row_multiple)
        selection = plan.empty(_selection_words(scan, padded_rows), np.uint32)
        plan.clear(selection.view(1))
        plan.clear(rounded.normalization.view(SUMMARY_WORDS))
        scanner.add_rounding(vectors, with_rows=False)
        own = {name: vectors[name] for name in ("first_row", "rows", "num_codes")}
        own |= {name: getattr(rounded, name) for name in ("normalization", "row_facts", "rounded_rows")}
        own |= {"padded_rows": padded_rows, "padded_dim": scan.padded_dim, "half_vectors": scan.half_vectors}
        plan.dispatch(builtin("vq_select_rows"), shifts=shifts, indices=indices, selection=selection, **own)
        keys = plan.empty(scan.key_words(vectors["rows"]), np.uint32) if scan.splits > 1 else None
        scanner.add_shortlists(vectors, shortlists, keys, selection)
        add_reranking(plan, blocks, vectors, shortlists, plan.empty(0, np.uint32), indices)


def _selection_words(scan: Scan, padded_rows: int) -> int:
    return 1 + padded_rows + padded_rows // (HALF_PANEL if scan.half_vectors else PANEL)
