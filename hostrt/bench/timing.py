"""How hostrt and its peers are timed. Every figure is a median, in seconds per call."""

import importlib
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hostrt.runtime import Device
from hostrt.runtime.debug.bandwidth import WARM_UP_S, warm_up

# The calls that are queued before each wait, as a loop would queue them.
LARGE_CALLS, SMALL_CALLS = 10, 200
# Slow calls get fewer rounds, down to this many, to fit in about this long.
ROUNDS, MIN_ROUNDS, BUDGET_S = 15, 3, 0.2
# A GPU holds its clock while CUDA is open, so the warm-up need only outlast the threads of NumPy's last check.
WARM_UP_BESIDE_CUDA_S = 0.2

Call = Callable[[], object]
# What a suite says of one case. Under "times" it has the result of `race`.
Record = dict[str, Any]


class Timing(NamedTuple):
    wall: float  # what a program waits for
    gpu: float  # the sum over the call's kernels


def race(ours: Mapping[Device, Call], torch: Any, peers: Mapping[str, Call], queued: int = LARGE_CALLS) -> Record:
    """Each contender's timing, by its name. Compile and check them first: a GPU slows down as soon as it idles."""
    device, call = next(iter(ours.items()))
    if device.info.kind == "software":  # which has no clock to raise, and no latency to hide
        queued = max(queued // LARGE_CALLS, 1)
    else:
        warm_up(call, device.wait, WARM_UP_BESIDE_CUDA_S if torch else WARM_UP_S)
    timings = {device.backend: time_call(device, call, queued) for device, call in ours.items()}
    timings |= {name: time_torch(torch, call, queued) for name, call in peers.items()}
    return {name: timing._asdict() for name, timing in timings.items()}


def time_call(device: Device, call: Call, queued: int) -> Timing:
    """Time a call whose inputs are on the device."""
    wall, rounds = _wall(call, device.wait, queued)
    with device.profile() as profile:
        for _ in range(rounds):
            call()
    durations = np.array([event.duration for event in profile.events]).reshape(rounds, -1)
    return Timing(wall, float(np.median(durations.sum(axis=1))))


def cuda_torch() -> Any:
    """PyTorch, if it is installed and has a GPU; otherwise None."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def optional_flashlib() -> Any:
    """FlashLib, if it is installed; otherwise None. It needs PyTorch with a GPU."""
    try:
        return importlib.import_module("flashlib")
    except ImportError:
        return None


def time_torch(torch: Any, call: Call, queued: int) -> Timing:
    """Time a PyTorch CUDA call, with CUDA events for its GPU time."""
    wall, rounds = _wall(call, torch.cuda.synchronize, queued)
    marks = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(rounds)]
    for start, end in marks:
        # The GPU is kept busy while the call is queued, so that it never waits for the host.
        torch.cuda._sleep(1_000_000)
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return Timing(wall, statistics.median(start.elapsed_time(end) for start, end in marks) / 1e3)


def _wall(call: Call, wait: Call, queued: int) -> tuple[float, int]:
    def one_round() -> float:
        started = time.perf_counter()
        for _ in range(queued):
            call()
        wait()
        return time.perf_counter() - started

    call()  # compiles pipelines and allocates
    wait()
    rounds = int(np.clip(BUDGET_S / one_round(), MIN_ROUNDS, ROUNDS))
    return statistics.median(one_round() for _ in range(rounds)) / queued, rounds
