"""Lloyd's iterations on data that stays on the device."""

import math

import numpy as np
import pytest

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.ops import batches
from hostrt.runtime.queue import Observer
from hostrt.testing.references.vq_assign import assert_nearest
from hostrt.vq.nearest import methods
from tests.vq.samples import blobs, noise, on_one_backend


def fit(x, start, **options):
    return vq.KMeans(len(start), init=start, **{"tol": 0, "max_iter": 30} | options).fit(x)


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


@on_one_backend
@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize(("max_iter", "tol"), [(3, 0), (7, 0), (99, 0), (99, 0.05)])
def test_streaming_takes_the_same_steps(dev, monkeypatch, metric, max_iter, tol):
    x = blobs(6000, 40, 24, spread=1)[0]
    options = {"start": x[[*range(30), 0, 1]], "max_iter": max_iter, "tol": tol, "metric": metric}
    resident = fit(x, **options)
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    streamed = fit(x, **options)
    assert resident.n_iter_ == streamed.n_iter_ < 99
    assert_matches(resident.labels_, streamed.labels_)
    assert_matches(resident.cluster_centers_, streamed.cluster_centers_, atol=1e-5)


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


@on_one_backend
def test_how_the_rows_are_cut_changes_no_bit(dev):
    x = blobs(3000, 40, 24, spread=2)[0]
    whole, cut = fit(x, x[:30]), fit([x[:1], x[1:2001], x[2001:]], x[:30])
    assert whole.cluster_centers_.tobytes() == cut.cluster_centers_.tobytes()


@on_one_backend
def test_centers_whose_sums_do_not_fit_are_merged_on_the_host(dev, monkeypatch):
    x = blobs(300, 40, 24)[0]
    expected = fit(x, x[:30])
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", x.nbytes)
    dev.reached.clear()
    assert_matches(fit(x, x[:30]).cluster_centers_, expected.cluster_centers_, atol=1e-5)
    assert "vq_transfer_rows" not in {kernel.name for kernel in dev.reached}


@on_one_backend
@pytest.mark.parametrize("far", [1e31, 1e37])
def test_every_row_is_scanned_after_a_refill_however_far_the_centers_were(dev, far):
    x, start = noise(6000, 24), np.float32(far) * (1 + noise(32, 24) / 10)
    start[0] = 0
    model = fit(x, start, max_iter=2)
    assert_nearest(x, model.cluster_centers_, "l2", model.labels_)
