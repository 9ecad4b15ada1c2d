"""A quantizing layer's search and training step, for all stages.

Each is one operator, and so one round trip for CUDA tensors. Where that cannot be, the same stages run on arrays: for
rows that must stream, for the step that starts the codes, and for replicas, which exchange summaries within a step.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from hostrt import vq
from hostrt.operators import operator
from hostrt.operators.batches import batch_bytes
from hostrt.runtime import Tensor
from hostrt.runtime.cuda import shares
from hostrt.runtime.device import device_beside
from hostrt.torch.crossing import moved, to_array, to_operand, to_tensor
from hostrt.torch.quantize import replicas
from hostrt.torch.quantize.queued import QueuedSteps
from hostrt.torch.quantize.stages import metric_of, unit
from hostrt.vq.codebook.state import CodebookState
from hostrt.vq.codebook.step import Rule, encode, follow, update
from hostrt.vq.quantizers.stages import by_stage

# Given a stage, its rows and its mask if there is one, gives their indices and the codes that those are of.
Visit = Callable[..., tuple[Any, Any]]


class _Batch(NamedTuple):
    """All are of one kind: PyTorch's tensors, Tensors or arrays."""

    rows: Any  # a matrix
    target: Any  # what the stages approximate together, or None for the rows
    masks: Any  # (stages, rows), or None


def search(
    rows: torch.Tensor, depths: torch.Tensor | None, codebooks: torch.Tensor, stages: int, metric: str
) -> torch.Tensor:
    """The indices (..., stages) of rows (..., D). A row has -1 from the stage that its depth names."""
    function, taken = (_search_at_once, to_operand) if _fits(rows, codebooks) else (_search, to_array)
    batch = _batch(rows, depths, stages, metric, taken)
    with device_beside(rows.device).as_default():
        return _as_indices(function(batch, taken(codebooks[:stages].to(rows.device)), stages, metric), rows)


def step(
    rows: torch.Tensor,
    depths: torch.Tensor | None,
    buffers: Sequence[torch.Tensor],
    stages: int,
    options: str,
    group: replicas.Group | None,
    queued: QueuedSteps,
) -> tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]:
    """The rows' indices, the codebooks that those are of, and the new state. `options` are a Codebook's, in JSON.

    The codes are those from before the step, unless it has to start them.
    """
    codebooks, metric = buffers[0] if buffers[0].dim() == 3 else buffers[0].unsqueeze(0), rule_of(options, 0).metric
    count, copies = codebooks.shape[0], stages if codebooks.shape[0] == 1 else 1
    weight = max(copies * math.prod(rows.shape[:-1]) / codebooks.shape[1], 1.0)
    is_at_once = group is None and _fits(rows, codebooks, copies)
    if not (queued.is_sound(buffers[2:]) and is_at_once):
        with device_beside(rows.device).as_default():
            books = [codebook_of(buffers, options, number, weight) for number in range(count)]
            if not (is_at_once and all(each.steps for each in books)):
                batch = _batch(rows, depths, stages, metric, to_array)
                found, used = _step_with_codebooks(batch, books, stages, options, group)
                new = [*map(to_tensor, _stacked([[*each.state_dict().values()] for each in books]))]
                new = replicas.first_of(new, group) if group else new
                new = [each.view(old.shape) for each, old in zip(new, buffers, strict=True)]
                return _as_indices(found, rows), to_tensor(np.stack(used)), new
    state = tuple([to_operand(moved(each, rows.device)) for each in buffers])
    results = _step_at_once(_batch(rows, depths, stages, metric, to_operand), state, stages, options, weight)
    found, *new, dropped = results if rows.is_cuda else map(to_tensor, results)
    queued.note_step(buffers[2:], dropped)
    if stages < count:  # codes that were set count as a step, also in the stages that were left out
        CodebookState(*new).steps.clamp_(min=1)
    return _as_indices(found, rows), codebooks.clone(memory_format=torch.contiguous_format), new


def codebook_of(buffers: Sequence[torch.Tensor], options: str, number: int, weight: float = 1.0) -> vq.Codebook:
    """A checked copy of one of a layer's codebooks, with its averages fitted to any codes that were set."""
    state = CodebookState(*(to_array(each[number] if buffers[-1].dim() else each) for each in buffers))
    rule = rule_of(options, number)
    if state.steps or state.codes.any():
        state = follow(state, rule, weight)._replace(steps=state.steps + (state.steps == 0))
    codebook = vq.Codebook(*state.codes.shape, **rule._asdict())
    codebook.load_state_dict(state._asdict())
    return codebook


@lru_cache(maxsize=256)
def rule_of(options: str, stage: int) -> Rule:
    first = Rule(**json.loads(options))
    later = first._replace(seed=first.seed + stage, metric=metric_of(stage, first.metric), normalize=False)
    return later if stage else first


def _search(batch: Any, codebooks: Any, stages: int, metric: str) -> Any:
    return _indices(batch, stages, _nearest(codebooks, metric))


_search_at_once = operator(_search)


@operator
def _step_at_once(batch: Any, buffers: tuple[Tensor, ...], stages: int, options: str, weight: float) -> Any:
    """The indices, the new buffers, and whether each codebook overflowed instead. All must have codes."""
    count, zero = buffers[-1].size, batch.rows.device.zeros((), np.int32)
    states = [tuple(each[at] for each in buffers) for at in range(count)] if buffers[-1].ndim else [buffers]
    books = [(follow(state, rule_of(options, at), weight), zero) for at, state in enumerate(states)]
    used = [state.codes for state, _ in books]

    def learn(stage: int, *given: Tensor) -> tuple[Tensor, Tensor]:
        indices, state, dropped = update(*books[stage], rule_of(options, stage), *given)
        books[stage] = state, dropped
        return indices, used[stage]

    found = _learned(batch, stages, learn, _nearest(used, "l2") if count < stages else None)
    *new, dropped = _stacked([(*state, dropped) for state, dropped in books])
    return found, *(each.view(old.shape) for each, old in zip(new, buffers, strict=True)), dropped


def _step_with_codebooks(
    batch: _Batch, books: Sequence[vq.Codebook], stages: int, options: str, group: replicas.Group | None
) -> tuple[Any, list[Any]]:
    """The indices, and the codes that they are of."""
    used = [each.codes for each in books]

    def learn(stage: int, *given: Any) -> tuple[Any, Any]:
        indices, used[stage] = _update(books[stage], group, *given)
        return indices, used[stage]

    def start_alone(stage: int, *given: Any) -> tuple[Any, Any]:
        return _update(vq.Codebook(*used[0].shape, **rule_of(options, stage)._asdict()), None, *given)

    if len(books) >= stages or books[0].steps:
        return _learned(batch, stages, learn, _nearest(used, "l2") if len(books) < stages else None), used
    _learned(batch, stages, learn, start_alone)  # shared codes start from what codebooks of their own would leave over
    return _search(batch, used, stages, "l2"), used


def _update(book: vq.Codebook, group: replicas.Group | None, *given: Any) -> tuple[Any, Any]:
    before = book.codes if book.steps else None
    if group:
        indices, summary = book.gather(*given)
        book.apply(*replicas.all_summaries(summary, group))
    else:
        indices = book.update(*given)
    return (encode(book.codes, book.metric, *given), book.codes) if before is None else (indices, before)


def _learned(batch: _Batch, stages: int, learn: Visit, search_shared: Visit | None) -> Any:
    """The indices. If the stages share a codebook, each only searches it, and it takes one step on all their rows."""
    if search_shared is None:
        return _indices(batch, stages, learn)
    seen = []

    def note(stage: int, *given: Any) -> tuple[Any, Any]:
        seen.append(given)
        return search_shared(stage, *given)

    found = _indices(batch, stages, note)
    learn(0, *_stacked(seen))
    return found


def _nearest(codebooks: Any, metric: str) -> Visit:
    def visit(stage: int, *given: Any) -> tuple[Any, Any]:
        codes = codebooks[stage % len(codebooks)]
        return encode(codes, metric_of(stage, metric), *given), codes

    return visit


def _indices(batch: _Batch, stages: int, visit: Visit) -> Any:
    """As (stages, rows)."""

    def with_mask(stage: int, rows: Any) -> tuple[Any, Any]:
        return visit(stage, rows) if batch.masks is None else visit(stage, rows, batch.masks[stage])

    return _stacked([[each] for each in by_stage(batch.rows, stages, with_mask, batch.target)[0]])[0]


def _stacked(records: Sequence[Sequence[Any]]) -> list[Any]:
    """Each field of the records, with a first axis for them."""
    if not isinstance(records[0][0], Tensor):
        return [np.stack(field) for field in zip(*records, strict=True)]
    if len(records) == 1:
        return [each.view((1, *each.shape)) for each in records[0]]
    results = [each.device.empty((len(records), *each.shape), each.dtype) for each in records[0]]
    for at, record in enumerate(records):  # in this order, the copies of a record need not wait for each other
        for result, each in zip(results, record, strict=True):
            result[at].copy_from(each)
    return results


def _fits(rows: torch.Tensor, codebooks: torch.Tensor, copies: int = 1) -> bool:
    """Whether there are rows, and no need to stream them."""
    device = device_beside(rows.device)
    most = device.info.max_buffer_bytes // 2 if shares(device, rows.device) else batch_bytes(device.info)
    return rows.numel() > 0 and max(copies * rows.nbytes, codebooks.nbytes) <= most


def _batch(
    rows: torch.Tensor, depths: torch.Tensor | None, stages: int, metric: str, taken: Callable[[torch.Tensor], Any]
) -> _Batch:
    matrix = rows.reshape(-1, rows.shape[-1])
    return _Batch(
        taken(matrix),
        taken(unit(matrix)) if stages > 1 and metric == "cosine" else None,
        None if depths is None else taken(depths.reshape(-1) > torch.arange(stages, device=rows.device).unsqueeze(1)),
    )


def _as_indices(found: Any, rows: torch.Tensor) -> torch.Tensor:
    found = found if isinstance(found, torch.Tensor) else torch.from_numpy(found)
    indices: torch.Tensor = found.T.to(rows.device, torch.int64, memory_format=torch.contiguous_format)
    return indices.view(*rows.shape[:-1], found.shape[0])
