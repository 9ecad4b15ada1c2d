"""One of two processes that train a VectorQuantize together: RANK FOLDER."""

import copy
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from hostrt.torch import VectorQuantize

OPTIONS = {"decay": 0.3, "grace_steps": 1, "dead_threshold": 0.2}
STEPS = 10


def batch_of(rank, step):
    """Batches of unequal sizes that drift apart, so that codes die. Once, a process has no usable row."""
    rows = torch.randn(20 + 13 * rank, 4, generator=torch.Generator().manual_seed(2 * step + rank))
    return rows + (step > 1) * (40 * rank - 10), torch.full((len(rows),), (rank, step) != (0, 4))


def main(rank, folder):
    dist.init_process_group(
        "gloo", f"file://{folder}/store", rank=int(rank), world_size=2, timeout=timedelta(seconds=120)
    )
    try:
        train(rank, folder)
    finally:
        dist.destroy_process_group()


def train(rank, folder):
    layer, history = VectorQuantize(8, 4, **OPTIONS), []
    for step in range(STEPS):
        layer(*batch_of(int(rank), step))
        history.append(copy.deepcopy(layer.state_dict()))
    if rank == "0":  # neither of these may wait for the other process
        layer.eval()(torch.ones(3, 4))
        VectorQuantize(8, 4, synchronize=False)(torch.ones(3, 4))
    torch.save(history, f"{folder}/{rank}.pt")


if __name__ == "__main__":
    main(*sys.argv[1:])
