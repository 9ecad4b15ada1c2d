"""A little of everything that the runtime does, to run under the validation layer."""

import random
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import nn, vq
from hostrt.backends.vulkan import descriptors, instance, pipelines, pool, transfers
from hostrt.testing.checks.vq_assign import assign_methods
from hostrt.vq.nearest.assign import assign_by
from tests.runtime.support import KERNELS, add, held_back, mix, open_device, words


def random_program(device, seed, steps):
    """Dispatch, upload, drop, replay and read in a random order, beside the same program in NumPy."""
    choices, size = random.Random(seed), 1500
    arrays = [words(size, seed + role) for role in range(5)]
    tensors = [device.tensor(array) for array in arrays]
    # Graphs are tied to their tensors, so the first two are never replaced.
    with device.capture() as graph:
        mix(mix(tensors[0], 1), 2, tensors[1])
    arrays[1] = mix(mix(arrays[0], 1), 2)
    for step in range(steps):
        source, target = choices.sample(range(len(arrays)), 2)
        match choices.choice(["mix", "mix", "add", "upload", "replace", "replace", "churn", "replay", "read"]):
            case "mix":
                mix(tensors[source], step, tensors[target])
                arrays[target] = mix(arrays[source], step)
            case "add":
                add(tensors[target], step)
                arrays[target] = arrays[target] + np.uint32(step)
            case "upload":
                arrays[target] = words(size, step)
                tensors[target].copy_from(arrays[target])
            case "replace" if target > 1 and step % 2:
                tensors[target], arrays[target] = mix(tensors[source], step), mix(arrays[source], step)
            case "replace" if target > 1:
                tensors[target], arrays[target] = mix(device.tensor(words(size, step))), mix(words(size, step))
            case "churn":
                add(device.tensor(words(choices.randrange(1, 8) * 500)), 1)
            case "replay":
                graph.replay()
                arrays[1] = mix(mix(arrays[0], 1), 2)
            case "read":
                assert_array_equal(tensors[source].numpy(), arrays[source], f"step {step}")
    assert_array_equal(tensors, arrays)


def operators(device):
    """Pooling and VQ, on each screen that the device can run."""
    rng = np.random.default_rng(0)
    image = rng.standard_normal((2, 4, 16, 16), np.float32)
    pooled, indices = nn.max_pool2d(device.tensor(image), 2, return_indices=True)
    gradient = nn.max_pool2d_backward(pooled, image.shape, indices, 2)
    assert_array_equal(pooled, image.reshape(2, 4, 8, 2, 8, 2).max((3, 5)))
    mean = nn.adaptive_avg_pool2d(gradient, 1).numpy()
    assert_allclose(mean, pooled.numpy().mean((2, 3), keepdims=True) / 4, rtol=1e-5)

    codes, labels = rng.standard_normal((40, 48), np.float32), rng.integers(40, size=150, dtype=np.int32)
    codebook = device.tensor(codes)
    rows = vq.lookup(codebook, device.tensor(labels))
    for method in assign_methods(device):
        with held_back(device):  # which keeps its passes in one batch
            found = assign_by(method, rows, codebook, "l2", True)[0]
        assert_array_equal(found, labels)
        print("screened by", method.method)
    sizes = vq.ema_update(rows, found, device.zeros(codes.shape), device.zeros(40), decay=0.5)[2]
    assert_allclose(sizes, np.bincount(labels, minlength=40) / 2)


def bindings(device):
    """Constant buffers, textures, pointers, views and a launch that is sized on the device, in a graph."""
    kernels = hostrt.compile(KERNELS.with_name("binding"))
    photo, picture = device.texture(np.full((3, 5, 3), 200, "u1")), device.empty_texture((3, 5), "rgba8")
    values, scalars = device.tensor(np.arange(200), "u32"), {"width": 5, "height": 3, "sampling": device.sampler()}
    with held_back(device), device.capture() as graph:
        device.dispatch(kernels.find("dim"), photo=photo, picture=picture, gain=hostrt.Variable("gain", 1), **scalars)
        device.dispatch(kernels.find("dim"), photo=picture, picture=photo, gain=0.5, **scalars)
        device.dispatch(kernels.find("follow"), values[2], source=values[64:], result=values[5:7])
        values[2:3].copy_from(values[1:2])
    graph.replay(gain=0.2)
    graph.replay()
    assert_array_equal(photo.numpy()[2, 4], [1, 1, 1, 255])
    assert values[:7].numpy().tolist() == [0, 1, 1, 3, 4, 65, 66]


def evictions(device):
    """Go past the bounds on buffers and pipelines while their work is queued, and drop a running graph."""
    tensor = device.tensor(words(8))
    with device.capture() as graph:
        result = mix(tensor)
    for factor in range(10):
        device.dispatch("mix", source=tensor, result=device.empty(8 + factor, "u32"), count=8, term=0, factor=factor)
    graph.replay()
    del graph
    assert_array_equal(mix(result), mix(mix(words(8))))


def shrink_limits():
    transfers.RING_BYTES, pool.MAX_IDLE_BUFFERS = 2**14, 3
    pipelines.MAX_PIPELINES, descriptors.SETS_PER_POOL = 8, 4


def require_layer():
    """The loader carries on without a layer that fails to load."""
    assert "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()


def everything(backend):
    for staged in [False, True] if backend == "vulkan" else [False]:
        with open_device(backend, staged) as device:
            require_layer()
            operators(device)
            bindings(device)
            random_program(device, 0, steps=150)
    shrink_limits()
    instance.NEWEST_VERSION = (1, 2)  # which has only the older form of barrier
    with open_device(backend, staged) as device:
        random_program(device, 1, steps=150)
        evictions(device)
        device.dispatch("measure", 1, result=device.empty(2, "u32"), first=device.empty(0), second=device.zeros(1))
        add(device.tensor(words(8)), 1)  # still queued at the close
    with open_device(backend, checked=True) as device:
        random_program(device, 2, steps=20)
        bindings(device)


def profiling(backend):
    with open_device(backend) as device:
        require_layer()
        for _ in range(2):
            with device.profile() as profile:
                random_program(device, 0, steps=100)
            assert len(profile.events) > 64


def features(device):
    """16-bit types, int64, float atomics and a required subgroup size."""
    halves, longs = device.tensor(np.float16([1, 2, 3])), device.tensor(np.int64([-(2**31) - 1]))
    total, lanes = device.zeros(1), device.zeros(1, "u32")
    device.dispatch("scale_halves", 3, halves=halves, factor=1.5)
    device.dispatch("square_longs", 1, longs=longs, factor=0)
    device.dispatch("add_atomically", 1000, total=total, factor=0)
    device.dispatch("count_lanes", 1, lanes=lanes, factor=0)
    assert halves.numpy().tolist() == [1.5, 3, 4.5]
    assert (longs.numpy(), total.numpy()) == ((2**31 + 1) ** 2, 500)
    assert lanes.numpy() == min(size for size in device.info.subgroup_sizes if size >= 4)
