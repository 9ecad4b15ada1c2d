"""The plans of a `Codebook`. Each reads a state, as its codes, running sums and ledger, and a step makes a new one.

`plan_update` is made of the same passes as `plan_gather` and `plan_apply`, and gives the same bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hostrt.ops.copy import widened
from hostrt.ops.kernels import builtin
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import CHANNELS_LAST
from hostrt.vq.arguments import as_rows
from hostrt.vq.candidates import ROUNDING, pick_rows
from hostrt.vq.matrices import threads_per_row, unit_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.statistics import sum_by_code

# A row within this cosine distance of its code is that code but for rounding.
SAME_DIRECTION = 1e-6
# Threads to a row. The lottery usually returns at once, and then costs only its threads.
MAX_LOTTERY_LANES = 8
_WORD, _OLDEST = 2**32, 2**63 - 1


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


class _Batch(NamedTuple):
    indices: Slot
    rows: Slot  # a float32 matrix, of unit rows for cosine
    counts: Slot
    sums: Slot


def plan_encode(plan: Builder, codes: Slot, x: Slot, *others: Any) -> Slot:
    """The indices of `x` (..., D). `others` are a mask, if there is one, and the metric."""
    *masks, metric = others
    indices: Slot = assign(as_rows("Codebook", "x", x, codes.shape[1]), codes, metric=metric)
    for mask in masks:
        is_swapped = mask.layout == CHANNELS_LAST
        axes = {"channels": mask.shape[1] if is_swapped else 1, "positions": math.prod(mask.shape[2:] * is_swapped)}
        element = {"element_bytes": mask.dtype.itemsize, "is_float": mask.dtype.kind == "f"}
        plan.dispatch(builtin("vq_mask_indices"), mask=mask, indices=indices, rows=indices.size, **axes, **element)
    return indices.view(x.shape[:-1], np.int32)


def plan_update(plan: Builder, codes: Slot, embed_sum: Slot, ledger: Slot, x: Slot, *others: Any) -> tuple[Slot, ...]:
    """The indices, then the new state. `others` are a mask, if there is one, and the Rule."""
    *masks, rule = others
    batch = _add_batch(plan, rule, codes, x, masks)
    new_ledger = _add_census(plan, rule, ledger, batch.counts, counted=True)
    offers = _add_lottery(plan, rule, codes, new_ledger, batch, first_row=0)
    return batch.indices, *_add_step(
        plan, rule, (codes, embed_sum, ledger), new_ledger, batch.counts, batch.sums, *offers
    )


def plan_gather(plan: Builder, codes: Slot, _: Slot, ledger: Slot, x: Slot, *others: Any) -> tuple[Slot, ...]:
    """The indices, counts and sums, then the rows as codes, their priorities, and a pick for each dead code.

    `others` are a mask, if there is one, the Rule, and the place of the first row in the whole batch.
    """
    *masks, rule, first_row = others
    batch = _add_batch(plan, rule, codes, x, masks)
    census = _add_census(plan, rule, ledger, batch.counts, counted=False)
    rows, priorities = _add_lottery(plan, rule, codes, census, batch, first_row)
    picks = pick_rows(rows, priorities, census, min(rows.shape[0], codes.shape[0]))
    return batch.indices, batch.counts, batch.sums, rows, priorities, picks


def plan_apply(plan: Builder, codes: Slot, embed_sum: Slot, ledger: Slot, *others: Any) -> tuple[Slot, ...]:
    """The new state. `others` are counts, sums, rows to restart codes from, their priorities, and the Rule."""
    counts, sums, rows, priorities, rule = others
    new_ledger = _add_census(plan, rule, ledger, counts, counted=True)
    return _add_step(plan, rule, (codes, embed_sum, ledger), new_ledger, counts, sums, rows, priorities)


def _add_batch(plan: Builder, rule: Rule, codes: Slot, x: Slot, masks: list[Slot]) -> _Batch:
    (num_codes, code_dim), indices = codes.shape, plan_encode(plan, codes, x, *masks, rule.metric)
    rows = widened(plan, as_rows("Codebook", "batch", x, code_dim))
    if rule.metric == "cosine":
        rows = unit_rows(rows)
    return _Batch(indices, rows, *sum_by_code(rows, indices.view(indices.size, np.int32), num_codes))


def _add_census(plan: Builder, rule: Rule, ledger: Slot, counts: Slot, counted: bool) -> Slot:
    """The beginnings of the next ledger, whose first word is the number of codes that wait for a row."""
    new_ledger, (high, low) = plan.empty(ledger.shape, np.uint32), divmod(min(rule.grace_steps, _OLDEST), _WORD)
    death = {"dead_threshold": rule.dead_threshold, "grace_low": low, "grace_high": high}
    tensors = {"ledger": ledger, "counts": counts, "new_ledger": new_ledger}
    plan.dispatch(builtin("vq_codebook_census"), num_codes=counts.size, counted=counted, **tensors, **death)
    return new_ledger


def _add_lottery(
    plan: Builder, rule: Rule, codes: Slot, new_ledger: Slot, batch: _Batch, first_row: int
) -> tuple[Slot, Slot]:
    """The rows at the codes' length, and their priorities. Neither is written unless a code waits."""
    rows, code_dim = batch.rows.shape
    priorities, scaled = plan.empty(rows), plan.empty((rows, code_dim) if rule.normalize else 1)
    seed_low, seed_high = np.random.SeedSequence(rule.seed).generate_state(2).tolist()
    plan.dispatch(
        builtin("vq_codebook_lottery"),
        batch=batch.rows,
        indices=batch.indices,
        codes=codes,
        new_ledger=new_ledger,
        priorities=priorities,
        scaled=scaled,
        rows=rows,
        code_dim=code_dim,
        num_codes=codes.shape[0],
        lanes=min(threads_per_row(code_dim), MAX_LOTTERY_LANES),
        first_row=first_row % _WORD,
        seed_low=seed_low,
        seed_high=seed_high,
        code_length=rule.code_length(code_dim),
        rescaled=rule.normalize,
        rounding=math.sqrt(2 * SAME_DIRECTION if rule.metric == "cosine" else ROUNDING),
    )
    return scaled if rule.normalize else batch.rows, priorities


def _add_step(
    plan: Builder,
    rule: Rule,
    state: tuple[Slot, Slot, Slot],
    new_ledger: Slot,
    counts: Slot,
    sums: Slot,
    offers: Slot,
    priorities: Slot,
) -> tuple[Slot, ...]:
    (num_codes, code_dim), rows = sums.shape, offers.shape[0]
    new = plan.empty(sums.shape), plan.empty(sums.shape), new_ledger
    names = "codes", "embed_sum", "ledger", "new_codes", "new_embed_sum", "new_ledger"
    shared: dict[str, Any] = dict(zip(names, state + new, strict=True))
    shared |= {"num_codes": num_codes, "code_dim": code_dim, "decay": rule.decay}
    scaling = {"lanes": threads_per_row(code_dim), "code_length": rule.code_length(code_dim)}
    plan.dispatch(builtin("vq_codebook_blend"), counts=counts, sums=sums, **scaling, **shared)
    picks = pick_rows(offers, priorities, new_ledger, min(rows, num_codes), barred=new[0])
    plan.dispatch(builtin("vq_codebook_commit"), offers=offers, picks=picks, rows=rows, most=picks.size, **shared)
    return new
