"""Handing out buffers from a heap, and taking them back without waiting for the device."""

from collections.abc import Callable
from functools import partial

from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import Buffer, Heap, Slab
from hostrt.backends.vulkan.pool import BufferPool
from hostrt.backends.vulkan.stream import Stream
from hostrt.errors import OutOfMemoryError


class Allocator:
    """`make_room` frees all that nothing needs, waiting for the work that holds any of it."""

    def __init__(
        self, adapter: Adapter, make_slab: Callable[[int], Slab], stream: Stream, make_room: Callable[[], None]
    ) -> None:
        self.heap, self._stream, self._make_room = Heap(adapter, make_slab), stream, make_room
        self._pool = BufferPool(adapter.info.memory_bytes, self._retire)
        self.release, self.collect, self.clear = self._pool.release, self._pool.collect, self._pool.clear
        self.created = self.freed = 0

    def allocate(self, nbytes: int) -> Buffer:
        # A pooled buffer keeps the ticks of its last use, so its next is ordered after that.
        buffer = self._pool.take(nbytes)
        if buffer is None:
            self._stream.poll()
            try:
                buffer = self.heap.allocate(nbytes)
            except OutOfMemoryError:
                self._make_room()
                buffer = self.heap.allocate(nbytes)
            self.created += 1
        return buffer

    def _retire(self, buffer: Buffer) -> None:
        self._stream.after(partial(self._free, buffer), buffer.used)

    def _free(self, buffer: Buffer) -> None:
        self.heap.free(buffer)
        self.freed += 1
