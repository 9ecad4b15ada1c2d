"""The buffer through which a guarded kernel and its host talk.

It holds counters, then the faults of each rank, then what was printed, then the host's inputs. In strict mode the
shadows of the workgroups' shared memory follow. All but the inputs starts as zeros.
"""

from collections.abc import Hashable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]


class Rank(IntEnum):
    """A fault of a higher rank may be the cause of the lower ones, so it is the one to report."""

    UNWRITTEN = 1
    RACE = 2
    BARRIER = 3
    ACCESS = 4  # or a failed assert
    LOOP = 5


# The words at the start. Those from 1 count the threads with a fault of each rank.
# Those from WAITING count running threads by their latest barrier, since a driver may abandon them once others end.
PRINTED_WORDS, PRINT_CALLS, OUT_OF_EPOCHS, WAITING, COUNTERS = 0, 6, 7, 8, 128
# A fault is its site, four details, and the thread's x, y and z.
DETAILS, FAULT_WORDS = 4, 8
# How many of each rank are kept: in checked mode, and by the safeguard.
MAX_FAULTS, FEW_FAULTS = 256, 8


def faults_end(max_faults: int) -> int:
    return COUNTERS + len(Rank) * max_faults * FAULT_WORDS


LOG_START, LOG_WORDS = faults_end(MAX_FAULTS), 2**16
# In checked mode, a pointer argument is given as its number, from 1, times this.
POINTER_SPACING = 2**40
# The kinds of Site.
BUFFER, MATRIX, POINTER, TEXTURE, ARRAY, SHARED = "buffer", "matrix", "pointer", "texture", "array", "shared"
ASSERT, PRINT, BARRIER, LOOP = "assert", "print", "barrier", "loop"


class Seat(NamedTuple):
    """Where the report is: in a binding of its own, or if none is free, behind a copy of a buffer that is only read."""

    binding: int
    start: int = 0  # in words


class Site(NamedTuple):
    """An instruction that is watched."""

    kind: str
    place: str  # its file and line, if those are known
    action: str = ""
    # What it reaches: a binding, or a variable's name with {} for each index. Of a printf, the format.
    subject: int | str = ""
    # Of a buffer, the bytes that its first index moves, and those that it touches.
    # Of a printf, the NumPy type and the components of each argument.
    shape: tuple[int | str, ...] = ()


class Fault(NamedTuple):
    rank: Rank
    site: Site
    details: tuple[int, ...]
    thread: tuple[int, ...]
    threads: int  # how many have one of this rank


class Shadow(NamedTuple):
    """What the search for races needs for each workgroup, and how to read its marks."""

    barriers: tuple[Site, ...] = ()
    location_bytes: int = 0  # the fewest that a location stands for; zero if there is no shared memory
    site_bits: int = 0
    thread_bits: int = 0
    max_epoch: int = 0
    sites: tuple[Site, ...] = ()

    def words(self, shared_bytes: int) -> int:
        return len(self.barriers) + (3 * (shared_bytes // self.location_bytes) if self.location_bytes else 0)

    def marker(self, mark: int) -> tuple[int, Site | None]:
        """The thread of the workgroup that left a mark, and the access that did."""
        thread, number = divmod(mark % 2 ** (self.site_bits + self.thread_bits), 2**self.site_bits)
        return thread, self.sites[number - 1] if number else None


class Instrumented(NamedTuple):
    """A guarded module, and the means to write and read its report."""

    spirv: bytes
    sites: tuple[Site, ...]
    inputs: tuple[Hashable, ...]
    max_faults: int
    inputs_start: int
    shadow: Shadow

    @property
    def shadow_start(self) -> int:
        return self.inputs_start + len(self.inputs)

    def blank_report(self, inputs: Mapping[Hashable, int], shadow_words: int) -> Words:
        report = np.zeros(self.shadow_start + shadow_words, np.uint32)
        report[self.inputs_start : self.shadow_start] = [inputs[key] for key in self.inputs]
        return report

    def fault(self, report: Words) -> Fault | None:
        """Of the faults of the highest rank, that of the lowest thread."""
        if not report[:COUNTERS].any():
            return None
        rank = max((rank for rank in Rank if report[rank]), default=None)
        waiting = np.flatnonzero(report[WAITING:COUNTERS])
        if waiting.size and (rank or 0) < Rank.BARRIER:
            return Fault(Rank.BARRIER, self.shadow.barriers[waiting[0]], (), (), int(report[WAITING + waiting[0]]))
        if rank is None:
            return None
        records = report[COUNTERS : faults_end(self.max_faults)].reshape(len(Rank), -1, FAULT_WORDS)
        site, *rest = min(records[rank - 1, : report[rank]].tolist(), key=lambda record: record[:DETAILS:-1])
        return Fault(rank, self.sites[site], tuple(rest[:DETAILS]), tuple(rest[DETAILS:]), int(report[rank]))
