"""The parts of a search by stages that are plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def metric_of(stage: int, metric: str) -> str:
    """Later stages approximate what is left of a unit vector, so their codes need any length."""
    return "l2" if stage else metric


def codes_of(stage: int, codebooks: Tensor) -> Tensor:
    """`codebooks` is (stages, K, D), or (1, K, D) if the stages share one."""
    return codebooks[stage % codebooks.shape[0]]


def look_up(codes: Tensor, indices: Tensor) -> Tensor:
    """Zeros for -1."""
    return F.embedding(indices + 1, F.pad(codes, (0, 0, 1, 0)))


def less_codes(rows: Tensor, codes: Tensor, indices: Tensor) -> Tensor:
    return rows - look_up(codes, indices)


def unit(rows: Tensor) -> Tensor:
    """Scaled first, so that no square overflows or vanishes. Zeros stay zeros."""
    largest = rows.detach().abs().amax(-1, keepdim=True)
    scaled = rows / torch.where(largest > 0, largest, 1)
    return scaled / torch.where(largest > 0, scaled.square().sum(-1, keepdim=True), 1).sqrt()
