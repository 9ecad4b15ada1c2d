"""Whole `vq.KMeans` fits, from rows on the device to labels on the host.

hostrt's GPU time is the sum over its kernels, while a peer's runs from its first kernel to its last, so compare the
wall times.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.bench.vq_assign import scores
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array
from hostrt.vq.kmeans.seeding import TRIALS

# Gives the labels on the host, and the centers.
Peer = Callable[[], tuple[Any, Any]]

ITERATIONS, SEEDED_ITERATIONS = 20, 25
# Rows x codes x values of the labels that are checked by brute force.
CHECKED_WORK = 2**24


def measure_from_start(bench: Bench, x: Array, codebook: Array) -> Record:
    """Lloyd's iterations from the first rows, beside a PyTorch loop and FlashLib, whose time includes its casts."""
    count, peers = len(codebook), dict[str, Peer]()
    if bench.torch:
        (rows,) = bench.cuda(x)
        peers["torch"] = partial(_torch_lloyd, bench.torch, rows, rows[:count], ITERATIONS)
    if flashlib := bench.library("flashlib"):
        peers["flashlib"] = partial(_flashlib_lloyd, flashlib, rows, rows[:count])
    return _race(bench, x, peers, n_clusters=count, init=x[:count], max_iter=ITERATIONS)


def measure_seeded(bench: Bench, x: Array, codebook: Array) -> Record:
    """A fit that begins with greedy k-means++, beside the same in PyTorch."""
    count, peers = len(codebook), dict[str, Peer]()
    if torch := bench.torch:
        (rows,) = bench.cuda(x)
        peers["torch"] = lambda: _torch_lloyd(torch, rows, _torch_seeds(torch, rows, count), SEEDED_ITERATIONS)
    return _race(bench, x, peers, n_clusters=count, max_iter=SEEDED_ITERATIONS, random_state=0)


def _race(bench: Bench, x: Array, peers: dict[str, Peer], **options: Any) -> Record:
    """Besides the times: the inertia of each contender's centers, and our iterations, which end if nothing moves."""
    ours, inertia, iterations = dict[str, Any](), {}, {}
    for device in bench.devices:
        rows, model = device.tensor(x), vq.KMeans(tol=0, **options)
        ours[device.backend] = partial(model.fit, rows)
        _check(model.fit(rows), x)
        inertia[device.backend], iterations[device.backend] = model.inertia_, model.n_iter_
    for name, peer in peers.items():
        centers = on_host(peer()[1].float()).reshape(model.cluster_centers_.shape)
        inertia[name] = float(vq.assign(rows, centers, return_distances=True)[1].numpy().sum(dtype=np.float64))
    return {"times": bench.race(ours | peers, queued=1), "inertia": inertia, "iterations": iterations}


def _check(model: Any, x: Array) -> None:
    centers = model.cluster_centers_
    inertia = np.square(x - centers[model.labels_]).sum(dtype=np.float64)
    assert_matches(model.inertia_, inertia, name="inertia", rtol=1e-5)
    sample = slice(None, None, max(len(x) * centers.size // CHECKED_WORK, 1))
    distances = np.square(x[sample, None].astype(np.float64) - centers).sum(axis=2)
    chosen = np.take_along_axis(distances, model.labels_[sample, None], axis=1)[:, 0]
    assert_matches(chosen, distances.min(axis=1), name="labels' distances", rtol=1e-9)


def _flashlib_lloyd(flashlib: Any, x: Any, start: Any) -> tuple[Any, Any]:
    options = {"max_iters": ITERATIONS, "tol": 0.0, "init_centroids": start.half(), "backend": "triton"}
    labels, centers, *_ = flashlib.flash_kmeans(x.half(), len(start), **options)
    return labels.cpu(), centers


def _torch_seeds(torch: Any, x: Any, num_codes: int) -> Any:
    torch.manual_seed(0)
    lengths = x.square().sum(1)
    closest = torch.full_like(lengths, math.inf)
    trials, seeds = torch.randint(len(x), (1,), device=x.device), []
    for _ in range(num_codes):
        costs = torch.minimum(closest[:, None], (scores(x, x[trials]) + lengths[:, None]).clamp_(min=0))
        winner = costs.sum(0).argmin(0, keepdim=True)
        seeds.append(trials[winner])
        closest = costs[:, winner].squeeze(1)
        running = closest.cumsum(0)
        trials = torch.searchsorted(running, running[-1] * torch.rand(TRIALS, device=x.device)).clamp_(max=len(x) - 1)
    return x[torch.cat(seeds)]


def _torch_lloyd(torch: Any, x: Any, centers: Any, iterations: int) -> tuple[Any, Any]:
    for _ in range(iterations):
        labels = scores(x, centers).argmin(1)
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, x) / counts, centers)
    return scores(x, centers).argmin(1).cpu(), centers
