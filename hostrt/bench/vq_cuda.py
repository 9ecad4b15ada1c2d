"""A training step of `VectorQuantize` on CUDA tensors, forward and backward, beside the same step in plain PyTorch.

GPU times here run from a step's first CUDA kernel to its last.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from hostrt.bench.timing import LARGE_CALLS, WARM_UP_BESIDE_CUDA_S, Record, time_torch
from hostrt.bench.vq_assign import check_assignment
from hostrt.bench.vq_data import CUDA_STEPS, make_data, shrunk
from hostrt.bench.vq_step import EPSILON
from hostrt.bench.vq_update import DECAY, check_update, exact_statistics
from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.runtime.debug.bandwidth import warm_up

COMMITMENT_WEIGHT = 0.25


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A record for each shape, or none without PyTorch on a GPU."""
    for shape in shrunk(CUDA_STEPS, shrink) if torch else ():
        x, codebook = make_data(shape, "normal")
        rows, codes = torch.from_numpy(x).cuda().requires_grad_(), torch.from_numpy(codebook).cuda()
        step, times = partial(_step, torch, rows, torch.randn_like(rows)), {}
        for device in devices:
            with device.as_default():
                layer = _checked_layer(torch, rows, codes)
                warm_up(partial(step, layer), torch.cuda.synchronize, WARM_UP_BESIDE_CUDA_S)
                times[device.backend] = time_torch(torch, partial(step, layer), LARGE_CALLS)
        plain = partial(_torch_layer, torch, codes, codes.clone(), codes.new_ones(len(codes)), codes.new_ones(len(x)))
        times["torch"] = time_torch(torch, partial(step, plain), LARGE_CALLS)
        yield {**shape._asdict(), "data": "normal", "times": {name: each._asdict() for name, each in times.items()}}


def _step(torch: Any, rows: Any, gradient: Any, layer: Any) -> None:
    quantized, _, loss = layer(rows)
    torch.autograd.grad([quantized, loss], rows, [gradient, None])


def _checked_layer(torch: Any, rows: Any, codes: Any) -> Any:
    from hostrt.torch import VectorQuantize

    layer: Any = VectorQuantize.from_codes(codes, decay=DECAY, commitment_weight=COMMITMENT_WEIGHT)
    layer.embed_sum.copy_(codes), layer.cluster_size.fill_(1), layer.ages.fill_(0), layer.steps.fill_(1)
    x, codebook, quantized, indices, loss = (each.detach().cpu().numpy() for each in (rows, codes, *layer(rows)))
    check_assignment(torch, x, codebook, indices)
    assert_matches(quantized, codebook[indices], name="quantized", rtol=0, atol=0)
    assert_matches(loss, COMMITMENT_WEIGHT * ((x - quantized) ** 2).mean(dtype="f8"), name="loss", rtol=1e-4)
    state = tuple(each.cpu().numpy() for each in (layer.codes, layer.embed_sum, layer.cluster_size))
    check_update(state, codebook, *exact_statistics(x, indices, len(codebook)))
    return layer


def _torch_layer(torch: Any, codes: Any, embed_sum: Any, cluster_size: Any, ones: Any, rows: Any) -> tuple[Any, ...]:
    with torch.no_grad():
        indices = torch.addmm(codes.square().sum(1), rows, codes.T, alpha=-2).argmin(1)
        nearest = codes[indices]
        embed_sum.lerp_(torch.zeros_like(embed_sum).index_add_(0, indices, rows), 1 - DECAY)
        cluster_size.lerp_(torch.zeros_like(cluster_size).index_add_(0, indices, ones), 1 - DECAY)
        torch.div(embed_sum, cluster_size.clamp(min=EPSILON)[:, None], out=codes)
    loss = COMMITMENT_WEIGHT * torch.nn.functional.mse_loss(rows, nearest)
    return rows + (nearest - rows).detach(), indices, loss
