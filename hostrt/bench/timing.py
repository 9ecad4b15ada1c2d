"""How hostrt and PyTorch are timed. Every figure is a median, in seconds per call."""

import importlib
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hostrt.runtime import Device
from hostrt.runtime.bandwidth import warm_up

REPEATS = 15
# A slow call is repeated less, down to this many times, to fit in about this long.
MIN_REPEATS, BUDGET_S = 3, 0.3

Call = Callable[[], object]
# What a suite says of one case. Under "times" it has the result of `race`.
Record = dict[str, Any]


class Timing(NamedTuple):
    gpu: float  # the sum over the call's kernels
    wall: float  # from the call until its result is ready


def race(ours: Mapping[Device, Call], torch: Any, peers: Mapping[str, Call], *, warm: bool = True) -> Record:
    """Each contender's timing, by its name. Compile and check them first: a GPU slows down as soon as it idles."""
    device, call = list(ours.items())[-1]
    if warm and device.info.kind != "software":
        warm_up(call, device.wait)
    timings = {device.backend: time_call(device, call) for device, call in ours.items()}
    timings |= {name: time_torch(torch, call) for name, call in peers.items()}
    return {name: timing._asdict() for name, timing in timings.items()}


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


def _wall(call: Call, wait: Call) -> tuple[float, int]:
    def once() -> float:
        started = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - started

    once()  # compiles pipelines and allocates
    repeats = int(np.clip(BUDGET_S / once(), MIN_REPEATS, REPEATS))
    return statistics.median(once() for _ in range(repeats)), repeats
