"""Uploads and downloads: directly on unified memory, otherwise through a staging ring."""

from collections import deque

from hostrt.backends.api import Handle
from hostrt.backends.hazards import COMPUTE, TRANSFER, Hazards
from hostrt.backends.host_copy import HostCopier
from hostrt.backends.instance import Adapter
from hostrt.backends.memory import CACHED_HOST, HOST, MIN_ALIGNMENT, Block, Buffer
from hostrt.backends.protocol import Bytes
from hostrt.backends.stream import Stream

RING_BYTES = 64 * 2**20
# While the host copies one chunk, the device copies the others.
CHUNKS_IN_RING = 4


class Transfers:
    """Moves bytes between arrays and buffers, in order with the stream's other work."""

    def __init__(self, device: Handle, adapter: Adapter, stream: Stream, hazards: Hazards) -> None:
        self._device, self._stream, self._hazards = device, stream, hazards
        self._memory_types = adapter.memory_types(CACHED_HOST) + adapter.memory_types(HOST)
        self._copier = HostCopier()
        self._ring: Block | None = None
        self._chunk = RING_BYTES // CHUNKS_IN_RING
        self._head = 0  # positions count up for ever, and wrap round the ring
        self._in_use: deque[tuple[int, int]] = deque()  # (position, serial), oldest first
        self.barriers = 0

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        if buffer.block.host is not None:
            if buffer.serial > self._stream.completed:
                self._stream.poll()
            if buffer.serial <= self._stream.completed:
                self._copier.copy(buffer.block.host[buffer.offset :][: data.size], data)
                return
        for start in range(0, data.size, self._chunk):
            piece = data[start : start + self._chunk]
            offset, staged = self._reserve(piece.size)
            self._copier.copy(staged, piece)
            self._record_copy(buffer, start, offset, piece.size, to_device=True)
            if data.size >= self._chunk:
                self._stream.submit()

    def download(self, buffer: Buffer, out: Bytes) -> None:
        if buffer.block.host is not None:
            self._stream.wait(buffer.serial)
            self._copier.copy(out, buffer.block.host[buffer.offset :][: out.size])
            return
        arriving: deque[tuple[int, Bytes, Bytes]] = deque()
        for start in range(0, out.size, self._chunk):
            piece = out[start : start + self._chunk]
            offset, staged = self._reserve(piece.size)
            self._record_copy(buffer, start, offset, piece.size, to_device=False)
            self._stream.host_reads = True
            self._stream.submit()
            arriving.append((buffer.serial, piece, staged))
            # Skipping to the ring's start can waste up to a chunk, so one is kept spare.
            if len(arriving) == CHUNKS_IN_RING - 1:
                self._receive(*arriving.popleft())
        for chunk in arriving:
            self._receive(*chunk)

    def destroy(self) -> None:
        self._copier.close()
        if self._ring:
            self._ring.destroy()

    def _receive(self, serial: int, piece: Bytes, staged: Bytes) -> None:
        self._stream.wait(serial)
        self._copier.copy(piece, staged)

    def _reserve(self, size: int) -> tuple[int, Bytes]:
        """The next `size` bytes of the ring, once the device has finished with them."""
        if self._ring is None:
            self._ring = Block(self._device, RING_BYTES, self._memory_types, mapped=True)
        start = (
            self._head if self._head % RING_BYTES + size <= RING_BYTES else -(-self._head // RING_BYTES) * RING_BYTES
        )
        end = start + -(-size // MIN_ALIGNMENT) * MIN_ALIGNMENT
        in_use = self._in_use
        while in_use and (in_use[0][0] < end - RING_BYTES or in_use[0][1] <= self._stream.completed):
            self._stream.wait(in_use[0][1])
            in_use.popleft()
        in_use.append((start, self._stream.submitted + 1))
        self._head, offset = end, start % RING_BYTES
        assert self._ring.host is not None
        return offset, self._ring.host[offset : offset + size]

    def _record_copy(self, buffer: Buffer, start: int, ring_offset: int, size: int, *, to_device: bool) -> None:
        assert self._ring is not None
        batch = self._stream.open or self._stream.begin()
        # The chunks of one transfer do not overlap, so only the first can meet a hazard.
        try:
            if start == 0 and (sources := self._hazards.access(TRANSFER, [buffer], [buffer] if to_device else [])):
                batch.recorder.barrier(sources, TRANSFER)
                self.barriers += 1
        except BaseException:  # Ctrl-C, with a hazard struck off and its barrier not yet recorded
            batch.recorder.barrier(COMPUTE | TRANSFER, TRANSFER)
            raise
        buffer.serial = batch.serial
        ring, device = (self._ring.handle, ring_offset), (buffer.block.handle, buffer.offset + start)
        batch.recorder.copy(*(ring if to_device else device), *(device if to_device else ring), size)
