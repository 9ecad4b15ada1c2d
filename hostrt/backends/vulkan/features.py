"""The optional features of a device that kernels can use, and the needs of kernels that those meet."""

from collections.abc import Collection, Iterator
from typing import Any

from hostrt.backends.vulkan.api import NULL, Handle, ffi, lib, struct, vk
from hostrt.khronos import ENABLERS, EXTENSIONS, FEATURE_STRUCTS


class Features:
    """All that a device has of those in the table, as a chain for VkDeviceCreateInfo."""

    def __init__(self, physical: Handle, version: tuple[int, int], offered: Collection[str]) -> None:
        _, minor = version
        self.extensions = [name for name, versions in EXTENSIONS.items() if name in offered and minor in versions]
        kinds = [
            each
            for each in FEATURE_STRUCTS.values()
            if minor in each["versions"] or any(name in self.extensions for name in each["extensions"])
        ]
        # The binding lacks the newer structs. All are an sType, a pNext and VkBool32s, and this one is the longest.
        self._structs: list[Any] = []
        for each in reversed(kinds):
            following = self._structs[0] if self._structs else NULL
            self._structs.insert(0, ffi.new("VkPhysicalDeviceFeatures2*", (each["type"], following)))
        self.chain = self._structs[0]
        lib.vkGetPhysicalDeviceFeatures2(physical, self.chain)
        rows = [(each["members"], _flags(filled)) for each, filled in zip(kinds, self._structs, strict=True)]
        self.enabled = {
            name for names, flags in rows for name, flag in zip(names, flags, strict=False) if name and flag
        }
        if "vulkanMemoryModelDeviceScope" not in self.enabled:  # which every kernel's atomics would then need
            self.enabled -= {name for name in self.enabled if name.startswith("vulkanMemoryModel")}
        for names, flags in rows:
            flags[0 : len(names)] = [name in self.enabled for name in names]
        facts = {*self.enabled, *self.extensions, *(f"VK_VERSION_1_{each}" for each in range(minor + 1))}
        facts.update(_properties(physical, minor >= 2 or "VK_KHR_shader_float_controls" in self.extensions))
        self.capabilities = {need for need, enablers in ENABLERS.items() if not facts.isdisjoint(enablers)}
        if "computeFullSubgroups" not in self.enabled:  # which its pipelines must ask for
            self.capabilities.discard("CooperativeMatrixKHR")


def queried(physical: Handle, name: str) -> Any:
    result = struct(f"VkPhysicalDevice{name}")
    lib.vkGetPhysicalDeviceProperties2(physical, struct("VkPhysicalDeviceProperties2", pNext=result))
    return result


def _flags(features: Any) -> Any:
    return ffi.from_buffer("VkBool32[]", ffi.buffer(ffi.addressof(features, "features")))


def _properties(physical: Handle, has_float_controls: bool) -> Iterator[str]:
    """The table's names for what a device offers with nothing to enable."""
    subgroup = queried(physical, "SubgroupProperties")
    if subgroup.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
        yield from (f"subgroupOperation{bit}" for bit in range(32) if subgroup.supportedOperations >> bit & 1)
    if has_float_controls:
        controls = queried(physical, "FloatControlsProperties")
        yield from (name for name in dir(controls) if getattr(controls, name))
