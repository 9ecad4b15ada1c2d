"""All stages of a search or of a training step on the device, between one copy in and one copy out."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hostrt import runtime
from hostrt.ops.batches import batch_bytes
from hostrt.ops.calls import run
from hostrt.runtime.cuda import deliver, receive, shares
from hostrt.runtime.device import device_beside
from hostrt.torch.stages import metric_of, unit
from hostrt.vq.data.matrices import add_scaled, look_up_rows
from hostrt.vq.models.codebook_step import Rule, plan_encode, plan_update

# Given a stage, its rows and its mask if there is one, gives their indices and the codes that those are of.
Search = Callable[..., tuple[runtime.Tensor, runtime.Tensor]]


def fits(rows: Tensor, codebooks: Tensor, copies: int = 1) -> bool:
    """Whether there are rows, and no need to stream them."""
    device = device_beside(rows.device)
    most = device.info.max_buffer_bytes // 2 if shares(device, rows.device) else batch_bytes(device.info)
    return rows.numel() > 0 and max(copies * rows.nbytes, codebooks[0].nbytes) <= most


def search(rows: Tensor, depths: Tensor | None, codebooks: Tensor, stages: int, metric: str) -> Tensor:
    """As `stages.by_stage`."""
    batch = _Batch(rows, depths, stages, metric, codebooks[:stages].unbind())
    found = batch.by_stage(lambda stage, *given: _encode(batch.others[stage % len(batch.others)], stage, metric, given))
    return _as_indices(deliver(found, rows.device), rows)


def step(
    rows: Tensor, depths: Tensor | None, state: Sequence[Tensor], stages: int, rules: Sequence[Rule]
) -> tuple[Tensor, list[Tensor], Tensor]:
    """The rows' indices, the new state, and whether each codebook overflowed instead. All must have started."""
    parts = state[0], state[1], _ledgers(*state[2:])
    batch = _Batch(rows, depths, stages, rules[0].metric, [part[at] for at in range(len(rules)) for part in parts])
    books, seen = [batch.others[first : first + 3] for first in range(0, len(batch.others), 3)], []

    def update(stage: int, *given: runtime.Tensor) -> tuple[runtime.Tensor, runtime.Tensor]:
        codes, sums, ledger = books[stage]
        indices, *books[stage] = run(
            plan_update, [codes, sums, ledger.view(ledger.shape, "u32"), *given], (rules[stage],)
        )
        return indices, codes

    def note(stage: int, *given: runtime.Tensor) -> tuple[runtime.Tensor, runtime.Tensor]:
        seen.append(given)
        return _encode(books[0][0], stage, "l2", given)

    found = batch.by_stage(note if len(books) < stages else update)
    if seen:  # a shared codebook takes one step on the rows of all stages
        update(0, *map(_stacked, zip(*seen, strict=True)))
    made = [each for codes, sums, ledger in books for each in (codes, sums, ledger.view((ledger.size // 4, 2), "i64"))]
    results = deliver([*found, *made], rows.device)
    codes, sums, ledgers = (_joined(results[stages + at :: 3]) for at in range(3))
    counts = ledgers.view(torch.float32)[:, 2:, 0], ledgers[:, 2:, 1], ledgers[:, 1, 0], ledgers[:, 1, 1]
    new = [codes, sums, *(each.clone(memory_format=torch.contiguous_format) for each in counts)]
    return _as_indices(results[:stages], rows), new, ledgers[:, 0, 1]


class _Batch:
    """The rows and their masks on the device, with `others` that cross at the same time."""

    def __init__(self, rows: Tensor, depths: Tensor | None, stages: int, metric: str, others: Sequence[Tensor]) -> None:
        matrix = rows.reshape(-1, rows.shape[-1])
        own = [matrix, *([unit(matrix)] if stages > 1 and metric == "cosine" else [])]
        masks = [] if depths is None else [depths.reshape(-1) > stage for stage in range(stages)]
        tensors = receive(device_beside(rows.device), [*others, *masks, *own])
        self.others, self._masks = tensors[: len(others)], tensors[len(others) : -len(own)]
        self._rows, self._approximated, self._stages = tensors[-len(own)], tensors[-1], stages

    def by_stage(self, search: Search) -> list[runtime.Tensor]:
        rows, left, found = self._rows, self._approximated, []
        for stage in range(self._stages):
            indices, codes = search(stage, rows, *self._masks[stage : stage + 1])
            found.append(indices)
            if stage + 1 < self._stages:
                rows = left = add_scaled(left, look_up_rows(codes, indices), -1.0)
        return found


def _encode(
    codes: runtime.Tensor, stage: int, metric: str, given: Sequence[runtime.Tensor]
) -> tuple[runtime.Tensor, runtime.Tensor]:
    return run(plan_encode, [codes, *given], (metric_of(stage, metric),)), codes


def _ledgers(sizes: Tensor, ages: Tensor, steps: Tensor, revivals: Tensor) -> Tensor:
    """Each codebook's, as words. In pairs of int64, its header is two lines, and each code has one."""
    blank = steps.new_zeros((len(steps), 1))
    columns = [blank, steps[:, None], sizes.contiguous().view(torch.int32).long()], [blank, revivals[:, None], ages]
    return torch.stack([torch.cat(each, 1) for each in columns], -1).view(torch.int32).flatten(1)


def _stacked(tensors: Sequence[runtime.Tensor]) -> runtime.Tensor:
    result: runtime.Tensor = tensors[0].device.empty((len(tensors), *tensors[0].shape), tensors[0].dtype)
    for at, each in enumerate(tensors):
        result[at].copy_from(each)
    return result


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].unsqueeze(0) if len(tensors) == 1 else torch.stack(list(tensors))


def _as_indices(found: Sequence[Tensor], rows: Tensor) -> Tensor:
    return torch.stack(list(found), -1).long().view(*rows.shape[:-1], len(found))
