"""The host's costs: issuing calls, replaying a graph, one round trip, and large transfers.

Run `python benchmarks/runtime.py` on a machine with a GPU. PyTorch with CUDA adds its figures.
"""

import importlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import hostrt
from hostrt import backends, nn
from hostrt.backends.api import NULL, check, create, ffi, lib, struct
from hostrt.backends.recorder import Recorder
from hostrt.bench.timing import Call, cuda_torch
from hostrt.runtime.launch import make_launch
from hostrt.tables import table

CALLS, GRAPH_LENGTH, ROUND_TRIPS = 2000, 1000, 300
TRANSFER_BYTES = 256 * 10**6
WORDS = 256
TINY = np.random.default_rng(0).standard_normal((1, 4, 16, 16), np.float32)


def medians(calls: list[Call], repeats: int) -> list[float]:
    """The median seconds of each call. They take turns, so that drift affects all alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, record in zip(calls, seconds, strict=True):
            started = time.perf_counter()
            call()
            record.append(time.perf_counter() - started)
    return [statistics.median(record[1:]) for record in seconds]


def issuing(pool: Callable[..., Any], x: Any, wait: Call) -> Call:
    def issue() -> None:
        for _ in range(CALLS):
            pool(x, 2)
        wait()

    return issue


def tiny_calls(device: hostrt.Device, torch: Any) -> list[float]:
    x = device.tensor(TINY)
    np.testing.assert_array_equal(nn.max_pool2d(x, 2), TINY.reshape(1, 4, 8, 2, 8, 2).max(axis=(3, 5)))
    calls = [issuing(nn.max_pool2d, x, device.wait)]
    if torch:
        calls.append(issuing(torch.nn.functional.max_pool2d, torch.from_numpy(TINY).cuda(), torch.cuda.synchronize))
    return [seconds / CALLS for seconds in medians(calls, 9)]


def replay(device: hostrt.Device) -> list[float]:
    values = np.arange(WORDS, dtype=np.uint32)
    chain = [device.zeros(WORDS, np.uint32) for _ in range(GRAPH_LENGTH + 1)]
    with device.capture() as graph:
        for source, result in itertools.pairwise(chain):
            device.dispatch("copy_words", source=source, result=result, count=WORDS)
    chain[0].copy_from(values)
    graph.replay()
    np.testing.assert_array_equal(chain[-1], values)
    return [medians([lambda: (graph.replay(), device.wait())], 15)[0] / GRAPH_LENGTH]  # type: ignore[func-returns-value]


def round_trip(device: hostrt.Device) -> list[float]:
    """One dispatch and a wait, beside the least that the backend's own binding needs for them."""
    arguments = {"source": device.zeros(WORDS, np.uint32), "result": device.zeros(WORDS, np.uint32), "count": WORDS}
    kernel = hostrt.Registry.builtin().find("copy_words")
    command = make_launch(kernel, None, arguments, device.info).command

    def through_hostrt() -> None:
        device.dispatch("copy_words", **arguments)
        device.wait()

    bare = bare_kompute(device, command) if device.backend == "kompute" else bare_vulkan(device, command)
    # In runs rather than call by call, since switching between two logical devices has a cost of its own.
    runs = [[medians([call], ROUND_TRIPS)[0] for call in (through_hostrt, bare)] for _ in range(5)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def bare_kompute(device: hostrt.Device, command: Any) -> Call:
    """Evaluating a sequence that is already recorded."""
    kp = importlib.import_module("kp")
    manager = kp.Manager(device.info.index)
    tensors = [manager.tensor_t(np.zeros(WORDS, np.uint32)) for _ in range(2)]
    push = np.frombuffer(command.push, np.uint32)
    algorithm = manager.algorithm(tensors, command.program.spirv, command.groups, np.zeros(0, np.uint32), push)
    sequence = manager.sequence().record(kp.OpAlgoDispatch(algorithm))
    return lambda: (manager, sequence.eval())


def bare_vulkan(device: hostrt.Device, command: Any) -> Call:
    """Recording one dispatch, submitting it and waiting, with C calls on structs made beforehand."""
    backend: Any = device._guard.backend
    device.wait()
    handle, queue, pipeline = backend._device, backend._stream._queue, backend._pipelines.get(command.program)
    recorder, buffers = (
        Recorder(handle, backend._adapter.queue_family, reusable=False),
        tuple(backend.allocate(4 * WORDS) for _ in range(2)),
    )
    descriptors, commands = recorder._add_set(pipeline, buffers), recorder.handle
    fence = create("Fence", handle)
    fences, begin = ffi.new("VkFence[]", [fence]), struct("VkCommandBufferBeginInfo", flags=1)
    submit = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=recorder.handles)
    pool, layout, push, compute_stage = recorder._command_pool, pipeline.layout, command.push, 0x20

    def call() -> None:
        lib.vkResetCommandPool(handle, pool, 0)
        lib.vkBeginCommandBuffer(commands, begin)
        lib.vkCmdBindPipeline(commands, 1, pipeline.handle)
        lib.vkCmdBindDescriptorSets(commands, 1, layout, 0, 1, descriptors, 0, NULL)
        lib.vkCmdPushConstants(commands, layout, compute_stage, 0, len(push), push)
        lib.vkCmdDispatch(commands, 1, 1, 1)
        lib.vkEndCommandBuffer(commands)
        lib.vkQueueSubmit(queue, 1, submit, fence)
        check(lib.vkWaitForFences(handle, 1, fences, 1, 10**10), "waiting")
        lib.vkResetFences(handle, 1, fences)

    return call


def transfers(device: hostrt.Device, torch: Any) -> tuple[list[float], list[float]]:
    """Into a new tensor, and back into a new array."""
    array = np.random.default_rng(0).random(min(TRANSFER_BYTES, device.info.max_buffer_bytes) // 4, np.float32)
    tensor = device.tensor(array)
    np.testing.assert_array_equal(tensor, array)
    uploads: list[Call] = [lambda: (device.tensor(array), device.wait())]  # type: ignore[func-returns-value]
    downloads: list[Call] = [tensor.numpy]
    if torch:
        pageable = torch.from_numpy(array)
        uploads.append(lambda: (pageable.cuda(), torch.cuda.synchronize()))
        downloads.append(pageable.cuda().cpu)
    return medians(uploads, 7), medians(downloads, 7)


def main() -> None:
    torch, rows = cuda_torch(), []

    def report(what: str, peer: str, seconds: list[float]) -> None:
        ours, *theirs = (each * 1e6 for each in seconds)
        rows.append(
            (
                what,
                f"{ours:,.1f}",
                *((peer, f"{theirs[0]:,.1f}", f"{ours / theirs[0]:.2f}") if theirs else ("", "", "")),
            )
        )

    with hostrt.Device("vulkan") as device:
        print(device.name)
        report("max_pool2d on a tiny Tensor, vulkan", "PyTorch", tiny_calls(device, torch))
        report("replayed dependent dispatch, vulkan", "", replay(device))
        for what, seconds in zip(("upload", "download"), transfers(device, torch), strict=True):
            report(f"{what} of 256 MB, vulkan", "PyTorch", seconds)
    for backend in backends.installed():
        with hostrt.Device(backend) as device:
            report(f"dispatch and wait, {backend}", "bare binding", round_trip(device))
    print(table(("", "hostrt us", "peer", "peer us", "ratio"), rows))


if __name__ == "__main__":
    main()
