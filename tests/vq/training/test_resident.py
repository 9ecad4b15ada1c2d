"""Lloyd's iterations on data that stays on the device."""

import pytest

from hostrt import vq
from hostrt.ops import batches
from hostrt.runtime.queue import Observer
from hostrt.testing.compare import assert_matches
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
    assert reads[1] - reads[0] == 4
