"""Training a codebook: the update alone, a whole step, and a layer's step on CUDA tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import LARGE_CALLS, Bench, Call, Record, on_host
from hostrt.bench.vq_assign import check_assignment, scores
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array
from hostrt.testing.references import vq_training as reference

DECAY, EPSILON, COMMITMENT_WEIGHT = 0.99, 1e-5, 0.25


def measure_update(bench: Bench, x: Array, codebook: Array) -> Record:
    """`vq.ema_update` beside PyTorch's `index_add_` plus `bincount`.

    PyTorch's side only gathers the sums and counts, while hostrt's also blends them into the state.
    """
    with bench.devices[-1].as_default():
        indices = vq.assign(x, codebook)
    ours = bench.ours(vq.ema_update, x, indices, codebook, np.ones(len(codebook), np.float32), decay=DECAY)
    _check_updates(x, indices, codebook, [update() for update in ours.values()])
    peers = {"torch": _checked_peer(bench, x, indices, len(codebook))} if bench.torch else {}
    return {"times": bench.race(ours | peers)}


def _check_updates(x: Array, indices: Array, codebook: Array, states: Sequence[Sequence[Any]]) -> None:
    expected = reference.ema_update(x, indices, codebook, np.ones(len(codebook)), decay=DECAY)
    for state in states:
        for name, actual, wanted in zip(("codebook", "embed_sum", "cluster_size"), state, expected, strict=True):
            assert_matches(actual, wanted, name=f"ema_update's {name}")


def _checked_peer(bench: Bench, x: Array, indices: Array, num_codes: int) -> Call:
    counts, sums = reference.gather_statistics(x, indices, num_codes)
    rows, owners = bench.cuda(x, indices.astype(np.int64))

    def update() -> tuple[Any, Any]:
        return rows.new_zeros(sums.shape).index_add_(0, owners, rows), owners.bincount(minlength=num_codes)

    peer_sums, peer_counts = map(on_host, update())
    assert_matches(peer_counts, counts, name="bincount")
    # Plain float32 sums of a third of a million rows are this far off.
    assert_matches(peer_sums, sums, name="index_add_", rtol=1e-2, atol=1e-2)
    return update


def measure_step(bench: Bench, x: Array, codebook: Array) -> Record:
    """A codebook's training step, `assign`, `lookup` and `ema_update`, beside the same step in PyTorch."""
    inputs = x, codebook, codebook, np.ones(len(codebook), np.float32)
    steps = bench.ours(_step, *inputs)
    for step in steps.values():
        _check_step(bench, x, codebook, *map(on_host, step()))
    if bench.torch:
        steps["torch"] = partial(_torch_step, bench.torch, *bench.cuda(*inputs, np.ones(len(x), np.float32)))
    return {"times": bench.race(steps)}


def _step(x: Any, codebook: Any, embed_sum: Any, cluster_size: Any) -> tuple[Any, ...]:
    indices = vq.assign(x, codebook)
    quantized = vq.lookup(codebook, indices)
    return indices, quantized, *vq.ema_update(x, indices, embed_sum, cluster_size, decay=DECAY, epsilon=EPSILON)


def _torch_step(torch: Any, x: Any, codebook: Any, embed_sum: Any, cluster_size: Any, ones: Any) -> tuple[Any, ...]:
    indices = scores(x, codebook).argmin(1)
    embed_sum = embed_sum.lerp(torch.zeros_like(embed_sum).index_add_(0, indices, x), 1 - DECAY)
    cluster_size = cluster_size.lerp(torch.zeros_like(cluster_size).index_add_(0, indices, ones), 1 - DECAY)
    return indices, codebook[indices], embed_sum / cluster_size.clamp(min=EPSILON)[:, None], embed_sum, cluster_size


def _check_step(bench: Bench, x: Array, codebook: Array, indices: Array, quantized: Array, *state: Array) -> None:
    check_assignment(bench, x, codebook, indices)
    assert_matches(quantized, codebook[indices], name="quantized", rtol=0, atol=0)
    _check_updates(x, indices, codebook, [state])


def measure_layer(bench: Bench, x: Array, codebook: Array) -> Record:
    """A step of `VectorQuantize` on CUDA tensors, forward and backward, beside the same step in plain PyTorch.

    GPU times here run from a step's first CUDA kernel to its last.
    """
    torch, (rows, codes) = bench.torch, bench.cuda(x, codebook)
    step, times = partial(_layer_step, torch, rows.requires_grad_(), torch.randn_like(rows)), {}
    for device in bench.devices:
        with device.as_default():
            ours = partial(step, _checked_layer(bench, rows, codes))
            bench.warm_up(ours, torch.cuda.synchronize)
            times[device.backend] = bench.time(ours, LARGE_CALLS)
    plain = partial(_torch_layer, torch, codes, codes.clone(), codes.new_ones(len(codes)), codes.new_ones(len(x)))
    return {"times": times | {"torch": bench.time(partial(step, plain), LARGE_CALLS)}}


def _layer_step(torch: Any, rows: Any, gradient: Any, layer: Any) -> None:
    quantized, _, loss = layer(rows)
    torch.autograd.grad([quantized, loss], rows, [gradient, None])


def _checked_layer(bench: Bench, rows: Any, codes: Any) -> Any:
    from hostrt.torch import VectorQuantize

    layer: Any = VectorQuantize.from_codes(codes, decay=DECAY, commitment_weight=COMMITMENT_WEIGHT)
    layer.embed_sum.copy_(codes), layer.cluster_size.fill_(1), layer.ages.fill_(0), layer.steps.fill_(1)
    x, codebook, quantized, indices, loss = map(on_host, (rows, codes, *layer(rows)))
    state = map(on_host, (layer.codes, layer.embed_sum, layer.cluster_size))
    _check_step(bench, x, codebook, indices, quantized, *state)
    assert_matches(loss, COMMITMENT_WEIGHT * ((x - quantized) ** 2).mean(dtype="f8"), name="loss", rtol=1e-4)
    return layer


def _torch_layer(torch: Any, codes: Any, embed_sum: Any, cluster_size: Any, ones: Any, rows: Any) -> tuple[Any, ...]:
    with torch.no_grad():
        indices = scores(rows, codes).argmin(1)
        nearest = codes[indices]
        embed_sum.lerp_(torch.zeros_like(embed_sum).index_add_(0, indices, rows), 1 - DECAY)
        cluster_size.lerp_(torch.zeros_like(cluster_size).index_add_(0, indices, ones), 1 - DECAY)
        torch.div(embed_sum, cluster_size.clamp(min=EPSILON)[:, None], out=codes)
    loss = COMMITMENT_WEIGHT * torch.nn.functional.mse_loss(rows, nearest)
    return rows + (nearest - rows).detach(), indices, loss
