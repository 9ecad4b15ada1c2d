"""The backend protocol on a Vulkan logical device."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from hostrt.backends.api import NULL, Handle, create, ffi, lib, struct
from hostrt.backends.hazards import COMPUTE, HOST, TRANSFER, Hazards
from hostrt.backends.instance import Adapter
from hostrt.backends.memory import Buffer, Heap
from hostrt.backends.pipelines import Pipeline, Pipelines
from hostrt.backends.pool import BufferPool
from hostrt.backends.protocol import Bytes, Command, Step
from hostrt.backends.recorder import Recorder
from hostrt.backends.stream import COMMANDS_PER_BATCH, Stream
from hostrt.backends.transfers import Transfers
from hostrt.errors import OutOfMemoryError

_PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # must be enabled wherever it is offered


@dataclass(eq=False)
class _Recording:
    recorder: Recorder
    buffers: set[Buffer] = field(default_factory=set)
    pipelines: set[Pipeline] = field(default_factory=set)
    serial: int = 0


class VulkanBackend:
    """Records work into batches, with barriers only where reads and writes conflict."""

    name = "vulkan"
    asynchronous = True

    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter = adapter.info, adapter
        self._device = _open_device(adapter)
        self._stream = Stream(self._device, adapter.queue_family)
        self._hazards = Hazards()
        self._heap = Heap(self._device, adapter)
        self._stream.always_host_reads = self._heap.mapped
        self._pool = BufferPool(self.info.memory_bytes, self._retire_buffer)
        self._pipelines = Pipelines(self._device, adapter, self.wait)
        self._transfers = Transfers(self._device, adapter, self._stream, self._hazards)
        self._recordings: set[_Recording] = set()
        self._doomed: deque[tuple[int, Callable[[], None]]] = deque()  # to free after a batch
        self._timing = False
        self._buffers_created = self._buffers_freed = self._barriers = 0

    @property
    def lost(self) -> bool:
        return self._stream.lost is not None

    def allocate(self, nbytes: int) -> Buffer:
        # A pooled buffer keeps its place in the hazard sets, so its next use is ordered after its last.
        buffer = self._pool.take(nbytes)
        if buffer is None:
            self._stream.poll()
            self._free_doomed()
            try:
                buffer = self._heap.allocate(nbytes)
            except OutOfMemoryError:
                self._pool.clear()
                self.wait()
                buffer = self._heap.allocate(nbytes)
            self._buffers_created += 1
        return buffer

    def release(self, buffer: Buffer) -> None:
        self._pool.put(buffer, buffer.nbytes)

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        self._transfers.upload(buffer, data)

    def download(self, buffer: Buffer, out: Bytes) -> None:
        self._transfers.download(buffer, out)

    def dispatch(self, command: Command, buffers: tuple[Buffer, ...]) -> None:
        pipeline = self._pipelines.get(command.program)
        batch = self._stream.open or self._stream.begin()
        recorder = batch.recorder
        try:
            sources = self._hazards.access(COMPUTE, buffers, [buffers[binding] for binding in command.written])
            if sources or self._timing:
                recorder.barrier(sources | COMPUTE * self._timing, COMPUTE)
                self._barriers += 1
        except BaseException:  # Ctrl-C, with a hazard struck off and its barrier not yet recorded
            recorder.barrier(COMPUTE | TRANSFER, COMPUTE)
            raise
        for buffer in buffers:
            buffer.serial = batch.serial
        if self._timing:
            batch.stamp()
        recorder.dispatch(pipeline, command, buffers)
        if self._timing:
            batch.stamp()
        batch.commands += 1
        if batch.commands >= COMMANDS_PER_BATCH:
            self._stream.submit()

    def record(self, steps: Sequence[Step]) -> _Recording:
        recording = _Recording(Recorder(self._device, self._adapter.queue_family, reusable=True))
        self._recordings.add(recording)
        recorder, hazards = recording.recorder, Hazards()
        recorder.begin()
        # A replay can come between any two other commands, so it is fenced off from them.
        recorder.barrier(COMPUTE | TRANSFER, COMPUTE)
        for command, buffers in steps:
            pipeline = self._pipelines.get(command.program)
            pipeline.recordings += pipeline not in recording.pipelines
            recording.pipelines.add(pipeline)
            recording.buffers.update(buffers)
            if hazards.access(COMPUTE, buffers, [buffers[binding] for binding in command.written]):
                recorder.barrier(COMPUTE, COMPUTE)
            recorder.dispatch(pipeline, command, buffers)
        recorder.barrier(COMPUTE, COMPUTE | TRANSFER | HOST * self._heap.mapped)
        recorder.end()
        return recording

    def replay(self, recording: _Recording) -> None:
        self._stream.submit()
        # Marked as busy first, so that Ctrl-C cannot leave running work unmarked.
        recording.serial = self._stream.submitted + 1
        for buffer in recording.buffers:
            buffer.serial = recording.serial
        self._stream.submit_recording(recording.recorder)

    def discard(self, recording: _Recording) -> None:
        self._doomed.append((recording.serial, partial(self._free_recording, recording)))
        self._free_doomed()

    def flush(self) -> None:
        self._stream.submit()

    def wait(self) -> None:
        self._stream.wait_idle()
        self._hazards.clear()
        self._free_doomed()

    def start_timing(self) -> None:
        self._timing = True

    def stop_timing(self) -> list[tuple[int, int]]:
        self._timing = False
        self.wait()
        ticks, self._stream.ticks = self._stream.ticks, []
        return list(zip(ticks[::2], ticks[1::2], strict=False))

    def statistics(self) -> dict[str, int]:
        return {
            "buffers_created": self._buffers_created,
            "buffers": self._buffers_created - self._buffers_freed,
            "pipelines_created": self._pipelines.created,
            "pipelines": len(self._pipelines),
            "allocations": len(self._heap),
            "reserved_bytes": self._heap.reserved_bytes,
            "submissions": self._stream.submitted,
            "barriers": self._barriers + self._transfers.barriers,
        }

    def close(self) -> None:
        lib.vkDeviceWaitIdle(self._device)  # returns at once from a lost device
        for recording in self._recordings:
            recording.recorder.destroy()
        for part in (self._stream, self._transfers, self._pipelines, self._heap):
            part.destroy()
        lib.vkDestroyDevice(self._device, NULL)
        self._adapter.instance.close()

    def _retire_buffer(self, buffer: Buffer) -> None:
        self._doomed.append((buffer.serial, partial(self._free_buffer, buffer)))
        self._free_doomed()

    def _free_doomed(self) -> None:
        while self._doomed and self._doomed[0][0] <= self._stream.completed:
            self._doomed.popleft()[1]()

    def _free_buffer(self, buffer: Buffer) -> None:
        self._hazards.forget(buffer)
        self._heap.free(buffer)
        self._buffers_freed += 1

    def _free_recording(self, recording: _Recording) -> None:
        self._recordings.remove(recording)
        recording.recorder.destroy()
        for pipeline in recording.pipelines:
            pipeline.recordings -= 1


def _open_device(adapter: Adapter) -> Handle:
    names = [*adapter.features.extensions, *adapter.extensions & {_PORTABILITY_SUBSET}]
    extensions = [ffi.new("char[]", name.encode()) for name in names]
    priority = ffi.new("float[]", [1.0])
    return create(
        "Device",
        adapter.physical,
        pNext=adapter.features.chain,
        queueCreateInfoCount=1,
        pQueueCreateInfos=struct(
            "VkDeviceQueueCreateInfo", queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=priority
        ),
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=ffi.new("char*[]", extensions),
    )
