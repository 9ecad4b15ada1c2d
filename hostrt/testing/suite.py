"""Running the checks on a device, and judging each kernel by the checks that reached it."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hostrt.backends.protocol import Backend, DeviceInfo
from hostrt.errors import Error
from hostrt.registry import Kernel
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Device
from hostrt.runtime.debug.checked import Mode, Poisoner
from hostrt.runtime.queue import Observer, Run
from hostrt.testing.checks import Check


class Result(NamedTuple):
    """How one check fared."""

    name: str
    failure: str = ""
    reached: Collection[str] = ()  # the labels of the kernels that it ran
    seconds: float = 0.0


@dataclass
class Verdict:
    """How one kernel fared, or a check that failed before it ran any."""

    subject: str
    checks: int = 0
    seconds: float = 0.0
    failures: list[str] = field(default_factory=list)
    skipped: str | None = None  # why the device cannot run it

    @property
    def outcome(self) -> str:
        if self.failures:
            return "FAIL"
        return "skip" if self.skipped else "pass" if self.checks else "NO CHECK"

    @property
    def ok(self) -> bool:
        return self.outcome in ("pass", "skip")


class Coverage(Observer):
    def __init__(self) -> None:
        self.reached: set[Kernel] = set()

    def starting(self, backend: Backend, run: Run) -> None:
        self.reached.update(step.origin.kernel for step in run.plan.steps)


class CheckDevice(Device):
    """A device that poisons every `empty` tensor, checked or not, and notes which kernels it runs."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if not self.checked:
            self.queue.watch(Poisoner())
        self.queue.watch(coverage := Coverage())
        self.reached = coverage.reached


def run_check(device: CheckDevice, check: Check) -> Result:
    device.reached.clear()
    result, started = Result(check.name), time.perf_counter()
    try:
        with device.as_default():
            check.run(device)
        device.wait()
    except (AssertionError, Error) as error:
        result = failed(device.checked, check, error)
    return result._replace(reached={each.label for each in device.reached}, seconds=time.perf_counter() - started)


def failed(mode: Mode, check: Check, cause: object) -> Result:
    return Result(check.name, f"{check.name}{' (checked)' * bool(mode)}: {cause}")


def judge(results: Iterable[Result], kernels: Iterable[Kernel], info: DeviceInfo) -> list[Verdict]:
    """A verdict for each of `kernels`, then one for each failure that belongs to none."""
    verdicts = {each.label: Verdict(each.label, skipped=unsupported_reason(each, info)) for each in kernels}
    labels = set(verdicts)
    for name, failure, reached, seconds in sorted(results, key=lambda each: each[:2]):
        subjects = [label for label in reached if label in labels] or [name] * bool(failure)
        for subject in subjects:
            verdict = verdicts.setdefault(subject, Verdict(subject))
            verdict.checks += 1
            verdict.seconds += seconds / len(subjects)
            verdict.failures += [failure] * bool(failure)
    return list(verdicts.values())
