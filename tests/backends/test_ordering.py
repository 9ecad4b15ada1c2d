"""Work takes effect in the order in which it was issued, and waits for no more than it must."""

import random
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hostrt.backends.vulkan import host_copy, stream, transfers
from tests.runtime.support import PATIENCE_S, add, counting, inner, mix, open_device, stalled, words
from tests.runtime.workload import random_program


@pytest.mark.parametrize("seed", range(3))
def test_a_random_program_agrees_with_numpy(each_path, seed):
    random_program(each_path, seed, steps=400)


def test_a_chain_longer_than_any_batch(each_path):
    expected = words(300)
    tensor = each_path.tensor(expected)
    for step in range(200):
        tensor, expected = mix(tensor, step), mix(expected, step)
    assert_array_equal(tensor.numpy(), expected)


def test_uploads_between_dispatches_each_reach_their_own(each_path):
    source, results = each_path.empty(1000, "u32"), []
    for seed in range(40):
        source.copy_from(words(1000, seed))
        results.append(mix(source))
    for seed, result in enumerate(results):
        assert_array_equal(result.numpy(), mix(words(1000, seed)))


def test_transfers_of_any_size(each_path):
    ring = transfers.RING_BYTES
    chunk = ring // transfers.CHUNKS_IN_RING
    sizes = [1, 255, 257, chunk - 1, chunk, chunk + 1, ring - 3, ring, ring + 1, 5 * ring + 7]
    random.Random(0).shuffle(sizes := sizes * 3)
    arrays = [words(size, seed).astype(np.uint8) for seed, size in enumerate(sizes)]
    for tensor, array in [(each_path.tensor(array), array) for array in arrays]:
        assert_array_equal(tensor.numpy(), array)


def test_a_large_transfer_is_split_over_threads(monkeypatch):
    monkeypatch.setattr(host_copy.os, "cpu_count", lambda: 3)
    data = words(transfers.RING_BYTES // 4 + 1001)
    with open_device("vulkan", staged=True) as device:
        assert np.array_equal(device.tensor(data).numpy(), data)
        assert inner(device)._transfers._ring.size == transfers.RING_BYTES


def test_unified_memory_is_mapped(vulkan):
    with counting(vulkan) as growth:
        assert_array_equal(vulkan.tensor(words(99)).numpy(), words(99))
    assert (growth["submissions"] == 0) == (vulkan.info.kind != "discrete")


def test_barriers_come_only_with_a_conflict(fresh):
    a, b, c, d = (fresh.zeros(8, "u32") for _ in range(4))
    for name, pairs, barriers in (
        ("unrelated", [(a, b), (c, d)], 0),
        ("two reads", [(a, b), (a, c), (a, d)], 0),
        ("read after write", [(a, b), (b, c)], 1),
        ("write after read", [(a, b), (c, a)], 1),
        ("write after write", [(a, b), (c, b)], 1),
        ("one barrier serves all before it", [(a, b), (a, c), (b, d), (c, a)], 1),
    ):
        fresh.wait()
        with counting(fresh) as growth:
            for source, result in pairs:
                mix(source, result=result)
        assert growth["barriers"] == barriers, name


@pytest.mark.parametrize(("backend_name", "staged"), [("kompute", False), ("vulkan", False), ("vulkan", True)])
def test_nothing_but_a_read_waits_for_the_device(backend_name, staged):
    with open_device(backend_name, staged) as device:
        source, total = device.tensor(words(50)), device.zeros(50, "u32")
        with device.capture() as graph:
            add(total, 1)
        mix(source).numpy()
        with stalled(device), counting(device) as growth:
            first = mix(source)
            source.copy_from(words(50, seed=1))
            # Each input is dropped, and its buffer given to the next, before the device has read it.
            others = [mix(device.tensor(words(50, seed))) for seed in range(3 * stream.STEPS_PER_SUBMISSION)]
            graph.replay()
            graph.replay()
        assert growth["submissions"] > 3
        assert growth["buffers_created"] < len(others) + 5
        assert_array_equal(first.numpy(), mix(words(50)))
        assert_array_equal(source.numpy(), words(50, seed=1))
        assert_array_equal(others, [mix(words(50, seed)) for seed in range(len(others))])
        assert total.numpy().tolist() == [3] * 50


def test_a_lone_dispatch_starts_without_a_read(fresh):
    tensor = fresh.zeros(8, "u32")
    for pause in (False, True):
        fresh.wait()
        if pause:
            wait_until(lambda: fresh.queue.guard.flusher_sleeps)
        before = fresh.statistics()["submissions"]
        add(tensor, 1)
        wait_until(lambda before=before: fresh.statistics()["submissions"] > before)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_queue_is_bounded(fresh, monkeypatch):
    monkeypatch.setattr(stream, "MAX_BATCHES_IN_FLIGHT", 3)
    monkeypatch.setattr(stream.Stream, "poll", lambda self: None)  # as if the device were always behind
    tensor = fresh.zeros(8, "u32")
    for _ in range(1000):
        add(tensor, 1)
    assert tensor.numpy().tolist() == [1000] * 8
    assert len(inner(fresh)._stream._batches) <= 4
