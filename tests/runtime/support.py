"""What the runtime's tests share, in this process and in those that they start."""

import threading
import types
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import hostrt
from hostrt.backends.vulkan.api import NULL, create, ffi, lib, vk

KERNELS = Path(__file__).parent.parent / "kernels" / "runtime"
# Only a test that is failing waits this long.
PATIENCE_S = 30


def open_device(backend, staged=False, **options):
    """An unchecked device with the tests' kernels. `staged` hides its memory from the host, as on a card."""
    device = hostrt.Device(backend, **{"registry": hostrt.compile(KERNELS), "checked": False} | options)
    if staged:
        inner(device)._provider.maps_slabs = False
    return device


def inner(device):
    return device.queue.guard.backend


def words(count, seed=0):
    return np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)


def mix(source, term=0, result=None):
    """The `mix` kernel, on a Tensor or, as its reference, on an array."""
    if isinstance(source, np.ndarray):
        return source[::-1] * np.uint32(3) + np.uint32(term)
    result = source.device.empty(source.shape, np.uint32) if result is None else result
    source.device.dispatch("mix", source=source, result=result, count=source.size, term=term)
    return result


def add(tensor, term):
    tensor.device.dispatch("add", result=tensor, count=tensor.size, term=term)


@contextmanager
def counting(device):
    """Yield a dict that ends up holding by how much each statistic grew."""
    growth, before = {}, device.statistics()
    yield growth
    growth.update({name: value - before[name] for name, value in device.statistics().items()})


class Driver:
    """Stands in for the Vulkan library, with some functions replaced."""

    def __init__(self, **replacements):
        self.__dict__.update(replacements)

    def __getattr__(self, name):
        return getattr(vk.lib, name)


@contextmanager
def held_back(device):
    """Submit the block's work only where it must be, and not because the device is idle or time has passed."""
    stream = getattr(inner(device), "_stream", types.SimpleNamespace())
    stream.submit_if_worthwhile = lambda _: None
    try:
        with device.queue.guard.lock:
            yield
    finally:
        del stream.submit_if_worthwhile


@contextmanager
def stalled(device):
    """Hold up all work that the block issues to a device. Fails if the block waits for it."""
    backend = inner(device)
    with device.queue.guard.lock:
        event = create("Event", backend._provider.device)
        commands = (backend._stream.open or backend._stream._begin()).recorder.handle
        stages = (vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        lib.vkCmdWaitEvents(commands, 1, ffi.new("VkEvent[]", [event]), *stages, 0, NULL, 0, NULL, 0, NULL)
    watchdog = threading.Timer(PATIENCE_S, lib.vkSetEvent, (backend._provider.device, event))
    watchdog.start()
    try:
        yield
        assert watchdog.is_alive(), "the host waited for the device"
    finally:
        watchdog.cancel()
        watchdog.join()
        lib.vkSetEvent(backend._provider.device, event)
        device.wait()
        lib.vkDestroyEvent(backend._provider.device, event, NULL)
