"""Running the checks on a device, and judging each kernel by the checks that reached it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hostrt.backends.protocol import Backend
from hostrt.errors import Error
from hostrt.registry import Kernel
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Device
from hostrt.runtime.debug.checked import Poisoner
from hostrt.runtime.queue import Observer, Run
from hostrt.testing.checks import Check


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


def run_checks(
    device: CheckDevice, checks: Iterable[Check], kernels: Iterable[Kernel], earlier: Iterable[Verdict] = ()
) -> list[Verdict]:
    """A verdict for each of `kernels`, then one for each failure that belongs to none. It adds to `earlier` ones."""
    labels = {kernel: kernel.label for kernel in kernels}
    verdicts = {label: Verdict(label, skipped=unsupported_reason(each, device.info)) for each, label in labels.items()}
    verdicts |= {verdict.subject: verdict for verdict in earlier}
    for check in checks:
        device.reached.clear()
        failures, started = [], time.perf_counter()
        try:
            with device.as_default():
                check.run(device)
            device.wait()
        except (AssertionError, Error) as error:
            failures.append(f"{check.name}{' (checked)' * bool(device.checked)}: {error}")
        subjects = [labels[kernel] for kernel in device.reached if kernel in labels] or [check.name] * bool(failures)
        for subject in subjects:
            verdict = verdicts.setdefault(subject, Verdict(subject))
            verdict.checks += 1
            verdict.seconds += (time.perf_counter() - started) / len(subjects)
            verdict.failures += failures
    return list(verdicts.values())
