"""The suites whose calls never repeat. Their peers are PyTorch on the CPU and a CuPy made of NumPy."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hostrt
from hostrt.bench import changing, report, timing


class CupyArray(np.ndarray):
    def get(self):
        return np.array(self)


def raw_kernel(source, name):
    assert f'extern "C" __global__ void {name}(const float* x, float* y, unsigned int count, float gain)' in source

    def launch(grid, block, arguments):
        x, y, count, gain = arguments
        assert list(map(type, (grid, block, *arguments))) == [tuple, tuple, CupyArray, CupyArray, np.uint32, np.float32]
        assert (x.dtype, y.dtype, len(x), len(y)) == (np.float32, np.float32, count, count)
        assert 0 <= grid[0] * block[0] - int(count) < block[0]
        y += gain * x

    return launch


@pytest.fixture
def peers(monkeypatch):
    cupy = SimpleNamespace(RawKernel=raw_kernel, asarray=lambda array: array.copy().view(CupyArray))
    event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 2.0)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda self: self)
    for name, fake in (("synchronize", lambda: None), ("_sleep", int), ("Event", lambda enable_timing: event)):
        monkeypatch.setattr(torch.cuda, name, fake)
    return cupy


@pytest.fixture(scope="module")
def devices():
    with hostrt.Device("vulkan") as device:
        yield [device]


def test_new_scalar_is_timed_beside_cupy_and_the_repeated_call(devices, peers):
    (record,) = changing.measure_scalar(timing.Bench(devices, torch))
    assert list(record["times"]) == ["vulkan", "cupy", "repeated vulkan"]
    assert (record["times"]["cupy"]["gpu"], record["pipelines"]) == (0.002, {"vulkan": 0})
    lines = report.summary({"new_scalar": [record]}).splitlines()
    assert [line.split()[1] for line in lines[-2:]] == ["cupy", "repeated"]


def test_new_size_has_one_mean_over_its_peers_and_none_if_one_is_missing(devices, peers):
    records = list(changing.measure_size(timing.Bench(devices, torch, 16384)))
    assert [(each["against"], *each["times"]) for each in records] == [
        (library, "vulkan", "peer") for library in ("cupy", "torch", "torch")
    ]
    assert report.summary({"new_size": records}).splitlines()[-1].split()[:3] == ["new_size", "peer", "vulkan"]
    del records[0]["times"]["peer"]
    assert report.summary({"new_size": records}) == report.summary({"new_size": records[::-1]}) == ""
    assert "peer GPU" in report.details(records)


def test_the_kernel_is_timed_as_a_users(devices, monkeypatch):
    statuses = set()

    def call(kernel, *, real=hostrt.Kernel.__call__, **arguments):
        statuses.add(kernel.status)
        return real(kernel, **arguments)

    monkeypatch.setattr(hostrt.Kernel, "__call__", call)
    for suite in (changing.measure_scalar, changing.measure_size):
        next(suite(timing.Bench(devices)))
    assert statuses == {"experimental"}


def test_a_peer_with_a_wrong_result_is_not_timed(devices, peers):
    peers.RawKernel = lambda *_: lambda *_: None
    for suite in (changing.measure_scalar, changing.measure_size):
        with pytest.raises(AssertionError, match="elements differ"):
            next(suite(timing.Bench(devices, torch, 16384)))


def test_on_a_gpu_all_get_the_same_values_and_no_timed_one_repeats(peers, monkeypatch):
    monkeypatch.setattr(timing, "warm_up", lambda call, *_: call())
    ours, theirs = [], []

    class Gpu:
        info, backend = SimpleNamespace(kind="discrete"), "vulkan"

        def wait(self):
            ours.append("wait")

        def statistics(self):
            return {"pipelines_created": sum(each in ours for each in (7, 500, 600))}

        def profile(self):
            return nullcontext(SimpleNamespace(events=[]))

    values = range(timing.values_needed(200))
    record = timing.Bench([Gpu()], torch).race_series({"vulkan": ours.append, "peer": theirs.append}, values, 200)
    assert [each for each in ours if each != "wait"] == theirs == [*range(400), 0, *values[400:]]
    assert ours[ours.index(400) :][:402] == [*range(400, 600), "wait", *range(600, 800), "wait"]
    assert record["pipelines"] == {"vulkan": 2}
