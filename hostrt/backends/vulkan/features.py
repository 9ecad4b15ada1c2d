"""The optional device features that kernels can use, and the SPIR-V capability that each unlocks."""

from collections.abc import Collection
from typing import Any, NamedTuple

from hostrt.backends.vulkan.api import NULL, Handle, lib, struct


class _Group(NamedTuple):
    struct: str
    extension: str | None
    core_since: tuple[int, int] | None
    members: dict[str, str]


_CORE = {
    "shaderFloat64": "Float64",
    "shaderInt64": "Int64",
    "shaderInt16": "Int16",
    "shaderImageGatherExtended": "ImageGatherExtended",
    "shaderStorageImageExtendedFormats": "",
}
_GROUPS = (
    _Group(
        "16BitStorageFeatures",
        None,
        (1, 1),
        {"storageBuffer16BitAccess": "StorageBuffer16BitAccess", "storagePushConstant16": "StoragePushConstant16"},
    ),
    _Group(
        "VariablePointersFeatures",
        None,
        (1, 1),
        {"variablePointersStorageBuffer": "VariablePointersStorageBuffer", "variablePointers": "VariablePointers"},
    ),
    _Group(
        "8BitStorageFeatures",
        "VK_KHR_8bit_storage",
        (1, 2),
        {"storageBuffer8BitAccess": "StorageBuffer8BitAccess", "storagePushConstant8": "StoragePushConstant8"},
    ),
    _Group(
        "ShaderFloat16Int8Features",
        "VK_KHR_shader_float16_int8",
        (1, 2),
        {"shaderFloat16": "Float16", "shaderInt8": "Int8"},
    ),
    _Group(
        "ShaderAtomicInt64Features",
        "VK_KHR_shader_atomic_int64",
        (1, 2),
        {"shaderBufferInt64Atomics": "Int64Atomics", "shaderSharedInt64Atomics": ""},
    ),
    _Group(
        "ShaderSubgroupExtendedTypesFeatures",
        "VK_KHR_shader_subgroup_extended_types",
        (1, 2),
        {"shaderSubgroupExtendedTypes": ""},
    ),
    _Group(
        "VulkanMemoryModelFeatures",
        "VK_KHR_vulkan_memory_model",
        (1, 2),
        {"vulkanMemoryModel": "VulkanMemoryModel", "vulkanMemoryModelDeviceScope": "VulkanMemoryModelDeviceScope"},
    ),
    _Group(
        "SubgroupSizeControlFeatures",
        "VK_EXT_subgroup_size_control",
        (1, 3),
        {"subgroupSizeControl": "", "computeFullSubgroups": ""},
    ),
    _Group("BufferDeviceAddressFeatures", None, (1, 2), {"bufferDeviceAddress": "PhysicalStorageBufferAddresses"}),
    _Group(
        "ScalarBlockLayoutFeatures", "VK_EXT_scalar_block_layout", (1, 2), {"scalarBlockLayout": "ScalarBlockLayout"}
    ),
    _Group("TimelineSemaphoreFeatures", None, (1, 2), {"timelineSemaphore": ""}),
    _Group("Synchronization2Features", None, (1, 3), {"synchronization2": ""}),
    _Group(
        "ShaderIntegerDotProductFeatures",
        "VK_KHR_shader_integer_dot_product",
        (1, 3),
        {"shaderIntegerDotProduct": "DotProduct DotProductInputAll DotProductInput4x8Bit DotProductInput4x8BitPacked"},
    ),
    _Group(
        "ShaderAtomicFloatFeaturesEXT",
        "VK_EXT_shader_atomic_float",
        None,
        {
            "shaderBufferFloat32AtomicAdd": "AtomicFloat32AddEXT",
            "shaderBufferFloat64AtomicAdd": "AtomicFloat64AddEXT",
            "shaderBufferFloat32Atomics": "",
            "shaderBufferFloat64Atomics": "",
            "shaderSharedFloat32Atomics": "",
            "shaderSharedFloat32AtomicAdd": "",
        },
    ),
    _Group(
        "ShaderAtomicFloat2FeaturesEXT",
        "VK_EXT_shader_atomic_float2",
        None,
        {
            "shaderBufferFloat16AtomicAdd": "AtomicFloat16AddEXT",
            "shaderBufferFloat32AtomicMinMax": "AtomicFloat32MinMaxEXT",
            "shaderBufferFloat64AtomicMinMax": "AtomicFloat64MinMaxEXT",
            "shaderSharedFloat32AtomicMinMax": "",
        },
    ),
    _Group(
        "CooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", None, {"cooperativeMatrix": "CooperativeMatrixKHR"}
    ),
)


class Features:
    """Those of the features above that a device has, as a chain for VkDeviceCreateInfo."""

    def __init__(self, physical: Handle, version: tuple[int, int], extensions: Collection[str]) -> None:
        groups = [g for g in _GROUPS if g.extension in extensions or (g.core_since and version >= g.core_since)]
        self.extensions = [group.extension for group in groups if group.extension and group.extension in extensions]
        self.enabled: set[str] = set()
        self.capabilities: set[str] = set()
        offered, self._structs = _chain(groups), _chain(groups)
        lib.vkGetPhysicalDeviceFeatures2(physical, offered[0])
        self._enable(_CORE, offered[0].features, self._structs[0].features)
        for group, source, target in zip(groups, offered[1:], self._structs[1:], strict=True):
            self._enable(group.members, source, target)
        if "computeFullSubgroups" not in self.enabled:  # which its pipelines must ask for
            self.capabilities.discard("CooperativeMatrixKHR")
        self.chain = self._structs[0]

    def _enable(self, members: dict[str, str], offered: Any, enabled: Any) -> None:
        for member, capabilities in members.items():
            if getattr(offered, member):
                setattr(enabled, member, 1)
                self.enabled.add(member)
                self.capabilities.update(capabilities.split())


def _chain(groups: list[_Group]) -> list[Any]:
    structs: list[Any] = []
    for name in reversed(["Features2", *(group.struct for group in groups)]):
        structs.insert(0, struct(f"VkPhysicalDevice{name}", pNext=structs[0] if structs else NULL))
    return structs
