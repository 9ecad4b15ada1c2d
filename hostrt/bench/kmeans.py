"""Whole `vq.KMeans` fits, from rows on the device to labels on the host.

hostrt's GPU time is the sum over its kernels, while a peer's runs from its first kernel to its last, so compare the
wall times.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.bench.vq_assign import scores
from hostrt.bench.vq_data import SEEDED, embeddings, shrunk
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array

# Gives the labels on the host, and the centers.
Peer = Callable[[], tuple[Any, Any]]

ITERATIONS = 20
# Rows x codes x values of the labels that are checked by brute force.
CHECKED_WORK = 2**24


def measure_from_start(bench: Bench, x: Array, codebook: Array) -> Record:
    """Lloyd's iterations from the first rows, beside a PyTorch loop and FlashLib, whose time includes its casts."""
    count, peers = len(codebook), dict[str, Peer]()
    if bench.torch:
        (rows,) = bench.cuda(x)
        peers["torch"] = partial(_torch_lloyd, bench.torch, rows, rows[:count])
    if flashlib := bench.library("flashlib"):
        peers["flashlib"] = partial(_flashlib_lloyd, flashlib, rows, count, rows[:count])
    return _race(bench, x, peers, n_clusters=count, init=x[:count], tol=0)


def measure_seeded(bench: Bench) -> Iterator[Record]:
    """A fit of embeddings with the default start and tolerance, beside FlashLib with its own start."""
    for shape in shrunk(SEEDED, bench.shrink):
        x, peers = embeddings(bench.devices[0], shape.rows, shape.code_dim).numpy(), dict[str, Peer]()
        if flashlib := bench.library("flashlib"):
            peers["flashlib"] = partial(_flashlib_lloyd, flashlib, bench.cuda(x)[0], shape.num_codes)
        yield shape._asdict() | _race(bench, x, peers, n_clusters=shape.num_codes, random_state=0)


def _race(bench: Bench, x: Array, peers: dict[str, Peer], **options: Any) -> Record:
    """Besides the times: the inertia of each contender's centers, and our iterations, which end if nothing moves."""
    ours, inertia, iterations = dict[str, Any](), {}, {}
    for device in bench.devices:
        rows, model = device.tensor(x), vq.KMeans(max_iter=ITERATIONS, **options)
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


def _flashlib_lloyd(flashlib: Any, x: Any, count: int, start: Any = None) -> tuple[Any, Any]:
    given = {} if start is None else {"init_centroids": start.half()}
    labels, centers, *_ = flashlib.flash_kmeans(
        x.half(), count, max_iters=ITERATIONS, tol=0.0, backend="triton", **given
    )
    return labels.cpu(), centers


def _torch_lloyd(torch: Any, x: Any, centers: Any) -> tuple[Any, Any]:
    for _ in range(ITERATIONS):
        labels = scores(x, centers).argmin(1)
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, x) / counts, centers)
    return scores(x, centers).argmin(1).cpu(), centers
