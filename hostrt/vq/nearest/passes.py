"""The dispatches of an assignment: centre, prepare and scan if the plan has a scan, then rerank."""

from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, round_up
from hostrt.ops.kernels import FORMATS, builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import SHORT_NAMES
from hostrt.vq.nearest.methods import PANEL, Plan, Scan

# In the order that the shaders number them.
METRICS = ("l2", "cosine", "dot")
_NORMALIZATION_HEADER_WORDS = 8


class Window(NamedTuple):
    """Successive vectors of a tensor."""

    tensor: Tensor
    first: int
    length: int


class Passes:
    """Runs a plan, with scratch for one block of rows and one piece of the codebook."""

    def __init__(self, device: Device, plan: Plan, code_dim: int, num_codes: int, metric: str) -> None:
        self._device, self._plan, self._code_dim, self._metric = device, plan, code_dim, METRICS.index(metric)
        self._merging = plan.piece_codes < num_codes
        self._standing = device.empty(3 * plan.block_rows if self._merging else 1, np.uint32)
        self._no_distances = device.empty(1)
        scan = plan.scan
        rows = round_up(plan.block_rows, scan.row_multiple) if scan else 1
        self._shortlists = device.empty(4 * rows, np.uint32)
        if scan:
            codes, words = round_up(plan.piece_codes, PANEL), scan.padded_dim // (1 + scan.half_vectors)
            self._rounded = {
                "normalization": device.empty(_NORMALIZATION_HEADER_WORDS + scan.padded_dim, np.uint32),
                "rounded_rows": device.empty(rows * words, np.uint32),
                "rounded_codes": device.empty(codes * words, np.uint32),
                "row_facts": device.empty(4 * rows, np.uint32),
                "biases": device.empty(codes),
            }

    def run(self, rows: Window, codes: Window, first_index: int, indices: Tensor, distances: Tensor | None) -> None:
        """Assign a block to the piece that starts at code `first_index`. Pieces must come in order."""
        plan, scan = self._plan, self._plan.scan
        vectors = {
            "x": rows.tensor,
            "codebook": codes.tensor,
            "first_row": rows.first,
            "rows": rows.length,
            "first_code": codes.first,
            "num_codes": codes.length,
            "code_dim": self._code_dim,
            "metric": self._metric,
            "row_format": FORMATS[SHORT_NAMES[rows.tensor.dtype]],
            "code_format": FORMATS[SHORT_NAMES[codes.tensor.dtype]],
        }
        if scan:
            self._shortlist(scan, vectors)
        self._device.dispatch(
            builtin("vq_assign_rerank"),
            **vectors,
            shortlists=self._shortlists,
            standing=self._standing,
            indices=indices,
            distances=self._no_distances if distances is None else distances,
            first_index=first_index,
            columns=scan.columns if scan else 1,
            codes_per_key=scan.codes_per_key if scan else 1,
            rows_per_workgroup=plan.rows_per_workgroup,
            threads_per_row=plan.threads_per_row,
            threads=plan.rerank_threads,
            shortlisted=int(scan is not None),
            merging=int(self._merging),
            with_distances=int(distances is not None),
            aligned=self._code_dim % 4 == 0,
        )

    def _shortlist(self, scan: Scan, vectors: dict[str, Any]) -> None:
        dispatch, rounded = self._device.dispatch, self._rounded
        padded = {
            "padded_rows": round_up(vectors["rows"], scan.row_multiple),
            "padded_codes": round_up(vectors["num_codes"], PANEL),
            "padded_dim": scan.padded_dim,
        }
        groups = ceil_div(padded["padded_codes"], scan.columns * scan.codes_per_key)
        dispatch(
            builtin("vq_assign_centre"), **vectors, normalization=rounded["normalization"], padded_dim=scan.padded_dim
        )
        dispatch(
            builtin("vq_assign_prepare"),
            **vectors,
            **rounded,
            **padded,
            aligned=self._code_dim % 4 == 0,
            half_vectors=scan.half_vectors,
        )
        dispatch(
            scan.kernel,
            **rounded,
            **padded,
            **scan.constants,
            shortlists=self._shortlists,
            group_mask=(1 << (groups - 1).bit_length()) - 1,
            metric=self._metric,
        )
