"""Writing barriers, dispatches and copies into a command buffer."""

from collections.abc import Callable, Sequence
from typing import Any

from hostrt.backends.protocol import Extras, Program, Step, with_addresses
from hostrt.backends.vulkan.api import NULL, Handle, ffi, lib, struct, vk
from hostrt.backends.vulkan.descriptors import Descriptors
from hostrt.backends.vulkan.hazards import COMPUTE, HOST, INDIRECT, TRANSFER
from hostrt.backends.vulkan.images import Image
from hostrt.backends.vulkan.memory import Buffer
from hostrt.backends.vulkan.pipelines import Pipeline
from hostrt.backends.vulkan.provider import CommandBuffer, Provider

_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_WRITES = {COMPUTE: vk.VK_ACCESS_SHADER_WRITE_BIT, TRANSFER: vk.VK_ACCESS_TRANSFER_WRITE_BIT}
_ACCESSES = {
    COMPUTE: vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
    TRANSFER: vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT,
    INDIRECT: vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT,
    HOST: vk.VK_ACCESS_HOST_READ_BIT,
}


class _Barrier:
    """A memory barrier in both of Vulkan's forms. That of 1.3 has fewer arguments, and takes half the time to call."""

    def __init__(self, sources: int, target: int) -> None:
        writes = sum(mask for stage, mask in _WRITES.items() if stage & sources)
        accesses = {"srcAccessMask": writes, "dstAccessMask": _ACCESSES[target]}
        self.old = struct("VkMemoryBarrier", **accesses)
        self._new = struct("VkMemoryBarrier2", srcStageMask=sources, dstStageMask=target, **accesses)
        self.dependency = struct("VkDependencyInfo", memoryBarrierCount=1, pMemoryBarriers=self._new)


_BARRIERS = {
    sources: {target: _Barrier(sources, target) for target in _ACCESSES}
    for sources in (COMPUTE, TRANSFER, COMPUTE | TRANSFER)
}


class Recorder:
    """One recording of a command buffer. It leaves out what is already bound, since each call costs a microsecond."""

    def __init__(
        self, provider: Provider, commands: CommandBuffer, pipelines: Callable[[Program], Pipeline], sets: Descriptors
    ) -> None:
        self.handle, self.end = commands.begin()
        self._pipelines, self._descriptors, self._set = pipelines, sets, sets.one
        self._has_new_barriers = "synchronization2" in provider.adapter.features.enabled
        self._step: Step | None = None
        self._roles: Sequence[Buffer] = ()

    def forget(self) -> None:
        """Trust nothing to be bound."""
        self._step = None

    def barrier(self, sources: int, target: int) -> None:
        if self._has_new_barriers:
            lib.vkCmdPipelineBarrier2(self.handle, _BARRIERS[sources][target].dependency)
        else:
            barrier = _BARRIERS[sources][target].old
            lib.vkCmdPipelineBarrier(self.handle, sources, target, 0, 1, barrier, 0, NULL, 0, NULL)

    def dispatch(self, step: Step, roles: Sequence[Buffer]) -> None:
        handle, last = self.handle, self._step
        if step is last and roles == self._roles:  # as in a loop of one call
            lib.vkCmdDispatch(handle, *step.groups)
            return
        program, push, (x, y, z), bound, _, _, _, extras = step
        if extras is not None and (
            program.images or program.arrays or extras.pointers or extras.launch is not None or not program.spirv
        ):
            self._dispatch_with_extras(step, extras, roles)
            return
        is_same_program = last is not None and program is last.program
        if not is_same_program:
            self._pipeline = self._pipelines(program)
            self._pipeline.bind(handle)
        if not (is_same_program and bound is last.roles and extras is last.extras and roles == self._roles):  # type: ignore[union-attr]
            buffers, pipeline = tuple(map(roles.__getitem__, bound)), self._pipeline
            ranges = extras.ranges if extras is not None else ()
            found = self._descriptors.sets.get((buffers, ranges) if ranges else buffers)
            self._set[0] = found or self._descriptors.add(pipeline.set_layout, buffers, ranges)
            lib.vkCmdBindDescriptorSets(handle, _BIND_POINT, pipeline.layout, 0, 1, self._set, 0, NULL)
        if push and step is not last:
            lib.vkCmdPushConstants(handle, self._pipeline.layout, _STAGE, 0, len(push), push)
        self._step, self._roles = step, roles
        lib.vkCmdDispatch(handle, x, y, z)

    def copy(self, source: Buffer, target: Buffer) -> None:
        region: Handle = ffi.new("VkBufferCopy*", (source.offset, target.offset, source.nbytes))
        lib.vkCmdCopyBuffer(self.handle, source.slab.handle, target.slab.handle, 1, region)

    def _dispatch_with_extras(self, step: Step, extras: Extras, roles: Sequence[Buffer]) -> None:
        self._step = None
        if not step.program.spirv:
            self._transfer([roles[at] for at in step.roles], extras)
            return
        handle, pipeline = self.handle, self._pipelines(step.program)
        pipeline.bind(handle)
        if step.program.bindings:
            resources = tuple(map(roles.__getitem__, step.roles))
            self._set[0] = self._descriptors.of_parts(pipeline.set_layout, pipeline.arrays, step, resources)
            lib.vkCmdBindDescriptorSets(handle, _BIND_POINT, pipeline.layout, 0, 1, self._set, 0, NULL)
        if push := with_addresses(step.push, None, extras.pointers, roles):
            lib.vkCmdPushConstants(handle, pipeline.layout, _STAGE, 0, len(push), push)
        if extras.launch is None:
            lib.vkCmdDispatch(handle, *step.groups)
        else:
            self.barrier(COMPUTE, INDIRECT)
            lib.vkCmdDispatchIndirect(handle, roles[extras.launch].slab.handle, roles[extras.launch].offset)

    def _transfer(self, ends: list[Any], extras: Extras) -> None:
        """Clear or copy an image. Other work is ordered against that as if it were a dispatch."""
        self.barrier(COMPUTE | TRANSFER, TRANSFER)
        if len(ends) == 1:
            ends[0].clear(self.handle)
        else:
            starts, at = {place: start for place, start, _ in extras.ranges}, isinstance(ends[1], Image)
            ends[at].copy(self.handle, starts[at], ends[1 - at], starts.get(1 - at, 0), to_image=at)
        self.barrier(TRANSFER, COMPUTE)
        self.barrier(TRANSFER, TRANSFER)
