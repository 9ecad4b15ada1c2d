"""Assigning the same rows again and again, to codes that move.

The rows stay rounded. A screen notes each row's clearance: how much nearer its code is than those off its shortlist.
The row is passed over until the codes have moved that far. The indices are those of `assign`.
"""

from typing import NamedTuple

import numpy as np

from hostrt.integers import round_up
from hostrt.operators import operator
from hostrt.operators.batches import spans
from hostrt.runtime import Tensor
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import HALF_PANEL, PANEL, Configuration, Sizes, cut_up
from hostrt.vq.nearest.passes import SUMMARY_WORDS, Reranking, Screening, empty_shortlists, operands, rounded_buffers

# Rows are rounded about a centre among the codes. The first codes may lie anywhere, but the next are means of rows.
ROUNDING_CALLS = 2
SELECTING_ROWS = 256  # of a workgroup of `vq_select_rows`


class _Band(NamedTuple):
    """What is kept of one band of rows."""

    rounded: dict[str, Tensor]
    shortlists: Tensor
    packed: Tensor  # a bit for each row


class Tracker:
    """The nearest codes of a float32 matrix, by squared distance."""

    def __init__(self, x: Tensor, num_codes: int, method: Configuration | None = None) -> None:
        self._x, self._method, self._calls, device = x, method, 0, x.device
        partition = cut_up(device.info, Sizes(len(x), x.shape[1], num_codes), method, crowded=True)
        screen, band_rows, section_codes, _, _ = partition
        # A problem too small for a screen, or a codebook in several sections, is simply assigned each time.
        self.skips_rows = screen is not None and section_codes == num_codes
        if screen and self.skips_rows:
            self._indices: Tensor = device.zeros(len(x), np.int32)
            self._bands = [
                _Band(
                    rounded_buffers(device, screen, band_rows, num_codes, copies=2),
                    empty_shortlists(device, partition),
                    device.empty(round_up(band_rows, SELECTING_ROWS) // 32, np.uint32),
                )
                for _ in spans(len(x), band_rows)
            ]

    def assign(self, codes: Tensor, shifts: Tensor) -> Tensor:
        """The indices, which the next call may overwrite.

        `shifts` bounds how far each code has moved since the last call, and then has the largest of those.
        """
        if not self.skips_rows:
            return assign_by(self._method, self._x, codes, "l2", False)  # type: ignore[no-any-return]
        _track(self._x, codes, shifts, self._indices, self._bands, self._method, self._calls < ROUNDING_CALLS)
        self._calls += 1
        return self._indices


@operator
def _track(
    x: Tensor,
    codes: Tensor,
    shifts: Tensor,
    indices: Tensor,
    bands: list[_Band],
    method: Configuration | None,
    is_fresh: bool,
) -> None:
    device = x.device
    partition = cut_up(device.info, Sizes(len(x), x.shape[1], len(codes)), method, crowded=True)
    screen, reranking = partition.screen, Reranking(partition, indices, shifts=None if is_fresh else shifts)
    assert screen
    for rows, band in zip(spans(len(x), partition.band_rows), bands, strict=True):
        vectors = operands("l2", x, rows, codes, slice(0, len(codes)))
        screening = Screening(screen, band.rounded, vectors, reranking.best_so_far)
        padded_rows = round_up(vectors["rows"], screen.row_multiple)
        panels = padded_rows // (HALF_PANEL if screen.half_vectors else PANEL)
        selection = device.empty(1 + padded_rows + panels, np.uint32)
        device.clear(selection[:1])
        if is_fresh:
            screening.run("vq_assign_centre")
        else:
            device.clear(band.rounded["normalization"][:SUMMARY_WORDS])
        screening.round(with_rows=is_fresh)
        # Those whose clearance the codes' shifts have used up, or all if they are freshly rounded.
        tensors = {"selection": selection, "shifts": shifts, "indices": indices, "packed": band.packed}
        screening.run("vq_select_rows", is_fresh=is_fresh, **tensors)
        keys = device.empty(screen.key_words(vectors["rows"]), np.uint32) if screen.splits > 1 else None
        screening.write_shortlists(band.shortlists, keys, selection)
        reranking.run(vectors, band.shortlists)
