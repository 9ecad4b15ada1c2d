"""What the runtime asks of a backend. Backends know SPIR-V and bytes, but no kernel or operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
# Each backend has its own types for these. The runtime only hands them back.
Buffer = Any
Recording = Any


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


class Program(NamedTuple):
    """Everything that fixes a pipeline."""

    spirv: bytes
    bindings: int
    push_size: int
    constants: bytes  # four for each specialization constant, in the order of their ids
    subgroup_size: int | None


class Command(NamedTuple):
    """A dispatch, less its buffers."""

    program: Program
    push: bytes
    groups: tuple[int, int, int]
    written: tuple[int, ...]  # the bindings that it writes


Step = tuple[Command, tuple[Buffer, ...]]


class Backend(Protocol):
    """One open device. Work takes effect in the order of the calls, which never overlap."""

    name: str
    info: DeviceInfo
    asynchronous: bool  # whether `flush` returns before the work is done

    @property
    def lost(self) -> bool:
        """Whether the driver has dropped the device."""

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer that shaders see as `nbytes` long, a multiple of four. Its content is arbitrary."""

    def release(self, buffer: Buffer) -> None:
        """Give a buffer up. Work that was already issued may still use it."""

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        """Copy `data` to the start of the buffer. The caller may change `data` afterwards."""

    def download(self, buffer: Buffer, out: Bytes) -> None:
        """Fill `out` from the start of the buffer, waiting as needed."""

    def dispatch(self, command: Command, buffers: tuple[Buffer, ...]) -> None:
        """Queue a command, with one buffer for each of its bindings."""

    def record(self, steps: Sequence[Step]) -> Recording:
        """Prepare steps to be run many times. Their buffers must outlive the recording."""

    def replay(self, recording: Recording) -> None: ...

    def discard(self, recording: Recording) -> None: ...

    def flush(self) -> None:
        """Start the queued work."""

    def wait(self) -> None:
        """Finish all work."""

    def start_timing(self) -> None:
        """Run the dispatches that follow one at a time, between timestamps."""

    def stop_timing(self) -> list[tuple[int, int]]:
        """Wait, and give the first and last tick of each dispatch since `start_timing`."""

    def statistics(self) -> dict[str, int]:
        """Counts of the objects made so far and of those alive."""

    def close(self) -> None: ...
