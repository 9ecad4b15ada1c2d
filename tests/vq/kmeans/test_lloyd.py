"""Lloyd's iterations, whose results do not depend on where the rows are."""

import dataclasses
import math
from fractions import Fraction

import dask
import dask.array as da
import numpy as np
import pytest

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.runtime.queue import Observer
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.kmeans import seeding
from hostrt.vq.kmeans.shards import Shard
from hostrt.vq.kmeans.sums import exact_total
from hostrt.vq.nearest import methods
from tests.vq.samples import blobs, noise


def fit(x, start, **options):
    return vq.KMeans(len(start), init=start, **{"tol": 0, "max_iter": 30} | options).fit(x)


def bits(model):
    return model.cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes(), model.n_iter_, model.inertia_


@pytest.mark.parametrize("spread", [0.3, 4])
def test_passing_over_rows_changes_no_bit(dev, replanned, monkeypatch, spread):
    x = blobs(6000, 40, 24, spread=spread)[0]
    start = x[[*range(30), 0, 1]]  # two are empty at first
    skipping = fit(x, start)
    assert "vq_select_rows" in {kernel.name for kernel in dev.reached}
    monkeypatch.setattr(methods, "SOFTWARE_DIRECT_WORK", 2**40)
    monkeypatch.setattr(methods, "DIRECT_WORK", 2**40)
    dev.info = dev.info
    plain = fit(x, start)
    assert skipping.cluster_centers_.tobytes() == plain.cluster_centers_.tobytes()
    assert (skipping.n_iter_, skipping.inertia_) == (plain.n_iter_, plain.inertia_)
    assert_matches(skipping.labels_, plain.labels_)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize(("max_iter", "tol"), [(3, 0), (7, 0), (99, 0), (99, 0.05)])
def test_streaming_takes_the_same_steps(dev, monkeypatch, metric, max_iter, tol):
    x = blobs(6000, 40, 24, spread=1)[0]
    options = {"start": x[[*range(30), 0, 1]], "max_iter": max_iter, "tol": tol, "metric": metric}
    resident = fit(x, **options)
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    assert bits(fit(x, **options)) == bits(resident)
    assert resident.n_iter_ < 99


def test_the_host_reads_once_for_several_iterations(dev):
    class Counter(Observer):
        reads = 0

        def accessing(self, action):
            self.reads += 1

    x, reads = dev.tensor(noise(6000, 24)), []
    for max_iter in (5, 25):
        dev.queue.watch(counter := Counter())
        assert fit(x, noise(32, 24), max_iter=max_iter).n_iter_ == max_iter
        counter.active = False
        reads.append(counter.reads)
    assert reads[1] - reads[0] == 2


@pytest.mark.parametrize("weighted", [False, True])
def test_a_center_is_the_exact_mean_rounded(dev, weighted):
    """Float32 sums of these would be far off, since most of their terms cancel."""
    random = np.random.default_rng(0)
    half = noise(700, 40) * 10.0 ** random.integers(-8, 8, (700, 40)) * 10.0 ** np.linspace(-20, 6, 40)
    x = np.concatenate([half, -half[3:]]).astype(np.float32)
    weights = np.resize(np.float32([1, 0.25, 0.5]), 700) if weighted else np.ones(700, np.float32)
    weights = np.concatenate([weights, weights[3:]])
    exact = [math.fsum(column) / math.fsum(weights) for column in (x.T.astype(np.float64) * weights)]
    model = vq.KMeans(1, init=x[:1], max_iter=2).fit(x, sample_weight=weights)
    assert_matches(model.cluster_centers_[0], np.float32(exact), rtol=0, atol=0)


def test_a_huge_row_leaves_no_trace_in_the_cluster_that_it_passed_through(dev):
    x = np.concatenate([noise(500, 3), np.full((1, 3), 1e15, np.float32)])
    model = fit(x, np.float32([[0, 0, 0], [-1e17, 0, 0]]))
    assert_matches(model.cluster_centers_, [x[:500].mean(axis=0, dtype=np.float64), x[500]], rtol=1e-7, atol=0)


ROWS = blobs(900, 9, 8, spread=2)[0]
WEIGHTS = np.random.default_rng(0).random(900) * (np.arange(900) % 7 > 0)
# Groups that are too tight for float32 to give their means.
TIGHT = 1e3 * noise(6, 8).astype(np.float64)[np.arange(900) % 6] + 1e-1 * noise(900, 8, seed=1).astype(np.float64)
FITS = {
    "empty clusters": (ROWS, None, {"init": ROWS[[*range(9), 0, 1, 1]], "tol": 0}),
    "weights and a tolerance": (ROWS, WEIGHTS, {"init": ROWS[:12], "tol": 0.01}),
    "cosine": (ROWS, WEIGHTS, {"init": ROWS[[*range(11), 0]], "metric": "cosine"}),
    "the default start": (ROWS, None, {}),
    "the default start, by weight and direction": (ROWS, WEIGHTS, {"metric": "cosine"}),
    "a random start": (ROWS, WEIGHTS, {"init": "random"}),
    "float64": (TIGHT, WEIGHTS, {"init": TIGHT[:6], "n_clusters": 6}),
}


@pytest.mark.parametrize("case", FITS)
def test_how_the_rows_are_split_changes_no_bit(dev, replanned, monkeypatch, tmp_path, case):
    x, weights, options = FITS[case]
    model = vq.KMeans(**{"n_clusters": 12, "max_iter": 6, "random_state": 0} | options)
    expected, info = bits(model.fit(x, sample_weight=weights)), dev.info
    np.save(tmp_path / "x.npy", x)
    with dask.config.set(scheduler="synchronous"):
        for form in ([x[:1], x[1:601], x[601:]], da.from_array(x, (500, 3)), da.from_array(x, (90, -1))):
            assert bits(model.fit(form, sample_weight=weights)) == expected
    # The rows stream; they stay in several buffers; the sums are split as well.
    monkeypatch.setattr(dev, "info", dataclasses.replace(info, memory_bytes=100_000))
    assert bits(model.fit(vq.open(tmp_path / "x.npy"), sample_weight=weights)) == expected
    dev.info = info
    for nbytes in (10_000, 3600):
        monkeypatch.setattr(batches, "MAX_BATCH_BYTES", nbytes)
        assert bits(model.fit(x, sample_weight=weights)) == expected


@pytest.mark.parametrize("first_row", [0, 2**32 - 5000])
def test_rows_are_drawn_by_weight_and_cost_wherever_they_lie(dev, first_row):
    def priorities(skipped):
        shard = Shard(dev.tensor(costs[skipped:, None]), dev.tensor(weights[skipped:]), first_row + skipped)
        return seeding.draw_priorities(shard, dev.tensor(costs[skipped:]), 2**62 + 1).numpy()

    weights, costs = np.tile(np.float32([[1, 0.25, 0.25, 0, 1], [1, 1, 4, 1, 0]]), 40_000)
    assert priorities(7000).tobytes() == priorities(0)[7000:].tobytes()
    shares = np.bincount(np.argsort(-priorities(0))[:2000] % 5, minlength=5) / 2000
    assert_matches(shares, np.array([4, 1, 8, 0, 0]) / 13, atol=0.03)
    assert not priorities(0).reshape(-1, 5)[:, 3:].any()


@pytest.mark.parametrize("times", [2, pytest.param(800, marks=pytest.mark.exhaustive)])
def test_the_inertia_is_the_exact_sum_rounded(dev, times):
    """Each square is a float32, and the larger case has enough of them to carry into a second word."""
    x = np.concatenate([np.full(3 * 2**10, 4095), 3 * 2.0 ** np.arange(-60, 12)]).astype(np.float32)
    x = np.tile(np.concatenate([x, -x]), times)[:, None]
    model = vq.KMeans(1, init=[[0]], max_iter=1, tol=0).fit(x)
    assert model.inertia_ == math.fsum(np.square(x[:, 0], dtype=np.float64).tolist())


def test_totals_on_the_host_are_exact():
    values = np.array([1e300, 5e-324, -1 / 3, 0, -1e300, 0.1, 0.1])
    assert exact_total(values) == sum(map(Fraction, values.tolist()))


@pytest.mark.parametrize("far", [1e31, 1e37])
def test_every_row_is_scanned_after_a_refill_however_far_the_centers_were(dev, far):
    x, start = noise(6000, 24), np.float32(far) * (1 + noise(32, 24) / 10)
    start[0] = 0
    model = fit(x, start, max_iter=2)
    assert_nearest(x, model.cluster_centers_, "l2", model.labels_)
