"""The parts of `make portability` that `hostrt check` cannot do. Each ends with a line that sums it up."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hostrt.backends.protocol import Backend, DeviceInfo, Program
from hostrt.backends.vulkan.instance import Adapter, Instance
from hostrt.backends.vulkan.pipelines import Pipelines
from hostrt.backends.vulkan.provider import Provider
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import needs_full_subgroups, required_subgroup_size, unsupported_reason
from hostrt.runtime.binding.scalars import constant_values
from hostrt.runtime.debug.checked import STRICT
from hostrt.runtime.queue import Observer, Run
from hostrt.testing.checks import CHECKS
from hostrt.testing.suite import CheckDevice, Verdict, run_checks
from hostrt.vq.nearest import methods

FLOOR: dict[str, Any] = {"max_shared_bytes": 2**14, "max_workgroup_threads": 256, "max_bindings": 8}
WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024)

Specialized = tuple[Kernel, Mapping[str, Any]]


class _Collector(Observer):
    def __init__(self) -> None:
        self.found: dict[Program, Specialized] = {}

    def starting(self, backend: Backend, run: Run) -> None:
        self.found |= {step.program: (step.origin.kernel, step.origin.constants) for step in run.plan.steps}


def floor() -> bool:
    """All the checks, plain and strict, on a device that claims the least that the operators need."""
    verdicts: list[Verdict] = []
    for mode in (False, STRICT):
        with CheckDevice(checked=mode) as device:
            device.info = device.queue.guard.backend.info = replace(device.info, **FLOOR)
            verdicts = run_checks(device, CHECKS, Registry.builtin(), verdicts)
    for verdict in verdicts:
        if verdict.outcome != "pass":
            print(verdict.subject, verdict.outcome, verdict.skipped or "", *verdict.failures)
    outcomes = [verdict.outcome if verdict.ok else "fail" for verdict in verdicts]
    print(f"{outcomes.count('pass')} passed, {outcomes.count('fail')} failed, {outcomes.count('skip')} skipped")
    return "fail" not in outcomes


def list_pipelines(path: str) -> bool:
    """Store the kernel and constants of every pipeline that the checks run."""
    with CheckDevice() as device:
        device.queue.watch(collector := _Collector())
        verdicts = run_checks(device, CHECKS, Registry.builtin())
    Path(path).write_bytes(pickle.dumps(list(collector.found.values())))
    print(f"{len(collector.found)} pipelines")
    return all(verdict.ok for verdict in verdicts)


def compile_pipelines(path: str) -> bool:
    """Compile those, each kernel at its defaults, and the screens that this device would pick. It needs no memory."""
    with patch.object(Adapter, "heap_of", return_value=0):
        adapter = Instance().adapters[0]
    info, pipelines = adapter.info, Pipelines(Provider(adapter), lambda destroy: destroy())
    defaults: list[Specialized] = [(kernel, {}) for kernel in Registry.builtin()]
    compiled = set[Kernel]()
    for kernel, given in [*pickle.loads(Path(path).read_bytes()), *defaults, *_screens(info)]:
        values, constants = constant_values(kernel, given)
        if not unsupported_reason(kernel, info, values):
            subgroups = required_subgroup_size(kernel, info), (), needs_full_subgroups(kernel)
            pipelines.get(Program(kernel.spirv, kernel.bindings, kernel.push_size, constants, *subgroups))
            compiled.add(kernel)
    print(f"{pipelines.created} pipelines of {len(compiled)} kernels compiled, of {len(defaults)}, for {info.driver}")
    return bool(compiled)


def _screens(info: DeviceInfo) -> Iterator[Specialized]:
    for width in WIDTHS:
        for screen in methods.screens_for(info, methods.Sizes(2**16, width, 4096)).values():
            yield screen.kernel, screen.constants


def metal(translator: str) -> bool:
    """Translate each kernel without cooperative matrices, with the library that MoltenVK uses."""
    kernels, failures = [each for each in Registry.builtin() if not needs_full_subgroups(each)], 0
    for kernel in kernels:
        command = [translator, "-", "--msl", "--msl-version", "20300"]
        done = subprocess.run(command, input=kernel.spirv, capture_output=True, check=False)
        if done.returncode or b"kernel void" not in done.stdout:
            print(kernel.label, done.stderr.decode())
            failures += 1
    print(f"{len(kernels) - failures} kernels translated, {failures} failed")
    return not failures


if __name__ == "__main__":
    parts: dict[str, Callable[..., bool]] = {
        "floor": floor,
        "list": list_pipelines,
        "compile": compile_pipelines,
        "metal": metal,
    }
    sys.exit(not parts[sys.argv[1]](*sys.argv[2:]))
