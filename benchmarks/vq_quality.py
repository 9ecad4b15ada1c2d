"""Codebook quality: the mean squared error of 256 codes on 4x4 patches of three photos, with default settings.

The photos are scikit-image's astronaut, chelsea and coffee. Exits with status 1 if a median misses its
target or a code goes unused.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import data

import hostrt
from hostrt import vq
from hostrt.demo import to_patches
from hostrt.tables import table

CODES, BATCHES, SEEDS = 256, 300, (0, 1, 2)
Array = NDArray[Any]


def photo_patches() -> Array:
    return np.concatenate([to_patches(photo()) for photo in (data.astronaut, data.chelsea, data.coffee)])


def k_means(x: Array, seed: int) -> vq.KMeans:
    return vq.KMeans(CODES, random_state=seed).fit(x)


def streamed(x: Array, seed: int, batch_size: int) -> vq.Codebook:
    codebook, random = vq.Codebook(CODES, x.shape[1], seed=seed), np.random.default_rng(seed)
    for _ in range(BATCHES):
        codebook.update(x[random.integers(len(x), size=batch_size)])
    return codebook


def quality(model: vq.KMeans | vq.Codebook, x: Array) -> tuple[float, int]:
    """The mean squared error per element, and the codes in use."""
    indices = model.encode(x)
    return float(np.mean(np.square(model.decode(indices) - x, dtype=np.float64))), len(np.unique(indices))


METHODS: dict[str, tuple[Callable[[Array, int], Any], float]] = {
    "KMeans": (k_means, 0.00212),
    "Codebook, batches of 1,024": (partial(streamed, batch_size=1024), 0.00229),
    "Codebook, batches of 128": (partial(streamed, batch_size=128), 0.0028),
}


def main() -> int:
    x, rows, missed = photo_patches(), [], False
    print(f"{hostrt.default_device()}, {len(x):,} rows of {x.shape[1]}", flush=True)
    for name, (train, target) in METHODS.items():
        models = [train(x, seed) for seed in SEEDS]
        errors, used = zip(*(quality(model, x) for model in models), strict=True)
        revivals = " ".join(str(getattr(model, "revivals", "-")) for model in models)
        median = statistics.median(errors)
        rows.append((name, f"{median:.6f}", target, " ".join(f"{each:.6f}" for each in errors), min(used), revivals))
        missed |= median > target or min(used) < CODES
    print(table(("method", "median error", "target", "each seed", "fewest codes used", "revivals"), rows))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
