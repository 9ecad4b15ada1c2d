"""GPU time per dispatch, from the device's timestamps, as a table and as a trace."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hostrt.backends.protocol import Backend, DeviceInfo, Timings
from hostrt.errors import DeviceError
from hostrt.files import write_atomically
from hostrt.registry import Kernel
from hostrt.runtime.queue import Observer, Run
from hostrt.tables import printable, table


@dataclass(frozen=True)
class Event:
    """One dispatch. Times are in seconds, from the start of the first."""

    kernel: Kernel
    start: float
    duration: float
    nbytes: int  # read plus written, by the kernel's `buffer` attributes
    constants: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Total:
    """All dispatches of one kernel with the same specialization constants."""

    kernel: Kernel
    calls: int
    seconds: float
    nbytes: int
    constants: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def bandwidth(self) -> float:
        """Bytes per second, or zero if the clock saw no time pass."""
        return self.nbytes / self.seconds if self.seconds else 0.0


class Profiler(Observer):
    """Has every step timed."""

    def __init__(self) -> None:
        self._timings: Timings = []

    def starting(self, backend: Backend, run: Run) -> None:
        run.timings = self._timings

    def events(self, info: DeviceInfo) -> list[Event]:
        """Those of the steps that have finished. The clock may wrap, but not twice from one start to the next."""
        tick, wrap = info.timestamp_ns * 1e-9, 2**info.timestamp_bits
        events, start, previous = list[Event](), 0, None
        for step, first, last in self._timings:
            start, previous = start + (0 if previous is None else (first - previous) % wrap), first
            kernel, nbytes, constants = step.origin.kernel, step.origin.nbytes, step.origin.constants
            events.append(Event(kernel, start * tick, (last - first) % wrap * tick, nbytes, constants))
        return events


class Profile:
    """The times of dispatches. Made by `Device.profile`, and filled when its block ends.

    Printing it gives a table with a row for each kernel and set of specialization constants. `events` lists each
    dispatch, with its `kernel`, `constants`, `start`, `duration` and `nbytes`. Times are in seconds.

    The bytes that a dispatch moves are the size in each `buffer` attribute, or else the whole tensor. They count once
    if they are read, and once if they are written.
    """

    def __init__(self, title: str, copy_bandwidth: Callable[[], float]) -> None:
        self.events: list[Event] = []
        self._title, self._copy_bandwidth = title, copy_bandwidth

    @property
    def seconds(self) -> float:
        """The GPU time of all dispatches."""
        return sum(event.duration for event in self.events)

    @property
    def totals(self) -> list[Total]:
        """The rows of the table, slowest first.

        Each has a `kernel`, `constants`, `calls`, `seconds`, `nbytes`, and a `bandwidth` in bytes per second.
        """
        totals: dict[object, Total] = {}
        for event in self.events:
            key = event.kernel, repr(event.constants)
            old = totals.get(key) or Total(event.kernel, 0, 0.0, 0, event.constants)
            seconds, nbytes = old.seconds + event.duration, old.nbytes + event.nbytes
            totals[key] = replace(old, calls=old.calls + 1, seconds=seconds, nbytes=nbytes)
        return sorted(totals.values(), key=lambda total: -total.seconds)

    @property
    def copy_bandwidth(self) -> float:
        """Bytes per second of a plain copy. The first use for a device takes a second or two to measure it."""
        return self._copy_bandwidth()

    def __repr__(self) -> str:
        return f"<Profile of {len(self.events)} dispatches, {self.seconds * 1e3:.3f} ms>"

    def __str__(self) -> str:
        if not self.events:
            return "no dispatches were profiled; a profile is filled when its block ends"
        try:
            ceiling = self.copy_bandwidth
            remark = f"a copy moves {ceiling / 1e9:,.2f} GB/s"
        except DeviceError as error:
            ceiling, remark = 0.0, f"the copy bandwidth could not be measured: {error}"
        seconds, totals = self.seconds, self.totals
        rows = [
            (
                _label(total, totals),
                total.calls,
                f"{total.seconds * 1e3:,.3f}",
                f"{total.seconds / total.calls * 1e6:,.1f}",
                _share(total.seconds, seconds),
                f"{total.nbytes:,}",
                f"{total.bandwidth / 1e9:,.2f}",
                _share(total.bandwidth, ceiling),
            )
            for total in totals
        ]
        header = ("kernel", "calls", "total ms", "mean us", "of time", "bytes moved", "GB/s", "of copy bandwidth")
        return f"{table(header, rows)}\n{printable(f'{seconds * 1e3:,.3f} ms on {self._title}; {remark}')}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the dispatches in the Trace Event JSON format, which Perfetto opens."""
        track = {"pid": 1, "tid": 1}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", **track, "args": {"name": self._title}},
            {"ph": "M", "name": "thread_name", **track, "args": {"name": "compute queue"}},
        ]
        for event in self.events:
            kernel = event.kernel
            details: dict[str, Any] = {"variant": kernel.variant, "dtype": kernel.dtype, "bytes": event.nbytes}
            if event.constants:
                details["constants"] = {name: str(value) for name, value in event.constants.items()}
            times = {"ts": round(event.start * 1e6, 3), "dur": round(event.duration * 1e6, 3)}
            events.append({"ph": "X", "name": kernel.name, "cat": kernel.domain, **times, **track, "args": details})
        write_atomically(Path(path), json.dumps({"displayTimeUnit": "ns", "traceEvents": events}).encode())


def _label(total: Total, totals: list[Total]) -> str:
    """With the constants that are tuned, and those that tell it from the kernel's other configurations."""
    others = [each.constants for each in totals if each.kernel == total.kernel]
    tuned = {each.name for each in total.kernel.constants if each.tune}
    shown = (
        name for name, value in total.constants.items() if name in tuned or any(each[name] != value for each in others)
    )
    return " ".join([total.kernel.label, *(f"{name}={total.constants[name]}" for name in shown)])


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"
