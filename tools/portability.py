"""The parts of `make portability`. Each ends with a line that sums it up.

The variable CHECKS, a regular expression, picks the cases of `hostrt check` by name, and MODES among plain and strict.
"""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import hostrt
from hostrt import khronos
from hostrt.backends import list_devices
from hostrt.backends.protocol import Backend, DeviceInfo
from hostrt.backends.vulkan.instance import Adapter, Instance
from hostrt.backends.vulkan.pipelines import Pipelines, fitted
from hostrt.backends.vulkan.provider import Provider
from hostrt.bench import function
from hostrt.bench.timing import Bench
from hostrt.compare import assert_matches
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import program_of, unsupported_reason
from hostrt.runtime import Device
from hostrt.runtime.binding.scalars import constant_values
from hostrt.runtime.debug.checked import STRICT, Mode
from hostrt.runtime.queue import Observer, Run
from hostrt.spirv.modes import with_modes
from hostrt.testing import checks
from hostrt.testing.suite import CheckDevice, judge, run_check
from hostrt.testing.workers import in_workers
from hostrt.vq.nearest import methods

FLOOR: dict[str, Any] = {"max_shared_bytes": 2**14, "max_workgroup_threads": 256, "max_bindings": 8}
WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024)
PATTERN = os.environ.get("CHECKS", "")
MODES: list[Mode] = [STRICT if each == STRICT else False for each in os.environ.get("MODES", "plain strict").split()]

Specialized = tuple[Kernel, Mapping[str, Any]]


def _gradients(device: Device) -> None:
    kernels, random = hostrt.compile(Path(function.__file__).with_name("derived.slang")), np.random.default_rng(0)
    (x, incoming), weights = random.random((2, 20_001), np.float32), random.random(16, np.float32)
    found = kernels.find("stencil").backward(source=x, result_gradient=incoming)
    expected = np.cos(x) * np.roll(x, -1) * incoming + np.roll(np.sin(x) * incoming, 1)
    assert_matches(found["source"], expected, rtol=1e-3, atol=1e-3)  # Vulkan's sine may be this far off
    found = kernels.find("shared_weights").backward(source=x, weights=weights, result_gradient=incoming)
    assert_matches(found["weights"], incoming @ np.vander(x.astype(float), 16, increasing=True), rtol=1e-3)


def _functions(device: Device) -> None:
    list(function.measure(Bench([device], shrink=2**14)))  # which checks its results


GENERATED = [checks.Check("gradients", _gradients), checks.Check("functions", _functions)]
CHECKS = [each for each in (*checks.CHECKS, *GENERATED) if re.search(PATTERN, each.name)]


class _Collector(Observer):
    def __init__(self) -> None:
        self.found: dict[object, Specialized] = {}

    def starting(self, backend: Backend, run: Run) -> None:
        self.found |= {step.program: (step.origin.kernel, step.origin.constants) for step in run.plan.steps}


def at_the_floor(backend: str | None = None, checked: Mode = False) -> CheckDevice:
    """A device that claims the least that the operators need."""
    device = CheckDevice(backend, checked=checked)
    least = replace(device.info, **FLOOR, capabilities=frozenset(), matrix_shapes=(), is_in_lockstep=False)
    device.info = device.queue.guard.backend.info = least
    return device


def check(limits: str = "") -> bool:
    """Run the cases, with the device's own limits or with the floor's. Only all of them can reach every kernel."""
    opener, tasks = at_the_floor if limits == "floor" else CheckDevice, list(product(MODES, CHECKS))
    with opener() as device, closing(in_workers(opener, tasks, os.cpu_count() or 1)) as results:
        verdicts = judge(results, Registry.builtin(), device.info)
    verdicts = [each for each in verdicts if each.checks or not PATTERN]
    for verdict in verdicts:
        if verdict.outcome != "pass":
            print(verdict.subject, verdict.outcome, verdict.skipped or "", *verdict.failures)
    outcomes = [verdict.outcome if verdict.ok else "fail" for verdict in verdicts]
    print(f"{outcomes.count('pass')} passed, {outcomes.count('fail')} failed, {outcomes.count('skip')} skipped")
    return bool(outcomes) and "fail" not in outcomes


def list_pipelines(path: str) -> bool:
    """Store the kernel and constants of every pipeline that the checks run."""
    with CheckDevice() as device:
        device.queue.watch(collector := _Collector())
        failures = [failure for each in CHECKS if (failure := run_check(device, each).failure)]
    Path(path).write_bytes(pickle.dumps(list(collector.found.values())))
    print(*failures, f"{len(collector.found)} pipelines", sep="\n")
    return not failures


def compile_pipelines(path: str) -> bool:
    """Compile those, each kernel at its defaults, and the screens that this device would pick. It needs no memory."""
    with patch.object(Adapter, "largest_heap", return_value=0):
        adapter = Instance().adapters[0]
    info, pipelines = adapter.info, Pipelines(Provider(adapter), lambda destroy: destroy())
    defaults: list[Specialized] = [(kernel, {}) for kernel in Registry.builtin()]
    compiled, wanted = set[Kernel](), [*pickle.loads(Path(path).read_bytes()), *defaults, *_screens(info)]
    for kernel, given in wanted:
        values, constants = constant_values(kernel, given)
        if not unsupported_reason(kernel, info, values):
            pipelines.get(program_of(kernel, info, values, constants))
            compiled.add(kernel)
    count = len({kernel for kernel, _ in wanted})
    print(f"{pipelines.created} pipelines of {len(compiled)} kernels compiled, of {count}, for {info.driver}")
    return bool(compiled)


def _screens(info: DeviceInfo) -> Iterator[Specialized]:
    for width in WIDTHS:
        for screen in methods.screens_for(info, methods.Sizes(2**16, width, 4096)).values():
            yield screen.kernel, screen.constants


def _kernels() -> list[Kernel]:
    """The built-in ones, and samples of those that the compiler writes."""
    with CheckDevice() as device:
        for each in GENERATED:
            each.run(device)
        return list(dict.fromkeys([*Registry.builtin(), *device.reached]))


def _accepts(command: list[str], kernel: Kernel, spirv: bytes) -> bool:
    done = subprocess.run(command, input=spirv, capture_output=True, check=False)
    if done.returncode:
        print(kernel.label, done.stderr.decode())
    return not done.returncode


def validate(validator: str) -> bool:
    """Validate each kernel as it would go to a device with every guarantee, and to one with none."""
    kernels, failures, own = _kernels(), 0, list_devices()[0]
    for kernel, capabilities in product(kernels, (frozenset(khronos.ENABLERS), frozenset[str]())):
        info = replace(own, name="", capabilities=capabilities, subgroup_sizes=(4, 8, 16, 32, 64))
        spirv = fitted(program_of(kernel, info, kernel.defaults, b""), info).spirv
        target = "vulkan1.1" if kernel.spirv_version <= (1, 3) else "vulkan1.3"
        failures += not _accepts([validator, "--target-env", target, "-"], kernel, spirv)
    print(f"{len(kernels)} kernels validated in two forms, {failures} failed")
    return not failures


def metal(translator: str) -> bool:
    """Translate each kernel as MoltenVK would, unless it has cooperative matrices or float64, which that lacks."""
    kernels = [each for each in _kernels() if {"CooperativeMatrixKHR", "Float64"}.isdisjoint(each.capabilities)]
    command = [translator, "-", "--msl", "--msl-version", "30000"]
    failures = sum(not _accepts(command, each, with_modes(each.spirv, khronos.ENABLERS)) for each in kernels)
    print(f"{len(kernels) - failures} kernels translated, {failures} failed")
    return not failures


if __name__ == "__main__":
    parts: dict[str, Callable[..., bool]] = {
        "check": check,
        "list": list_pipelines,
        "compile": compile_pipelines,
        "validate": validate,
        "metal": metal,
    }
    sys.exit(not parts[sys.argv[1]](*sys.argv[2:]))
