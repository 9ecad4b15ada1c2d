"""The Vulkan instance, and what it says about each physical device."""

import os
import sys
from functools import partial
from operator import attrgetter
from typing import Any

from hostrt.backends.address_space import NoDriverError
from hostrt.backends.protocol import DeviceInfo
from hostrt.backends.vulkan.api import INSTALL_A_DRIVER, NULL, Handle, create, fetch, ffi, lib, listed, struct, vk
from hostrt.backends.vulkan.features import Features, queried
from hostrt.errors import DeviceError, OutOfMemoryError, size_text
from hostrt.texture_formats import FORMATS, SPIRV_FORMATS, TEXEL_FORMATS

OLDEST_VERSION, NEWEST_VERSION = (1, 1), (1, 3)
# Kernels index with 32-bit words, and kp crashes on a tensor of 4 GiB.
LARGEST_BUFFER = 2**32 - 2**20

# That of the widest load, which a cooperative matrix needs of its address.
MIN_OFFSET_ALIGNMENT = 16

_PORTABILITY = b"VK_KHR_portability_enumeration"
_PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # must be enabled wherever it is offered
_CUDA_EXTENSIONS, _NVIDIA = ("VK_KHR_external_memory_fd", "VK_KHR_external_semaphore_fd"), 0x10DE
_AMD_DRIVERS = (vk.VK_DRIVER_ID_AMD_PROPRIETARY, vk.VK_DRIVER_ID_AMD_OPEN_SOURCE)
_WRITABLE_TEXELS = vk.VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT
_KINDS = ("other", "integrated", "discrete", "virtual", "software")
_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}


def _version(packed: int) -> tuple[int, int]:
    return min((packed >> 22 & 0x7F, packed >> 12 & 0x3FF), NEWEST_VERSION)


def _text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


class Instance:
    """An open instance with at least one usable device."""

    def __init__(self) -> None:
        if sys.platform == "darwin":  # or MoltenVK 1.3 would use fast math even where a kernel asks it not to
            os.environ.setdefault("MVK_CONFIG_FAST_MATH_ENABLED", "2")
        offered = listed(lib.vkEnumerateInstanceExtensionProperties, "VkExtensionProperties", NULL)
        # MoltenVK is hidden from applications that do not ask for portability drivers.
        portable = any(ffi.string(each.extensionName) == _PORTABILITY for each in offered)
        name, extension = ffi.new("char[]", b"hostrt"), ffi.new("char[]", _PORTABILITY)
        extensions = ffi.new("char*[]", [extension])
        application = struct("VkApplicationInfo", pEngineName=name, apiVersion=vk.VK_MAKE_VERSION(*NEWEST_VERSION, 0))
        create_info = struct(
            "VkInstanceCreateInfo",
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * portable,
            pApplicationInfo=application,
            enabledExtensionCount=int(portable),
            ppEnabledExtensionNames=extensions,
        )
        self.handle = None
        try:
            self.handle = fetch("VkInstance", lib.vkCreateInstance, create_info, NULL, doing="starting")
            self.version = _version(fetch("uint32_t", lib.vkEnumerateInstanceVersion))
            physicals = listed(lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", self.handle)
            self.adapters = [Adapter(self, index, each) for index, each in enumerate(physicals) if _is_usable(each)]
            if not self.adapters:
                raise DeviceError("none supports Vulkan 1.1 compute")
        except DeviceError as error:
            self.close()
            if isinstance(error, OutOfMemoryError):
                raise
            raise NoDriverError(f"no Vulkan driver was found ({error}). {INSTALL_A_DRIVER}") from None

    def close(self) -> None:
        handle, self.handle = self.handle, None
        if handle is not None:
            lib.vkDestroyInstance(handle, NULL)


def _compute_families(physical: Handle) -> list[tuple[int, int]]:
    """The index and timestamp width of each queue family that can compute, the best first.

    One that cannot draw has less to switch between submissions: 6 us on an H100, against 12.
    """
    families = listed(lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", physical)
    usable = [index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    usable.sort(
        key=lambda at: (not families[at].timestampValidBits, families[at].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT)
    )
    return [(index, families[index].timestampValidBits) for index in usable]


def _is_usable(physical: Handle) -> bool:
    properties = fetch("VkPhysicalDeviceProperties", lib.vkGetPhysicalDeviceProperties, physical)
    return _version(properties.apiVersion) >= OLDEST_VERSION and bool(_compute_families(physical))


class Adapter:
    """A physical device. The backend that opens it takes over its instance."""

    def __init__(self, instance: Instance, index: int, physical: Handle) -> None:
        self.instance, self.physical = instance, physical
        offered = listed(lib.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", physical, NULL)
        self.extensions = {_text(each.extensionName) for each in offered}
        self.properties = fetch("VkPhysicalDeviceProperties", lib.vkGetPhysicalDeviceProperties, physical)
        self.version = min(_version(self.properties.apiVersion), instance.version)
        self.features = Features(physical, self.version, self.extensions)
        self.queue_family, self._timestamp_bits = _compute_families(physical)[0]
        self.memory = fetch("VkPhysicalDeviceMemoryProperties", lib.vkGetPhysicalDeviceMemoryProperties, physical)
        self.device_heap = self.largest_heap()
        has_control = self._has((1, 3), "VK_EXT_subgroup_size_control")
        self._control = queried(self.physical, "SubgroupSizeControlProperties") if has_control else None
        self.info = self._describe(index)
        self.has_addresses = "bufferDeviceAddress" in self.features.enabled
        can_share = self.extensions.issuperset(_CUDA_EXTENSIONS) and "timelineSemaphore" in self.features.enabled
        # Whether it is a card that CUDA could run on, with what sharing needs.
        self.may_meet_cuda = can_share and self.properties.vendorID == _NVIDIA and self.info.kind == "discrete"

    def open(self) -> tuple[Handle, Handle]:
        """A logical device with every feature that kernels can use, and its queue."""
        names = [*self.features.extensions, *self.extensions & {_PORTABILITY_SUBSET}]
        names += _CUDA_EXTENSIONS * self.may_meet_cuda
        extensions = [ffi.new("char[]", name.encode()) for name in names]
        family, priority = self.queue_family, ffi.new("float[]", [1.0])
        queue = struct("VkDeviceQueueCreateInfo", queueFamilyIndex=family, queueCount=1, pQueuePriorities=priority)
        wanted = {"pQueueCreateInfos": [queue[0]], "ppEnabledExtensionNames": list(extensions)}
        device = create("Device", self.physical, pNext=self.features.chain, **wanted)
        return device, fetch("VkQueue", lib.vkGetDeviceQueue, device, family, 0)

    def memory_types(self, flags: int) -> list[int]:
        """The memory types that have all of these properties, in the driver's order of preference."""
        types = self.memory.memoryTypes
        return [index for index in range(self.memory.memoryTypeCount) if types[index].propertyFlags & flags == flags]

    def tensor_types(self, flags: int = 0) -> list[int]:
        """Those of them that are in the heap for tensors, the device-local ones first."""
        ordered = self.memory_types(flags | vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) + self.memory_types(flags)
        return [index for index in ordered if self.memory.memoryTypes[index].heapIndex == self.device_heap]

    def largest_heap(self) -> int:
        """An integrated GPU's heaps are all the host's memory, and AMD's driver may call only 256 MiB of it local."""
        types = self.memory_types(vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        if _KINDS[self.properties.deviceType] == "integrated":
            types += self.memory_types(vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)
        heaps = (int(self.memory.memoryTypes[index].heapIndex) for index in types)
        return max(heaps, key=lambda heap: self.memory.memoryHeaps[heap].size)

    def require_room(self, nbytes: int, used: int) -> int:
        """What is left of the device's heap, of which the caller uses `used` bytes. Other programs count too.

        Some drivers promise more than the heap holds, and fail on first touch.
        """
        heap = self.device_heap
        free = self.memory.memoryHeaps[heap].size - used
        # A software device's budget follows the system's free pages, and ignores what can be reclaimed.
        if "VK_EXT_memory_budget" in self.extensions and self.info.kind != "software":
            budget = struct("VkPhysicalDeviceMemoryBudgetPropertiesEXT")
            lib.vkGetPhysicalDeviceMemoryProperties2(
                self.physical, struct("VkPhysicalDeviceMemoryProperties2", pNext=budget)
            )
            free = min(free, budget.heapBudget[heap] - budget.heapUsage[heap])
        if nbytes > free:
            raise OutOfMemoryError(f"only {size_text(max(free, 0))} are free")
        return int(free)

    def _has(self, core_since: tuple[int, int], extension: str) -> bool:
        return self.version >= core_since or extension in self.extensions

    def _describe(self, index: int) -> DeviceInfo:
        limits, subgroup = self.properties.limits, queried(self.physical, "SubgroupProperties")
        driver = queried(self.physical, "DriverProperties") if self._has((1, 2), "VK_KHR_driver_properties") else None
        identity = queried(self.physical, "IDProperties")
        largest = min(
            limits.maxStorageBufferRange,
            queried(self.physical, "Maintenance3Properties").maxMemoryAllocationSize,
            LARGEST_BUFFER,
        )
        return DeviceInfo(
            index=index,
            name=_text(self.properties.deviceName),
            # lavapipe runs a subgroup as one vector with a mask, as it did before it had the extensions that say so.
            is_in_lockstep=_text(self.properties.deviceName).startswith("llvmpipe"),
            uuid=bytes(ffi.buffer(identity.deviceUUID)),
            kind=_KINDS[self.properties.deviceType],
            driver=f"{_text(driver.driverName)} {_text(driver.driverInfo)}" if driver else "unknown",
            vulkan_version=self.version,
            spirv_version=(1, 4) if "VK_KHR_spirv_1_4" in self.features.extensions else _SPIRV_VERSIONS[self.version],
            capabilities=frozenset(self.features.capabilities),
            subgroup_size=subgroup.subgroupSize,
            subgroup_sizes=self._subgroup_sizes(subgroup.subgroupSize),
            matrix_shapes=() if driver and self._emulates_matrices(driver.driverID) else self._matrix_shapes(),
            memory_bytes=self.memory.memoryHeaps[self.device_heap].size,
            max_buffer_bytes=largest // 4 * 4,
            max_bindings=min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
            max_resources=limits.maxPerStageResources,
            max_push_bytes=limits.maxPushConstantsSize,
            max_shared_bytes=limits.maxComputeSharedMemorySize,
            max_groups=tuple(limits.maxComputeWorkGroupCount),
            max_workgroup=tuple(limits.maxComputeWorkGroupSize),
            max_workgroup_threads=limits.maxComputeWorkGroupInvocations,
            timestamp_ns=limits.timestampPeriod if self._timestamp_bits and limits.timestampComputeAndGraphics else 0.0,
            offset_alignment=max(
                limits.minStorageBufferOffsetAlignment, limits.minTexelBufferOffsetAlignment, MIN_OFFSET_ALIGNMENT
            ),
            timestamp_bits=self._timestamp_bits,
            max_subgroups=self._control.maxComputeWorkgroupSubgroups if self._control else 0,
            addresses_tensors=True,
            max_textures=(
                min(limits.maxPerStageDescriptorSampledImages, limits.maxDescriptorSetSampledImages),
                min(limits.maxPerStageDescriptorStorageImages, limits.maxDescriptorSetStorageImages),
                min(limits.maxPerStageDescriptorSamplers, limits.maxDescriptorSetSamplers),
            ),
            max_texture_sizes=attrgetter(*(f"maxImageDimension{kind}" for kind in ("2D", "3D", "1D", "Cube")))(limits),
            max_texture_layers=limits.maxImageArrayLayers,
            max_buffer_texels=limits.maxTexelBufferElements,
            sampled_formats=self._formats(vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT),
            filtered_formats=self._formats(vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT),
            writable_formats=self._formats(vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT) & set(SPIRV_FORMATS),
            sampled_buffer_formats=self._formats(vk.VK_FORMAT_FEATURE_UNIFORM_TEXEL_BUFFER_BIT, of_buffers=True),
            writable_buffer_formats=self._formats(_WRITABLE_TEXELS, of_buffers=True) & set(SPIRV_FORMATS),
        )

    def _formats(self, feature: int, *, of_buffers: bool = False) -> frozenset[str]:
        query = partial(fetch, "VkFormatProperties", lib.vkGetPhysicalDeviceFormatProperties, self.physical)
        formats, member = (TEXEL_FORMATS, "bufferFeatures") if of_buffers else (FORMATS, "optimalTilingFeatures")
        return frozenset(
            name for name in formats if getattr(query(getattr(vk, formats[name].vulkan)), member) & feature
        )

    def _subgroup_sizes(self, usual: int) -> tuple[int, ...]:
        """A size that varies, and that a pipeline cannot ask for, is promised to no kernel."""
        control = self._control
        if control is None or control.minSubgroupSize == control.maxSubgroupSize:
            return (usual,)
        in_compute = control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        if not (in_compute and "subgroupSizeControl" in self.features.enabled):
            return ()
        return tuple(2**power for power in range(8) if control.minSubgroupSize <= 2**power <= control.maxSubgroupSize)

    def _emulates_matrices(self, driver: int) -> bool:
        """AMD's own drivers offer cooperative matrices on any GPU, though the hardware came with RDNA3.

        So did dot products of mixed signs, and RDNA4 has 8-bit floats.
        """
        if driver not in _AMD_DRIVERS or "shaderFloat8" in self.features.enabled:
            return False
        if not self._has((1, 3), "VK_KHR_shader_integer_dot_product"):
            return True
        products = queried(self.physical, "ShaderIntegerDotProductProperties")
        return not products.integerDotProduct4x8BitPackedMixedSignednessAccelerated

    def _matrix_shapes(self) -> tuple[str, ...]:
        if "cooperativeMatrix" not in self.features.enabled:
            return ()
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        function = ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self.instance.handle, name.encode()))
        half, single = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
        wanted = (half, half, single, single, vk.VK_SCOPE_SUBGROUP_KHR)
        offered = listed(function, "VkCooperativeMatrixPropertiesKHR", self.physical)
        types = attrgetter("AType", "BType", "CType", "ResultType", "scope")
        return tuple(sorted({f"{each.MSize}x{each.NSize}x{each.KSize}" for each in offered if types(each) == wanted}))
