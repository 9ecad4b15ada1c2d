"""The steps of an assignment: those of its scan, if it has one, then rerank."""

import numpy as np

from hostrt.integers import round_up
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.methods import Blocks
from hostrt.vq.nearest.scanner import Operands, Rounded, Scanner, operands, pair_work


class Passes:
    """Adds steps that share scratch for one block of rows and one piece of the codebook."""

    def __init__(self, plan: Builder, blocks: Blocks, metric: str, x: Slot, codebook: Slot, *written: Slot) -> None:
        self._plan, self._blocks, self._written, scan = plan, blocks, written, blocks.scan
        self._metric, self._x, self._codebook = metric, x, codebook
        self._shortlists = plan.empty(shortlist_words(blocks), np.uint32)
        self._scanner, self._keys, self._rounded_codes = None, None, slice(0)
        if scan:
            self._scanner = Scanner(plan, scan, Rounded.allocate(plan, scan, blocks.block_rows, blocks.piece_codes))
            self._keys = plan.empty(scan.key_words(blocks.block_rows), np.uint32) if scan.splits > 1 else None

    def add(self, rows: slice, codes: slice, first_index: int) -> None:
        """Assign a block to the piece that starts at code `first_index`. Pieces must come in order."""
        vectors = operands(self._metric, self._x, rows, self._codebook, codes)
        if self._scanner:
            is_new, self._rounded_codes = codes != self._rounded_codes, codes
            if is_new:
                self._scanner.add_centring(vectors)
            self._scanner.add_rounding(vectors, with_codes=is_new)
            self._scanner.add_shortlists(vectors, self._shortlists, self._keys)
        add_reranking(self._plan, self._blocks, vectors, self._shortlists, *self._written, first_index=first_index)


def shortlist_words(blocks: Blocks) -> int:
    return 4 * (round_up(blocks.block_rows, blocks.scan.row_multiple) if blocks.scan else 1)


def add_reranking(
    plan: Builder,
    blocks: Blocks,
    vectors: Operands,
    shortlists: Slot,
    *written: Slot,
    first_index: int = 0,
    shifts: Slot | None = None,
) -> None:
    """`written` is the standing best, the indices and perhaps the distances."""
    (standing, indices, *distances), scan = written, blocks.scan
    own = {
        "shortlists": shortlists,
        "standing": standing,
        "indices": indices,
        "distances": distances[0] if distances else plan.empty(1),
        "shifts": plan.empty(0) if shifts is None else shifts,
        "tracked": int(shifts is not None),
        "first_index": first_index,
        "columns": scan.columns if scan else 1,
        "split_codes": scan.split_codes(vectors["num_codes"]) if scan else 1,
        "codes_per_key": scan.constants["codes_per_key"] if scan else 1,
        "shortlisted": int(scan is not None),
        "merging": int(blocks.standing_words > 0),
        "with_distances": len(distances),
    }
    plan.dispatch(blocks.reranking.kernel, pair_work(vectors), **vectors, **own, **blocks.reranking.arguments)
