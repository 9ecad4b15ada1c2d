"""What the runtime asks of a backend. Backends know SPIR-V and bytes, but no kernel or operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
# Each backend has its own types for these. The runtime only hands them back.
Buffer = Any
Recording = Any

# Drivers reset a device whose submission runs long, AMD's after two seconds, so each is bounded in steps and in
# work. A unit of work is about a byte moved or a pair of values compared. Vulkan does not say how fast a device is,
# but a card's memory grows with its speed; a shared memory says nothing.
STEPS_PER_SUBMISSION = 64
WORK_PER_CARD_BYTE, SMALL_DEVICE_WORK = 2, 2**31


@dataclass(frozen=True)
class DeviceInfo:
    """A device's limits, and what it offers through one backend."""

    index: int
    name: str
    kind: str  # discrete, integrated, virtual, software or other
    driver: str
    vulkan_version: tuple[int, int]
    spirv_version: tuple[int, int]
    capabilities: frozenset[str]  # SPIR-V capabilities
    subgroup_size: int
    subgroup_sizes: tuple[int, ...]  # those that a kernel can require
    matrix_shapes: tuple[str, ...]  # MxNxK of cooperative products, f16 summed in f32
    memory_bytes: int
    max_buffer_bytes: int
    max_bindings: int
    max_push_bytes: int
    max_shared_bytes: int
    max_groups: tuple[int, ...]
    max_workgroup: tuple[int, ...]
    max_workgroup_threads: int
    timestamp_ns: float  # the length of a timestamp tick; 0 if there are no timestamps


def submission_work(info: DeviceInfo) -> int:
    """The most work that one submission may hold, unless a single step is larger."""
    return max(WORK_PER_CARD_BYTE * info.memory_bytes if info.kind == "discrete" else 0, SMALL_DEVICE_WORK)


class Program(NamedTuple):
    """Everything that fixes a pipeline."""

    spirv: bytes
    bindings: int
    push_size: int
    constants: bytes  # four for each specialization constant, in the order of their ids
    subgroup_size: int | None


class Step(NamedTuple):
    """One dispatch. It names its buffers by slot: their places in the list that it is run with."""

    program: Program
    push: bytes
    groups: tuple[int, int, int]
    slots: tuple[int, ...]  # by binding
    written: tuple[int, ...]  # those of them that it writes
    work: int
    origin: Any  # what the runtime knows of it


@dataclass(frozen=True, slots=True)
class Segment:
    """Successive steps that fit one submission."""

    steps: tuple[tuple[Step, bool], ...]  # each with whether it needs a barrier after those before it
    read: tuple[int, ...]  # the slots that it only reads
    written: tuple[int, ...]
    work: int


# A step with its first and last tick, for each that has finished.
Timings = list[tuple[Step, int, int]]
# Makes the step that copies this many 32-bit words from slot 0 to slot 1.
WordCopy = Callable[[DeviceInfo, int], Step]


class Backend(Protocol):
    """One open device. Work takes effect in the order of the calls, which never overlap."""

    name: str
    info: DeviceInfo
    # Finalizers call these two, so they only leave a note, and are safe at any time and from any thread.
    # Work that was already issued may still use what they give up.
    release: Callable[[Buffer], None]
    discard: Callable[[Recording], None]

    @property
    def lost(self) -> bool:
        """Whether the driver has dropped the device."""

    @property
    def queued_since(self) -> float:
        """The `perf_counter` at which the oldest work not yet submitted came, or infinity. Safe from any thread."""

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer that shaders see as `nbytes` long, a multiple of four. Its content is arbitrary."""

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        """Copy `data` to the start of the buffer. The caller may change `data` afterwards."""

    def download(self, buffer: Buffer, out: Bytes) -> None:
        """Fill `out` from the start of the buffer, waiting as needed."""

    def run(self, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None = None) -> None:
        """Queue steps. Given `timings`, they run one at a time, between timestamps."""

    def record(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> Recording:
        """Prepare steps to be run many times. Their buffers must outlive the recording."""

    def replay(self, recording: Recording) -> None: ...

    def flush(self) -> None:
        """Start the queued work."""

    def wait(self) -> None:
        """Finish all work."""

    def recover(self) -> None:
        """Go on after a call that an exception, such as Ctrl-C, ended at any point."""

    def statistics(self) -> dict[str, int]:
        """Counts of the objects made so far and of those alive."""

    def close(self) -> None: ...
