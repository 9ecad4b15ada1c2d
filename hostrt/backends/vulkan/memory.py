"""Device memory: large allocations, called slabs, and tensors' buffers carved out of them."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from hostrt.backends.protocol import Bytes
from hostrt.backends.vulkan.api import NULL, Handle, check, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.instance import Adapter
from hostrt.errors import size_text
from hostrt.integers import round_up

SLAB_BYTES = 64 * 2**20
# A whole number of cache lines, so that a subgroup's loads straddle none needlessly.
MIN_ALIGNMENT = 256

HOST = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
CACHED_HOST = HOST | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
DEVICE = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_AS_FILE = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT


def _usage(addressed: bool) -> int:
    return int(_USAGE | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT * addressed)


def can_export_slabs(adapter: Adapter) -> bool:
    request = struct("VkPhysicalDeviceExternalBufferInfo", usage=_usage(adapter.has_addresses), handleType=_AS_FILE)
    answer = struct("VkExternalBufferProperties")
    lib.vkGetPhysicalDeviceExternalBufferProperties(adapter.physical, request, answer)
    wanted, unwanted = vk.VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT, vk.VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT
    return bool(answer.externalMemoryProperties.externalMemoryFeatures & (wanted | unwanted) == wanted)


def allocate_memory(device: Handle, needs: Handle, memory_types: list[int], flags: Handle = NULL) -> Handle:
    """For a VkMemoryRequirements, of the first of `memory_types` that suits it."""
    memory_type = next(index for index in memory_types if needs.memoryTypeBits >> index & 1)
    request = struct("VkMemoryAllocateInfo", pNext=flags, allocationSize=needs.size, memoryTypeIndex=memory_type)
    doing = f"allocating {size_text(needs.size)}"
    return fetch("VkDeviceMemory", lib.vkAllocateMemory, device, request, NULL, doing=doing)


class Slab(Protocol):
    """One VkBuffer over one allocation."""

    handle: Handle
    size: int
    address: int = 0  # on the device; zero if it has none
    host: Bytes | None = None  # its memory, if that is mapped

    def destroy(self) -> None: ...


class VulkanSlab(Slab):
    """A slab of the first of the memory `types` that suits it. If it is `exported`, CUDA can import it."""

    def __init__(
        self, device: Handle, size: int, types: list[int], mapped: bool, addressed: bool = False, exported: bool = False
    ) -> None:
        self.device, self.size = device, size
        external = struct("VkExternalMemoryBufferCreateInfo", handleTypes=_AS_FILE) if exported else NULL
        self.handle = create("Buffer", device, pNext=external, size=size, usage=_usage(addressed))
        self.memory = NULL
        self.in_cuda: Any = None
        try:
            needs = fetch("VkMemoryRequirements", lib.vkGetBufferMemoryRequirements, device, self.handle)
            export = struct("VkExportMemoryAllocateInfo", handleTypes=_AS_FILE) if exported else NULL
            flags = struct("VkMemoryAllocateFlagsInfo", pNext=export, flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
            self.memory = allocate_memory(device, needs, types, flags if addressed else export)
            self.allocated: int = needs.size
            check(lib.vkBindBufferMemory(device, self.handle, self.memory, 0), "binding memory")
            if addressed:
                request = struct("VkBufferDeviceAddressInfo", buffer=self.handle)
                self.address = lib.vkGetBufferDeviceAddress(device, request)
            if mapped:
                start = fetch("void*", lib.vkMapMemory, device, self.memory, 0, size, 0, doing="mapping memory")
                self.host = np.frombuffer(ffi.buffer(start, size), np.uint8)
        except BaseException:
            self.destroy()
            raise

    def destroy(self) -> None:
        self.host = self.in_cuda = None
        lib.vkDestroyBuffer(self.device, self.handle, NULL)
        lib.vkFreeMemory(self.device, self.memory, NULL)


class Buffer:
    """A range of a slab, and its last use."""

    __slots__ = ("descriptor", "nbytes", "offset", "position", "slab", "span", "used", "written")

    def __init__(self, slab: Slab, offset: int, nbytes: int, position: int = 0, span: int = 0) -> None:
        self.slab, self.position, self.offset, self.span, self.nbytes = slab, position, offset, span, nbytes
        # A range cannot be empty, but one byte holds no element.
        self.descriptor = (slab.handle, offset, nbytes or 1)
        self.used = self.written = 0  # ticks of the stream's clock

    @property
    def address(self) -> int:
        return self.slab.address + self.offset


class Heap:
    """A best-fit allocator. Slabs lie far apart on one line of positions, so ranges merge only within one.

    A buffer of more than a quarter of `slab_bytes` gets a slab of its own, which goes back to the driver with it.
    """

    _SLAB_SPACING = 2**40

    def __init__(self, adapter: Adapter, make_slab: Callable[[int], Slab], slab_bytes: int = SLAB_BYTES) -> None:
        self.adapter, self._make_slab, self._slab_bytes = adapter, make_slab, slab_bytes
        self._alignment = max(adapter.info.offset_alignment, MIN_ALIGNMENT)
        self._slabs: dict[int, Slab] = {}
        self._numbers = itertools.count()
        self._free: list[tuple[int, int]] = []  # (length, position), sorted
        self._free_starts: dict[int, int] = {}  # position -> length
        self._free_ends: dict[int, int] = {}
        self.reserved_bytes = self.created = self.freed = 0

    def __len__(self) -> int:
        return len(self._slabs)

    def allocate(self, nbytes: int) -> Buffer:
        span = round_up(max(nbytes, 1), self._alignment)
        at = bisect.bisect_left(self._free, (span, 0))
        if span <= self._slab_bytes // 4 and at < len(self._free):
            length, position = self._free[at]
            self._claim(position, length)
        else:
            length, position = self._add_slab(span)
        if length > span:
            self._offer(position + span, length - span)
        number, offset = divmod(position, self._SLAB_SPACING)
        self.created += 1
        return Buffer(self._slabs[number], offset, nbytes, position, span)

    def free(self, buffer: Buffer) -> None:
        """Return a buffer that no queued work uses."""
        position, length = buffer.position, buffer.span
        self.freed += 1
        if before := self._free_ends.get(position):
            position, length = position - before, length + before
            self._claim(position, before)
        if after := self._free_starts.get(position + length):
            self._claim(position + length, after)
            length += after
        if length < buffer.slab.size:
            self._offer(position, length)
        else:
            self.reserved_bytes -= length
            self._slabs.pop(position // self._SLAB_SPACING).destroy()

    def destroy(self) -> None:
        while self._slabs:
            self._slabs.popitem()[1].destroy()

    def _add_slab(self, span: int) -> tuple[int, int]:
        free = self.adapter.require_room(span, self.reserved_bytes)
        size = self._slab_bytes if 4 * span <= self._slab_bytes <= free else span
        number = next(self._numbers)
        self._slabs[number] = self._make_slab(size)
        self.reserved_bytes += size
        return size, number * self._SLAB_SPACING

    def _offer(self, position: int, length: int) -> None:
        # Ctrl-C can surface as any call returns, so none may return while the three tables disagree.
        self._free_starts[position] = self._free_ends[position + length] = length
        bisect.insort(self._free, (length, position))

    def _claim(self, position: int, length: int) -> None:
        del self._free[bisect.bisect_left(self._free, (length, position))]
        del self._free_starts[position], self._free_ends[position + length]
