"""Checks of the kernels that keep a k-means fit on the device."""

import numpy as np

from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.testing.checks.check import blaming, check
from hostrt.testing.checks.vq_assign import assign_methods
from hostrt.testing.references import vq_training as reference
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.kmeans import lloyd, merging, seeding
from hostrt.vq.kmeans.shards import LocalShards, Shard
from hostrt.vq.nearest.tracker import Tracker


@check((701, 52, 45), (523, 261, 140))
def vq_moving_codes(device: Device, rows: int, code_dim: int, num_codes: int, scale: float = 1.0) -> None:
    """Rows between two codes, so that steps of every size take the lead from some of them and not from others."""
    random = np.random.default_rng([rows, code_dim, num_codes])
    start = random.standard_normal((num_codes, code_dim))
    shares, (first, second) = random.random((rows, 1)), start[random.integers(num_codes, size=(2, rows))]
    x = (scale * (shares * first + (1 - shares) * second)).astype(np.float32)
    for method in assign_methods(device, code_dim)[1:]:
        tracker, codes = Tracker(device.tensor(x), num_codes, method), (scale * start).astype(np.float32)
        for step, share in ((0, 1), (0, 1), (0.01, 1), (0.05, 1), (0, 1), (0.01, 0.3), (1e-4, 0.3), (0.2, 1), (1, 1)):
            steps = scale * step * (random.random((num_codes, 1)) < share)
            moved = (codes + steps * (start[random.permutation(num_codes)] - start)).astype(np.float32)
            shifts, codes = 1.001 * np.linalg.norm(moved.astype(np.float64) - codes, axis=1), moved
            indices = tracker.assign(device.tensor(codes), device.tensor([*shifts, shifts.max()], np.float32))
            with blaming(f"{method}, after a step of {step}"):
                assert_nearest(x, codes, "l2", indices)


class _StreamedShards(LocalShards):
    def resident(self) -> list[Shard]:
        return []


@check((7, False, False), (132, True, False), (12, True, True))
def _vq_lloyd(device: Device, code_dim: int, weighted: bool, spherical: bool) -> None:
    """In two shards, from a start in which two clusters are empty."""
    random = np.random.default_rng(code_dim)
    x = random.standard_normal((9, code_dim))[random.integers(9, size=600)] + random.standard_normal((600, code_dim))
    x = (reference.unit_rows(x) if spherical else x).astype(np.float32)
    weights = random.integers(3, size=len(x)).astype(np.float32) if weighted else None
    start = x[[0, 1, 2, 0, 3, 4, 1]]
    kinds = LocalShards([x[:259], x[259:]], weights), _StreamedShards([x[:77], x[77:]], weights)
    found, streamed = (lloyd.iterate(shards, start, lloyd.Schedule(4), spherical) for shards in kinds)
    assert_matches(streamed.centers, found.centers, name="streamed centers", rtol=0, atol=0)
    assert_matches(streamed.inertia, found.inertia, name="streamed inertia", rtol=0, atol=0)
    centers, inertia = reference.lloyd(x, np.ones(len(x)) if weights is None else weights, start, 4, spherical)
    assert_matches(found.centers, centers, name="centers", atol=1e-5)
    assert_matches(found.inertia, inertia, name="inertia", rtol=1e-5)


# Less than a tile; several; more tiles than parts.
@check((37, 5), (200, 36), (1100, 1))
def _vq_merge_costs(device: Device, count: int, code_dim: int) -> None:
    random = np.random.default_rng(count)
    means, weights = 100 + random.standard_normal((count, code_dim), np.float32), np.sort(random.random(count))[::-1]
    padded = np.pad(means, [(0, 70), (0, 0)]), np.pad(weights.astype(np.float32), (0, 70))
    merges = merging.cheapest_merges(*map(device.tensor, padded)).numpy()
    assert_matches(merges[[0, *range(count, count + 70)]], np.full((71, 2), 2**32 - 1), name="no partners")
    (bits, partners), costs = merges[1:count].T, reference.merge_costs(means, weights)[1:]
    assert_matches(bits.view(np.float32), costs.min(axis=1), name="costs", rtol=1e-5, atol=0)
    assert_matches(costs[np.arange(count - 1), partners], costs.min(axis=1), name="partners' costs", rtol=1e-5, atol=0)


@check(False, True)
def _vq_seeding(device: Device, weighted: bool) -> None:
    """Clusters of 1 to 256 rows lie far apart, so the start is their means, however the rows are split."""
    random = np.random.default_rng(0)
    owners = random.permutation(np.repeat(np.arange(9), 2 ** np.arange(9)))
    x = (100 * random.standard_normal((9, 7))[owners] + random.standard_normal((len(owners), 7))).astype(np.float32)
    weights = 1 + random.random(len(x), np.float32) if weighted else None
    kinds = LocalShards([x[:259], x[259:]], weights), _StreamedShards([x[:77], x[77:]], weights)
    found, streamed = (seeding.spread_centers(shards, (9, 7), 0, lambda: None) for shards in kinds)
    assert_matches(streamed, found, name="streamed centers", rtol=0, atol=0)
    counts, sums = reference.gather_statistics(x, owners, 9, weights)
    assert_matches(found, (sums / counts[:, None])[np.argsort(-counts)], name="centers", rtol=1e-5)
