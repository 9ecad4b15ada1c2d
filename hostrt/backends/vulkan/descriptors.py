"""Descriptor sets, kept for as long as their pool has room, since a loop binds the same buffers on every turn."""

from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

from hostrt.backends.protocol import ImageBinding, Ranges, Step
from hostrt.backends.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.vulkan.memory import Buffer
from hostrt.spirv.picks import Arrays, first_bindings
from hostrt.texture_formats import TEXEL_FORMATS

SETS_PER_POOL, SETS_AT_ONCE = 1024, 32
DESCRIPTORS_PER_SET = 8  # on average

_BUFFER_INFOS, _DESCRIPTOR = ffi.typeof("VkDescriptorBufferInfo[]"), attrgetter("descriptor")
_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
# By whether a binding is sampled, whether it is writable, whether it has a sampler, and whether it is a texel buffer.
_IMAGE_TYPES = {
    (False, False, True, False): vk.VK_DESCRIPTOR_TYPE_SAMPLER,
    (True, False, True, False): vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
    (True, False, False, False): vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
    (False, True, False, False): vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE,
    (True, False, False, True): vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER,
    (False, True, False, True): vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER,
}


def descriptor_types(bindings: int, images: tuple[ImageBinding, ...]) -> list[int]:
    types = {
        each.binding: _IMAGE_TYPES[each.is_sampled, each.is_writable, bool(each.sampler), bool(each.buffer_format)]
        for each in images
    }
    return [types.get(binding, _STORAGE) for binding in range(bindings)]


class Descriptors:
    """`retire` is given the function that frees a full pool, to call once no command needs it."""

    def __init__(self, device: Handle, retire: Callable[[Callable[[], None]], None], sets: int = SETS_PER_POOL) -> None:
        self._device, self._retire, self._capacity = device, retire, min(sets, SETS_PER_POOL)
        self.sets: dict[Hashable, Any] = {}
        self.one = ffi.new("VkDescriptorSet[1]")  # for a command that binds a set
        self._types = [_STORAGE]  # that its pools have
        self._sets_left = self._descriptors_left = 0
        self._spare: dict[Handle, list[Handle]] = {}  # by layout
        self._texel_views: list[Handle] = []  # that the sets of its pool use
        self._request = struct("VkDescriptorSetAllocateInfo")
        self._write = struct("VkWriteDescriptorSet", descriptorType=_STORAGE)

    def add(self, layout: Handle, buffers: tuple[Buffer, ...], ranges: Ranges) -> Any:
        """A new set of buffers, of which some bind only a range. It suits every pipeline with this many bindings."""
        descriptor_set, parts = self._allocate(layout, len(buffers)), list(map(_DESCRIPTOR, buffers))
        for place, offset, length in ranges:
            parts[place] = parts[place][0], parts[place][1] + offset, length
        # One write runs on through the consecutive bindings, as they are all of one type.
        write, infos = self._write, ffi.new(_BUFFER_INFOS, parts)
        write.dstSet, write.descriptorCount, write.pBufferInfo = descriptor_set, len(buffers), infos
        if buffers:
            lib.vkUpdateDescriptorSets(self._device, 1, write, 0, NULL)
        self.sets[(buffers, ranges) if ranges else buffers] = descriptor_set
        return descriptor_set

    def of_parts(self, layout: Handle, arrays: Arrays, step: Step, resources: tuple[Any, ...]) -> Any:
        """The set of a step that may bind images, and whose layout may have arrays."""
        assert step.extras is not None
        program, key = step.program, (resources, step.extras.ranges, step.program.images, arrays)
        if key in self.sets:
            return self.sets[key]
        if program.images and len(self._types) == 1:
            self._spare, self._sets_left = {}, 0
            self._types = [_STORAGE, *_IMAGE_TYPES.values()]
        descriptor_set = self._allocate(layout, program.bindings)
        ranges = {place: (offset, length) for place, offset, length in step.extras.ranges}
        images, firsts = {each.binding: each for each in program.images}, first_bindings(arrays)
        types = enumerate(descriptor_types(program.bindings, program.images))
        for place, (binding, kind) in enumerate(each for each in types if each[1] != vk.VK_DESCRIPTOR_TYPE_SAMPLER):
            first = firsts.get(binding, binding)
            target = {"dstSet": descriptor_set, "dstBinding": first, "dstArrayElement": binding - first}
            described = self._described(resources[place], ranges.get(place), images.get(binding))
            write = struct("VkWriteDescriptorSet", descriptorCount=1, descriptorType=kind, **target, **described)
            lib.vkUpdateDescriptorSets(self._device, 1, write, 0, NULL)
        self.sets[key] = descriptor_set
        return descriptor_set

    def retire(self) -> None:
        """Give up the present pool."""
        self.sets, self._spare, self._sets_left = {}, {}, 0
        pool, self._request.descriptorPool = self._request.descriptorPool, NULL
        if pool:
            self._retire(partial(lib.vkDestroyDescriptorPool, self._device, pool, NULL))
        while self._texel_views:
            self._retire(partial(lib.vkDestroyBufferView, self._device, self._texel_views.pop(), NULL))

    def _described(self, resource: Any, part: tuple[int, int] | None, use: ImageBinding | None) -> dict[str, Any]:
        """The field of a VkWriteDescriptorSet that binds it."""
        if use and not use.buffer_format:
            return {"pImageInfo": ffi.new("VkDescriptorImageInfo*", resource.descriptor(use.kind, *part or (0, 1)))}
        handle, start, length = resource.descriptor
        start, length = (start + part[0], part[1]) if part else (start, length)
        if use is None:
            return {"pBufferInfo": ffi.new("VkDescriptorBufferInfo*", (handle, start, length))}
        number = getattr(vk, TEXEL_FORMATS[use.buffer_format].vulkan)
        view = create("BufferView", self._device, buffer=handle, format=number, offset=start, range=length)
        self._texel_views.append(view)
        return {"pTexelBufferView": ffi.new("VkBufferView*", view)}

    def _allocate(self, layout: Handle, descriptors: int) -> Any:
        """Sets come from the driver several at a time, once many are in use."""
        if spare := self._spare.get(layout):
            return spare.pop()
        if not self._sets_left or self._descriptors_left < descriptors:
            self._start_pool(max(self._capacity * DESCRIPTORS_PER_SET, descriptors))
        count = min(
            len(self.sets) // 4 + 1, SETS_AT_ONCE, self._sets_left, self._descriptors_left // max(descriptors, 1)
        )
        layouts, sets = ffi.new("VkDescriptorSetLayout[]", [layout] * count), ffi.new("VkDescriptorSet[]", count)
        self._request.descriptorSetCount, self._request.pSetLayouts = count, layouts
        self._descriptors_left -= count * descriptors
        self._sets_left -= count
        check(lib.vkAllocateDescriptorSets(self._device, self._request, sets), "allocating descriptors")
        self._spare[layout] = list(sets)[1:]
        return sets[0]

    def _start_pool(self, descriptors: int) -> None:
        self.retire()
        sizes = [(kind, descriptors) for kind in self._types]
        pool = create("DescriptorPool", self._device, maxSets=self._capacity, pPoolSizes=sizes)
        self._request.descriptorPool, self._sets_left, self._descriptors_left = pool, self._capacity, descriptors
