"""Assigning the same rows again and again, to codes that move.

The rows stay rounded. A screen notes each row's clearance: how much nearer its code is than those off its shortlist.
The row is passed over until the codes have moved that far. The indices are those of `assign`.
"""

from typing import NamedTuple

import numpy as np

from hostrt.integers import round_up, spans
from hostrt.operators import operator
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
        self._x, self._method, self._calls = x, method, 0
        self._indices: Tensor
        self._indices, self._bands = _kept(x, num_codes, method)
        self.skips_rows = bool(self._bands)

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
def _kept(x: Tensor, num_codes: int, method: Configuration | None) -> tuple[Tensor | None, list[_Band]]:
    """Nothing for a problem too small for a screen, or for several sections. That is simply assigned each time."""
    device, sizes = x.device, Sizes(x.shape[0], x.shape[1], num_codes)
    screen, band_rows, section_codes, _, _ = partition = cut_up(device.info, sizes, method, crowded=True)
    if screen is None or section_codes < num_codes:
        return None, []
    return device.zeros(sizes.rows, np.int32), [
        _Band(
            rounded_buffers(device, screen, band_rows, num_codes, copies=2),
            empty_shortlists(device, partition),
            device.empty(round_up(band_rows, SELECTING_ROWS) // 32, np.uint32),
        )
        for _ in spans(sizes.rows, band_rows)
    ]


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
    partition = cut_up(device.info, Sizes(x.shape[0], x.shape[1], codes.shape[0]), method, crowded=True)
    screen, reranking = partition.screen, Reranking(partition, indices, shifts=None if is_fresh else shifts)
    assert screen
    for rows, band in zip(spans(x.shape[0], partition.band_rows), bands, strict=True):
        vectors = operands("l2", x, rows, codes, slice(0, codes.shape[0]))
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
