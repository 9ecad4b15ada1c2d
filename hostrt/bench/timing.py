"""How hostrt and its peers are timed. Every figure is a median, in seconds per call."""

import importlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor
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
# What a suite says of one case. Under "times" it has the result of `Bench.race`.
Record = dict[str, Any]
# The "wall" time that a program waits for, and the "gpu" time, which is the sum over the call's kernels.
Timing = dict[str, float]


@dataclass
class Bench:
    """What a suite runs on. Its contenders go by name: that of one of the devices' backends, or else a peer's."""

    devices: Sequence[Device]
    torch: Any = None  # PyTorch with a GPU, without which there are no peers
    shrink: int = 1  # divides the sizes
    compiles: bool = True  # whether torch.compile is a peer

    def ours(self, function: Callable[..., Any], *arrays: Any, **options: Any) -> dict[str, "partial[Any]"]:
        """For each backend, the call of a function with these arrays on its device."""
        return {each.backend: partial(function, *map(each.tensor, arrays), **options) for each in self.devices}

    def cuda(self, *arrays: Any) -> list[Any]:
        return [self.torch.from_numpy(array).cuda() for array in arrays]

    def library(self, name: str) -> Any:
        """Another peer's module, if it can take part."""
        return self.torch and optional_module(name)

    def race(self, calls: Mapping[str, Call], queued: int = LARGE_CALLS) -> dict[str, Timing]:
        """Each contender's timing. Compile and check them first: a GPU slows down as soon as it idles."""
        self.warm_up(calls[self.devices[0].backend], self.devices[0].wait)
        times = {name: self.time(call, self.queued(queued), self._device(name)) for name, call in calls.items()}
        if self.torch:
            self.torch.cuda.empty_cache()  # a matrix of scores takes gigabytes that Vulkan may need
        return times

    def race_series(self, series: Mapping[str, Series], values: Sequence[Any], queued: int) -> Record:
        """The "times" of `race` for calls that each take the next value, and the "pipelines" compiled while timed.

        Every contender has the same values in each round. GPU time is the mean over a few further calls.
        """
        queued, times, pipelines = self.queued(queued), {}, {}
        rounds, warm_up_rounds = (MIN_ROUNDS, 1) if self._is_software else (ROUNDS, WARM_UP_CALLS // queued)
        for name, call in series.items():
            device, calls = self._device(name), (partial(call, value) for value in values)
            wait = device.wait if device else self.torch.cuda.synchronize
            for _ in range(warm_up_rounds):
                _round([*islice(calls, queued)], wait)
            self.warm_up(partial(call, values[0]), wait)
            before = device.statistics()["pipelines_created"] if device else 0
            wall = statistics.median(_round([*islice(calls, queued)], wait) for _ in range(rounds)) / queued
            if device:
                pipelines[name] = device.statistics()["pipelines_created"] - before
            times[name] = {"wall": wall, "gpu": sum(self._durations([*islice(calls, rounds)], device)) / rounds}
        return {"times": times, "pipelines": pipelines}

    def time_copy(self, words: Any) -> Timing:
        """That of the contender who is fastest at copying an array of uint32."""
        calls: dict[str, Call] = {}
        for device in self.devices:
            tensors = {"source": device.tensor(words), "result": device.empty(words.size, np.uint32)}
            calls[device.backend] = partial(device.dispatch, builtin("copy_words"), **tensors, count=words.size)
        if self.torch:
            (source,) = self.cuda(words.view(np.int32))
            calls["torch"] = partial(self.torch.empty_like(source).copy_, source)
        times = self.race(calls).values()
        return {clock: min(each[clock] for each in times) for clock in ("wall", "gpu")}

    def warm_up(self, call: Call, wait: Call) -> None:
        if not self._is_software:
            warm_up(call, wait, WARM_UP_BESIDE_CUDA_S if self.torch else WARM_UP_S)

    def time(self, call: Call, queued: int, device: Device | None = None) -> Timing:
        """Time a call whose inputs are on this device, or else in CUDA."""
        wall, rounds = _wall(call, device.wait if device else self.torch.cuda.synchronize, queued)
        durations = np.reshape(self._durations([call] * rounds, device), (rounds, -1))
        return {"wall": wall, "gpu": float(np.median(durations.sum(axis=1)))}

    @property
    def _is_software(self) -> bool:
        """Such a device has no clock to raise, and no latency to hide."""
        return self.devices[0].info.kind == "software"

    def queued(self, on_a_gpu: int) -> int:
        return max(on_a_gpu // LARGE_CALLS, 1) if self._is_software else on_a_gpu

    def _device(self, name: str) -> Device | None:
        return next((device for device in self.devices if device.backend == name), None)

    def _durations(self, calls: Sequence[Call], device: Device | None) -> list[float]:
        """Of each kernel on a device, or else of each call on CUDA's default stream, which CuPy uses too."""
        if device:
            with device.profile() as profile:
                for call in calls:
                    call()
            return [event.duration for event in profile.events]
        cuda = self.torch.cuda
        marks = [(cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)) for _ in calls]
        for call, (start, end) in zip(calls, marks, strict=True):
            # The GPU is kept busy while the call is queued, so that it never waits for the host.
            cuda._sleep(1_000_000)
            start.record()
            call()
            end.record()
        cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in marks]


def values_needed(queued: int) -> int:
    """How many values `race_series` takes."""
    return WARM_UP_CALLS + ROUNDS * (queued + 1)


def on_host(result: Any) -> Any:
    """The values of a Tensor of hostrt's or PyTorch's, or of CuPy's array."""
    if isinstance(result, Tensor):
        return result.numpy()
    return result.detach().cpu().numpy() if hasattr(result, "cpu") else result.get()


def cuda_torch() -> Any:
    """PyTorch, if it is installed and has a GPU; otherwise None."""
    torch = optional_module("torch")
    return torch if torch and torch.cuda.is_available() else None


def optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _round(calls: Sequence[Call], wait: Call) -> float:
    started = time.perf_counter()
    for call in calls:
        call()
    wait()
    return time.perf_counter() - started


def _wall(call: Call, wait: Call, queued: int) -> tuple[float, int]:
    _round([call], wait)  # compiles pipelines and allocates
    rounds = int(np.clip(BUDGET_S / _round([call] * queued, wait), MIN_ROUNDS, ROUNDS))
    return statistics.median(_round([call] * queued, wait) for _ in range(rounds)) / queued, rounds
