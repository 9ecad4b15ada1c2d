"""Searching stage after stage, each in what the ones before it left over."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Given a stage, its rows and which of them count, gives their int64 indices and the codes that those are of.
Search = Callable[[int, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def by_stage(rows: Tensor, depths: Tensor | None, stages: int, metric: str, search: Search) -> Tensor:
    """The indices (..., stages) of rows (..., D). A row has -1 from the stage that its depth names."""
    found = []
    for stage in range(stages):
        kept = None if depths is None else depths > stage
        indices, codes = search(stage, rows, kept)
        found.append(indices if kept is None else torch.where(kept, indices, -1))
        if stage + 1 < stages:
            rows = (unit(rows) if metric_of(stage, metric) == "cosine" else rows) - look_up(codes, found[-1])
    return torch.stack(found, -1)


def metric_of(stage: int, metric: str) -> str:
    """Later stages approximate what is left of a unit vector, so their codes need any length."""
    return "l2" if stage else metric


def codes_of(stage: int, codebooks: Tensor) -> Tensor:
    """`codebooks` is (stages, K, D), or (1, K, D) if the stages share one."""
    return codebooks[stage % codebooks.shape[0]]


def look_up(codes: Tensor, indices: Tensor) -> Tensor:
    """Zeros for -1."""
    return F.embedding(indices + 1, F.pad(codes, (0, 0, 1, 0)))


def unit(rows: Tensor) -> Tensor:
    """Scaled first, so that no square overflows or vanishes. Zeros stay zeros."""
    largest = rows.detach().abs().amax(-1, keepdim=True)
    scaled = rows / torch.where(largest > 0, largest, 1)
    return scaled / torch.where(largest > 0, scaled.square().sum(-1, keepdim=True), 1).sqrt()
