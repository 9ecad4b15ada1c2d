"""A whole k-means fit, for KMeans and for the quantizers that are made of several."""

import numbers
from typing import Any

import numpy as np
from tqdm import tqdm

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, integer, real
from hostrt.vq.kmeans import lloyd, seeding
from hostrt.vq.kmeans.iterations import Clustering
from hostrt.vq.kmeans.shards import Shards

INITS = ("k-means++", "random")
METRICS = ("l2", "cosine")


def draw_seeds(operator: str, random_state: Any, count: int) -> list[int]:
    """Seeds from None, an integer, or a NumPy generator of either kind, which they advance."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    elif not (random_state is None or isinstance(random_state, np.random.Generator)):
        random_state = integer(operator, "random_state", random_state, 0)
    return [int(seed) for seed in np.random.default_rng(random_state).integers(2**63, size=count)]


def storable(parameters: dict[str, Any]) -> dict[str, Any]:
    """A fit's parameters as JSON values. A generator cannot be stored, so it becomes None."""
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in parameters.items()}
    if not isinstance(plain["random_state"], numbers.Integral):
        plain["random_state"] = None
    return plain


def checked_metric(operator: str, metric: Any) -> str:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ArgumentError(f"{operator}: metric must be 'l2' or 'cosine', got {metric!r}")
    return metric


def check_enough_rows(operator: str, name: str, clusters: int, rows: int) -> None:
    if rows < clusters:
        raise ArgumentError(f"{operator}: {name} must be at most the number of rows, n_samples={rows}, got {clusters}")


def fit_centers(
    operator: str,
    shards: Shards,
    shape: tuple[int, int],
    seeds: list[int],
    *,
    init: str | Array = INITS[0],
    max_iter: Any,
    tol: Any,
    title: str | None = None,
    spherical: bool = False,
    with_labels: bool = False,
) -> Clustering:
    """The best of one run from each seed. A `title` asks for progress bars."""
    max_iter, tol = integer(operator, "max_iter", max_iter, 1), real(operator, "tol", tol, 0)
    schedule = lloyd.schedule_for(operator, shards, max_iter, tol)
    if isinstance(init, str):
        schedule.confirm()

    def run(seed: int) -> Clustering:
        if not isinstance(init, str):
            centers = init
        elif init == "random":
            centers = seeding.random_centers(shards, shape[0], seed)
        else:
            with tqdm(desc=f"{title}: seeding", total=shape[0], unit="code", disable=not title, leave=False) as bar:
                centers = seeding.greedy_centers(shards, shape, seed, bar.update)
        if not title:
            return lloyd.iterate(shards, centers, schedule, spherical, with_labels)
        with tqdm(desc=title, total=max_iter) as bar:
            clustering = lloyd.iterate(shards, centers, schedule._replace(advance=bar.update), spherical, with_labels)
            bar.total = clustering.iterations
        return clustering

    return min(map(run, seeds), key=lambda clustering: clustering.inertia)
