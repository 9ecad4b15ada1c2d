"""The Vulkan C API, through the `vulkan` binding's declarations.

Its Python wrappers are too slow for recording, so hostrt calls the C functions and checks results.
"""

import re
from functools import cache
from itertools import pairwise
from typing import Any

from hostrt.backends.address_space import NoDriverError
from hostrt.errors import DeviceError, DeviceLostError, OutOfMemoryError

INSTALL_A_DRIVER = (
    "Install your GPU's Vulkan driver, or a software one: `apt install libvulkan1 mesa-vulkan-drivers` "
    "on Debian and Ubuntu. On macOS, `brew install vulkan-loader molten-vk`, and then "
    "`export DYLD_FALLBACK_LIBRARY_PATH=$(brew --prefix)/lib`, since the loader is opened by its bare name."
)

try:
    import vulkan as vk
except OSError:
    raise NoDriverError(f"the Vulkan loader is not installed. {INSTALL_A_DRIVER}") from None

__all__ = ["NULL", "Handle", "check", "create", "fetch", "ffi", "lib", "listed", "struct", "vk"]

Handle = Any
ffi: Any = vk.ffi
lib: Any = vk.lib
NULL: Any = ffi.NULL

_OUT_OF_MEMORY = (vk.VK_ERROR_OUT_OF_HOST_MEMORY, vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_TOO_MANY_OBJECTS)


def check(result: int, doing: str) -> None:
    """Raise if a VkResult is an error."""
    if result >= 0:
        return
    if result == vk.VK_ERROR_DEVICE_LOST:
        raise DeviceLostError(
            f"the device was lost while {doing}: a kernel ran too long or left its buffers, or the driver was reset. "
            "Open a new Device; Device(checked=True) finds bad accesses."
        )
    name = vk.exception_codes[result].__name__ if result in vk.exception_codes else result
    raise (OutOfMemoryError if result in _OUT_OF_MEMORY else DeviceError)(f"Vulkan failed while {doing}: {name}")


@cache
def _structure_type(name: str) -> int:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=ID)|(?<=[0-9])(?=[A-Z](?!it))", "_", name[2:]).upper()
    spellings = (words, re.sub(r"(?<=[A-Z])(?=[0-9])", "_", words))
    return next(int(getattr(vk, key)) for each in spellings if hasattr(vk, key := f"VK_STRUCTURE_TYPE_{each}"))


def struct(name: str, **fields: Any) -> Any:
    """A pointer to a new struct with its sType set. It does not keep what it points to alive."""
    return ffi.new(f"{name}*", {"sType": _structure_type(name), **fields})


def fetch(kind: str, function: Any, *arguments: Any, doing: str | None = None) -> Any:
    """The value that a function gives through its last parameter."""
    out = ffi.new(f"{kind}*")
    check(function(*arguments, out) or 0, doing or f"getting a {kind}")
    return out[0]


def create(kind: str, parent: Handle, **fields: Any) -> Handle:
    """Call `vkCreate<kind>` with a `Vk<kind>CreateInfo` of these fields. A list gives an array, and its count."""
    for (count, _), (name, member) in pairwise(ffi.typeof(f"Vk{kind}CreateInfo").fields):
        if isinstance(items := fields.get(name), list):
            fields[count], fields[name] = len(items), ffi.new(ffi.getctype(member.type.item, "[]"), items)
    request = struct(f"Vk{kind}CreateInfo", **fields)
    return fetch(f"Vk{kind}", getattr(lib, f"vkCreate{kind}"), parent, request, NULL, doing=f"creating a {kind}")


def listed(function: Any, element: str, *arguments: Any) -> Any:
    """The array that a count-then-fill function gives."""
    count = ffi.new("uint32_t*")
    check(function(*arguments, count, NULL) or 0, f"listing each {element}")
    blank = [{"sType": _structure_type(element)}] * count[0] if element.endswith("KHR") else count[0]
    items = ffi.new(f"{element}[]", blank)
    check(function(*arguments, count, items) or 0, f"listing each {element}")
    return items
