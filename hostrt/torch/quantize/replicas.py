"""Keeping a codebook the same in every process of a `torch.distributed` group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from hostrt.torch.crossing import to_array
from hostrt.vq import BatchSummary


class Group(NamedTuple):
    processes: Any  # a ProcessGroup, or None for all
    device: torch.device  # of the layer, which the group's backend can reach


def name_of(process_group: Any) -> str | None:
    """As an operator takes it: "" for the default group, and None for one that this process is not in."""
    return "" if process_group is None else getattr(process_group, "group_name", None)


def group_of(name: str | None, device: torch.device) -> Group | None:
    """None unless this process has peers."""
    if name is None or not (dist.is_available() and dist.is_initialized()):
        return None
    processes = dist.distributed_c10d._resolve_process_group(name) if name else None  # type: ignore[attr-defined, arg-type]
    return Group(processes, device) if dist.get_world_size(processes) > 1 else None


def all_summaries(own: BatchSummary, group: Group) -> list[BatchSummary]:
    """The summary of every process, in the order of their ranks."""

    def exchange(array: NDArray[Any]) -> list[NDArray[Any]]:
        sent = torch.tensor(array, device=group.device)
        received = [torch.empty_like(sent) for _ in range(dist.get_world_size(group.processes))]
        dist.all_gather(received, sent, group.processes)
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


def first_of(state: Sequence[torch.Tensor], group: Group) -> list[torch.Tensor]:
    """The first process's `state`, since unlike GPUs may round the same update differently."""
    packed = torch.cat([each.reshape(-1).view(torch.uint8) for each in state]).to(group.device)
    dist.broadcast(packed, dist.get_global_rank(group.processes, 0) if group.processes else 0, group.processes)
    parts = torch.split(packed, [each.nbytes for each in state])
    return [part.clone().view(each.dtype).view(each.shape) for each, part in zip(state, parts, strict=True)]
