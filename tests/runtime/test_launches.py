"""Launches that are sized on the device, and graphs whose scalars change."""

from dataclasses import replace

import numpy as np
import pytest

import hostrt
from hostrt import Variable
from tests.snippets import snippet

pytestmark = pytest.mark.contract


def counting_threads():
    return snippet("RWStructuredBuffer<uint> total;", "InterlockedAdd(total[0], 1);", threads=4)


def filling(place="parameters"):
    scalars = "uniform uint count, uniform float2 value"
    return snippet(
        '[buffer("f32", "count")] RWStructuredBuffer<float> result;'
        + f"{scalars};".replace(",", ";") * (place == "global"),
        "result[id.x] += value.x + value.y;",
        scalars * (place == "parameters"),
        '[grid("count")]',
    )


@pytest.mark.parametrize(("threads", "expected"), [([0], 0), ([1], 4), ([9, 2], 24), ([8, 2, 3], 48), ([0, 2**31], 0)])
def test_a_launch_from_a_tensor(dev, threads, expected):
    total = dev.zeros(1, "u32")
    dev.dispatch(counting_threads(), dev.tensor(threads, "u32"), total=total)
    assert total.item() == expected


@pytest.mark.parametrize("threads", [[2**32 - 1, 1, 1], [1, 2**31, 1]])
def test_a_launch_past_the_limit_raises_once(dev, threads):
    total = dev.zeros(1, "u32")
    for counts in (threads, [4]):
        dev.dispatch(counting_threads(), dev.tensor(counts, "u32"), total=total)
    with pytest.raises(hostrt.ArgumentError, match="did not run") as caught:
        total.item()
    for part in (counting_threads().name, str(tuple(threads)), str(dev.info.max_groups[1])):
        assert part in str(caught.value)
    assert total.item() == 4


def test_a_replay_past_the_limit_raises_though_a_later_one_fits(plain):
    count, total = plain.tensor([4], "u32"), plain.zeros(1, "u32")
    with plain.capture() as graph:
        plain.dispatch(counting_threads(), count, total=total)
    plain.wait()
    for value in (2**32 - 1, 8):
        count.copy_from(np.uint32([value]))
        graph.replay()
    with pytest.raises(hostrt.ArgumentError, match=r"threads \(4294967295, 1, 1\)"):
        plain.wait()
    assert total.item() == 12


def test_the_end_of_a_devices_block_raises_a_launch_past_the_limit(backend):
    with pytest.raises(hostrt.ArgumentError, match="did not run"), hostrt.Device(backend) as device:
        device.dispatch(counting_threads(), device.tensor([1, 2**31], "u32"), total=device.zeros(1, "u32"))


def test_each_replay_reads_the_count_that_earlier_work_wrote(plain):
    counts = plain.tensor([0, 4], "u32")
    with plain.capture() as graph:
        plain.dispatch(counting_threads(), counts[1], total=counts[1:])
    for _ in range(3):
        graph.replay()
    assert counts.numpy().tolist() == [0, 64]


@pytest.mark.parametrize(("shape", "dtype"), [(4, "u32"), (0, "u32"), (1, "i32")])
def test_a_tensor_that_is_no_launch(dev, shape, dtype):
    with pytest.raises(hostrt.ArgumentError, match="a contiguous Tensor of one to three uint32 counts"):
        dev.dispatch(counting_threads(), dev.zeros(shape, dtype), total=dev.zeros(1, "u32"))


@pytest.mark.parametrize("place", ["parameters", "global"])
def test_variables_change_scalars_grids_and_size_checks(plain, place):
    result = plain.zeros(4)
    with plain.capture() as graph:
        plain.dispatch(filling(place), result=result, count=Variable("count", 0), value=(Variable("value", 1), 0))
    graph.replay(count=1)
    graph.replay(count=3, value=10)
    graph.replay()
    graph.replay(count=np.int64(4), value=100)
    assert result.numpy().tolist() == [121, 120, 120, 100]
    with pytest.raises(hostrt.ArgumentError, match="result must have at least 5 elements"):
        graph.replay(value=0, count=5)
    with pytest.raises(hostrt.ArgumentError, match="count must be an integer"):
        graph.replay(count=1.5)
    with pytest.raises(hostrt.ArgumentError, match=r"no variable 'cuont'.*Did you mean 'count'"):
        graph.replay(cuont=1)
    graph.replay()
    assert result.numpy().tolist() == [221, 220, 220, 200]


@pytest.mark.parametrize("max_bindings", [2, 8], ids=["pushed", "in a buffer"])
def test_queued_replays_each_see_their_own_value(fresh, max_bindings):
    fresh.info = replace(fresh.info, max_bindings=max_bindings)
    results = [fresh.zeros(2) for _ in range(70)]
    with fresh.capture() as graph:
        for result in results:
            fresh.dispatch(filling(), result=result, count=2, value=(Variable("value", 0), 0))
    for value in range(1, 11):
        graph.replay(value=value)
    assert [result.numpy().tolist() for result in results] == [[55, 55]] * 70
    assert bool(fresh.statistics()["sequences"]) == (max_bindings == 8)


def test_a_variable_in_a_long_graph_and_as_threads(plain):
    total, result = plain.zeros(1, "u32"), plain.zeros(8)
    with plain.capture() as graph:
        for step in range(150):
            plain.dispatch(counting_threads(), Variable("n", 4) if step % 50 == 0 else 4, total=total)
        plain.dispatch(filling(), result=result, count=Variable("n", 4), value=Variable("pair", (1, 2)))
    graph.replay(n=8, pair=np.float32([10, 20]))
    graph.replay()
    assert (total.item(), result.numpy().tolist()) == (600 + 2 * 612, [63] * 4 + [60] * 4)


def test_a_variable_changes_a_graph_that_is_profiled_or_captured(plain):
    result = plain.zeros(2)
    with plain.capture() as inner:
        plain.dispatch(filling("global"), result=result, count=Variable("count", 1), value=(1, 0))
    with plain.profile() as profile, plain.capture() as outer:
        inner.replay(count=2)
    inner.replay(count=0)
    outer.replay()
    assert (result.numpy().tolist(), len(profile.events)) == ([3, 2], 1)


def test_what_a_variable_cannot_be(dev):
    with pytest.raises(hostrt.ArgumentError, match="must be a number"):
        Variable("name", "text")
    kernel = snippet(
        "RWStructuredBuffer<uint> total; [SpecializationConstant] const uint term = 1;", "total[0] = term;"
    )
    with pytest.raises(hostrt.ArgumentError, match="term must be an integer"):
        dev.dispatch(kernel, 1, total=dev.zeros(1, "u32"), term=Variable("term", 1))
