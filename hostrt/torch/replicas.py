"""Keeping a codebook the same in every process of a `torch.distributed` group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from hostrt.torch.crossing import to_array
from hostrt.vq import BatchSummary


def has_peers(group: Any) -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1


def all_summaries(own: BatchSummary, group: Any, device: torch.device) -> list[BatchSummary]:
    """The summary of every process, in the order of their ranks."""

    def exchange(array: NDArray[Any]) -> list[NDArray[Any]]:
        sent = torch.tensor(array, device=device)
        received = [torch.empty_like(sent) for _ in range(dist.get_world_size(group))]
        dist.all_gather(received, sent, group)
        return [to_array(each) for each in received]

    statistics = exchange(np.column_stack([own.counts, own.sums]))
    lengths = [int(each[0]) for each in exchange(np.array([len(own.priorities)]))]
    # Each process must send the same shape. In float64, neither rows nor priorities are rounded.
    padded = np.zeros((max(lengths), 1 + own.sums.shape[1]))
    padded[: len(own.priorities)] = np.column_stack([own.priorities, own.candidates])
    offers = exchange(padded) if len(padded) else [padded] * len(lengths)
    return [
        BatchSummary(both[:, 0], both[:, 1:], offer[:length, 1:].astype(np.float32), offer[:length, 0])
        for both, offer, length in zip(statistics, offers, lengths, strict=True)
    ]


def adopt_first(state: Sequence[torch.Tensor], group: Any) -> None:
    """Overwrite `state` with the first process's, since unlike GPUs may round the same update differently."""
    packed = torch.cat([each.reshape(-1).view(torch.uint8) for each in state])
    dist.broadcast(packed, 0 if group is None else dist.get_global_rank(group, 0), group)
    for tensor, part in zip(state, torch.split(packed, [each.nbytes for each in state]), strict=True):
        tensor.copy_(part.clone().view(tensor.dtype).view(tensor.shape))
