import pytest

from hostrt import nn
from hostrt.bench import pooling_sweep, report, timing


@pytest.fixture
def bench(dev, monkeypatch):
    monkeypatch.setattr(timing, "BUDGET_S", 0)
    monkeypatch.setattr(pooling_sweep, "CASES", len(pooling_sweep.FAMILIES))
    monkeypatch.setattr(pooling_sweep, "SIDES", dict.fromkeys((1, 2, 3), (7, 12)))
    return timing.Bench([dev], shrink=2**15)


def test_every_family_is_timed_beside_a_copy(bench):
    records = list(pooling_sweep.measure(bench))
    assert {each["row"].split()[0][:-2] for each in records} == set(pooling_sweep.FAMILIES)
    assert [each["direction"] for each in records[:3]] == ["forward", "with indices", "backward"]
    assert records[0]["bytes"] < records[1]["bytes"] == records[2]["bytes"]
    assert all(each["times"][name]["wall"] > 0 for each in records for name in (bench.devices[0].backend, "copy"))


def test_a_wrong_gradient_is_not_timed(bench, monkeypatch):
    monkeypatch.setattr(nn, "max_pool2d_backward", lambda *given, right=nn.max_pool2d_backward: -right(*given))
    with pytest.raises(AssertionError, match=r"max_pool2d .* backward"):
        next(pooling_sweep.measure(bench))


def test_the_spread_is_the_median_and_the_worst_tenth():
    records = [{"times": {"vulkan": {"wall": 10.0}, "copy": {"wall": float(each)}}} for each in range(11)]
    assert report.spread(records).splitlines()[-1].split() == ["copy", "vulkan", "0.50", "0.10"]
