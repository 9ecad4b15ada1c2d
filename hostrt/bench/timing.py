"""How hostrt and PyTorch are timed. Every figure is a median, in seconds per call."""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hostrt.runtime import Device

# A GPU's memory clock takes most of a second of load to come up.
WARM_UP_S = 1.0
REPEATS = 15
# A slow call is repeated less, down to this many times, to fit in about this long.
FEWEST_REPEATS, BUDGET_S = 3, 0.3
COPY_BYTES = 2**30

Call = Callable[[], object]


class Timing(NamedTuple):
    gpu: float  # the sum over the call's kernels
    wall: float  # from the call until its result is ready


def time_call(device: Device, call: Call) -> Timing:
    """Time a call whose inputs are on the device."""
    wall, repeats = _wall(call, device.wait)
    with device.profile() as profile:
        for _ in range(repeats):
            call()
    durations = np.array([event.duration for event in profile.events]).reshape(repeats, -1)
    return Timing(float(np.median(durations.sum(axis=1))), wall)


def cuda_torch() -> Any:
    """PyTorch, if it is installed and has a GPU; otherwise None."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def time_torch(torch: Any, call: Call) -> Timing:
    """Time a PyTorch CUDA call, with CUDA events for its GPU time."""
    wall, repeats = _wall(call, torch.cuda.synchronize)
    marks = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(repeats)]
    for start, end in marks:
        # The GPU is kept busy while the call is queued, so that it never waits for the host.
        torch.cuda._sleep(1_000_000)
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return Timing(statistics.median(start.elapsed_time(end) for start, end in marks) / 1e3, wall)


def copy_bandwidth(device: Device) -> float:
    """Warm the device up, and measure bytes read plus written per second in a large copy of random data."""
    count = min(COPY_BYTES, device.info.max_buffer_bytes, device.info.memory_bytes // 16) // 4
    source = device.tensor(np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32))
    result = device.empty(count, np.uint32)

    def copy() -> None:
        device.dispatch("copy_words", source=source, result=result, count=count)

    warm_up(copy, device.wait)
    return 8 * count / time_call(device, copy).gpu


def warm_up(call: Call, wait: Call) -> None:
    """Keep the device loaded for WARM_UP_S."""
    call()
    wait()
    started = time.perf_counter()
    while time.perf_counter() - started < WARM_UP_S:
        call()
        wait()


def _wall(call: Call, wait: Call) -> tuple[float, int]:
    def once() -> float:
        started = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - started

    once()  # compiles pipelines and allocates
    repeats = int(np.clip(BUDGET_S / once(), FEWEST_REPEATS, REPEATS))
    return statistics.median(once() for _ in range(repeats)), repeats
