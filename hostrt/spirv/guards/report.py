"""The buffer through which a guarded kernel and its host talk.

It holds counters, then the faults of each rank, then what was printed, then the host's inputs. In strict mode the
shadows of the workgroups follow, and then those of the buffers.
"""

from collections.abc import Hashable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]


class Rank(IntEnum):
    """A fault of a higher rank may be the cause of the lower ones, so it is the one to report."""

    UNWRITTEN = 1  # in a buffer
    GROUP_RACE = 2  # in a buffer, found among the threads of a workgroup
    DISPATCH_RACE = 3  # in a buffer, found among all threads
    SHARED_UNWRITTEN = 4
    SHARED_RACE = 5
    BARRIER = 6
    ACCESS = 7  # or a failed assert
    LOOP = 8


# The words at the start. Those from 1 count the threads with a fault of each rank.
# Those from WAITING count running threads by their latest barrier, since a driver may abandon them once others end.
PRINTED_WORDS, PRINT_CALLS, OUT_OF_EPOCHS, WAITING, COUNTERS = 0, 9, 10, 11, 128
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
BUFFER, MATRIX, POINTER, TEXTURE, ARRAY = "buffer", "matrix", "pointer", "texture", "array"
ASSERT, PRINT, BARRIER, LOOP, PICK = "assert", "print", "barrier", "loop", "pick"
# The kinds of mark, the weakest first, and the words that keep a location's marks.
READ, ATOMIC, WRITE, EXCLUSIVE = range(4)
MARK_WORDS = 3
# The first word of a buffer's location starts as this, or else as zero. It is less than any mark.
NEVER_WRITTEN = 1
# The bits that a mark among all threads has for its thread and its site, and the most that any has for its site.
DISPATCH_BITS, MAX_SITE_BITS = 29, 7


class Strict(NamedTuple):
    """What the search for races must know of a dispatch."""

    thread_bits: int = 10  # that hold any SV_GroupIndex
    site_bits: int = MAX_SITE_BITS  # the most that its threads leave room for
    # Bindings, or POINTER, with their texels' bytes, or their elements' up to a word.
    watched: tuple[tuple[int | str, int], ...] = ()
    aliased: int = 0  # if some of those overlap, a divisor of the distances between their starts


class MarkBits(NamedTuple):
    """The widths of a mark's fields. Its kind has two bits, and its epoch ends at the highest."""

    site: int = 0
    thread: int = 0
    epoch: int = 0

    @property
    def kind_shift(self) -> int:
        return self.site + self.thread

    @property
    def epoch_shift(self) -> int:
        return 32 - self.epoch


class Seat(NamedTuple):
    """Where the report is: in a binding of its own, or if none is free, behind a copy of a buffer that is only read."""

    binding: int
    start: int = 0  # in words


class Row(NamedTuple):
    """An input in a table, for a picked variable or for pointers. One with no key is zero."""

    key: Hashable
    table: Hashable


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
    is_picked: bool = False  # then the sites of all the bindings of its array have consecutive numbers


class Fault(NamedTuple):
    rank: Rank
    site: Site
    details: tuple[int, ...]
    thread: tuple[int, ...]
    threads: int  # how many have one of this rank


class Shadow(NamedTuple):
    """What the search for races needs for each workgroup and buffer, and how to read its marks."""

    barriers: tuple[Site, ...] = ()
    location_bytes: int = 0  # the fewest that a location of shared memory stands for; zero if there is none
    group_bits: MarkBits = MarkBits()
    dispatch_bits: MarkBits = MarkBits()
    sites: tuple[Site, ...] = ()
    # By binding, or POINTER: the bytes of a location, and the words of its shadow.
    buffers: Mapping[int | str, tuple[int, int]] = {}

    def words(self, shared_bytes: int) -> int:
        """Of each workgroup."""
        locations = shared_bytes // self.location_bytes if self.location_bytes else 0
        return len(self.barriers) + bool(self.barriers) + MARK_WORDS * locations

    def marker(self, mark: int, rank: Rank) -> tuple[int, Site | None]:
        """The number of the thread that left a mark, and the access that did."""
        bits = self.dispatch_bits if rank == Rank.DISPATCH_RACE else self.group_bits
        thread, number = divmod(mark % 2**bits.kind_shift, 2**bits.site)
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

    def blank_report(self, inputs: Mapping[Hashable, int]) -> Words:
        report = np.zeros(self.shadow_start, np.uint32)
        report[self.inputs_start :] = [
            (inputs[key.key] if key.key else 0) if isinstance(key, Row) else inputs[key] for key in self.inputs
        ]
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
