"""Whole `vq.KMeans` fits, from rows on the device to labels on the host.

hostrt's GPU time is the sum over its kernels, while a peer's runs from its first kernel to its last, so compare the
wall times.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Record, optional_module, race
from hostrt.bench.vq_data import FITS, KINDS, make_data, shrunk
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array
from hostrt.runtime import Device
from hostrt.vq.kmeans.seeding import TRIALS

# Gives the labels on the host, and the centers.
Peer = Callable[[], tuple[Any, Any]]

ITERATIONS, SEEDED_ITERATIONS = 20, 25
# Rows x codes x values of the labels that are checked by brute force.
CHECKED_WORK = 2**24


def measure_from_start(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """Lloyd's iterations from the first rows, beside a PyTorch loop and FlashLib, whose time includes its casts."""
    flashlib = torch and optional_module("flashlib")
    for shape in shrunk(FITS, shrink):
        for kind in KINDS:
            (x, _), peers = make_data(shape, kind), dict[str, Peer]()
            if torch:
                rows = torch.from_numpy(x).cuda()
                peers["torch"] = partial(_torch_lloyd, torch, rows, rows[: shape.num_codes], ITERATIONS)
            if flashlib:
                peers["flashlib"] = partial(_flashlib_lloyd, flashlib, rows, rows[: shape.num_codes])
            model = partial(vq.KMeans, shape.num_codes, init=x[: shape.num_codes], max_iter=ITERATIONS, tol=0)
            yield {**shape._asdict(), "data": kind, **_race(devices, torch, model, x, peers)}


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """One fit that begins with greedy k-means++, beside the same in PyTorch."""
    shape = shrunk(FITS, shrink)[0]
    (x, _), peers = make_data(shape, "normal"), dict[str, Peer]()
    if torch:
        rows = torch.from_numpy(x).cuda()
        peers["torch"] = lambda: _torch_lloyd(torch, rows, _torch_seeds(torch, rows, shape[2]), SEEDED_ITERATIONS)
    model = partial(vq.KMeans, shape.num_codes, max_iter=SEEDED_ITERATIONS, tol=0, random_state=0)
    yield {**shape._asdict(), "data": "normal", **_race(devices, torch, model, x, peers)}


def _race(devices: Sequence[Device], torch: Any, make: Callable[[], Any], x: Array, peers: dict[str, Peer]) -> Record:
    """Besides the times: the inertia of each contender's centers, and our iterations, which end if nothing moves."""
    ours, inertia, iterations = {}, {}, {}
    for device in devices:
        rows, model = device.tensor(x), make()
        ours[device] = partial(model.fit, rows)
        _check(ours[device](), x)
        inertia[device.backend], iterations[device.backend] = model.inertia_, model.n_iter_
    for name, peer in peers.items():
        centers = peer()[1].float().cpu().numpy().reshape(model.cluster_centers_.shape)
        inertia[name] = float(vq.assign(rows, centers, return_distances=True)[1].numpy().sum(dtype=np.float64))
    return {"times": race(ours, torch, peers, queued=1), "inertia": inertia, "iterations": iterations}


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


def _torch_scores(torch: Any, x: Any, centers: Any) -> Any:
    """Squared distances, less each row's own squared length."""
    return torch.addmm(centers.square().sum(1), x, centers.T, alpha=-2)


def _torch_seeds(torch: Any, x: Any, num_codes: int) -> Any:
    torch.manual_seed(0)
    lengths = x.square().sum(1)
    closest = torch.full_like(lengths, math.inf)
    trials, seeds = torch.randint(len(x), (1,), device=x.device), []
    for _ in range(num_codes):
        costs = torch.minimum(closest[:, None], (_torch_scores(torch, x, x[trials]) + lengths[:, None]).clamp_(min=0))
        winner = costs.sum(0).argmin(0, keepdim=True)
        seeds.append(trials[winner])
        closest = costs[:, winner].squeeze(1)
        running = closest.cumsum(0)
        trials = torch.searchsorted(running, running[-1] * torch.rand(TRIALS, device=x.device)).clamp_(max=len(x) - 1)
    return x[torch.cat(seeds)]


def _torch_lloyd(torch: Any, x: Any, centers: Any, iterations: int) -> tuple[Any, Any]:
    for _ in range(iterations):
        labels = _torch_scores(torch, x, centers).argmin(1)
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, x) / counts, centers)
    return _torch_scores(torch, x, centers).argmin(1).cpu(), centers
