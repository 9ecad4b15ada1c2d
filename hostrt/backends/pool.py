"""Keeping released buffers for the next request of the same size."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_IDLE_BUFFERS = 256
MAX_IDLE_BYTES = 8 * 2**30


class BufferPool(Generic[T]):
    """Holds up to a quarter of the device's memory, and destroys the longest idle first."""

    def __init__(self, memory_bytes: int, destroy: Callable[[T], None]) -> None:
        self._limit = min(memory_bytes // 4, MAX_IDLE_BYTES)
        self._destroy = destroy
        self._sizes: OrderedDict[T, int] = OrderedDict()
        self._by_size: dict[int, deque[T]] = {}
        self.idle_bytes = 0

    def take(self, nbytes: int) -> T | None:
        same_size = self._by_size.get(nbytes)
        if not same_size:
            return None
        buffer = same_size.popleft()
        if not same_size:
            del self._by_size[nbytes]
        self.idle_bytes -= self._sizes.pop(buffer)
        return buffer

    def put(self, buffer: T, nbytes: int) -> None:
        self._sizes[buffer] = nbytes
        self._by_size.setdefault(nbytes, deque()).append(buffer)
        self.idle_bytes += nbytes
        while self.idle_bytes > self._limit or len(self._sizes) > MAX_IDLE_BUFFERS:
            self._evict()

    def clear(self) -> None:
        while self._sizes:
            self._evict()

    def _evict(self) -> None:
        oldest = self.take(next(iter(self._sizes.values())))
        assert oldest is not None
        self._destroy(oldest)
