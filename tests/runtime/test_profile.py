import dataclasses
import functools
import itertools
import json

import pytest

import hostrt
from hostrt.runtime.debug import bandwidth
from hostrt.runtime.debug.profile import Event

pytestmark = pytest.mark.contract

COUNT = 100_000


def profile_of(device, fill="fill_words"):
    source, result = device.empty(COUNT, "uint32"), device.empty(COUNT, "uint32")
    with device.capture() as graph:
        device.dispatch("copy_words", source=source, result=result, count=COUNT)
    with device.profile() as profile:
        device.dispatch(fill, result=source, count=COUNT, value=1)
        device.empty(5)
        graph.replay()
        graph.replay()
    return profile


@pytest.mark.parametrize("checked", [False, True])
def test_totals_count_calls_time_and_bytes(backend, checked):
    with hostrt.Device(backend, checked=checked) as device:
        profile = profile_of(device)
    totals = {total.kernel.name: (total.calls, total.nbytes) for total in profile.totals}
    assert totals == {"copy_words": (2, 16 * COUNT), "fill_words": (1, 4 * COUNT)}
    assert all(total.seconds > 0 for total in profile.totals)
    assert sum(total.seconds for total in profile.totals) == pytest.approx(profile.seconds)
    assert ("checked mode" in str(profile)) == checked


def test_the_table_gives_shares_of_time_and_of_bandwidth(dev, monkeypatch):
    monkeypatch.setattr(bandwidth, "copy_bandwidth", lambda *_: 10e9)
    with dev.profile() as profile:
        assert "no dispatches" in str(profile)
    fill, copy = (hostrt.Registry.builtin().find(name) for name in ("fill_words", "copy_words"))
    profile.events = [Event(fill, 0, 1e-3, 10**6), Event(copy, 0, 1e-3, 10**7), Event(copy, 0, 2e-3, 5 * 10**6)]
    assert str(profile).splitlines()[:3] == [
        "kernel                     calls  total ms  mean us  of time  bytes moved  GB/s  of copy bandwidth",
        "copy_words (generic, u32)      2     3.000  1,500.0    75.0%   15,000,000  5.00              50.0%",
        "fill_words (generic, u32)      1     1.000  1,000.0    25.0%    1,000,000  1.00              10.0%",
    ]


def test_the_bandwidth_is_measured_only_when_asked_and_once(dev, monkeypatch, tmp_path):
    measure = functools.cache(bandwidth.copy_bandwidth.__wrapped__)
    monkeypatch.setattr(bandwidth, "copy_bandwidth", measure)
    monkeypatch.setattr(bandwidth, "COPY_BYTES", 2**20)
    profile = profile_of(dev)
    profile.save(tmp_path / "trace.json")
    assert measure.cache_info().misses == 0
    assert f"a copy moves {profile_of(dev).copy_bandwidth / 1e9:,.2f} GB/s" in str(profile)
    assert profile.copy_bandwidth > 0
    assert measure.cache_info().misses == 1


def test_the_trace_keeps_order_and_any_name(dev, tmp_path, monkeypatch):
    monkeypatch.setattr(bandwidth, "copy_bandwidth", lambda *_: 1e9)
    name = 'a"},\n\\ \x1b[2J é'
    profile = profile_of(dev, dataclasses.replace(hostrt.Registry.builtin().find("fill_words"), name=name))
    profile.save(tmp_path / "trace.json")
    slices = [each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    assert [each["name"] for each in slices] == [name, "copy_words", "copy_words"]
    assert sum(each["dur"] for each in slices) == pytest.approx(profile.seconds * 1e6, abs=0.01)
    assert all(one["ts"] + one["dur"] <= other["ts"] + 0.002 for one, other in itertools.pairwise(slices))
    assert slices[1]["args"]["bytes"] == 8 * COUNT
    assert "\x1b" not in str(profile)
