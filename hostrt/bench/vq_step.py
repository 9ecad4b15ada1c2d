"""A codebook's training step, `assign`, `lookup` and `ema_update`, beside the same step in PyTorch."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Record, race
from hostrt.bench.vq_assign import check_assignment
from hostrt.bench.vq_data import STEPS, make_data, shrunk
from hostrt.bench.vq_update import DECAY, check_update, exact_statistics
from hostrt.compare import assert_matches
from hostrt.runtime import Device

EPSILON = 1e-5


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A record for each shape."""
    for shape in shrunk(STEPS, shrink):
        x, codebook = make_data(shape, "normal")
        inputs = x, codebook, codebook, np.ones(shape.num_codes, np.float32)
        ours = {device: partial(_step, *map(device.tensor, inputs)) for device in devices}
        for step in ours.values():
            indices, quantized, *state = (each.numpy() for each in step())
            check_assignment(torch, x, codebook, indices)
            assert_matches(quantized, codebook[indices], name="lookup", rtol=0, atol=0)
            check_update(tuple(state), codebook, *exact_statistics(x, indices, shape.num_codes))
        peers = {}
        if torch:
            tensors = [torch.from_numpy(each).cuda() for each in (*inputs, np.ones(shape.rows, np.float32))]
            peers["torch"] = partial(_torch_step, torch, *tensors)
        yield {**shape._asdict(), "data": "normal", "times": race(ours, torch, peers)}


def _step(x: Any, codebook: Any, embed_sum: Any, cluster_size: Any) -> tuple[Any, ...]:
    indices = vq.assign(x, codebook)
    quantized = vq.lookup(codebook, indices)
    return indices, quantized, *vq.ema_update(x, indices, embed_sum, cluster_size, decay=DECAY, epsilon=EPSILON)


def _torch_step(torch: Any, x: Any, codebook: Any, embed_sum: Any, cluster_size: Any, ones: Any) -> tuple[Any, ...]:
    indices = torch.addmm(codebook.square().sum(1), x, codebook.T, alpha=-2).argmin(1)
    embed_sum = embed_sum.lerp(torch.zeros_like(embed_sum).index_add_(0, indices, x), 1 - DECAY)
    cluster_size = cluster_size.lerp(torch.zeros_like(cluster_size).index_add_(0, indices, ones), 1 - DECAY)
    return indices, codebook[indices], embed_sum / cluster_size.clamp(min=EPSILON)[:, None], embed_sum, cluster_size
