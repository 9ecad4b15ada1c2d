"""A command buffer, with the descriptor sets that its dispatches bind."""

from functools import cache
from typing import Any

from hostrt.backends.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.hazards import COMPUTE, HOST, TRANSFER
from hostrt.backends.memory import Buffer
from hostrt.backends.pipelines import Pipeline
from hostrt.backends.protocol import Command

SETS_PER_POOL = 64
DESCRIPTORS_PER_POOL = 1024

_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_WRITES = {COMPUTE: vk.VK_ACCESS_SHADER_WRITE_BIT, TRANSFER: vk.VK_ACCESS_TRANSFER_WRITE_BIT}
_ACCESSES = {
    COMPUTE: vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
    TRANSFER: vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT,
    HOST: vk.VK_ACCESS_HOST_READ_BIT,
}


@cache
def _memory_barrier(sources: int, targets: int) -> Any:
    return struct(
        "VkMemoryBarrier",
        srcAccessMask=sum(mask for stage, mask in _WRITES.items() if stage & sources),
        dstAccessMask=sum(mask for stage, mask in _ACCESSES.items() if stage & targets),
    )


class Recorder:
    """Records into one command buffer, which can be recorded anew once it has run."""

    def __init__(self, device: Handle, queue_family: int, *, reusable: bool) -> None:
        self._device = device
        self._command_pool = create("CommandPool", device, queueFamilyIndex=queue_family)
        self.handles = ffi.new("VkCommandBuffer[1]")
        request = struct("VkCommandBufferAllocateInfo", commandPool=self._command_pool, commandBufferCount=1)
        check(lib.vkAllocateCommandBuffers(device, request, self.handles), "allocating a command buffer")
        self.handle = self.handles[0]
        usage = (
            vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
            if reusable
            else vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        self._begin_info = struct("VkCommandBufferBeginInfo", flags=usage)
        self._pools: list[Handle] = []
        self._sets: dict[tuple[Buffer, ...], Any] = {}
        self._sets_left = self._descriptors_left = 0
        self._set_layout = ffi.new("VkDescriptorSetLayout[1]")
        self._set_request = struct("VkDescriptorSetAllocateInfo", descriptorSetCount=1, pSetLayouts=self._set_layout)
        self._set_write = struct("VkWriteDescriptorSet", descriptorType=vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER)
        self._bound: Pipeline | None = None

    def begin(self) -> None:
        self._bound = None
        # Sets are kept for the next batch, which in a steady loop binds the same buffers.
        if len(self._pools) > 1:
            self._destroy_sets()
        check(lib.vkResetCommandPool(self._device, self._command_pool, 0), "resetting a command buffer")
        check(lib.vkBeginCommandBuffer(self.handle, self._begin_info), "starting a command buffer")

    def end(self) -> None:
        check(lib.vkEndCommandBuffer(self.handle), "recording commands")

    def barrier(self, sources: int, targets: int) -> None:
        lib.vkCmdPipelineBarrier(
            self.handle, sources, targets, 0, 1, _memory_barrier(sources, targets), 0, NULL, 0, NULL
        )

    def dispatch(self, pipeline: Pipeline, command: Command, buffers: tuple[Buffer, ...]) -> None:
        handle, push = self.handle, command.push
        descriptor_set = self._sets.get(buffers) or self._add_set(pipeline, buffers)
        if pipeline is not self._bound:
            self._bound = pipeline  # first, since Ctrl-C can surface as the call returns
            lib.vkCmdBindPipeline(handle, _BIND_POINT, pipeline.handle)
        lib.vkCmdBindDescriptorSets(handle, _BIND_POINT, pipeline.layout, 0, 1, descriptor_set, 0, NULL)
        if push:
            lib.vkCmdPushConstants(handle, pipeline.layout, _STAGE, 0, len(push), push)
        lib.vkCmdDispatch(handle, *command.groups)

    def copy(self, source: Handle, source_offset: int, target: Handle, target_offset: int, size: int) -> None:
        lib.vkCmdCopyBuffer(
            self.handle, source, target, 1, ffi.new("VkBufferCopy*", (source_offset, target_offset, size))
        )

    def destroy(self) -> None:
        lib.vkDestroyCommandPool(self._device, self._command_pool, NULL)
        self._destroy_sets()

    def _add_set(self, pipeline: Pipeline, buffers: tuple[Buffer, ...]) -> Any:
        if not self._sets_left or self._descriptors_left < len(buffers):
            self._add_pool(max(DESCRIPTORS_PER_POOL, len(buffers)))
        descriptor_set = ffi.new("VkDescriptorSet[1]")
        self._set_layout[0] = pipeline.set_layout
        self._descriptors_left -= len(buffers)
        self._sets_left -= 1
        check(lib.vkAllocateDescriptorSets(self._device, self._set_request, descriptor_set), "allocating descriptors")
        # One write runs on through the consecutive bindings, as they are all of one type.
        ranges = ffi.new("VkDescriptorBufferInfo[]", [buffer.descriptor for buffer in buffers])
        write = self._set_write
        write.dstSet, write.descriptorCount, write.pBufferInfo = descriptor_set[0], len(buffers), ranges
        lib.vkUpdateDescriptorSets(self._device, 1, write, 0, NULL)
        self._sets[buffers] = descriptor_set
        return descriptor_set

    def _add_pool(self, descriptors: int) -> None:
        sizes = ffi.new("VkDescriptorPoolSize*", (vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, descriptors))
        self._pools.append(
            create("DescriptorPool", self._device, maxSets=SETS_PER_POOL, poolSizeCount=1, pPoolSizes=sizes)
        )
        self._set_request.descriptorPool = self._pools[-1]
        self._sets_left, self._descriptors_left = SETS_PER_POOL, descriptors

    def _destroy_sets(self) -> None:
        self._sets_left = 0
        self._sets.clear()
        while self._pools:
            lib.vkDestroyDescriptorPool(self._device, self._pools.pop(), NULL)
