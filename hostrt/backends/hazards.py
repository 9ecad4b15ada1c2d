"""Deciding which commands need a barrier before them."""

from collections.abc import Hashable, Sequence

# VkPipelineStageFlagBits.
COMPUTE, TRANSFER, HOST = 0x800, 0x1000, 0x4000
_STAGES = (COMPUTE, TRANSFER)


class Hazards:
    """For each pair of stages, the buffers that the first has used since its last barrier to the second."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[int, int], tuple[set[Hashable], set[Hashable]]] = {
            (source, target): (set(), set()) for source in _STAGES for target in _STAGES
        }
        self._into = {target: [(source, *self._pairs[source, target]) for source in _STAGES] for target in _STAGES}
        self._out_of = {source: [self._pairs[source, target] for target in _STAGES] for source in _STAGES}

    def access(self, stage: int, buffers: Sequence[Hashable], writes: Sequence[Hashable]) -> int:
        """Note a command that uses `buffers`, and give the stages that a barrier must first wait for."""
        sources = 0
        for source, used, written in self._into[stage]:
            if used and not (written.isdisjoint(buffers) and used.isdisjoint(writes)):
                sources |= source
                used.clear()
                written.clear()
        for used, written in self._out_of[stage]:
            used.update(buffers)
            written.update(writes)
        return sources

    def forget(self, buffer: Hashable) -> None:
        """Drop a buffer whose work is known to be done."""
        for used, written in self._pairs.values():
            used.discard(buffer)
            written.discard(buffer)

    def clear(self) -> None:
        """Drop everything, once all work is done."""
        for used, written in self._pairs.values():
            used.clear()
            written.clear()
