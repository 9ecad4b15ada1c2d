"""Descriptor sets, kept for as long as their pool has room, since a loop binds the same buffers on every turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hostrt.backends.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.memory import Buffer

SETS_PER_POOL = 1024
DESCRIPTORS_PER_SET = 8  # on average

_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER


class Descriptors:
    """`retire` is given the function that frees a full pool, to call once no command needs it."""

    def __init__(self, device: Handle, retire: Callable[[Callable[[], None]], None], sets: int = SETS_PER_POOL) -> None:
        self._device, self._retire, self._capacity = device, retire, min(sets, SETS_PER_POOL)
        self.sets: dict[tuple[Buffer, ...], Any] = {}
        self._sets_left = self._descriptors_left = 0
        self._layout = ffi.new("VkDescriptorSetLayout[1]")
        self._request = struct("VkDescriptorSetAllocateInfo", descriptorSetCount=1, pSetLayouts=self._layout)
        self._write = struct("VkWriteDescriptorSet", descriptorType=_STORAGE)

    def add(self, layout: Handle, buffers: tuple[Buffer, ...]) -> Any:
        """A new set. It suits every pipeline with this many bindings."""
        if not self._sets_left or self._descriptors_left < len(buffers):
            self._start_pool(max(self._capacity * DESCRIPTORS_PER_SET, len(buffers)))
        descriptor_set = ffi.new("VkDescriptorSet[1]")
        self._layout[0] = layout
        self._descriptors_left -= len(buffers)
        self._sets_left -= 1
        check(lib.vkAllocateDescriptorSets(self._device, self._request, descriptor_set), "allocating descriptors")
        # One write runs on through the consecutive bindings, as they are all of one type.
        ranges = ffi.new("VkDescriptorBufferInfo[]", [buffer.descriptor for buffer in buffers])
        write = self._write
        write.dstSet, write.descriptorCount, write.pBufferInfo = descriptor_set[0], len(buffers), ranges
        lib.vkUpdateDescriptorSets(self._device, 1, write, 0, NULL)
        self.sets[buffers] = descriptor_set
        return descriptor_set

    def retire(self) -> None:
        """Give up the present pool."""
        self.sets, self._sets_left = {}, 0
        pool, self._request.descriptorPool = self._request.descriptorPool, NULL
        if pool:
            self._retire(partial(lib.vkDestroyDescriptorPool, self._device, pool, NULL))

    def _start_pool(self, descriptors: int) -> None:
        self.retire()
        sizes = ffi.new("VkDescriptorPoolSize*", (_STORAGE, descriptors))
        pool = create("DescriptorPool", self._device, maxSets=self._capacity, poolSizeCount=1, pPoolSizes=sizes)
        self._request.descriptorPool, self._sets_left, self._descriptors_left = pool, self._capacity, descriptors
