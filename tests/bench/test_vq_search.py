"""The search suite, with PyTorch on the CPU as its peer."""

from types import SimpleNamespace

import pytest
import torch

from hostrt import vq
from hostrt.bench import report, timing, vq_search


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    monkeypatch.setattr(vq_search, "SUITE", vq_search.SUITE[:1])
    monkeypatch.setattr(vq_search, "BLOCK_SCORES", 10_000)
    monkeypatch.setattr(timing.Bench, "race", lambda _, calls: {name: {"wall": 1, "gpu": 1} for name in calls})


def test_a_peers_wrong_queries_are_counted(dev, monkeypatch):
    def flash_knn(queries, base, k, backend):
        distances, indices = torch.cdist(queries.double(), base.double()).topk(k + 1, largest=False)
        indices[:4, 0] = indices[:4, k]
        return distances[:, :k], indices[:, :k]

    monkeypatch.setattr(timing, "optional_module", lambda name: SimpleNamespace(flash_knn=flash_knn))
    (record,) = vq_search.measure(timing.Bench([dev], torch, 16384))
    assert record["wrong"] == {"torch f32": 0, "flashlib": 4 / 16}
    assert report.details([record]).split()[:4] == ["queries", "rows", "D", "k"]


def test_few_queries_are_checked_before_they_are_timed(dev, monkeypatch):
    monkeypatch.setattr(vq_search, "FEW_BASES", ((2048, 52),))
    monkeypatch.setattr(vq_search, "BLOCK_SCORES", 2**19)
    records = list(vq_search.measure_few(timing.Bench([dev], torch)))
    assert [(each["queries"], *each["times"]) for each in records] == [(n, dev.backend, "torch f32") for n in (1, 16)]
    monkeypatch.setattr(vq, "search", lambda *arguments, search=vq.search: search(*arguments, metric="dot"))
    with pytest.raises(AssertionError):
        next(vq_search.measure_few(timing.Bench([dev], torch)))


def test_one_wrong_query_is_not_timed(dev, monkeypatch):
    def search(*arguments, k, search=vq.search):
        distances, indices = search(*arguments, k)
        spoiled = indices.numpy()
        spoiled[5, :2] = spoiled[5, 1::-1]
        return distances, dev.tensor(spoiled)

    monkeypatch.setattr(vq, "search", search)
    with pytest.raises(AssertionError, match="1 of 3 queries are wrong"):
        next(vq_search.measure(timing.Bench([dev], torch, 16384)))
