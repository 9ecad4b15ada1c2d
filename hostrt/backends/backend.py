"""The backend protocol on a Vulkan logical device, with either host's objects."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from hostrt.backends.api import NULL, lib
from hostrt.backends.hazards import COMPUTE
from hostrt.backends.host import Host
from hostrt.backends.memory import Buffer, Heap
from hostrt.backends.pool import BufferPool
from hostrt.backends.protocol import Bytes, Segment, Timings
from hostrt.backends.recording import Recording
from hostrt.backends.stream import Stream
from hostrt.backends.transfers import Transfers
from hostrt.errors import OutOfMemoryError


class HostedBackend:
    """Records work into batches, with barriers only where reads and writes conflict."""

    def __init__(self, host: Host) -> None:
        self.name, self.info, self._host = host.name, host.adapter.info, host
        self._stream = Stream(host)
        self._heap = Heap(host.adapter, host.block)
        self._pool = BufferPool(self.info.memory_bytes, self._retire_buffer)
        self._transfers = Transfers(host, self._stream)
        self._recordings: set[Recording] = set()
        self._discarded: deque[Recording] = deque()
        self.release: Callable[[Buffer], None] = self._pool.release
        self.discard: Callable[[Recording], None] = self._discarded.append
        self._buffers_created = self._buffers_freed = 0

    @property
    def lost(self) -> bool:
        return self._stream.lost is not None

    @property
    def queued_since(self) -> float:
        batch = self._stream.open
        return math.inf if batch is None else batch.opened

    def allocate(self, nbytes: int) -> Buffer:
        # A pooled buffer keeps the ticks of its last use, so its next is ordered after that.
        buffer = self._pool.take(nbytes)
        if buffer is None:
            self._stream.poll()
            try:
                buffer = self._heap.allocate(nbytes)
            except OutOfMemoryError:
                self._pool.clear()
                self.wait()
                buffer = self._heap.allocate(nbytes)
            self._buffers_created += 1
        return buffer

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        self._transfers.upload(buffer, data)

    def download(self, buffer: Buffer, out: Bytes) -> None:
        self._transfers.download(buffer, out)

    def run(self, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None = None) -> None:
        stream = self._stream
        for segment in segments:
            batch = stream.admit(segment, buffers)
            recorder = batch.recorder
            for step, waits in segment.steps:
                if waits or timings is not None:
                    recorder.barrier(COMPUTE, COMPUTE)
                    stream.barriers += 1
                if timings is None:
                    recorder.dispatch(step, buffers)
                else:
                    first = batch.stamp()
                    recorder.dispatch(step, buffers)
                    batch.stamp()
                    batch.timed.append((step, first, timings))
            stream.submit_if_due(batch)

    def record(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> Recording:
        self._collect()
        recording = Recording(segments, buffers)
        self._recordings.add(recording)
        recording.record(self._host, self._stream.pipelines)
        return recording

    def replay(self, recording: Recording) -> None:
        stream = self._stream
        if not self._host.overlaps_replays and recording.tick > stream.completed:
            stream.poll()
            if recording.tick > stream.completed:  # the device is behind, so the host has time to record anew
                self.run(recording.segments, recording.buffers)
                return
        for commands, segment in zip(recording.handles, recording.segments, strict=True):
            recording.tick = stream.clock + 1  # first, so that Ctrl-C cannot leave running work unmarked
            stream.submit_recorded(commands, segment, recording.buffers)

    def flush(self) -> None:
        self._stream.submit()

    def wait(self) -> None:
        self._stream.wait_idle()
        self._collect()

    def recover(self) -> None:
        self._stream.recover()

    def statistics(self) -> dict[str, int]:
        self._collect()
        return {
            "buffers_created": self._buffers_created,
            "buffers": self._buffers_created - self._buffers_freed,
            "pipelines_created": self._stream.pipelines.created,
            "pipelines": len(self._stream.pipelines),
            "sequences": len(self._recordings),
            "allocations": len(self._heap),
            "reserved_bytes": self._heap.reserved_bytes,
            "submissions": self._stream.submissions,
            "barriers": self._stream.barriers,
        }

    def close(self) -> None:
        lib.vkDeviceWaitIdle(self._host.device)  # returns at once from a lost device
        for recording in self._recordings:
            recording.destroy()
        for part in (self._stream, self._transfers, self._heap, self._host):
            part.destroy()
        lib.vkDestroyDevice(self._host.device, NULL)
        self._host.adapter.instance.close()

    def _collect(self) -> None:
        self._pool.collect()
        while self._discarded:
            recording = self._discarded.popleft()
            self._stream.after(partial(self._free_recording, recording), recording.tick)

    def _retire_buffer(self, buffer: Buffer) -> None:
        self._stream.after(partial(self._free_buffer, buffer), buffer.used)

    def _free_buffer(self, buffer: Buffer) -> None:
        self._heap.free(buffer)
        self._buffers_freed += 1

    def _free_recording(self, recording: Recording) -> None:
        self._recordings.remove(recording)
        recording.destroy()
