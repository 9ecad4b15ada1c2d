"""The search and the training step of the quantizing layers, as `torch.ops.hostrt`. Each covers all stages."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hostrt.torch.crossing import moved
from hostrt.torch.errors import CallIndexError, UnsupportedError
from hostrt.torch.library import Rules, backward_position, define, each_in_turn
from hostrt.torch.quantize import history, learning, replicas
from hostrt.torch.quantize.queued import queued_steps_of
from hostrt.torch.quantize.state import STATE


def _blank_indices(rows: Tensor, stages: int) -> Tensor:
    return rows.new_empty((*rows.shape[:-1], stages), dtype=torch.int64)


def _search_as_more_rows(operator: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """`vmap`, unless it is over the codebooks."""
    if axes[2] is not None:
        return each_in_turn(operator, info, axes, *arguments)
    rows, depths = (
        each if each is None else each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(arguments[:2], axes[:2], strict=True)
    )
    return operator(rows, depths, *arguments[2:]), 0


def _step(rows: Tensor, depths: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
    """Gives the indices, the codebooks that they are of, and the new state. `options` are a Codebook's, in JSON."""
    *state, stages, options, group_name = arguments
    steps = state[STATE.index("steps")]
    is_backward = backward_position()[0] >= 0
    if is_backward and (codebooks := history.recall(steps, rows)) is not None:
        new = [each.clone() for each in state]
        queued_steps_of(steps).note_repeat()
        indices = learning.search(rows, depths, codebooks, stages, learning.rule_of(options, 0).metric)
    else:
        group = replicas.group_of(group_name, steps.device)
        indices, codebooks, new = learning.step(rows, depths, state, stages, options, group, queued_steps_of(steps))
        if not is_backward:
            history.remember(steps, rows, codebooks)
    new = [moved(each, old.device).contiguous() for each, old in zip(new, state, strict=True)]
    return indices, moved(codebooks, state[0].device), *new


def _fake_step(rows: Tensor, _: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
    *state, stages, _, _ = arguments
    codebooks = state[0].new_empty(state[0].shape if state[0].dim() == 3 else (1, *state[0].shape))
    return _blank_indices(rows, stages), codebooks, *(each.new_empty(each.shape) for each in state)


def _refuse_vmap(*_: Any) -> None:
    raise UnsupportedError("a quantizer in training mode updates its codes, which vmap cannot do; call eval() first")


def _checked_indices(indices: Tensor, num_codes: int, layer: str) -> Tensor:
    wide = indices.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    for index in map(int, wide.aminmax() if wide.numel() else ()):
        if not -1 <= index < num_codes:
            raise CallIndexError(f"{layer}: indices must be from -1 to {num_codes - 1}, got {index}")
    return wide


define(
    "vq_search(Tensor rows, Tensor? depths, Tensor codebooks, int stages, str metric) -> Tensor",
    learning.search,
    lambda rows, depths, codebooks, stages, metric: _blank_indices(rows, stages),
    Rules(batched=_search_as_more_rows),
)
define(
    f"vq_step(Tensor rows, Tensor? depths, {', '.join(f'Tensor {name}' for name in STATE)}, int stages, str options, "
    f"str? group) -> ({', '.join(['Tensor'] * (2 + len(STATE)))})",
    _step,
    _fake_step,
    Rules(batched=_refuse_vmap, is_detached=True),
)
define(
    "vq_checked_indices(Tensor indices, int num_codes, str layer) -> Tensor",
    _checked_indices,
    lambda indices, *_: indices.new_empty(indices.shape, dtype=torch.int64),
    Rules(batched=lambda operator, _, axes, *arguments: (operator(*arguments), axes[0])),
)
