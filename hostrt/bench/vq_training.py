"""Training a codebook: the update alone, a whole step, and a layer's step on CUDA tensors."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import LARGE_CALLS, WARM_UP_BESIDE_CUDA_S, Call, Record, race, time_torch
from hostrt.bench.vq_assign import check_assignment
from hostrt.bench.vq_data import CUDA_STEPS, KINDS, STEPS, SUITE, make_data, shrunk
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array
from hostrt.runtime import Device
from hostrt.runtime.debug.bandwidth import warm_up

DECAY, EPSILON, COMMITMENT_WEIGHT = 0.99, 1e-5, 0.25


def measure_update(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """`vq.ema_update` beside PyTorch's `index_add_` plus `bincount`.

    PyTorch's side only gathers the sums and counts, while hostrt's also blends them into the state.
    """
    for shape in shrunk(SUITE, shrink):
        for kind in KINDS:
            x, codebook = make_data(shape, kind)
            with devices[-1].as_default():
                indices = vq.assign(x, codebook)
            counts, sums = _exact_statistics(x, indices, shape.num_codes)
            inputs = x, indices, codebook, np.ones(shape.num_codes, np.float32)
            ours = {device: partial(vq.ema_update, *map(device.tensor, inputs), decay=DECAY) for device in devices}
            for update in ours.values():
                _check_update(update(), codebook, counts, sums)
            peers = {"torch": _checked_peer(torch, x, indices, counts, sums)} if torch else {}
            yield {**shape._asdict(), "data": kind, "times": race(ours, torch, peers)}


def _exact_statistics(x: Array, indices: Array, num_codes: int) -> tuple[Array, Array]:
    counts = np.bincount(indices, minlength=num_codes)
    members = np.split(np.argsort(indices), np.cumsum(counts)[:-1])
    return counts, np.stack([x[rows].sum(axis=0, dtype=np.float64) for rows in members])


def _check_update(results: Sequence[Any], codebook: Array, counts: Array, sums: Array) -> None:
    decay = float(np.float32(DECAY))
    sizes, blended = decay + (1 - decay) * counts, decay * codebook.astype(np.float64) + (1 - decay) * sums
    state = {"codebook": blended / sizes[:, None], "embed_sum": blended, "cluster_size": sizes}
    for (name, expected), actual in zip(state.items(), results, strict=True):
        assert_matches(actual, expected, name=f"ema_update's {name}")


def _checked_peer(torch: Any, x: Array, indices: Array, counts: Array, sums: Array) -> Call:
    rows, owners = torch.from_numpy(x).cuda(), torch.from_numpy(indices).cuda().long()

    def update() -> tuple[Any, Any]:
        return rows.new_zeros(sums.shape).index_add_(0, owners, rows), torch.bincount(owners, minlength=len(counts))

    peer_sums, peer_counts = (each.cpu().numpy() for each in update())
    assert_matches(peer_counts, counts, name="bincount")
    # Plain float32 sums of a third of a million rows are this far off.
    assert_matches(peer_sums, sums, name="index_add_", rtol=1e-2, atol=1e-2)
    return update


def measure_step(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A codebook's training step, `assign`, `lookup` and `ema_update`, beside the same step in PyTorch."""
    for shape in shrunk(STEPS, shrink):
        x, codebook = make_data(shape, "normal")
        inputs = x, codebook, codebook, np.ones(shape.num_codes, np.float32)
        ours = {device: partial(_step, *map(device.tensor, inputs)) for device in devices}
        for step in ours.values():
            indices, quantized, *state = (each.numpy() for each in step())
            _check_step(torch, x, codebook, indices, quantized, state)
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


def _check_step(torch: Any, x: Array, codebook: Array, indices: Array, quantized: Array, state: Sequence[Any]) -> None:
    check_assignment(torch, x, codebook, indices)
    assert_matches(quantized, codebook[indices], name="quantized", rtol=0, atol=0)
    _check_update(state, codebook, *_exact_statistics(x, indices, len(codebook)))


def measure_layer(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A step of `VectorQuantize` on CUDA tensors, forward and backward, beside the same step in plain PyTorch.

    GPU times here run from a step's first CUDA kernel to its last. There are no records without PyTorch on a GPU.
    """
    for shape in shrunk(CUDA_STEPS, shrink) if torch else ():
        x, codebook = make_data(shape, "normal")
        rows, codes = torch.from_numpy(x).cuda().requires_grad_(), torch.from_numpy(codebook).cuda()
        step, times = partial(_layer_step, torch, rows, torch.randn_like(rows)), {}
        for device in devices:
            with device.as_default():
                layer = _checked_layer(torch, rows, codes)
                warm_up(partial(step, layer), torch.cuda.synchronize, WARM_UP_BESIDE_CUDA_S)
                times[device.backend] = time_torch(torch, partial(step, layer), LARGE_CALLS)
        plain = partial(_torch_layer, torch, codes, codes.clone(), codes.new_ones(len(codes)), codes.new_ones(len(x)))
        times["torch"] = time_torch(torch, partial(step, plain), LARGE_CALLS)
        yield {**shape._asdict(), "data": "normal", "times": times}


def _layer_step(torch: Any, rows: Any, gradient: Any, layer: Any) -> None:
    quantized, _, loss = layer(rows)
    torch.autograd.grad([quantized, loss], rows, [gradient, None])


def _checked_layer(torch: Any, rows: Any, codes: Any) -> Any:
    from hostrt.torch import VectorQuantize

    layer: Any = VectorQuantize.from_codes(codes, decay=DECAY, commitment_weight=COMMITMENT_WEIGHT)
    layer.embed_sum.copy_(codes), layer.cluster_size.fill_(1), layer.ages.fill_(0), layer.steps.fill_(1)
    x, codebook, quantized, indices, loss = (each.detach().cpu().numpy() for each in (rows, codes, *layer(rows)))
    state = [each.cpu().numpy() for each in (layer.codes, layer.embed_sum, layer.cluster_size)]
    _check_step(torch, x, codebook, indices, quantized, state)
    assert_matches(loss, COMMITMENT_WEIGHT * ((x - quantized) ** 2).mean(dtype="f8"), name="loss", rtol=1e-4)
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
