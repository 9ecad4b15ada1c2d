"""A whole `vq.KMeans` fit beside a plain PyTorch CUDA loop.

Both start from rows on the device, seed by greedy k-means++ with eight trials, run the same number
of Lloyd iterations, and end with labels and inertia on the host. hostrt's GPU time is the sum over
its kernels, while PyTorch's runs from its first kernel to its last, so compare the wall times.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt import vq
from hostrt.bench.timing import Record, race
from hostrt.bench.vq_data import MIN_CODES, MIN_ROWS, Shape, make_data
from hostrt.runtime import Device
from hostrt.testing.compare import assert_matches
from hostrt.vq.training.seeding import TRIALS

SHAPE = Shape(1_048_576, 64, 256)
ITERATIONS = 25
# Rows whose labels are checked by brute force.
CHECKED_ROWS = 512


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """One record. "inertia" has each contender's."""
    num_codes = max(SHAPE.num_codes // math.isqrt(shrink), MIN_CODES)
    shape = Shape(max(SHAPE.rows // shrink, MIN_ROWS), SHAPE.code_dim, num_codes)
    # Normal data is far from settling in this many iterations, so neither side stops early.
    x, _ = make_data(shape, "normal")
    ours, peers, inertia = {}, {}, {}
    for device in devices:
        model = vq.KMeans(num_codes, max_iter=ITERATIONS, tol=0, random_state=0)
        ours[device] = partial(model.fit, device.tensor(x))
        _check(ours[device](), x)
        inertia[device.backend] = model.inertia_
    if torch:
        peers["torch"] = partial(_torch_fit, torch, torch.from_numpy(x).cuda(), num_codes, model.n_iter_)
        inertia["torch"] = peers["torch"]()[1]
    yield {**shape._asdict(), "data": "normal", "times": race(ours, torch, peers, queued=1), "inertia": inertia}


def _check(model: vq.KMeans, x: NDArray[np.float32]) -> None:
    centers = model.cluster_centers_
    assert_matches(
        model.inertia_, np.square(x - centers[model.labels_]).sum(dtype=np.float64), name="inertia", rtol=1e-5
    )
    rows, labels = x[:CHECKED_ROWS].astype(np.float64), model.labels_[:CHECKED_ROWS]
    distances = np.square(rows[:, None] - centers).sum(axis=2)
    assert_matches(distances[np.arange(len(rows)), labels], distances.min(axis=1), name="labels' distances", rtol=1e-5)


def _torch_fit(torch: Any, x: Any, num_codes: int, iterations: int) -> tuple[Any, float]:
    torch.manual_seed(0)
    lengths = x.square().sum(1)

    def scores(centers: Any) -> Any:
        """Squared distances, less each row's own squared length."""
        return torch.addmm(centers.square().sum(1), x, centers.T, alpha=-2)

    closest = torch.full_like(lengths, math.inf)
    trials, seeds = torch.randint(len(x), (1,), device=x.device), []
    for _ in range(num_codes):
        costs = torch.minimum(closest[:, None], (scores(x[trials]) + lengths[:, None]).clamp_(min=0))
        winner = costs.sum(0).argmin(0, keepdim=True)
        seeds.append(trials[winner])
        closest = costs[:, winner].squeeze(1)
        running = closest.cumsum(0)
        trials = torch.searchsorted(running, running[-1] * torch.rand(TRIALS, device=x.device)).clamp_(max=len(x) - 1)
    centers = x[torch.cat(seeds)]
    for _ in range(iterations):
        labels = scores(centers).argmin(1)
        counts = torch.bincount(labels, minlength=num_codes)[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, x) / counts, centers)
    nearest, labels = scores(centers).min(1)
    return labels.cpu(), float((nearest + lengths).sum())
