"""Buffers are reused and bounded, and running out of memory is an error that the device survives."""

import gc
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn
from hostrt.backends.vulkan import memory, pool
from hostrt.backends.vulkan.api import vk
from hostrt.runtime.plan_cache import MAX_PLANS
from tests.environments import run_script
from tests.runtime.support import Driver, add, counting, inner, mix, stalled, words

MIB = 2**20


def test_a_steady_loop_creates_nothing(fresh):
    image, made = np.ones((1, 2, 8, 8), np.float32), []
    for step in range(50):
        assert_array_equal(mix(mix(mix(fresh.tensor(words(64, step))))), mix(mix(mix(words(64, step)))))
        pooled, indices = nn.max_pool2d(fresh.tensor(image), 2, return_indices=True)
        assert nn.max_pool2d_backward(pooled, image.shape, indices, 2).numpy().sum() == 32
        made.append([count for name, count in fresh.statistics().items() if name.endswith("_created")])
    assert made[5] == made[-1]


def test_live_objects_stay_bounded_over_calls_of_varying_shapes(fresh):
    for call in range(10_000):
        size = 1 + call
        add(fresh.empty(size, "u32"), call)
        if call % 500 == 499:
            assert_array_equal(mix(fresh.tensor(words(size))), mix(words(size)))
    fresh.wait()
    live = fresh.statistics()
    assert live["buffers_created"] < 100
    assert live["buffers"] <= pool.MAX_IDLE_BUFFERS
    assert live["pipelines"] <= 3
    assert live["reserved_bytes"] <= 4 * memory.SLAB_BYTES
    assert len(fresh.plans) <= MAX_PLANS


def test_a_buffer_is_reused_only_after_the_work_that_needs_it(each_path):
    with counting(each_path) as growth:
        results = [mix(each_path.tensor(words(500, seed))) for seed in range(20)]
    assert growth["buffers_created"] == 21
    assert_array_equal(results, [mix(words(500, seed)) for seed in range(20)])


def test_memory_of_queued_work_does_not_go_to_another_size(fresh, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_BUFFERS", 0)
    mix(fresh.tensor(words(8))).numpy()
    with stalled(fresh):
        results = [mix(fresh.tensor(words(500 - size, size))) for size in range(20)]
    for size, result in enumerate(results):
        assert_array_equal(result, mix(words(500 - size, size)))
    assert fresh.statistics()["buffers"] == 20


def test_results_have_no_host_copy(backend):
    output = run_script(f"""
        import pathlib, resource
        from tests.runtime.support import add, open_device

        def resident():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

        device = open_device({backend!r})
        add(device.tensor([1], "u32"), 1)
        device.wait()
        before, tensors = resident(), [device.zeros(2**23) for _ in range(8)]
        device.wait()
        print((resident() - before) / sum(tensor.nbytes for tensor in tensors))
    """)
    assert float(output) < 1.5  # a software device's own memory is the host's


def test_50000_small_tensors_share_one_allocation(vulkan):
    tensors = [vulkan.tensor(np.full(3, value, np.uint32)) for value in range(50_000)]
    assert vulkan.statistics()["allocations"] == 1
    for tensor in tensors[::100]:
        add(tensor, 1)
    for value in range(0, 50_000, 25):
        assert tensors[value].numpy().tolist() == [value + (value % 100 == 0)] * 3
    del tensors, tensor
    vulkan.wait()
    assert vulkan.statistics()["buffers"] == pool.MAX_IDLE_BUFFERS


def test_the_heap_never_overlaps_ranges_and_gives_everything_back(vulkan):
    provider = inner(vulkan)._provider
    heap, choices, live = memory.Heap(provider.adapter, provider.slab, 2**16), random.Random(0), []
    for _ in range(2000):
        if len(live) > choices.randrange(80):
            heap.free(live.pop(choices.randrange(len(live))))
            continue
        new = heap.allocate(choices.randrange(2 ** choices.randrange(16)))
        assert new.offset % memory.MIN_ALIGNMENT == 0
        assert new.offset + new.nbytes <= new.slab.size
        for old in (each for each in live if each.slab is new.slab):
            assert old.offset + max(old.nbytes, 1) <= new.offset or new.offset + max(new.nbytes, 1) <= old.offset
        live.append(new)
    for buffer in live:
        heap.free(buffer)
    assert (len(heap), heap.reserved_bytes) == (0, 0)


@pytest.fixture
def cramped(fresh):
    """A device that has room for a few tensors of 20 MiB."""
    adapter = inner(fresh)._provider.adapter
    adapter.memory.memoryHeaps[adapter.device_heap].size = 200 * MIB
    return fresh


def fill(device, holder):
    for _ in range(11):
        holder.append(device.empty(20 * MIB, "u8"))


def test_out_of_memory_gives_the_sizes_and_loses_nothing(cramped):
    kept, hoard = mix(cramped.tensor(words(8))), []
    with pytest.raises(hostrt.OutOfMemoryError) as caught:
        fill(cramped, hoard)
    assert caught.match(r"uint8 of shape \(20971520,\) needs 20,971,520 bytes \(20.0 MiB\), and this Device already")
    assert caught.match(r"holds [\d,]+ bytes .* of its [\d,]+ bytes .* only [\d,]+ bytes.* are free")
    assert len(hoard) >= 3
    cramped.dispatch("add", result=hoard[0].view(5 * MIB, "u32"), count=1, term=1)
    hoard.clear()
    cramped.empty(30 * MIB, "u8")  # which takes the memory of idle buffers and of queued work
    assert_array_equal(mix(kept), mix(mix(words(8))))


def test_tensors_in_dead_cycles_are_collected_before_giving_up(cramped):
    gc.disable()
    try:
        with counting(cramped) as growth:
            for _ in range(12):
                cycle = [cramped.empty(20 * MIB, "u8")]
                cycle.append(cycle)
    finally:
        gc.enable()
    assert growth["buffers_created"] < 12


def test_a_driver_that_refuses_an_allocation(fresh, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "lib", Driver(vkAllocateMemory=lambda *_: vk.VK_ERROR_OUT_OF_DEVICE_MEMORY))
        with pytest.raises(hostrt.OutOfMemoryError, match=r"needs 32 bytes.*VkErrorOutOfDeviceMemory"):
            fresh.tensor(words(8))
    assert fresh.statistics()["reserved_bytes"] == 0
    assert_array_equal(mix(fresh.tensor(words(8))), mix(words(8)))


def test_a_limit_on_the_process_is_an_error_and_not_a_crash(backend):
    output = run_script(f"""
        import pathlib, resource, hostrt
        from tests.runtime.support import mix, open_device, words

        device = open_device({backend!r})
        source, result = device.tensor(words(8)), device.empty(8, "u32")
        mix(source, result=result).numpy()
        mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 100 * 2**20, resource.RLIM_INFINITY))
        try:
            device.empty(120 * 2**20, "u8")
        except hostrt.OutOfMemoryError as error:
            print(error)
        assert (mix(source, 1, result).numpy() == mix(words(8), 1)).all()
    """)
    assert "needs 125,829,120 bytes" in output
