"""Timing configurations against the default, within a budget."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hostrt.errors import ArgumentError
from hostrt.runtime.debug.bandwidth import warm_up
from hostrt.runtime.debug.checked import checked_by

T = TypeVar("T")
# Readies a configuration's inputs, and gives the call to time.
Work = Callable[[], Callable[[], object]]

# Each timing is the median of as many runs as fit in this long, within these bounds.
SECONDS_PER_TIMING, MIN_RUNS, MAX_RUNS = 0.05, 3, 25
# The fastest few are timed again by turns with the default, which stays unless it is beaten by this factor each time.
FINALISTS, FINAL_ROUNDS, MIN_GAIN = 3, 3, 1.03


@dataclass
class Trial(Generic[T]):
    """One configuration. It has a time, or else the reason that it was skipped or dropped."""

    configuration: T
    seconds: float = math.inf
    skipped: str | None = None  # why the device cannot run it
    dropped: str | None = None  # what is wrong with its output


def deadline_of(budget: object) -> float:
    if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
        raise ArgumentError(f"autotune: budget must be a number of seconds, got {budget!r}")
    return time.monotonic() + (math.inf if budget is None else budget)


def race(
    device: Any, configurations: Iterable[T], prepare: Callable[[Trial[T]], Work | None], deadline: float
) -> tuple[Trial[T] | None, list[Trial[T]]]:
    """The winner, and all that were tried. The first configuration is the default, and is tried whatever the time.

    `prepare` checks one, and gives None if it noted a reason against it.
    """
    trials, timed = list[Trial[T]](), list[tuple[Trial[T], Work]]()
    for configuration in configurations:
        if timed and time.monotonic() > deadline:
            break
        trials.append(trial := Trial(configuration))
        if work := prepare(trial):
            trial.seconds = _seconds(device, work, warms=not timed)
            timed.append((trial, work))
    if not timed:
        return None, trials
    first, *others = timed
    others.sort(key=lambda each: each[0].seconds)
    finalists = [first, *(each for each in others[:FINALISTS] if each[0].seconds < first[0].seconds)]
    rounds = [[_seconds(device, work) for _, work in finalists] for _ in range(FINAL_ROUNDS * (len(finalists) > 1))]
    for (trial, _), times in zip(finalists, zip(*rounds, strict=True), strict=False):
        trial.seconds = statistics.median(times)
    ahead = (trial for at, (trial, _) in enumerate(finalists) if all(MIN_GAIN * row[at] < row[0] for row in rounds))
    return min(ahead, key=lambda trial: trial.seconds, default=first[0]), trials


def _seconds(device: Any, work: Work, *, warms: bool = False) -> float:
    with checked_by(None):
        if warms and device.info.kind != "software":
            warm_up(lambda: work()(), device.wait)
        started = time.perf_counter()
        times = [_once(device, work)]  # which may compile
        while len(times) <= MIN_RUNS or (len(times) <= MAX_RUNS and time.perf_counter() - started < SECONDS_PER_TIMING):
            times.append(_once(device, work))
    return statistics.median(times[1:])


def _once(device: Any, work: Work) -> float:
    """By the device's clock, or if it has none by the host's."""
    run = work()
    device.wait()
    with device.profile() if device.info.timestamp_ns else nullcontext() as profile:
        started = time.perf_counter()
        run()
        device.wait()
    return float(profile.seconds) if profile else time.perf_counter() - started
