"""The objects of one submission, which are used again once it has run."""

from hostrt.backends.protocol import STEPS_PER_SUBMISSION, Step, Timings
from hostrt.backends.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recorder import Recorder


class Batch:
    """A command buffer, the fence of its submission, and its timestamps."""

    recorder: Recorder

    def __init__(self, provider: Provider) -> None:
        self._device = provider.device
        self.commands = provider.command_buffer(reusable=False)
        self.fence = create("Fence", provider.device)
        self.fences, self.handles = ffi.new("VkFence[]", [self.fence]), ffi.new("VkCommandBuffer[1]")
        self.submit_info = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=self.handles)
        self.tick = self.steps = self.work = self.stamps = 0
        self.opened = 0.0
        # Each step that is timed, with the first of its two stamps and where they are wanted.
        self.timed: list[tuple[Step, int, Timings]] = []
        self._queries: Handle = NULL

    def stamp(self) -> int:
        """Record the time at which all earlier commands have finished, and give the number of that stamp."""
        capacity, handle = 2 * STEPS_PER_SUBMISSION, self.recorder.handle
        if not self._queries:
            self._queries = create("QueryPool", self._device, queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=capacity)
        if not self.stamps:
            lib.vkCmdResetQueryPool(handle, self._queries, 0, capacity)
        self.stamps += 1
        lib.vkCmdWriteTimestamp(handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._queries, self.stamps - 1)
        return self.stamps - 1

    def deliver_timings(self) -> None:
        timed, self.timed, count = self.timed, [], self.stamps
        ticks, flags = ffi.new("uint64_t[]", count), vk.VK_QUERY_RESULT_64_BIT
        result = lib.vkGetQueryPoolResults(self._device, self._queries, 0, count, 8 * count, ticks, 8, flags)
        check(result, "reading timestamps")
        for step, first, timings in timed:
            timings.append((step, ticks[first], ticks[first + 1]))

    def destroy(self) -> None:
        self.commands.destroy()
        lib.vkDestroyFence(self._device, self.fence, NULL)
        lib.vkDestroyQueryPool(self._device, self._queries, NULL)
