"""Buffers, pipelines and command buffers as plain Vulkan objects. The Kompute backend overrides them with its own."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from hostrt.backends.protocol import Program, WordCopy
from hostrt.backends.vulkan.api import NULL, Handle, check, create, fetch, lib, struct, vk
from hostrt.backends.vulkan.compiler import Compiled, PipelineCompiler
from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import CACHED_HOST, DEVICE, HOST, Slab, VulkanSlab, can_export_slabs


class CommandBuffer(Protocol):
    def begin(self) -> tuple[Handle, Callable[[], int]]:
        """Start afresh. Gives the handle to record into, and a function that ends it and gives a VkResult.

        That function must be one call into C, so that Ctrl-C cannot come between its start and its effect.
        """

    def destroy(self) -> None: ...


class Provider:
    """Opens a logical device, and makes objects on it."""

    name = "vulkan"
    # Whether a reusable command buffer may be submitted again while it is still running.
    overlaps_replays = True

    def __init__(self, adapter: Adapter, word_copy: WordCopy | None = None) -> None:
        """Given `word_copy`, tensors' slabs are for bindings alone, and that kernel copies in and out of them."""
        self.adapter, (self.device, self.queue), self.word_copy = adapter, adapter.open(), word_copy
        is_unified = adapter.info.kind != "discrete" and bool(adapter.tensor_types(DEVICE | CACHED_HOST))
        self.maps_slabs = is_unified and not word_copy
        self.exports_slabs = adapter.may_meet_cuda and not word_copy and can_export_slabs(adapter)
        self.compiler = PipelineCompiler(adapter, self.device)

    def slab(self, size: int) -> Slab:
        """Memory for tensors. Raises OutOfMemoryError."""
        return self.native_slab(size)

    def native_slab(self, size: int) -> VulkanSlab:
        types = self.adapter.tensor_types((DEVICE | CACHED_HOST) * self.maps_slabs)
        return VulkanSlab(self.device, size, types, self.maps_slabs, self.adapter.has_addresses, self.exports_slabs)

    def host_slab(self, size: int) -> VulkanSlab:
        types = self.adapter.memory_types(CACHED_HOST) + self.adapter.memory_types(HOST)
        return VulkanSlab(self.device, size, types, mapped=True)

    def compile(self, program: Program, layout: Handle) -> Compiled:
        """A pipeline that is compatible with `layout`."""
        return self.compiler.compile(program, layout)

    def command_buffer(self, *, reusable: bool) -> CommandBuffer:
        return _Pooled(self.device, self.adapter.queue_family, reusable)

    def destroy(self) -> None:
        lib.vkDestroyDevice(self.device, NULL)
        self.adapter.instance.close()


class _Pooled:
    """The only command buffer of its pool, so that resetting the pool resets it."""

    def __init__(self, device: Handle, queue_family: int, reusable: bool) -> None:
        self._device, self._pool = device, create("CommandPool", device, queueFamilyIndex=queue_family)
        request = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        self._handle = fetch("VkCommandBuffer", lib.vkAllocateCommandBuffers, device, request)
        once, many = vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        self._begin_info = struct("VkCommandBufferBeginInfo", flags=many if reusable else once)

    def begin(self) -> tuple[Handle, Callable[[], int]]:
        check(lib.vkResetCommandPool(self._device, self._pool, 0), "resetting a command buffer")
        check(lib.vkBeginCommandBuffer(self._handle, self._begin_info), "starting a command buffer")
        return self._handle, partial(lib.vkEndCommandBuffer, self._handle)

    def destroy(self) -> None:
        lib.vkDestroyCommandPool(self._device, self._pool, NULL)
