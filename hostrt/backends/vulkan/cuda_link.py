"""Handing buffers between the Vulkan queue and CUDA's streams, so that neither the data nor a wait reaches the host."""

from collections.abc import Sequence
from typing import Any

from hostrt.backends.cuda.driver import Context, Mapping, Timeline
from hostrt.backends.protocol import Segment
from hostrt.backends.vulkan.api import NULL, Handle, check, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.memory import Buffer, VulkanSlab
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.stream import Stream
from hostrt.errors import Error

_EXTERNAL = 2**32 - 2  # VK_QUEUE_FAMILY_EXTERNAL
_EVERY_STAGE = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
_EVERY_ACCESS = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT


class _Semaphore:
    """A timeline that one side signals and the other waits for."""

    def __init__(self, device: Handle, context: Context) -> None:
        kind = vk.VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT
        exported = struct("VkExportSemaphoreCreateInfo", handleTypes=kind)
        timeline = struct("VkSemaphoreTypeCreateInfo", pNext=exported, semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._device, self.handle = device, create("Semaphore", device, pNext=timeline)
        request = struct("VkSemaphoreGetFdInfoKHR", semaphore=self.handle, handleType=kind)
        self.in_cuda = Timeline(context, _exported(device, "vkGetSemaphoreFdKHR", request))
        # A value is taken before it is signalled, and counts only after, so that Ctrl-C can neither reuse nor lose one.
        self._taken = self.signalled = 0

    def next_value(self) -> int:
        self._taken += 1
        return self._taken

    def destroy(self) -> None:
        self.in_cuda.destroy()
        lib.vkDestroySemaphore(self._device, self.handle, NULL)


class CudaLink:
    """Streams are CUDA's handles. A card takes about 0.15 ms to turn from one side's work to the other's."""

    def __init__(self, provider: Provider, queue: Stream, ordinal: int) -> None:
        self.ordinal, self.context, self._provider, self._queue = ordinal, Context(ordinal), provider, queue
        self._of_vulkan, self._of_cuda = (_Semaphore(provider.device, self.context) for _ in range(2))
        self._signalled_tick = 0  # up to which the queue's work comes before its last signal
        self._awaited = 0  # by the queue, of CUDA's signals
        self._following = (0, 0, 0)  # the last stream to be used, and the two values that it comes after
        queue.partner = self

    def mapping(self, buffer: Buffer) -> Mapping:
        """That of the buffer's slab."""
        slab = buffer.slab
        assert isinstance(slab, VulkanSlab)
        if slab.in_cuda is None:
            kind = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
            request = struct("VkMemoryGetFdInfoKHR", memory=slab.memory, handleType=kind)
            descriptor = _exported(self._provider.device, "vkGetMemoryFdKHR", request)
            slab.in_cuda = Mapping(self.context, descriptor, slab.allocated)
        mapping: Mapping = slab.in_cuda
        return mapping

    def address(self, buffer: Buffer) -> int:
        return self.mapping(buffer).address + buffer.offset

    def hand_over(self, buffers: Sequence[Buffer], stream: int, *, with_contents: bool) -> None:
        """Put the stream's later work after the queue's on these buffers."""
        self._queue.raise_if_lost()
        if self.context.is_capturing(stream):
            raise Error("hostrt cannot run within the capture of a CUDA graph, since a replay could not repeat it")
        if with_contents:
            self._change_owner(buffers, self._provider.adapter.queue_family, _EXTERNAL)
        if max(buffer.used for buffer in buffers) > max(self._queue.completed, self._signalled_tick):
            self._queue.submit()
            value = self._of_vulkan.next_value()
            self._submit(self._of_vulkan, value, "Signal")
            self._of_vulkan.signalled, self._signalled_tick = value, self._queue.submitted
        self._catch_up(stream)

    def take_back(self, buffers: Sequence[Buffer], streams: Sequence[int], *, with_contents: bool) -> None:
        """Put the queue's later work after what the streams have now."""
        for stream in streams:
            if self.context.is_capturing(stream):
                raise Error("hostrt cannot use a tensor that CUDA views while that stream captures a CUDA graph")
            self._catch_up(stream)  # a timeline must be signalled in order
            self._of_cuda.in_cuda.signal(value := self._of_cuda.next_value(), stream)
            self._of_cuda.signalled, self._following = value, (stream, self._following[1], value)
        if with_contents:
            self._change_owner(buffers, _EXTERNAL, self._provider.adapter.queue_family)

    def before_submission(self) -> None:
        """A wait holds back all that is submitted after it."""
        if (value := self._of_cuda.signalled) > self._awaited:
            self._submit(self._of_cuda, value, "Wait")
            self._awaited = value

    def failure(self) -> str | None:
        if not self.context.has_failed():
            return None
        self._stand_in_for_cuda()
        return "the device was lost, since a CUDA kernel failed before work that it was waiting for"

    def finish(self) -> None:
        if not self.context.finish():
            self._stand_in_for_cuda()

    def destroy(self) -> None:
        """Both sides must be idle."""
        self._of_vulkan.destroy()
        self._of_cuda.destroy()

    def _stand_in_for_cuda(self) -> None:
        """Its signals will never come, and the queue would wait for ever."""
        request = struct("VkSemaphoreSignalInfo", semaphore=self._of_cuda.handle, value=self._of_cuda.next_value())
        lib.vkSignalSemaphore(self._provider.device, request)

    def _catch_up(self, stream: int) -> None:
        semaphores, (last, *values) = (self._of_vulkan, self._of_cuda), self._following
        for semaphore, value in zip(semaphores, values, strict=True):
            if semaphore.signalled > (value if stream == last else 0):
                semaphore.in_cuda.wait(semaphore.signalled, stream)
        self._following = stream, self._of_vulkan.signalled, self._of_cuda.signalled

    def _submit(self, semaphore: _Semaphore, value: int, side: str) -> None:
        """A submission that only does "Wait" or "Signal"."""
        handles, values = ffi.new("VkSemaphore[]", [semaphore.handle]), ffi.new("uint64_t[]", [value])
        stages = ffi.new("VkPipelineStageFlags[]", [_EVERY_STAGE])
        of_values = {f"{side.lower()}SemaphoreValueCount": 1, f"p{side}SemaphoreValues": values}
        of_handles = {f"{side.lower()}SemaphoreCount": 1, f"p{side}Semaphores": handles}
        timeline = struct("VkTimelineSemaphoreSubmitInfo", **of_values)
        submission = struct("VkSubmitInfo", pNext=timeline, pWaitDstStageMask=stages, **of_handles)
        check(lib.vkQueueSubmit(self._provider.queue, 1, submission, NULL), "ordering work with CUDA's")

    def _change_owner(self, buffers: Sequence[Buffer], old: int, new: int) -> None:
        """Vulkan keeps a buffer's contents across another API's use only if it is released and acquired."""
        accesses = (0, _EVERY_ACCESS) if old == _EXTERNAL else (_EVERY_ACCESS, 0)
        head = vk.VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER, NULL, *accesses, old, new
        barriers = ffi.new("VkBufferMemoryBarrier[]", [head + each.descriptor for each in buffers])
        batch = self._queue.admit(Segment((), (), tuple(range(len(buffers))), 0), buffers)
        lib.vkCmdPipelineBarrier(
            batch.recorder.handle, _EVERY_STAGE, _EVERY_STAGE, 0, 0, NULL, len(buffers), barriers, 0, NULL
        )


def _exported(device: Handle, name: str, request: Any) -> int:
    """A new file descriptor."""
    function = ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(device, name.encode()))
    return int(fetch("int", function, device, request, doing=f"calling {name}"))
