"""The steps of an assignment: centre, prepare and scan if it has a scan, then rerank."""

from typing import Any

import numpy as np

from hostrt.integers import ceil_div, round_up
from hostrt.ops.kernels import builtin, format_of
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.methods import PAIR_OVERHEAD, PANEL, RERANK_THREADS, Blocks, Scan

# In the order that the shaders number them.
METRICS = ("l2", "cosine", "dot")
_NORMALIZATION_HEADER_WORDS = 8


class Passes:
    """Adds steps that share scratch for one block of rows and one piece of the codebook."""

    def __init__(self, plan: Builder, blocks: Blocks, metric: str, x: Slot, codebook: Slot, *written: Slot) -> None:
        standing, indices, *distances = written
        self._plan, self._blocks, self._code_dim, scan = plan, blocks, codebook.shape[1], blocks.scan
        self._vectors = {"x": x, "codebook": codebook, "code_dim": self._code_dim, "metric": METRICS.index(metric)}
        self._vectors |= {"row_format": format_of(x), "code_format": format_of(codebook)}
        rows = round_up(blocks.block_rows, scan.row_multiple) if scan else 1
        self._shortlists = plan.empty(4 * rows, np.uint32)
        self._reranking = {
            "standing": standing,
            "indices": indices,
            "distances": distances[0] if distances else plan.empty(1),
            "columns": scan.columns if scan else 1,
            "codes_per_key": scan.constants["codes_per_key"] if scan else 1,
            "rows_per_workgroup": blocks.rows_per_workgroup,
            "threads_per_row": blocks.threads_per_row,
            "threads": RERANK_THREADS,
            "shortlisted": int(scan is not None),
            "merging": int(blocks.standing_words > 0),
            "with_distances": len(distances),
        }
        if scan:
            codes, words = round_up(blocks.piece_codes, PANEL), scan.padded_dim // (1 + scan.half_vectors)
            self._rounded = {
                "normalization": plan.empty(_NORMALIZATION_HEADER_WORDS + scan.padded_dim, np.uint32),
                "rounded_rows": plan.empty(rows * words, np.uint32),
                "rounded_codes": plan.empty(codes * words, np.uint32),
                "row_facts": plan.empty(4 * rows, np.uint32),
                "biases": plan.empty(codes),
            }
            self._keys = plan.empty(2 * scan.columns * rows * scan.splits, np.uint32) if scan.splits > 1 else None

    def add(self, rows: slice, codes: slice, first_index: int) -> None:
        """Assign a block to the piece that starts at code `first_index`. Pieces must come in order."""
        vectors = self._vectors | {"first_row": rows.start, "rows": rows.stop - rows.start}
        vectors |= {
            "first_code": codes.start,
            "num_codes": codes.stop - codes.start,
            "aligned": self._code_dim % 4 == 0,
        }
        work = (rows.stop - rows.start) * (codes.stop - codes.start) * (self._code_dim + PAIR_OVERHEAD)
        if self._blocks.scan:
            self._add_shortlisting(self._blocks.scan, vectors, work)
        own = self._reranking | {"shortlists": self._shortlists, "first_index": first_index}
        self._plan.dispatch(builtin("vq_assign_rerank"), work, **vectors, **own)

    def _add_shortlisting(self, scan: Scan, vectors: dict[str, Any], work: int) -> None:
        dispatch, codes = self._plan.dispatch, round_up(vectors["num_codes"], PANEL)
        rounded: dict[str, Any] = self._rounded | {"padded_codes": codes, "padded_dim": scan.padded_dim}
        rounded["padded_rows"] = round_up(vectors["rows"], scan.row_multiple)
        centre = {name: rounded[name] for name in ("normalization", "padded_dim")}
        dispatch(builtin("vq_assign_centre"), **vectors, **centre)
        dispatch(builtin("vq_assign_prepare"), **vectors, **rounded, half_vectors=scan.half_vectors)
        groups = ceil_div(codes, scan.columns * scan.constants["codes_per_key"])
        rounded |= {"group_mask": (1 << (groups - 1).bit_length()) - 1, "metric": vectors["metric"]}
        rounded["split_codes"] = round_up(ceil_div(codes, scan.splits), PANEL)
        keys = self._keys or self._shortlists
        dispatch(scan.kernel, work, **rounded, **scan.constants, split=bool(self._keys), result=keys)
        if self._keys:
            merged = {"columns": scan.columns, "codes_per_key": scan.constants["codes_per_key"], "keys": keys}
            dispatch(
                builtin("vq_assign_merge"), **rounded, **merged, half_vectors=scan.half_vectors, result=self._shortlists
            )
