"""Handing out buffers from a heap, and keeping released ones for the next request of the same size."""

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from hostrt.backends.vulkan.memory import Buffer, Heap
from hostrt.backends.vulkan.stream import Stream
from hostrt.errors import OutOfMemoryError

MAX_IDLE_BUFFERS = 256
MAX_IDLE_BYTES = 8 * 2**30


class BufferPool:
    """Holds up to a quarter of the device's memory, and frees the longest idle first, without waiting for the device.

    A pooled buffer keeps the ticks of its last use, so its next is ordered after that. The tables change with no call
    in between, since Ctrl-C can surface at any call. `make_room` frees all that nothing needs, and may wait.
    """

    def __init__(self, heap: Heap, stream: Stream, make_room: Callable[[], None]) -> None:
        self.heap, self._stream, self._make_room = heap, stream, make_room
        self._limit = min(heap.adapter.info.memory_bytes // 4, MAX_IDLE_BYTES)
        self._idle: OrderedDict[Buffer, None] = OrderedDict()
        self._by_size: dict[int, dict[Buffer, None]] = {}
        self._idle_bytes = 0
        self._released: deque[Buffer] = deque()
        self.release: Callable[[Buffer], None] = self._released.append  # safe at any time

    def allocate(self, nbytes: int) -> Buffer:
        released = self._released
        if len(released) == 1 and released[0].nbytes == nbytes:  # as in a loop that drops each result
            return released.popleft()
        if released:
            self.collect()
        # The choice ignores the order of release, so a loop gets the same buffers, and descriptor sets, on every turn.
        if same_size := self._by_size.get(nbytes):
            return self._remove(min(same_size, key=id))
        self._stream.poll()
        try:
            return self.heap.allocate(nbytes)
        except OutOfMemoryError:
            self._make_room()
            return self.heap.allocate(nbytes)

    def collect(self, *, keeps_none: bool = False) -> None:
        """Take in what was released."""
        while self._released:
            buffer = self._released.popleft()
            self._by_size.setdefault(buffer.nbytes, {})[buffer] = None
            self._idle[buffer] = None
            self._idle_bytes += buffer.nbytes
        while self._idle_bytes > self._limit or len(self._idle) > (0 if keeps_none else MAX_IDLE_BUFFERS):
            buffer = self._remove(next(iter(self._idle)))
            self._stream.after(partial(self.heap.free, buffer), buffer.used)

    def _remove(self, buffer: Buffer) -> Buffer:
        nbytes = buffer.nbytes
        same_size = self._by_size[nbytes]
        del self._idle[buffer], same_size[buffer]
        if not same_size:
            del self._by_size[nbytes]
        self._idle_bytes -= nbytes
        return buffer
