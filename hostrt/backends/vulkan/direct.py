"""Buffers, pipelines and command buffers as plain Vulkan objects."""

from collections.abc import Callable
from functools import partial

from hostrt.backends.protocol import Program, WordCopy
from hostrt.backends.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.vulkan.compiler import PipelineCompiler
from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import CACHED_HOST, DEVICE, VulkanSlab, can_export_slabs
from hostrt.backends.vulkan.provider import Compiled


class DirectProvider:
    name = "vulkan"
    overlaps_replays = True
    word_copy: WordCopy | None = None

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, (self.device, self.queue) = adapter, adapter.open()
        unified = adapter.memory_types(DEVICE | CACHED_HOST) if adapter.info.kind != "discrete" else []
        self.maps_slabs, self._memory_types = bool(unified), unified or adapter.memory_types(DEVICE)
        self.exports_slabs = adapter.may_meet_cuda and can_export_slabs(adapter)
        self._compiler = PipelineCompiler(adapter, self.device)

    def slab(self, size: int) -> VulkanSlab:
        uses = {"mapped": self.maps_slabs, "addressed": self.adapter.has_addresses, "exported": self.exports_slabs}
        return VulkanSlab(self.device, size, self._memory_types, **uses)

    def compile(self, program: Program, layout: Handle) -> Compiled:
        return self._compiler.compile(program, layout)

    def command_buffer(self, *, reusable: bool) -> "_CommandBuffer":
        return _CommandBuffer(self.device, self.adapter.queue_family, reusable)

    def destroy(self) -> None:
        self._compiler.destroy()


class _CommandBuffer:
    """The only one of its pool, so that resetting the pool resets it."""

    def __init__(self, device: Handle, queue_family: int, reusable: bool) -> None:
        self._device, self._pool = device, create("CommandPool", device, queueFamilyIndex=queue_family)
        handles = ffi.new("VkCommandBuffer[1]")
        request = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        check(lib.vkAllocateCommandBuffers(device, request, handles), "allocating a command buffer")
        self._handle = handles[0]
        once, many = vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        self._begin_info = struct("VkCommandBufferBeginInfo", flags=many if reusable else once)

    def begin(self) -> tuple[Handle, Callable[[], int]]:
        check(lib.vkResetCommandPool(self._device, self._pool, 0), "resetting a command buffer")
        check(lib.vkBeginCommandBuffer(self._handle, self._begin_info), "starting a command buffer")
        return self._handle, partial(lib.vkEndCommandBuffer, self._handle)

    def destroy(self) -> None:
        lib.vkDestroyCommandPool(self._device, self._pool, NULL)
