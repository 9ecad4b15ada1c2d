"""Deciding which work needs a barrier before it."""

from collections.abc import Sequence

from hostrt.backends.protocol import Buffer, Segment

# VkPipelineStageFlagBits.
INDIRECT, COMPUTE, TRANSFER, HOST = 0x2, 0x800, 0x1000, 0x4000


class _Stage:
    def __init__(self) -> None:
        self.ordered = 0  # the tick up to which all work is ordered before its new commands
        self.last = 0  # that of its last command


class Hazards:
    """Compares the ticks of each buffer's last use with that of the last barrier."""

    def __init__(self) -> None:
        self._compute, self._transfer = _Stage(), _Stage()
        self.clock = 0

    def access(self, stage: int, segment: Segment, buffers: Sequence[Buffer]) -> int:
        """Give a segment the next tick, and say which stages a barrier before it must wait for."""
        own = self._compute if stage == COMPUTE else self._transfer
        self.clock = tick = self.clock + 1
        ordered = own.ordered
        conflicts = False
        for role in segment.written:
            buffer = buffers[role]
            if buffer.used > ordered:
                conflicts = True
            buffer.used = buffer.written = tick
        for role in segment.read:
            buffer = buffers[role]
            if buffer.written > ordered:
                conflicts = True
            buffer.used = tick
        sources = 0
        if conflicts:
            sources = COMPUTE if self._compute.last > ordered else 0
            if self._transfer.last > ordered:
                sources |= TRANSFER
            own.ordered = tick - 1
        own.last = tick
        return sources

    def finished(self, tick: int) -> None:
        """The host has seen all work up to `tick` end."""
        self._compute.ordered = self._transfer.ordered = tick

    def doubt(self) -> None:
        """A barrier may have been left out, so give the next work of each stage a full one."""
        self._compute.ordered = self._transfer.ordered = -1
