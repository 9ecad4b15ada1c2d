"""The passes of an assignment: centre, prepare and screen rule codes out in low precision, and rerank decides."""

from typing import Any

import numpy as np

from hostrt.integers import round_up
from hostrt.operators.kernels import builtin, call_with, format_of
from hostrt.registry import Registry
from hostrt.runtime import Tensor
from hostrt.vq.nearest.methods import PANEL, Partition, Screen

# In the order that the shaders number them.
METRICS = ("l2", "cosine", "dot")
# The `normalization` buffer starts with what sums up the codes, and has the centre after its header.
SUMMARY_WORDS, _NORMALIZATION_HEADER_WORDS = 64, 68
ROOMY_WORDS = 2**22

# The arguments of shaders/ml/vq/nearest/operands.slangh.
Operands = dict[str, Any]


def operands(metric: str, x: Tensor, rows: slice, codebook: Tensor, codes: slice) -> Operands:
    """Some rows of the matrix `x`, and some codes."""
    return {
        "x": x,
        "codebook": codebook,
        "metric": METRICS.index(metric),
        "row_format": format_of(x),
        "code_format": format_of(codebook),
        "aligned": x.shape[1] % 4 == 0,
        "first_row": rows.start,
        "rows": rows.stop - rows.start,
        "first_code": codes.start,
        "num_codes": codes.stop - codes.start,
    }


def scratch(device: Any, words: int) -> Tensor:
    """At least so many. Small ones come in few sizes, so that new row counts find their buffers and bindings ready."""
    tensor: Tensor = device.empty(1 << (words - 1).bit_length() if words < ROOMY_WORDS else words, np.uint32)
    return tensor


def rounded_buffers(device: Any, screen: Screen, rows: int, codes: int, copies: int = 1) -> dict[str, Tensor]:
    """What `vq_assign_prepare` writes and a screen reads, with room for `copies` of the rounded rows."""
    rows, codes = round_up(rows, screen.row_multiple), round_up(codes, PANEL)
    words = screen.padded_dim // (1 + screen.half_vectors)
    return {
        "normalization": device.empty(_NORMALIZATION_HEADER_WORDS + screen.padded_dim, np.uint32),
        "rounded_rows": scratch(device, copies * rows * words),
        "rounded_codes": scratch(device, codes * words),
        "row_facts": scratch(device, 4 * rows),
        "biases": device.empty(3 * codes),
    }


def empty_shortlists(device: Any, partition: Partition) -> Tensor:
    rows = round_up(partition.band_rows, partition.screen.row_multiple) if partition.screen else 1
    return scratch(device, 4 * rows)


def dealing(screen: Screen | None, num_codes: int) -> dict[str, int]:
    """How a screen deals the codes of a section into its bins."""
    if screen is None:
        return {"columns": 1, "split_codes": 1, "codes_per_key": 1}
    codes_per_key = screen.constants["codes_per_key"]
    return {"columns": screen.columns, "split_codes": screen.split_codes(num_codes), "codes_per_key": codes_per_key}


class Screening:
    """The passes in low precision, for one band of rows and one section of the codes.

    `unused` is any other tensor of uint32, which is bound in place of a selection.
    """

    def __init__(self, screen: Screen, rounded: dict[str, Tensor], vectors: Operands, unused: Tensor) -> None:
        self._screen = screen
        self._known: dict[str, Any] = vectors | rounded | dealing(screen, vectors["num_codes"])
        self._known |= {
            "padded_rows": round_up(vectors["rows"], screen.row_multiple),
            "padded_codes": round_up(vectors["num_codes"], PANEL),
            "padded_dim": screen.padded_dim,
            "half_vectors": screen.half_vectors,
            "group_mask": screen.group_mask(vectors["num_codes"]),
            "selection": unused,
            "selective": False,
        }

    def run(self, name: str, **own: Any) -> None:
        """The kernel also gets what it declares of the band, the section and the screen."""
        call_with(self._screen.kernel if name == "vq_assign_screen" else builtin(name), self._known, **own)

    def round(self, with_rows: bool = True, with_codes: bool = True) -> None:
        rows, codes = self._known["padded_rows"] * with_rows, self._known["padded_codes"] * with_codes
        self.run("vq_assign_prepare", padded_rows=rows, padded_codes=codes)
        if with_codes and self._screen.constants.get("streamed"):
            call_with(Registry.builtin().find("vq_assign_interleave", self._screen.kernel.variant), self._known)

    def write_keys(self, keys: Tensor) -> None:
        """As [rows, parts, columns, 2]: the two lowest of each bin."""
        self.run("vq_assign_screen", split=True, keys_by_row=True, result=keys, **self._screen.constants)

    def write_shortlists(self, result: Tensor, keys: Tensor | None, selection: Tensor | None = None) -> None:
        """One for each row, or each selected one. A split screen needs `keys`, as scratch."""
        chosen = {} if selection is None else {"selection": selection, "selective": True}
        written = result if keys is None else keys
        self.run("vq_assign_screen", split=keys is not None, result=written, **chosen, **self._screen.constants)
        if keys is not None:
            self.run("vq_assign_merge", keys=keys, result=result, **chosen)


class Reranking:
    """The last pass, with its outputs. A buffer that it will not use has one element, since none can be left out."""

    def __init__(
        self,
        partition: Partition,
        indices: Tensor,
        *,
        with_distances: bool = False,
        merging: bool = False,
        shifts: Tensor | None = None,
    ) -> None:
        device, screen, self._partition = indices.device, partition.screen, partition
        self.distances: Tensor = device.empty(indices.size if with_distances else 1)
        self.best_so_far: Tensor = device.empty(3 * partition.band_rows if merging else 1, np.uint32)
        self._arguments = {
            "indices": indices,
            "distances": self.distances,
            "best_so_far": self.best_so_far,
            "shifts": device.empty(1) if shifts is None else shifts,
            "shortlisted": 1 if screen else 0,
            "with_distances": int(with_distances),
            "merging": int(merging),
            "tracked": int(shifts is not None),
            **partition.rerank_arguments,
        }

    def run(self, vectors: Operands, shortlists: Tensor, first_index: int = 0) -> None:
        """The section starts at code `first_index`. Sections must come in order."""
        own = {"shortlists": shortlists, "first_index": first_index}
        deal = dealing(self._partition.screen, vectors["num_codes"])
        shortlists.device.dispatch(self._partition.rerank, **vectors, **self._arguments, **own, **deal)
