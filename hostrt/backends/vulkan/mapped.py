"""Small buffers in the host's memory, which kernels and the host both use in place."""

from collections import defaultdict, deque

from hostrt.backends.vulkan.memory import CACHED_HOST, HOST, MIN_ALIGNMENT, Buffer, VulkanSlab
from hostrt.backends.vulkan.provider import Provider
from hostrt.integers import round_up

SLAB_BYTES = 2**20


class MappedBuffers:
    """Like the staging ring, they are the backend's own overhead, and are kept until it is closed."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._slabs: list[VulkanSlab] = []
        self._taken = 0  # of the last slab
        self._idle: defaultdict[int, deque[Buffer]] = defaultdict(deque)

    def allocate(self, nbytes: int) -> Buffer:
        size = round_up(nbytes, MIN_ALIGNMENT)
        if idle := self._idle[size]:
            return idle.popleft()
        if not self._slabs or self._taken + size > self._slabs[-1].size:
            types = self._provider.adapter.memory_types
            slab = VulkanSlab(
                self._provider.device, max(size, SLAB_BYTES), types(CACHED_HOST) + types(HOST), mapped=True
            )
            self._taken = 0
            self._slabs.append(slab)
        self._taken += size
        return Buffer(self._slabs[-1], self._taken - size, size)

    def release(self, buffer: Buffer) -> None:
        self._idle[buffer.nbytes].append(buffer)

    def destroy(self) -> None:
        for slab in self._slabs:
            slab.destroy()
