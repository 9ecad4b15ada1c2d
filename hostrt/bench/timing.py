"""How hostrt and its peers are timed. Every figure is a median, in seconds per call."""

import importlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from hostrt.runtime import Device
from hostrt.runtime.debug.bandwidth import WARM_UP_S, warm_up

# The calls that are queued before each wait, as a loop would queue them.
LARGE_CALLS, SMALL_CALLS = 10, 200
# Slow calls get fewer rounds, down to this many, to fit in about this long.
ROUNDS, MIN_ROUNDS, BUDGET_S = 15, 3, 0.2
# A GPU holds its clock while CUDA is open, so the warm-up need only outlast the threads of NumPy's last check.
WARM_UP_BESIDE_CUDA_S = 0.2
# Calls on other values that come before a series is timed. They compile its pipelines, and fill the pools of memory.
WARM_UP_CALLS = 400

Call = Callable[[], object]
Series = Callable[[Any], Any]  # a call that is given another value each time
# What a suite says of one case. Under "times" it has the result of `race`.
Record = dict[str, Any]
# The "wall" time that a program waits for, and the "gpu" time, which is the sum over the call's kernels.
Timing = dict[str, float]


def race(ours: Mapping[Device, Call], torch: Any, peers: Mapping[str, Call], queued: int = LARGE_CALLS) -> Record:
    """Each contender's timing, by its name. Compile and check them first: a GPU slows down as soon as it idles."""
    device, call = next(iter(ours.items()))
    if device.info.kind == "software":  # which has no clock to raise, and no latency to hide
        queued = max(queued // LARGE_CALLS, 1)
    else:
        warm_up(call, device.wait, WARM_UP_BESIDE_CUDA_S if torch else WARM_UP_S)
    timings = {device.backend: time_call(device, call, queued) for device, call in ours.items()}
    return timings | {name: time_torch(torch, call, queued) for name, call in peers.items()}


def values_needed(queued: int) -> int:
    """How many values `race_series` takes."""
    return WARM_UP_CALLS + ROUNDS * (queued + 1)


def race_series(
    ours: Mapping[Device, Series], torch: Any, peers: Mapping[str, Series], values: Sequence[Any], queued: int
) -> Record:
    """The "times" of `race` for calls that each take the next value, and the "pipelines" compiled while timed.

    Every contender has the same values in each round. GPU time is the mean over a few further calls.
    """
    rounds, warm_up_calls, is_software = ROUNDS, WARM_UP_CALLS, next(iter(ours)).info.kind == "software"
    if is_software:
        rounds, queued = MIN_ROUNDS, max(queued // LARGE_CALLS, 1)
        warm_up_calls = queued

    def warmed(call: Series, wait: Call) -> Iterator[Any]:
        left = iter(values)
        for _ in range(warm_up_calls // queued):
            one_round(call, wait, left)
        if not is_software:
            warm_up(partial(call, values[0]), wait, WARM_UP_BESIDE_CUDA_S if torch else WARM_UP_S)
        return left

    def one_round(call: Series, wait: Call, left: Iterator[Any]) -> float:
        taken, started = list(islice(left, queued)), time.perf_counter()
        for value in taken:
            call(value)
        wait()
        return (time.perf_counter() - started) / queued

    times, pipelines = {}, {}
    for device, call in ours.items():
        left, before = warmed(call, device.wait), device.statistics()["pipelines_created"]
        wall = statistics.median(one_round(call, device.wait, left) for _ in range(rounds))
        pipelines[device.backend] = device.statistics()["pipelines_created"] - before
        with device.profile() as profile:
            for value in islice(left, rounds):
                call(value)
        times[device.backend] = {"wall": wall, "gpu": sum(event.duration for event in profile.events) / rounds}
    for name, call in peers.items():
        left = warmed(call, torch.cuda.synchronize)
        wall = statistics.median(one_round(call, torch.cuda.synchronize, left) for _ in range(rounds))
        calls = [partial(call, value) for value in islice(left, rounds)]
        times[name] = {"wall": wall, "gpu": statistics.mean(_cuda_times(torch, calls))}
    return {"times": times, "pipelines": pipelines}


def time_call(device: Device, call: Call, queued: int) -> Timing:
    """Time a call whose inputs are on the device."""
    wall, rounds = _wall(call, device.wait, queued)
    with device.profile() as profile:
        for _ in range(rounds):
            call()
    durations = np.array([event.duration for event in profile.events]).reshape(rounds, -1)
    return {"wall": wall, "gpu": float(np.median(durations.sum(axis=1)))}


def cuda_torch() -> Any:
    """PyTorch, if it is installed and has a GPU; otherwise None."""
    torch = optional_module("torch")
    return torch if torch and torch.cuda.is_available() else None


def optional_module(name: str) -> Any:
    """A peer's library, if it is installed; otherwise None."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def time_torch(torch: Any, call: Call, queued: int) -> Timing:
    """Time a PyTorch CUDA call, with CUDA events for its GPU time."""
    wall, rounds = _wall(call, torch.cuda.synchronize, queued)
    return {"wall": wall, "gpu": statistics.median(_cuda_times(torch, [call] * rounds))}


def _cuda_times(torch: Any, calls: Sequence[Call]) -> list[float]:
    """The events are on CUDA's default stream, which CuPy uses too."""
    marks = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in calls]
    for call, (start, end) in zip(calls, marks, strict=True):
        # The GPU is kept busy while the call is queued, so that it never waits for the host.
        torch.cuda._sleep(1_000_000)
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in marks]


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
