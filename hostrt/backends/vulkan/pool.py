"""Keeping released buffers for the next request of the same size."""

from collections import OrderedDict, deque
from collections.abc import Callable

from hostrt.backends.vulkan.memory import Buffer

MAX_IDLE_BUFFERS = 256
MAX_IDLE_BYTES = 8 * 2**30


class BufferPool:
    """Holds up to a quarter of the device's memory, and destroys the longest idle first.

    Its tables change with no call in between, since Ctrl-C can surface at any call.
    """

    def __init__(self, memory_bytes: int, destroy: Callable[[Buffer], None]) -> None:
        self._limit = min(memory_bytes // 4, MAX_IDLE_BYTES)
        self._destroy = destroy
        self._idle: OrderedDict[Buffer, None] = OrderedDict()
        self._by_size: dict[int, dict[Buffer, None]] = {}
        self._idle_bytes = 0
        self._released: deque[Buffer] = deque()
        self.release = self._released.append  # safe at any time

    def take(self, nbytes: int) -> Buffer | None:
        released = self._released
        if len(released) == 1 and released[0].nbytes == nbytes:  # as in a loop that drops each result
            return released.popleft()
        if released:
            self.collect()
        # The choice ignores the order of release, so a loop gets the same buffers, and descriptor sets, on every turn.
        if not (same_size := self._by_size.get(nbytes)):
            return None
        return self._remove(min(same_size, key=id))

    def collect(self) -> None:
        """Take in what was released."""
        while self._released:
            buffer = self._released.popleft()
            self._by_size.setdefault(buffer.nbytes, {})[buffer] = None
            self._idle[buffer] = None
            self._idle_bytes += buffer.nbytes
        while self._idle_bytes > self._limit or len(self._idle) > MAX_IDLE_BUFFERS:
            self._evict()

    def clear(self) -> None:
        self.collect()
        while self._idle:
            self._evict()

    def _evict(self) -> None:
        self._destroy(self._remove(next(iter(self._idle))))

    def _remove(self, buffer: Buffer) -> Buffer:
        nbytes = buffer.nbytes
        same_size = self._by_size[nbytes]
        del self._idle[buffer], same_size[buffer]
        if not same_size:
            del self._by_size[nbytes]
        self._idle_bytes -= nbytes
        return buffer
