"""A quantizing layer's buffers as `vq.Codebook`s, and their step on a batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hostrt import vq
from hostrt.runtime.device import device_beside
from hostrt.torch.crossing import to_array, to_tensor
from hostrt.torch.quantize import replicas, resident
from hostrt.torch.quantize.queued import QueuedSteps
from hostrt.torch.quantize.stages import by_stage, metric_of
from hostrt.torch.quantize.state import STATE
from hostrt.vq.codebook.step import Rule

# A code's running sum implies the code but for rounding. If it is further off than this part, someone set the code.
ROUNDING, SUBNORMAL = 1e-4, 1e-25
# One that was moved by more than this part of its length is a new code.
REPLACED = 0.25


def blank_codebook(num_codes: int, code_dim: int, options: Mapping[str, Any], stage: int) -> vq.Codebook:
    return vq.Codebook(num_codes, code_dim, **_rule_of(options, stage)._asdict())


def codebook_of(state: Sequence[Tensor], options: Mapping[str, Any], stage: int) -> vq.Codebook:
    """From what `followed` gives."""
    codebook = blank_codebook(state[0].shape[1], state[0].shape[2], options, stage)
    codebook.load_state_dict({name: to_array(each[stage]) for name, each in zip(STATE, state, strict=True)})
    return codebook


def followed(buffers: Sequence[Tensor], options: Mapping[str, Any], weight: float = 1.0) -> list[Tensor]:
    """The state on the host, with an axis for the codebooks, and with its averages fitted to codes that were set.

    `vq_codebook_load` does the same on the device.
    """
    state = [each.detach().cpu() if buffers[-1].dim() else each.detach().cpu()[None] for each in buffers]
    codes, sums, sizes, ages, steps, revivals = state
    scales = sizes
    if options["normalize"] or options["metric"] == "cosine":
        scales = torch.cat([(_lengths(sums[:1]) / _lengths(codes[:1]).clamp(min=SUBNORMAL)).float(), sizes[1:]])
    implied = codes * scales.unsqueeze(-1)
    gaps, is_blank = sums - implied, (steps == 0).unsqueeze(-1)
    is_first = is_blank & codes.flatten(1).any(1, keepdim=True)
    is_kept = (gaps.abs().sub_(implied.abs(), alpha=ROUNDING) <= SUBNORMAL).all(-1) | is_blank
    is_new = (~is_kept & (_lengths(gaps) > REPLACED * _lengths(implied))) | is_first
    sizes = torch.where(is_new, sizes.masked_fill(is_first, 0).clamp_(min=weight), sizes)
    sums = torch.where((is_kept ^ is_first).unsqueeze(-1), sums, codes * sizes.unsqueeze(-1))
    return [codes, sums, sizes, ages.masked_fill(is_new, 0), steps + is_first.squeeze(-1), revivals]


def nearest(rows: Tensor, codes: Tensor, metric: str) -> Tensor:
    found = vq.assign(to_array(rows).reshape(-1, rows.shape[-1]), to_array(codes), metric=metric)
    return torch.from_numpy(found).long().view(rows.shape[:-1])


def step(
    rows: Tensor,
    depths: Tensor | None,
    buffers: Sequence[Tensor],
    stages: int,
    options: Mapping[str, Any],
    group: replicas.Group | None,
    queued: QueuedSteps,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The rows' indices, the codebooks that those are of, and the new state.

    The codes are those from before the step, unless it has to start them.
    """
    codebooks = buffers[0] if buffers[0].dim() == 3 else buffers[0].unsqueeze(0)
    copies, numbers = stages if len(codebooks) == 1 else 1, range(len(codebooks))
    weight = max(copies * math.prod(rows.shape[:-1]) / codebooks.shape[1], 1.0)
    is_resident = group is None and resident.fits(rows, codebooks, copies)
    if not (queued.is_sound(buffers[2:]) and is_resident):
        state = followed(buffers, options, weight)
        books = [codebook_of(state, options, at) for at in numbers]
        if not (is_resident and all(each.steps for each in books)):
            with device_beside(rows.device).as_default():
                indices, used, new = _step_by_host(rows, depths, books, stages, options, group)
            return indices, used, [each.view(old.shape) for each, old in zip(new, buffers, strict=True)]
    rules = tuple(_rule_of(options, at) for at in numbers)
    indices, new, overflowed = resident.step(queued.routine, rows, depths, buffers, stages, rules, weight)
    queued.note_step(buffers[2:], overflowed)
    return indices, codebooks.clone(memory_format=torch.contiguous_format), new


def _rule_of(options: Mapping[str, Any], stage: int) -> Rule:
    own = {"seed": options["seed"] + stage, "metric": metric_of(stage, options["metric"]), "normalize": False}
    return Rule(**({**options, **own} if stage else options))


def _step_by_host(
    rows: Tensor, depths: Tensor | None, books: list[vq.Codebook], stages: int, options: Mapping[str, Any], group: Any
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """A step that starts a codebook, that has replicas, or whose rows must be streamed."""
    rows, depths, is_shared = rows.cpu(), None if depths is None else depths.cpu(), len(books) == 1 and stages > 1
    used = [to_tensor(each.codes) for each in books]

    def update(stage: int, rows: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        indices, used[stage] = _update(books[stage], rows, kept, group)
        return indices, used[stage]

    if is_shared:
        indices, used[0] = _update_shared(books[0], rows, depths, stages, options, group)
    else:
        indices = by_stage(rows, depths, stages, options["metric"], update)
    arrays = [each.state_dict() for each in books]
    new = [to_tensor(np.stack([each[name] for each in arrays])) for name in STATE]
    return indices, torch.stack(used), replicas.first_of(new, group) if group else new


def _update(book: vq.Codebook, rows: Tensor, kept: Tensor | None, group: Any) -> tuple[Tensor, Tensor]:
    before, batch = book.codes if book.steps else None, (to_array(rows), None if kept is None else to_array(kept))
    if group:
        indices, summary = book.gather(*batch)
        book.apply(*replicas.all_summaries(summary, group))
    else:
        indices = book.update(*batch)
    if before is None:
        return nearest(rows, codes := to_tensor(book.codes), book.metric), codes
    return to_tensor(np.asarray(indices, np.int64)), to_tensor(before)


def _update_shared(
    book: vq.Codebook, rows: Tensor, depths: Tensor | None, stages: int, options: Mapping[str, Any], group: Any
) -> tuple[Tensor, Tensor]:
    """One step on the rows of all stages. To start, those are what codebooks of their own would leave over."""
    seen, is_started, codes = list[tuple[Tensor, Any]](), book.steps > 0, to_tensor(book.codes)

    def note(stage: int, rows: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        seen.append((rows, kept))
        if is_started:
            return nearest(rows, codes, "l2"), codes
        return _update(blank_codebook(book.num_codes, book.code_dim, options, stage), rows, kept, None)

    indices = by_stage(rows, depths, stages, "l2", note)
    batches, masks = zip(*seen, strict=True)
    _, codes = _update(book, torch.stack(batches), None if depths is None else torch.stack(masks), group)
    if not is_started:
        indices = by_stage(rows, depths, stages, "l2", lambda _, rows, __: (nearest(rows, codes, "l2"), codes))
    return indices, codes


def _lengths(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float64)
    return lengths
