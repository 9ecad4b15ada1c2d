"""The backend protocol on a Vulkan logical device, with either provider's objects."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

from hostrt.backends.cuda.driver import card_uuids
from hostrt.backends.protocol import Segment, Timings
from hostrt.backends.vulkan.api import lib
from hostrt.backends.vulkan.cuda_link import CudaLink
from hostrt.backends.vulkan.hazards import COMPUTE, TRANSFER
from hostrt.backends.vulkan.images import Image
from hostrt.backends.vulkan.memory import Buffer, Heap
from hostrt.backends.vulkan.pool import BufferPool
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recording import Recording
from hostrt.backends.vulkan.stream import Stream
from hostrt.backends.vulkan.transfers import Transfers
from hostrt.errors import OutOfMemoryError
from hostrt.texture_formats import Form

MAPPED_SLAB_BYTES = 2**20


class VulkanBackend:
    """Records work into batches, with barriers only where reads and writes conflict."""

    def __init__(self, provider: Provider) -> None:
        adapter, self.name, self._provider = provider.adapter, provider.name, provider
        self.info = replace(adapter.info, addresses_tensors=provider.word_copy is None)
        self._stream = stream = Stream(provider)
        self._transfers = Transfers(provider, stream)
        pool = partial(BufferPool, stream=stream, make_room=self._make_room)
        self._tensors = pool(Heap(adapter, provider.slab))
        natives = pool(Heap(adapter, provider.native_slab)) if provider.word_copy else self._tensors
        self._pools = {self._tensors, natives}
        # Like the staging ring, these are the backend's own overhead, and are in no statistic.
        self._mapped = pool(Heap(adapter, provider.host_slab, MAPPED_SLAB_BYTES))
        self._cuda: CudaLink | None = None
        self._images: set[Image] = set()
        self._recordings: set[Recording] = set()
        self._dropped: deque[Image | Recording] = deque()
        self.allocate, self.release = self._tensors.allocate, self._tensors.release
        self.allocate_native, self.release_native = natives.allocate, natives.release
        self.allocate_mapped, self.release_mapped = self._mapped.allocate, self._mapped.release
        self.release_image: Callable[[Image], None] = self._dropped.append
        self.discard: Callable[[Recording], None] = self._dropped.append
        self.upload, self.download = self._transfers.upload, self._transfers.download
        self.start_download = self._transfers.start_download
        self.flush, self.recover = stream.submit, stream.recover

    @property
    def lost(self) -> bool:
        return self._stream.lost is not None

    @property
    def queued_since(self) -> float:
        batch = self._stream.open
        return math.inf if batch is None else batch.opened

    def allocate_image(self, form: Form, sizes: Sequence[int]) -> Image:
        try:
            return self._new_image(form, sizes)
        except OutOfMemoryError:
            self._make_room()
            return self._new_image(form, sizes)

    def copy_image(self, image: Image, level: int, native: Buffer, *, to_image: bool) -> None:
        ends = (native, image) if to_image else (image, native)
        commands = self._stream.admit(Segment((), (0,), (1,), native.nbytes), ends, TRANSFER).recorder.handle
        image.copy(commands, level, native, 0, to_image=to_image)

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
            if batch.work >= stream.enough_work or perf_counter() > stream.due:
                stream.submit_if_worthwhile(batch)

    def record(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> Recording:
        self._collect()
        recording = Recording(segments, buffers)
        self._recordings.add(recording)
        recording.record(self._provider, self._stream.pipelines)
        return recording

    def replay(self, recording: Recording) -> None:
        stream = self._stream
        if not self._provider.overlaps_replays and recording.used > stream.completed:
            stream.poll()
            if recording.used > stream.completed:  # the device is behind, so the host has time to record anew
                self.run(recording.segments, recording.buffers)
                return
        for commands, segment in zip(recording.handles, recording.segments, strict=True):
            recording.used = stream.clock + 1  # first, so that Ctrl-C cannot leave running work unmarked
            stream.submit_recorded(commands, segment, recording.buffers)

    def cuda_link(self) -> CudaLink | None:
        if self._cuda is None and self._provider.exports_slabs and self.info.uuid in card_uuids():
            self._cuda = CudaLink(self._provider, self._stream, card_uuids().index(self.info.uuid))
        return self._cuda

    def wait(self) -> None:
        self._stream.wait_idle()
        self._collect()

    def statistics(self) -> dict[str, int]:
        self._collect()
        heaps = [pool.heap for pool in self._pools]
        return {
            "buffers_created": sum(heap.created for heap in heaps),
            "buffers": sum(heap.created - heap.freed for heap in heaps),
            "textures": len(self._images),
            "pipelines_created": self._stream.pipelines.created,
            "pipelines": len(self._stream.pipelines),
            "sequences": len(self._recordings),
            "allocations": sum(map(len, heaps)),
            "reserved_bytes": self._reserved_bytes(),
            "submissions": self._stream.submissions,
            "barriers": self._stream.barriers,
        }

    def close(self) -> None:
        if self._cuda:
            self._cuda.finish()
        lib.vkDeviceWaitIdle(self._provider.device)  # returns at once from a lost device
        if self._cuda:
            self._cuda.destroy()
        self._stream.destroy()  # first, since it frees what was waiting for its work
        self._transfers.destroy()
        for each in self._images | self._recordings:
            each.destroy()
        for pool in (*self._pools, self._mapped):
            pool.heap.destroy()
        self._provider.destroy()

    def _new_image(self, form: Form, sizes: Sequence[int]) -> Image:
        self._collect()
        self._stream.poll()
        if len(self._images) >= (most := self._provider.adapter.properties.limits.maxMemoryAllocationCount // 2):
            raise OutOfMemoryError(f"the driver's limit on allocations leaves room for {most:,} textures")
        self._images.add(image := Image(self._provider.device, form, sizes))
        try:
            image.allocate(self._provider.adapter, self._reserved_bytes())
            image.start(self._stream.admit(Segment((), (), (0,), image.nbytes), [image], TRANSFER).recorder.handle)
        except BaseException:
            self.release_image(image)
            raise
        return image

    def _reserved_bytes(self) -> int:
        return sum(pool.heap.reserved_bytes for pool in self._pools) + sum(image.nbytes for image in self._images)

    def _make_room(self) -> None:
        for pool in self._pools:
            pool.collect(keeps_none=True)
        self.wait()

    def _collect(self) -> None:
        for pool in self._pools:
            pool.collect()
        while self._dropped:
            dropped = self._dropped.popleft()
            self._stream.after(partial(self._free, dropped), dropped.used)

    def _free(self, dropped: Image | Recording) -> None:
        self._images.discard(dropped)
        self._recordings.discard(dropped)
        dropped.destroy()
