"""The passes of an assignment: centre, prepare and screen rule codes out in low precision, and rerank decides."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import round_up
from hostrt.operators.kernels import builtin, format_of
from hostrt.runtime import Tensor
from hostrt.vq.nearest.methods import PANEL, Partition, Screen

# In the order that the shaders number them.
METRICS = ("l2", "cosine", "dot")
# The `normalization` buffer starts with what sums up the codes, and has the centre after its header.
SUMMARY_WORDS, _NORMALIZATION_HEADER_WORDS = 64, 68
ROOMY_WORDS = 2**22

# The arguments of shaders/ml/vq/nearest/operands.slangh.
Operands = dict[str, Any]


def check_metric(operator: str, metric: Any) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ArgumentError(f"{operator}: metric must be 'l2', 'cosine' or 'dot', got {metric!r}")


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


class Screening:
    """The passes in low precision, for one band of rows and one section of the codes.

    `unused` is any other tensor of uint32, which is bound in place of a selection.
    """

    def __init__(self, screen: Screen, rounded: dict[str, Tensor], vectors: Operands, unused: Tensor) -> None:
        self._screen, self._vectors, self._unused, self._dispatch = screen, vectors, unused, unused.device.dispatch
        self._rounded: dict[str, Any] = {
            **rounded,
            "padded_rows": round_up(vectors["rows"], screen.row_multiple),
            "padded_codes": round_up(vectors["num_codes"], PANEL),
            "padded_dim": screen.padded_dim,
        }

    def centre(self, rows: int | None = None) -> None:
        """On a sample of the band, or of this many rows from its first."""
        own = {"normalization": self._rounded["normalization"], "padded_dim": self._screen.padded_dim}
        self._dispatch(builtin("vq_assign_centre"), **self._vectors | {"rows": rows or self._vectors["rows"]}, **own)

    def round(self, with_rows: bool = True, with_codes: bool = True) -> None:
        own = self._vectors | self._rounded
        own["padded_rows"] *= with_rows
        own["padded_codes"] *= with_codes
        self._dispatch(builtin("vq_assign_prepare"), **own, half_vectors=self._screen.half_vectors)

    def select(self, is_fresh: bool, **tensors: Tensor) -> None:
        """Select the rows whose clearance the codes' shifts have used up, or all if they are freshly rounded."""
        known = self._vectors | self._rounded | {"half_vectors": self._screen.half_vectors}
        names = "normalization row_facts rounded_rows first_row rows num_codes padded_rows padded_dim half_vectors"
        own = {name: known[name] for name in names.split()}
        self._dispatch(builtin("vq_select_rows"), is_fresh=is_fresh, **tensors, **own)

    def write_keys(self, keys: Tensor) -> None:
        """As [rows, parts, columns, 2]: the two lowest of each bin."""
        own = {"split": True, "keys_by_row": True, "result": keys}
        self._dispatch(self._screen.kernel, **self._shortlisting(None), **own, **self._screen.constants)

    def write_shortlists(self, result: Tensor, keys: Tensor | None, selection: Tensor | None = None) -> None:
        """One for each row, or each selected one. A split screen needs `keys`, as scratch."""
        screen, shared = self._screen, self._shortlisting(selection)
        written = result if keys is None else keys
        self._dispatch(screen.kernel, **shared, split=keys is not None, result=written, **screen.constants)
        if keys is not None:
            shared |= {"codes_per_key": screen.constants["codes_per_key"], "half_vectors": screen.half_vectors}
            self._dispatch(builtin("vq_assign_merge"), **shared, columns=screen.columns, keys=keys, result=result)

    def _shortlisting(self, selection: Tensor | None) -> dict[str, Any]:
        return self._rounded | {
            "selective": selection is not None,
            "selection": self._unused if selection is None else selection,
            "split_codes": self._screen.split_codes(self._vectors["num_codes"]),
            "group_mask": self._screen.group_mask(self._vectors["num_codes"]),
            "metric": self._vectors["metric"],
        }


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
            "columns": screen.columns if screen else 1,
            "codes_per_key": screen.constants["codes_per_key"] if screen else 1,
            "shortlisted": 1 if screen else 0,
            "with_distances": int(with_distances),
            "merging": int(merging),
            "tracked": int(shifts is not None),
            **partition.rerank_arguments,
        }

    def run(self, vectors: Operands, shortlists: Tensor, first_index: int = 0) -> None:
        """The section starts at code `first_index`. Sections must come in order."""
        screen, kernel = self._partition.screen, self._partition.rerank
        own = {"shortlists": shortlists, "first_index": first_index}
        own["split_codes"] = screen.split_codes(vectors["num_codes"]) if screen else 1
        shortlists.device.dispatch(kernel, **vectors, **self._arguments, **own)
