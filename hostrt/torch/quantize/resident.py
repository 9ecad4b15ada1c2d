"""All stages of a search or of a training step on the device, between one copy in and one copy out."""

from collections.abc import Callable, Sequence

import torch

from hostrt.ops.batches import batch_bytes
from hostrt.ops.calls import run
from hostrt.runtime import Tensor
from hostrt.runtime.cuda import Routine, deliver, receive, shares
from hostrt.runtime.device import device_beside
from hostrt.torch.quantize.stages import metric_of, unit
from hostrt.torch.quantize.state import STATE
from hostrt.vq.codebook.buffers import load_ledger, store_ledgers
from hostrt.vq.codebook.step import Rule, plan_encode, plan_update
from hostrt.vq.matrices import add_scaled, look_up_rows

# A graph keeps its scratch, which is a few times the rows of all stages. With more, the card outlasts the host anyway.
MAX_REPLAYED_BYTES = 2**28

# Given a stage, its rows and its mask if there is one, gives their indices and the codes that those are of.
Search = Callable[..., tuple[Tensor, Tensor]]


def fits(rows: torch.Tensor, codebooks: torch.Tensor, copies: int = 1) -> bool:
    """Whether there are rows, and no need to stream them."""
    device = device_beside(rows.device)
    most = device.info.max_buffer_bytes // 2 if shares(device, rows.device) else batch_bytes(device.info)
    return rows.numel() > 0 and max(copies * rows.nbytes, codebooks.nbytes) <= most


def search(
    rows: torch.Tensor, depths: torch.Tensor | None, codebooks: torch.Tensor, stages: int, metric: str
) -> torch.Tensor:
    """As `stages.by_stage`."""
    sources = [codebooks[:stages], *_batch(rows, depths, stages, metric)]
    books, *batch = receive(device_beside(rows.device), sources)

    def nearest(stage: int, *given: Tensor) -> tuple[Tensor, Tensor]:
        codes = books[stage % len(books)]
        return run(plan_encode, [codes, *given], (metric_of(stage, metric),)), codes

    return _as_indices(deliver([_by_stage(batch, stages, nearest)], rows.device)[0], rows)


def step(
    routine: Routine,
    rows: torch.Tensor,
    depths: torch.Tensor | None,
    state: Sequence[torch.Tensor],
    stages: int,
    rules: tuple[Rule, ...],
    weight: float,
) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
    """The rows' indices, the new state, and whether each codebook overflowed instead. All must have codes."""
    sources = [*(each.to(rows.device) for each in state), *_batch(rows, depths, stages, rules[0].metric)]
    may_replay = stages * rows.nbytes <= MAX_REPLAYED_BYTES
    found, *new, overflowed = routine(device_beside(rows.device), _step, sources, (stages, rules, weight), may_replay)
    return _as_indices(found, rows), new, overflowed


def _step(tensors: Sequence[Tensor], stages: int, rules: Sequence[Rule], weight: float) -> list[Tensor]:
    (all_codes, all_sums, *counts), batch = tensors[: len(STATE)], tensors[len(STATE) :]
    books, seen, shape = [], [], (len(rules), *all_codes.shape[-2:])
    for at, rule in enumerate(rules):
        codes, sums = all_codes.view(shape)[at], all_sums.view(shape)[at]
        books.append([codes, sums, load_ledger(codes, sums, counts, at, rule.code_length(shape[2]) > 0, weight)])

    def update(stage: int, *given: Tensor) -> tuple[Tensor, Tensor]:
        codes = books[stage][0]
        indices, *books[stage] = run(plan_update, [*books[stage], *given], (rules[stage],))
        return indices, codes

    def note(_: int, *given: Tensor) -> tuple[Tensor, Tensor]:
        seen.append(given)
        return run(plan_encode, [books[0][0], *given], ("l2",)), books[0][0]

    found = _by_stage(batch, stages, note if len(books) < stages else update)
    if seen:  # a shared codebook takes one step on the rows of all stages
        update(0, *map(_stacked, zip(*seen, strict=True)))
    *matrices, ledgers = zip(*books, strict=True)
    return [found, *(_stacked(each).view(all_codes.shape) for each in matrices), *store_ledgers(ledgers, counts)]


def _batch(rows: torch.Tensor, depths: torch.Tensor | None, stages: int, metric: str) -> list[torch.Tensor]:
    """The rows as a matrix, then what the stages approximate if that differs, then any masks (stages, rows)."""
    matrix = rows.reshape(-1, rows.shape[-1])
    batch = [matrix, *([unit(matrix)] if stages > 1 and metric == "cosine" else [])]
    if depths is not None:
        batch.append(depths.reshape(-1) > torch.arange(stages, device=rows.device).unsqueeze(1))
    return batch


def _by_stage(batch: Sequence[Tensor], stages: int, search: Search) -> Tensor:
    """The indices (stages, rows)."""
    matrices, masks = ([each for each in batch if (each.dtype == bool) == wanted] for wanted in (False, True))
    rows, left, found = matrices[0], matrices[-1], []
    for stage in range(stages):
        indices, codes = search(stage, rows, *(each[stage] for each in masks))
        found.append(indices)
        if stage + 1 < stages:
            rows = left = add_scaled(left, look_up_rows(codes, indices), -1.0)
    return _stacked(found)


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    first, shape = tensors[0], (len(tensors), *tensors[0].shape)
    if len(tensors) == 1:
        return first.view(shape)
    result: Tensor = first.device.empty(shape, first.dtype)
    for at, each in enumerate(tensors):
        result[at].copy_from(each)
    return result


def _as_indices(found: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return rows.new_empty((*rows.shape[:-1], len(found)), dtype=torch.int64).copy_(found.T.view(*rows.shape[:-1], -1))
