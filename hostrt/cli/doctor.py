"""`hostrt doctor`."""

import platform
from argparse import Namespace

import numpy as np

import hostrt
from hostrt import backends
from hostrt.backends.protocol import DeviceInfo
from hostrt.cli.options import Commands, add_command
from hostrt.errors import DeviceError, Error, size_text
from hostrt.runtime import Device

_LONG_LOOP = 200_000


def register(commands: Commands) -> None:
    add_command(commands, "doctor", run)


def run(_: Namespace) -> int:
    """List the devices, their limits and the backends, and prove each with a dispatch."""
    print(f"hostrt {hostrt.__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    healthy = True
    for info in backends.list_devices():
        print(f"\ndevice {info.index}: {info.name}")
        for name, value in _facts(info).items():
            print(f"  {name + ':':17}{value}")
        healthy &= _prove(info)
    with Device() as device:
        print(f"\ndefault: {device.name} on {device.backend}")
    return int(not healthy)


def _facts(info: DeviceInfo) -> dict[str, object]:
    return {
        "kind": info.kind,
        "driver": info.driver,
        "Vulkan in use": "{}.{}".format(*info.vulkan_version),
        "memory": size_text(info.memory_bytes),
        "largest buffer": size_text(info.max_buffer_bytes),
        "shared memory": size_text(info.max_shared_bytes),
        "push constants": size_text(info.max_push_bytes),
        "buffers": f"{info.max_bindings:,} for one kernel",
        "groups": " x ".join(map(str, info.max_groups)),
        "workgroup": f"{info.max_workgroup_threads} threads, subgroups of {info.subgroup_size}",
        "matrices": ", ".join(info.matrix_shapes) or "none",
        "capabilities": ", ".join(sorted(info.capabilities)),
    }


def _prove(info: DeviceInfo) -> bool:
    healthy, iterations = True, _LONG_LOOP
    for backend in backends.NAMES:
        outcome = "not installed (optional): `hostrt setup kompute` builds or renews it"
        if backend in backends.installed():
            try:
                with Device(backend, info.index) as device:
                    iterations = _probe(device)
                outcome = "ok, a dispatch gave the right result"
            except Error as error:
                healthy, outcome = False, f"FAILED: {error}"
        print(f"  {backend + ':':17}{outcome}")
    if iterations < _LONG_LOOP:
        print(
            f"  note: this driver ends a thread's loops after {iterations:,} iterations in all. The built-in kernels\n"
            "  stay below that, and one of yours that does not raises DeviceError."
        )
    return healthy


def _probe(device: Device) -> int:
    """Check a copy, and give the turns that a long loop was allowed."""
    values = np.arange(1001, dtype=np.uint32)
    result = device.zeros(values.shape, values.dtype)
    device.dispatch("copy_words", source=device.tensor(values), result=result, count=values.size)
    if not np.array_equal(result.numpy(), values):
        raise DeviceError("a copy kernel gave wrong data; update the driver")
    result = device.zeros(2, np.uint32)
    device.dispatch("count_iterations", result=result, iterations=_LONG_LOOP)
    return int(result.numpy()[0])
