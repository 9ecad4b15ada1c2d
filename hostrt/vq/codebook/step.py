"""The operators of a codebook's training step. Each reads a state, and none writes one: a step makes a new state.

`update` is made of the same passes as `summarize` and `apply`, and gives the same bits.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.operators import operator
from hostrt.operators.kernels import builtin, call_with
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Tensor
from hostrt.vq.arguments import as_matrix, check_shape
from hostrt.vq.candidates import ROUNDING, pick_rows
from hostrt.vq.codebook.state import CodebookState
from hostrt.vq.matrices import threads_per_row, unit_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.statistics import Statistics, sum_by_code

# A row within this cosine distance of its code is that code but for rounding.
SAME_DIRECTION = 1e-6
# Threads to a row. The draw usually returns at once, and then costs only its threads.
MAX_DRAW_LANES = 8
_WORD, _OLDEST = 2**32, 2**63 - 1

# Statistics, or rows to restart codes from and their priorities.
Pair = tuple[Tensor, Tensor]


class Rule(NamedTuple):
    """The options of a `Codebook` that its steps follow."""

    seed: int
    decay: float
    dead_threshold: float
    grace_steps: int
    normalize: bool
    metric: str

    def code_length(self, code_dim: int) -> float:
        """The length that every code has, or 0 if they are free."""
        return 1.0 if self.metric == "cosine" else math.sqrt(code_dim) if self.normalize else 0.0


@operator(rows=("x", "mask"), row_ndim=1)
def encode(codes: Tensor, metric: str, x: Tensor, mask: Tensor | None = None) -> Any:
    """The indices of `x` (..., D), with -1 where `mask` is zero."""
    check_shape("Codebook", "x", x, codes.shape[1])
    indices = assign(as_matrix(x), codes, metric=metric)
    if mask is not None:
        element = {"element_bytes": mask.dtype.itemsize, "is_float": mask.dtype.kind == "f"}
        builtin("vq_mask_indices")(mask=mask, indices=indices, **element)
    return indices.view(x.shape[:-1])


@operator
def update(state: tuple[Tensor, ...], dropped: Tensor, rule: Rule, x: Tensor, mask: Tensor | None = None) -> Any:
    """The indices, the new state, and the count of `dropped` steps, which is one more if this one overflowed."""
    state = CodebookState(*state)
    indices, rows, statistics = _assigned(state.codes, rule, x, mask)
    scratch = _ranked(state, rule, statistics.counts, counted=True)
    offers = _drawn(state, rule, scratch, rows, indices, first_row=0)
    return indices, *_stepped(state, dropped, rule, scratch, statistics, offers)


@operator
def summarize(state: tuple[Tensor, ...], rule: Rule, first_row: int, x: Tensor, mask: Tensor | None = None) -> Any:
    """The indices and statistics, then the rows as codes, their priorities, and a pick for each dead code.

    `first_row` is the place of `x` in the whole batch, as a uint32.
    """
    state = CodebookState(*state)
    indices, rows, statistics = _assigned(state.codes, rule, x, mask)
    scratch = _ranked(state, rule, statistics.counts, counted=False)
    offers = _drawn(state, rule, scratch, rows, indices, first_row)
    return indices, statistics, *offers, pick_rows(*offers, scratch, min(rows.shape[0], state.codes.shape[0]))


@operator
def apply(state: tuple[Tensor, ...], dropped: Tensor, rule: Rule, statistics: Pair, offers: Pair) -> Any:
    """The new state and count of `dropped` steps."""
    state, statistics = CodebookState(*state), Statistics(*statistics)
    return _stepped(state, dropped, rule, _ranked(state, rule, statistics.counts, counted=True), statistics, offers)


@operator
def follow(state: tuple[Tensor, ...], rule: Rule, weight: float) -> Any:
    """The state with its averages fitted to any codes that were set, which get a running count of at least `weight`."""
    state = CodebookState(*state)
    own = {"has_fixed_length": rule.code_length(state.codes.shape[1]) > 0, "weight": weight}
    embed_sum, cluster_size, ages = _run("vq_codebook_follow", state, rule, **own)
    return state._replace(embed_sum=embed_sum, cluster_size=cluster_size, ages=ages)


def _run(name: str, state: CodebookState, rule: Rule, **own: Any) -> Any:
    """The kernel also gets what it declares of the state and the rule."""
    code_dim = state.codes.shape[1]
    derived = {"lanes": threads_per_row(code_dim), "code_length": rule.code_length(code_dim)}
    return call_with(builtin(name), state._asdict() | rule._asdict() | derived, **own)


def _assigned(codes: Tensor, rule: Rule, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Statistics]:
    """The indices, the rows as a float32 matrix, of unit rows for cosine, and their statistics."""
    indices = encode(codes, rule.metric, x, mask)
    rows = as_float32(x.device, as_matrix(x))
    rows = unit_rows(rows) if rule.metric == "cosine" else rows
    return indices, rows, sum_by_code(rows, indices.view(indices.size), codes.shape[0])


def _ranked(state: CodebookState, rule: Rule, counts: Tensor, counted: bool) -> Tensor:
    """The step's scratch, whose first word is the number of codes that wait for a row."""
    scratch: Tensor = counts.device.empty(3 + 2 * counts.size, np.uint32)
    high, low = divmod(min(rule.grace_steps, _OLDEST), _WORD)
    grace = {"grace_low": low, "grace_high": high}
    _run("vq_codebook_rank", state, rule, counts=counts, scratch=scratch, counted=counted, **grace)
    return scratch


def _drawn(state: CodebookState, rule: Rule, scratch: Tensor, rows: Tensor, indices: Tensor, first_row: int) -> Pair:
    """The rows at the codes' length, and their priorities. Neither is written unless a code waits."""
    priorities, scaled = rows.device.empty(rows.shape[0]), rows.device.empty(rows.shape if rule.normalize else 1)
    seed_low, seed_high = np.random.SeedSequence(rule.seed).generate_state(2).tolist()
    tensors = {"batch": rows, "indices": indices.view(rows.shape[0]), "priorities": priorities, "scaled": scaled}
    draw = {"first_row": first_row, "seed_low": seed_low, "seed_high": seed_high, "rescaled": rule.normalize}
    lanes = min(threads_per_row(rows.shape[1]), MAX_DRAW_LANES)
    rounding = math.sqrt(2 * SAME_DIRECTION if rule.metric == "cosine" else ROUNDING)
    _run("vq_codebook_draw", state, rule, scratch=scratch, lanes=lanes, rounding=rounding, **tensors, **draw)
    return scaled if rule.normalize else rows, priorities


def _stepped(
    state: CodebookState, dropped: Tensor, rule: Rule, scratch: Tensor, statistics: Statistics, offers: Pair
) -> tuple[CodebookState, Tensor]:
    (rows, priorities), run = offers, partial(_run, state=state, rule=rule, scratch=scratch)
    codes, embed_sum = run("vq_codebook_blend", **statistics._asdict())
    picks = pick_rows(rows, priorities, scratch, min(rows.shape[0], codes.shape[0]), codes)
    cluster_size, ages = run("vq_codebook_age", picks=picks)
    run("vq_codebook_commit", offers=rows, picks=picks, new_codes=codes, new_embed_sum=embed_sum)
    steps, revivals, dropped = (each.view(()) for each in run("vq_codebook_count", dropped=dropped))
    return CodebookState(codes, embed_sum, cluster_size, ages, steps, revivals), dropped
