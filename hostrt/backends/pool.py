"""Keeping released buffers for the next request of the same size."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_IDLE_BUFFERS = 256
MAX_IDLE_BYTES = 8 * 2**30


class BufferPool(Generic[T]):
    """Holds up to a quarter of the device's memory, and destroys the longest idle first.

    Its tables change with no call in between, since Ctrl-C can surface at any call.
    """

    def __init__(self, memory_bytes: int, destroy: Callable[[T], None]) -> None:
        self._limit = min(memory_bytes // 4, MAX_IDLE_BYTES)
        self._destroy = destroy
        self._sizes: OrderedDict[T, int] = OrderedDict()
        self._by_size: dict[int, dict[T, None]] = {}
        self.idle_bytes = 0

    def take(self, nbytes: int) -> T | None:
        # The choice ignores the order of release, so a loop gets the same buffers on every turn. Kompute
        # needs that, since it builds a pipeline for each new combination of them.
        same_size = self._by_size.get(nbytes)
        return self._remove(min(same_size, key=id)) if same_size else None

    def put(self, buffer: T, nbytes: int) -> None:
        self._by_size.setdefault(nbytes, {})[buffer] = None
        self._sizes[buffer] = nbytes
        self.idle_bytes += nbytes
        while self.idle_bytes > self._limit or len(self._sizes) > MAX_IDLE_BUFFERS:
            self._evict()

    def clear(self) -> None:
        while self._sizes:
            self._evict()

    def _evict(self) -> None:
        self._destroy(self._remove(next(iter(self._sizes))))

    def _remove(self, buffer: T) -> T:
        nbytes = self._sizes[buffer]
        same_size = self._by_size[nbytes]
        del self._sizes[buffer], same_size[buffer]
        if not same_size:
            del self._by_size[nbytes]
        self.idle_bytes -= nbytes
        return buffer
