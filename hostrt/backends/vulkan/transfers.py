"""Uploads and downloads: directly on mapped memory, otherwise through a staging ring."""

import mmap
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from hostrt.backends.protocol import Bytes, Segment
from hostrt.backends.vulkan.hazards import TRANSFER
from hostrt.backends.vulkan.host_copy import HostCopier
from hostrt.backends.vulkan.memory import MIN_ALIGNMENT, Buffer, VulkanSlab
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.stream import Stream
from hostrt.integers import round_up

RING_BYTES = 64 * 2**20
# While the host copies one chunk, the device copies the others.
CHUNKS_IN_RING = 4
# A download of this size starts at once. And how much of an array is touched between two looks at the device.
SUBMITTED_BYTES, TOUCHED_BYTES = 2**20, 2**17


class _Arrival(NamedTuple):
    """A part of an array, which is in the ring from some tick on."""

    position: int
    tick: int
    chunk: Bytes
    memory: Bytes


class Transfers:
    """Moves bytes between arrays and buffers, in order with the stream's other work."""

    def __init__(self, provider: Provider, stream: Stream) -> None:
        self._provider, self._stream = provider, stream
        self._word_copy = provider.word_copy and lru_cache(256)(partial(provider.word_copy, provider.adapter.info))
        self._copier = HostCopier()
        self._ring: VulkanSlab | None = None
        self._chunk = RING_BYTES // CHUNKS_IN_RING
        self._head = 0  # positions count up for ever, and wrap round the ring
        self._in_use: deque[tuple[int, int]] = deque()  # (position, tick), oldest first
        self._arriving: deque[_Arrival] = deque()

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        if buffer.slab.host is not None:
            if buffer.used > self._stream.completed:
                self._stream.poll()
            if buffer.used <= self._stream.completed:
                self._copier.copy(buffer.slab.host[buffer.offset :][: data.size], data)
                return
        for start in range(0, data.size, self._chunk):
            chunk = data[start : start + self._chunk]
            staged, memory = self._reserve(chunk.size)
            self._copier.copy(memory, chunk)
            self._record_copy(buffer, start, staged, to_device=True)
            if data.size >= self._chunk:
                self._stream.submit()

    def download(self, buffer: Buffer, out: Bytes) -> None:
        self.start_download(buffer, out)()

    def start_download(self, buffer: Buffer, out: Bytes) -> Callable[[], None]:
        if buffer.slab.host is not None:
            self._stream.wait(buffer.written)
            self._copier.copy(out, buffer.slab.host[buffer.offset :][: out.size])
            return lambda: None
        for start in range(0, out.size, self._chunk):
            chunk = out[start : start + self._chunk]
            staged, memory = self._reserve(chunk.size)
            self._record_copy(buffer, start, staged, to_device=False)
            self._stream.host_reads = True
            self._arriving.append(_Arrival(self._in_use[-1][0], buffer.used, chunk, memory))
            if out.size >= SUBMITTED_BYTES:
                self._stream.submit()
        return partial(self._receive, self._head)

    def destroy(self) -> None:
        self._copier.close()
        if self._ring:
            self._ring.destroy()

    def _receive(self, end: int) -> None:
        """Finish the downloads that start before a position in the ring."""
        arriving = self._arriving
        if arriving and arriving[0].position < end:
            self._stream.submit()
            self._touch_pages()
        while arriving and arriving[0].position < end:
            _, tick, chunk, memory = first = arriving[0]
            self._stream.wait(tick)
            self._copier.copy(chunk, memory)
            if arriving and arriving[0] is first:  # unless a signal handler has read meanwhile
                arriving.popleft()

    def _touch_pages(self) -> None:
        """A new array's page faults take longer than the copy, so take them while the device is still at work."""
        tick = self._arriving[0].tick
        for arrival in [each for each in self._arriving if each.chunk.size >= TOUCHED_BYTES]:
            for start in range(0, arrival.chunk.size, TOUCHED_BYTES):
                self._stream.poll()
                if self._stream.completed >= tick:
                    return
                arrival.chunk[start : start + TOUCHED_BYTES : mmap.PAGESIZE] = 0

    def _reserve(self, size: int) -> tuple[Buffer, Bytes]:
        """The next `size` bytes of the ring, once the device has finished with them, and their memory."""
        if self._ring is None:
            self._ring = self._provider.host_slab(RING_BYTES)
        start = self._head if self._head % RING_BYTES + size <= RING_BYTES else round_up(self._head, RING_BYTES)
        end = start + round_up(size, MIN_ALIGNMENT)
        self._receive(end - RING_BYTES)
        in_use = self._in_use
        while in_use and (in_use[0][0] < end - RING_BYTES or in_use[0][1] <= self._stream.completed):
            self._stream.wait(in_use[0][1])
            in_use.popleft()
        in_use.append((start, self._stream.clock + 1))
        self._head, offset = end, start % RING_BYTES
        assert self._ring.host is not None
        self._ring.host[offset + size : offset + round_up(size, 4)] = 0  # copies are whole words, as buffers are
        return Buffer(self._ring, offset, round_up(size, 4)), self._ring.host[offset : offset + size]

    def _record_copy(self, buffer: Buffer, start: int, staged: Buffer, *, to_device: bool) -> None:
        part = Buffer(buffer.slab, buffer.offset + start, staged.nbytes)
        ends, (read, written) = ((staged, part), ((), (0,))) if to_device else ((part, staged), ((0,), ()))
        if self._word_copy is None:
            self._stream.admit(Segment((), read, written, part.nbytes), [buffer], TRANSFER).recorder.copy(*ends)
        else:
            step = self._word_copy(part.nbytes // 4)
            segment = Segment(((step, False),), read, written, step.work)
            self._stream.admit(segment, [buffer]).recorder.dispatch(step, ends)
