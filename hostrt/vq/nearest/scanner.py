"""The steps that rule codes out in low precision: centre, prepare and scan."""

from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import round_up
from hostrt.ops.kernels import builtin, format_of
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.nearest.methods import PAIR_OVERHEAD, PANEL, Scan

# In the order that the shaders number them.
METRICS = ("l2", "cosine", "dot")
# The `normalization` buffer starts with what sums up the codes, and has the centre after its header.
SUMMARY_WORDS, _NORMALIZATION_HEADER_WORDS = 64, 68

# The arguments of shaders/ml/vq/nearest/operands.slangh.
Operands = dict[str, Any]


def check_metric(operator: str, metric: Any) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ArgumentError(f"{operator}: metric must be 'l2', 'cosine' or 'dot', got {metric!r}")


def operands(metric: str, x: Slot, rows: slice, codebook: Slot, codes: slice) -> Operands:
    """Some rows of `x`, and some codes."""
    code_dim = codebook.shape[-1]
    shared = {"x": x, "codebook": codebook, "code_dim": code_dim, "metric": METRICS.index(metric)}
    shared |= {"row_format": format_of(x), "code_format": format_of(codebook), "aligned": code_dim % 4 == 0}
    shared |= {"first_row": rows.start, "rows": rows.stop - rows.start}
    return shared | {"first_code": codes.start, "num_codes": codes.stop - codes.start}


def pair_work(vectors: Operands) -> int:
    return int(vectors["rows"] * vectors["num_codes"] * (vectors["code_dim"] + PAIR_OVERHEAD))


class Rounded(NamedTuple):
    """What `vq_assign_prepare` writes and a scan reads."""

    normalization: Slot
    rounded_rows: Slot
    rounded_codes: Slot
    row_facts: Slot
    biases: Slot

    @classmethod
    def allocate(cls, plan: Builder, scan: Scan, rows: int, codes: int, copies: int = 1) -> "Rounded":
        """With room for `copies` of the rounded rows."""
        rows, codes = round_up(rows, scan.row_multiple), round_up(codes, PANEL)
        words = scan.padded_dim // (1 + scan.half_vectors)
        return cls(
            normalization=plan.empty(_NORMALIZATION_HEADER_WORDS + scan.padded_dim, np.uint32),
            rounded_rows=plan.empty(copies * rows * words, np.uint32),
            rounded_codes=plan.empty(codes * words, np.uint32),
            row_facts=plan.empty(4 * rows, np.uint32),
            biases=plan.empty(3 * codes),
        )


class Scanner:
    """Adds steps that share one `Rounded`."""

    def __init__(self, plan: Builder, scan: Scan, rounded: Rounded) -> None:
        self._plan, self.scan, self.rounded = plan, scan, rounded

    def add_centring(self, vectors: Operands) -> None:
        own = {"normalization": self.rounded.normalization, "padded_dim": self.scan.padded_dim}
        self._plan.dispatch(builtin("vq_assign_centre"), **vectors, **own)

    def add_rounding(self, vectors: Operands, with_rows: bool = True, with_codes: bool = True) -> None:
        own = self._padded(vectors) | ({} if with_rows else {"padded_rows": 0})
        own |= {} if with_codes else {"padded_codes": 0}
        self._plan.dispatch(builtin("vq_assign_prepare"), **vectors, **own, half_vectors=self.scan.half_vectors)

    def add_selecting(self, vectors: Operands, is_fresh: bool, **tensors: Slot) -> None:
        """Select the rows whose lead the codes' shifts have used up, or all if they are freshly rounded."""
        known = vectors | self._padded(vectors) | {"half_vectors": self.scan.half_vectors}
        names = "normalization row_facts rounded_rows first_row rows num_codes padded_rows padded_dim half_vectors"
        own = {name: known[name] for name in names.split()} | {"is_fresh": is_fresh}
        self._plan.dispatch(builtin("vq_select_rows"), **tensors, **own)

    def add_keys(self, vectors: Operands, keys: Slot) -> None:
        """Scan into [rows, parts, columns, 2]: the two lowest keys of each cell."""
        own = self._shortlisting(vectors, None) | {"split": True, "keys_by_row": True, "result": keys}
        self._plan.dispatch(self.scan.kernel, pair_work(vectors), **own, **self.scan.constants)

    def add_shortlists(self, vectors: Operands, result: Slot, keys: Slot | None, selection: Slot | None = None) -> None:
        """Scan into a shortlist for each row, or each selected one. A split scan needs `keys`, as scratch."""
        scan, shared = self.scan, self._shortlisting(vectors, selection)
        own = {"split": keys is not None, "result": result if keys is None else keys}
        self._plan.dispatch(scan.kernel, pair_work(vectors), **shared, **own, **scan.constants)
        if keys is not None:
            shared |= {"codes_per_key": scan.constants["codes_per_key"], "half_vectors": scan.half_vectors}
            self._plan.dispatch(builtin("vq_assign_merge"), **shared, columns=scan.columns, keys=keys, result=result)

    def _padded(self, vectors: Operands) -> dict[str, Any]:
        rows, codes = round_up(vectors["rows"], self.scan.row_multiple), round_up(vectors["num_codes"], PANEL)
        return self.rounded._asdict() | {"padded_rows": rows, "padded_codes": codes, "padded_dim": self.scan.padded_dim}

    def _shortlisting(self, vectors: Operands, selection: Slot | None) -> dict[str, Any]:
        codes, own = vectors["num_codes"], self._padded(vectors)
        own |= {
            "selective": selection is not None,
            "selection": self.rounded.normalization if selection is None else selection,
        }
        own |= {"split_codes": self.scan.split_codes(codes), "group_mask": self.scan.group_mask(codes)}
        return own | {"metric": vectors["metric"]}
