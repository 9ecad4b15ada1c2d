"""The two backends, Kompute and direct Vulkan, behind one protocol."""

import operator
import os
import re
from contextlib import closing

from hostrt.backends.address_space import room_to_open
from hostrt.backends.kompute import extension
from hostrt.backends.protocol import Backend, DeviceInfo, WordCopy
from hostrt.errors import ArgumentError, DeviceError

NAMES = ("kompute", "vulkan")
_KINDS_BEST_FIRST = ("discrete", "integrated", "virtual", "other", "software")


def installed() -> list[str]:
    """The backends that this environment has, the default first."""
    return [name for name in NAMES if name == "vulkan" or extension.is_current()]


@room_to_open()
def list_devices() -> list[DeviceInfo]:
    """Every Vulkan device that can compute."""
    from hostrt.backends.vulkan.instance import Instance

    with closing(Instance()) as instance:
        return [adapter.info for adapter in instance.adapters]


def open_backend(name: str | None, device: int | str | None, word_copy: WordCopy) -> Backend:
    """Open a device. `HOSTRT_BACKEND` and `HOSTRT_DEVICE` stand in for a missing argument."""
    source = "HOSTRT_BACKEND" if name is None else "Device: backend"
    name = name if name is not None else os.environ.get("HOSTRT_BACKEND") or installed()[0]
    device = device if device is not None else os.environ.get("HOSTRT_DEVICE") or None
    if name not in NAMES:
        raise ArgumentError(f"{source} must be 'kompute' or 'vulkan', got {name!r}")
    # Imported late, since that loads the Vulkan loader.
    from hostrt.backends.kompute.provider import KomputeProvider
    from hostrt.backends.vulkan.backend import VulkanBackend
    from hostrt.backends.vulkan.instance import Instance
    from hostrt.backends.vulkan.provider import Provider

    instance = Instance()
    try:
        chosen = choose([adapter.info for adapter in instance.adapters], device)
        check_driver(chosen)
        adapter = next(each for each in instance.adapters if each.info is chosen)
        return VulkanBackend(KomputeProvider(adapter, word_copy) if name == "kompute" else Provider(adapter))
    except BaseException:
        instance.close()
        raise


def choose(devices: list[DeviceInfo], wanted: int | str | None) -> DeviceInfo:
    """The best of the devices with this index, or with this text in their name."""
    if wanted is None:
        matches = devices
    elif isinstance(wanted, str) and not (wanted.isdecimal() and len(wanted) < 3):
        names = {info: info.name + " lavapipe" * info.name.startswith("llvmpipe") for info in devices}
        matches = [info for info in devices if wanted.casefold() in names[info].casefold()]
    else:
        try:
            index = int(wanted) if isinstance(wanted, str) else operator.index(wanted)
        except TypeError:
            raise ArgumentError(f"Device: device must be an index or part of a name, got {wanted!r}") from None
        matches = [info for info in devices if info.index == index]
    if not matches:
        present = ", ".join(f"device {info.index} ({info.name})" for info in devices)
        raise DeviceError(
            f"no Vulkan device matches {wanted!r}; found {present}. "
            "If a GPU is missing, install its vendor's Vulkan driver."
        )
    return min(matches, key=lambda info: _KINDS_BEST_FIRST.index(info.kind))


def check_driver(info: DeviceInfo) -> None:
    """Refuse one that is known to give wrong results."""
    version = re.match(r"MoltenVK (\d+)\.(\d+)", info.driver)
    if version and (int(version[1]), int(version[2])) < (1, 3):
        raise DeviceError(f"{info.driver} ignores constants that size arrays; upgrade to MoltenVK 1.3.0 or newer")
