"""A quantizing layer's buffers as `vq.Codebook`s, and their step on a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hostrt import vq
from hostrt.ops.arguments import Array
from hostrt.torch import replicas
from hostrt.torch.crossing import to_array
from hostrt.torch.plain import STATE
from hostrt.torch.stages import by_stage, metric_of

# A code's running sum implies the code but for rounding. If it is further off than this part, someone set the code.
ROUNDING, SUBNORMAL = 1e-4, 1e-25
# One that was moved by more than this part of its length is a new code.
REPLACED = 0.25


def blank_codebook(num_codes: int, code_dim: int, options: Mapping[str, Any], stage: int) -> vq.Codebook:
    own = {"seed": options["seed"] + stage, "metric": metric_of(stage, options["metric"]), "normalize": False}
    return vq.Codebook(num_codes, code_dim, **({**options, **own} if stage else options))


def codebook_of(state: Sequence[Tensor], options: Mapping[str, Any], stage: int, rows: int = 0) -> vq.Codebook:
    """From buffers that have an axis for the codebooks. Codes that were set weigh as their share of `rows` would."""
    arrays = {name: np.array(to_array(each[stage])) for name, each in zip(STATE, state, strict=True)}
    num_codes, code_dim = arrays["codes"].shape
    codebook = blank_codebook(num_codes, code_dim, options, stage)
    with np.errstate(all="ignore"):  # `load_state_dict` refuses what is not finite
        _follow_codes(arrays, codebook.normalize or codebook.metric == "cosine", max(rows / num_codes, 1))
    codebook.load_state_dict(arrays)
    return codebook


def nearest(rows: Tensor, codes: Tensor, metric: str) -> Tensor:
    found = vq.assign(to_array(rows).reshape(-1, rows.shape[-1]), to_array(codes), metric=metric)
    return torch.from_numpy(found).long().view(rows.shape[:-1])


def step(
    rows: Tensor, depths: Tensor | None, state: Sequence[Tensor], stages: int, options: Mapping[str, Any], group: Any
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The rows' indices, the codebooks that those are of, and the new state. `group` is a `replicas.Group` or None.

    The codes are those from before the step, unless it has to start them.
    """
    count, is_shared = rows[..., 0].numel(), len(state[0]) == 1 and stages > 1
    books = [codebook_of(state, options, at, count * (stages if is_shared else 1)) for at in range(len(state[0]))]
    used = [torch.tensor(each.codes) for each in books]

    def update(stage: int, rows: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        indices, used[stage] = _update(books[stage], rows, kept, group)
        return indices, used[stage]

    if is_shared:
        indices, used[0] = _update_shared(books[0], rows, depths, stages, options, group)
    else:
        indices = by_stage(rows, depths, stages, options["metric"], update)
    arrays = [each.state_dict() for each in books]
    new = [torch.from_numpy(np.stack([each[name] for each in arrays])) for name in STATE]
    return indices, torch.stack(used), replicas.first_of(new, group) if group else new


def _update(book: vq.Codebook, rows: Tensor, kept: Tensor | None, group: Any) -> tuple[Tensor, Tensor]:
    before, batch = book.codes if book.steps else None, (to_array(rows), None if kept is None else to_array(kept))
    if group:
        indices, summary = book.gather(*batch)
        book.apply(*replicas.all_summaries(summary, group))
    else:
        indices = book.update(*batch)
    if before is None:
        return nearest(rows, codes := torch.tensor(book.codes), book.metric), codes
    return torch.from_numpy(np.asarray(indices, np.int64)), torch.tensor(before)


def _update_shared(
    book: vq.Codebook, rows: Tensor, depths: Tensor | None, stages: int, options: Mapping[str, Any], group: Any
) -> tuple[Tensor, Tensor]:
    """One step on the rows of all stages. To start, those are what codebooks of their own would leave over."""
    seen, is_started, codes = list[tuple[Tensor, Any]](), book.steps > 0, torch.tensor(book.codes)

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


def _follow_codes(state: dict[str, Array], has_fixed_length: bool, weight: float) -> None:
    """Fit the averages to codes that were loaded or assigned, which the next step would otherwise undo."""
    codes, sums, sizes, ages = (state[name] for name in STATE[:4])
    if not state["steps"]:
        if codes.any():
            sums[:], sizes[:], ages[:], state["steps"][...] = codes * weight, weight, 0, 1
        return
    scales = _lengths(sums) / np.maximum(_lengths(codes), SUBNORMAL) if has_fixed_length else sizes
    gaps = np.abs(sums - (implied := codes * scales[:, None].astype(np.float32)))
    is_set = ~(gaps <= ROUNDING * np.abs(implied) + SUBNORMAL).all(axis=1)
    is_new = np.flatnonzero(is_set)[_lengths(gaps[is_set]) > REPLACED * _lengths(implied[is_set])]
    sizes[is_new], ages[is_new] = np.maximum(sizes[is_new], weight), 0
    sums[is_set] = codes[is_set] * sizes[is_set, None]


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1))
    return lengths
