"""The queue: batches of commands, numbered in the order in which they are submitted."""

from collections import deque
from typing import Any

from hostrt.backends.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.hazards import COMPUTE, HOST, TRANSFER
from hostrt.backends.recorder import Recorder
from hostrt.errors import DeviceLostError

COMMANDS_PER_BATCH = 64
# Past this the host waits, so that a runaway loop cannot queue without bound.
MAX_BATCHES_IN_FLIGHT = 256
# Waits are sliced so that Python can run its signal handlers.
WAIT_SLICE_NS = 50_000_000


class Batch:
    """A command buffer, the fence of its submission, and its timestamps."""

    def __init__(self, device: Handle, queue_family: int) -> None:
        self._device = device
        self.recorder = Recorder(device, queue_family, reusable=False)
        self.fence = create("Fence", device)
        self.fences = ffi.new("VkFence[]", [self.fence])
        self.submit_info = struct("VkSubmitInfo", commandBufferCount=1)
        self.serial = self.commands = self.stamps = 0
        self._queries: Handle = NULL

    def stamp(self) -> None:
        """Record the time at which all earlier commands have finished."""
        capacity = 2 * COMMANDS_PER_BATCH
        if not self._queries:
            self._queries = create("QueryPool", self._device, queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=capacity)
        if not self.stamps:
            lib.vkCmdResetQueryPool(self.recorder.handle, self._queries, 0, capacity)
        lib.vkCmdWriteTimestamp(
            self.recorder.handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._queries, self.stamps
        )
        self.stamps += 1

    def take_stamps(self) -> list[int]:
        ticks, count, self.stamps = ffi.new("uint64_t[]", self.stamps), self.stamps, 0
        flags = vk.VK_QUERY_RESULT_64_BIT
        check(
            lib.vkGetQueryPoolResults(self._device, self._queries, 0, count, 8 * count, ticks, 8, flags),
            "reading timestamps",
        )
        return list(ticks)

    def destroy(self) -> None:
        self.recorder.destroy()
        lib.vkDestroyFence(self._device, self.fence, NULL)
        lib.vkDestroyQueryPool(self._device, self._queries, NULL)


class Stream:
    """Opens, submits and retires batches. Every batch up to `completed` has finished."""

    def __init__(self, device: Handle, queue_family: int) -> None:
        self._device, self._queue_family = device, queue_family
        queue = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(device, queue_family, 0, queue)
        self._queue = queue[0]
        self._batches: list[Batch] = []
        self._spare: list[Batch] = []
        self._in_flight: deque[Batch] = deque()
        self._ready: Batch | None = None
        self.lost: str | None = None  # how
        self.open: Batch | None = None
        self.submitted = self.completed = 0
        self.host_reads = False  # whether the host will read what the open batch writes
        self.always_host_reads = False
        self.ticks: list[int] = []

    def begin(self) -> Batch:
        """Open a batch. There must be none open."""
        self._raise_if_lost()
        batch, self._ready = self._ready or self._begun_batch(), None
        batch.serial, batch.commands = self.submitted + 1, 0
        self.open = batch
        return batch

    def submit(self) -> None:
        """Submit the open batch, if there is one."""
        batch = self.open
        if batch is not None:
            if self.host_reads or self.always_host_reads:
                batch.recorder.barrier(COMPUTE | TRANSFER, HOST)
                self.host_reads = False
            self._submit(batch, batch.recorder.handles)

    def submit_recording(self, recorder: Recorder) -> None:
        """Submit a reusable command buffer. No batch may be open."""
        self._submit(self._take_batch(), recorder.handles)

    def wait(self, serial: int) -> None:
        """Block until the batch `serial` has finished."""
        self._raise_if_lost()
        if serial > self.submitted:
            self.submit()
            # The host would only idle now, so it takes this off the next round trip.
            if self._ready is None and len(self._in_flight) < MAX_BATCHES_IN_FLIGHT:
                self._ready = self._begun_batch()
        while self._in_flight and self.completed < serial:
            self._retire(WAIT_SLICE_NS)

    def wait_idle(self) -> None:
        self.wait(self.submitted + 1)

    def poll(self) -> None:
        """Retire the batches that have finished, without blocking."""
        while self._in_flight and self._retire(0):
            pass

    def destroy(self) -> None:
        for batch in self._batches:
            batch.destroy()

    def _begun_batch(self) -> Batch:
        batch = self._take_batch()
        batch.recorder.begin()
        return batch

    def _take_batch(self) -> Batch:
        self._raise_if_lost()
        if not self._spare:
            self.poll()
        if not self._spare and len(self._in_flight) >= MAX_BATCHES_IN_FLIGHT:
            self.wait(self.completed + 1)
        if not self._spare:
            self._batches.append(Batch(self._device, self._queue_family))
            self._spare.append(self._batches[-1])
        batch = self._spare.pop()
        self._check(lib.vkResetFences(self._device, 1, batch.fences), "resetting a fence")
        return batch

    def _submit(self, batch: Batch, command_buffers: Any) -> None:
        batch.submit_info.pCommandBuffers = command_buffers
        result = 0
        # Ctrl-C can surface as either call returns, and must not drop the batch.
        try:
            try:
                if self.open:
                    self.open = None
                    result = lib.vkEndCommandBuffer(batch.recorder.handle)
            finally:
                result = result or lib.vkQueueSubmit(self._queue, 1, batch.submit_info, batch.fence)
        finally:
            if result == 0:
                self.submitted = batch.serial = self.submitted + 1
                self._in_flight.append(batch)
        if result:
            # Later work depends on the batch that was dropped, so the device cannot go on.
            self._check(vk.VK_ERROR_DEVICE_LOST, f"submitting work (VkResult {result})")

    def _retire(self, timeout_ns: int) -> bool:
        batch = self._in_flight[0]
        result = lib.vkWaitForFences(self._device, 1, batch.fences, 1, timeout_ns)
        if result:
            self._check(result, "waiting for work")
            return False
        if batch.stamps:
            self.ticks += batch.take_stamps()
        self.completed = batch.serial
        self._spare.append(self._in_flight.popleft())
        return True

    def _check(self, result: int, doing: str) -> None:
        try:
            check(result, doing)
        except DeviceLostError as error:
            self.lost = str(error)
            raise

    def _raise_if_lost(self) -> None:
        if self.lost:
            raise DeviceLostError(self.lost)
