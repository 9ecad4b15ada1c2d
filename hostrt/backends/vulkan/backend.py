"""The backend protocol on a Vulkan logical device, with either provider's objects."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from hostrt.backends.cuda.driver import card_uuids
from hostrt.backends.cuda.link import CudaLink
from hostrt.backends.protocol import Bytes, Segment, Timings
from hostrt.backends.vulkan.allocator import Allocator
from hostrt.backends.vulkan.api import NULL, lib
from hostrt.backends.vulkan.hazards import COMPUTE
from hostrt.backends.vulkan.images import Image, Images
from hostrt.backends.vulkan.mapped import MappedBuffers
from hostrt.backends.vulkan.memory import DEVICE, Buffer, VulkanSlab
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recording import Recording
from hostrt.backends.vulkan.stream import Stream
from hostrt.backends.vulkan.transfers import Transfers
from hostrt.errors import OutOfMemoryError


class VulkanBackend:
    """Records work into batches, with barriers only where reads and writes conflict."""

    def __init__(self, provider: Provider) -> None:
        adapter, self.name, self._provider = provider.adapter, provider.name, provider
        self.info = replace(adapter.info, addresses_tensors=provider.word_copy is None)
        self._stream = Stream(provider)
        self._tensors = self._natives = Allocator(adapter, provider.slab, self._stream, self._make_room)
        if provider.word_copy:
            options = {"mapped": False, "addressed": adapter.has_addresses}
            slab = partial(VulkanSlab, provider.device, memory_types=adapter.memory_types(DEVICE), **options)
            self._natives = Allocator(adapter, slab, self._stream, self._make_room)
        self._allocators = {self._tensors, self._natives}
        self._images = Images(provider, self._stream)
        self._transfers = Transfers(provider, self._stream)
        self._mapped = MappedBuffers(provider)
        self._cuda: CudaLink | None = None
        self._recordings: set[Recording] = set()
        self._discarded: deque[Recording] = deque()
        self.allocate, self.allocate_native, self.copy_image = (
            self._tensors.allocate,
            self._natives.allocate,
            self._images.copy,
        )
        self.release: Callable[[Buffer], None] = self._tensors.release
        self.release_native: Callable[[Buffer], None] = self._natives.release
        self.release_mapped: Callable[[Buffer], None] = self._mapped.release
        self.release_image: Callable[[Image], None] = self._images.release
        self.discard: Callable[[Recording], None] = self._discarded.append

    @property
    def lost(self) -> bool:
        return self._stream.lost is not None

    @property
    def queued_since(self) -> float:
        batch = self._stream.open
        return math.inf if batch is None else batch.opened

    def allocate_mapped(self, nbytes: int) -> Buffer:
        return self._mapped.allocate(nbytes)

    def allocate_image(self, format_name: str, sizes: Sequence[int]) -> Image:
        try:
            return self._images.allocate(format_name, sizes, self._buffer_bytes)
        except OutOfMemoryError:
            self._make_room()
            return self._images.allocate(format_name, sizes, self._buffer_bytes)

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        self._transfers.upload(buffer, data)

    def download(self, buffer: Buffer, out: Bytes) -> None:
        self.start_download(buffer, out)()

    def start_download(self, buffer: Buffer, out: Bytes) -> Callable[[], None]:
        return self._transfers.start_download(buffer, out)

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
        recording.record(self._provider, self._stream.pipelines)
        return recording

    def replay(self, recording: Recording) -> None:
        stream = self._stream
        if not self._provider.overlaps_replays and recording.tick > stream.completed:
            stream.poll()
            if recording.tick > stream.completed:  # the device is behind, so the host has time to record anew
                self.run(recording.segments, recording.buffers)
                return
        for commands, segment in zip(recording.handles, recording.segments, strict=True):
            recording.tick = stream.clock + 1  # first, so that Ctrl-C cannot leave running work unmarked
            stream.submit_recorded(commands, segment, recording.buffers)

    def cuda_link(self) -> CudaLink | None:
        if self._cuda is None and self._provider.exports_slabs and self.info.uuid in card_uuids():
            self._cuda = CudaLink(self._provider, self._stream, card_uuids().index(self.info.uuid))
        return self._cuda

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
            "buffers_created": sum(each.created for each in self._allocators),
            "buffers": sum(each.created - each.freed for each in self._allocators),
            "textures": len(self._images),
            "pipelines_created": self._stream.pipelines.created,
            "pipelines": len(self._stream.pipelines),
            "sequences": len(self._recordings),
            "allocations": sum(len(each.heap) for each in self._allocators),
            "reserved_bytes": self._buffer_bytes + self._images.reserved_bytes,
            "submissions": self._stream.submissions,
            "barriers": self._stream.barriers,
        }

    def close(self) -> None:
        if self._cuda:
            self._cuda.finish()
        lib.vkDeviceWaitIdle(self._provider.device)  # returns at once from a lost device
        if self._cuda:
            self._cuda.destroy()
        for recording in self._recordings:
            recording.destroy()
        for part in (self._stream, self._transfers, self._images, self._mapped):
            part.destroy()
        for allocator in self._allocators:
            allocator.heap.destroy()
        self._provider.destroy()
        lib.vkDestroyDevice(self._provider.device, NULL)
        self._provider.adapter.instance.close()

    @property
    def _buffer_bytes(self) -> int:
        return sum(each.heap.reserved_bytes for each in self._allocators)

    def _make_room(self) -> None:
        for allocator in self._allocators:
            allocator.clear()
        self.wait()

    def _collect(self) -> None:
        for allocator in self._allocators:
            allocator.collect()
        self._images.collect()
        while self._discarded:
            recording = self._discarded.popleft()
            self._stream.after(partial(self._free_recording, recording), recording.tick)

    def _free_recording(self, recording: Recording) -> None:
        self._recordings.remove(recording)
        recording.destroy()
