"""The speed of a plain copy, which is the most that a memory-bound kernel can reach."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from hostrt.registry import Registry
from hostrt.runtime.device import Device

# A GPU's memory clock takes most of a second of load to come up.
WARM_UP_S = 1.0
COPY_BYTES = 2**30
GPU_COPIES, SOFTWARE_COPIES = 15, 3


def warm_up(call: Callable[[], object], wait: Callable[[], object]) -> None:
    """Keep the device loaded for WARM_UP_S."""
    call()
    wait()
    started = time.perf_counter()
    while time.perf_counter() - started < WARM_UP_S:
        call()
        wait()


def copy_bandwidth(device: Device) -> float:
    """Warm the device up, and measure bytes read plus written per second in a large copy of random data."""
    count = min(COPY_BYTES, device.info.max_buffer_bytes, device.info.memory_bytes // 16) // 4
    source = device.tensor(np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32))
    result = device.empty(count, np.uint32)

    def copy() -> None:
        device.dispatch(Registry.builtin().find("copy_words"), source=source, result=result, count=count)

    is_software = device.info.kind == "software"
    if not is_software:
        warm_up(copy, device.wait)
    with device.profile() as profile:
        for _ in range(SOFTWARE_COPIES if is_software else GPU_COPIES):
            copy()
    return 8 * count / statistics.median(event.duration for event in profile.events)


@cache
def known_copy_bandwidth(backend: str, index: int) -> float:
    """Measured once, on a Device of its own: the caller's may be checked, capturing or closed."""
    with Device(backend, index, checked=False) as device:
        return copy_bandwidth(device)
