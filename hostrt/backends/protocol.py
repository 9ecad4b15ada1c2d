"""What the runtime asks of a backend. Backends know SPIR-V and bytes, but no kernel or operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from hostrt.texture_formats import Form

Bytes = NDArray[np.uint8]
# Each backend has its own types for these. The runtime only hands them back.
Buffer = Any  # or an image
Recording = Any
T = TypeVar("T")

# `made(Step, fields)` gives a named tuple in half the time of `Step(*fields)`, for what is on the path of every call.
made: Callable[[type[T], tuple[Any, ...]], T] = tuple.__new__  # type: ignore[assignment]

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
    capabilities: frozenset[str]  # the needs of kernels that it meets, as in khronos.ENABLERS
    subgroup_size: int
    subgroup_sizes: tuple[int, ...]  # those that a kernel can require
    matrix_shapes: tuple[str, ...]  # MxNxK of cooperative products, f16 summed in f32
    memory_bytes: int
    max_buffer_bytes: int
    max_bindings: int
    max_resources: int  # buffers and textures in one kernel
    max_push_bytes: int
    max_shared_bytes: int
    max_groups: tuple[int, ...]
    max_workgroup: tuple[int, ...]
    max_workgroup_threads: int
    timestamp_ns: float  # the length of a timestamp tick; 0 if there are no timestamps
    timestamp_bits: int  # after which they wrap
    max_subgroups: int  # in a workgroup that chooses among `subgroup_sizes`
    offset_alignment: int  # where in an allocation a binding may start
    addresses_tensors: bool  # whether a pointer can reach any tensor, and not only native buffers
    max_textures: tuple[int, int, int]  # in one kernel: sampled textures, writable textures and samplers
    max_texture_sizes: tuple[int, int, int, int]  # of a side: in 2D, in 3D, in 1D and of a cube
    max_texture_layers: int
    max_buffer_texels: int
    sampled_formats: frozenset[str]
    filtered_formats: frozenset[str]  # those that a linear sampler takes
    writable_formats: frozenset[str]
    sampled_buffer_formats: frozenset[str]  # of texel buffers
    writable_buffer_formats: frozenset[str]
    uuid: bytes = b""  # the same in every API
    is_in_lockstep: bool = False  # whether a subgroup's threads meet again after a branch without being asked to


def submission_work(info: DeviceInfo) -> int:
    """The most work that one submission may hold, unless a single step is larger."""
    return max(WORK_PER_CARD_BYTE * info.memory_bytes if info.kind == "discrete" else 0, SMALL_DEVICE_WORK)


@dataclass(frozen=True)
class Sampler:
    """Made by `Device.sampler`. It holds no memory, so any Device takes it."""

    filter: str
    address: str


class ImageBinding(NamedTuple):
    """A binding that is not a storage buffer: a texel buffer, a texture, a sampler, or the last two together.

    The sampler is part of the pipeline.
    """

    binding: int
    is_sampled: bool
    is_writable: bool
    sampler: Sampler | None
    kind: str = ""  # of texture that the kernel sees
    buffer_format: str = ""  # of a texel buffer, whose role is native
    has_integer_border: bool = False


class Program(NamedTuple):
    """Everything that fixes a pipeline."""

    spirv: bytes
    bindings: int
    push_size: int
    constants: bytes  # the specialization constants, packed in the order of their ids
    subgroup_size: int | None
    images: tuple[ImageBinding, ...] = ()
    has_full_subgroups: bool = False
    constant_sizes: tuple[int, ...] = ()  # unless each has four bytes
    arrays: tuple[tuple[int, int], ...] = ()  # the ranges of bindings that it picks among, as in `spirv.picks`
    reconvergence: str = ""  # the SPIR-V extension whose guarantee it asks for

    @property
    def constant_ranges(self) -> list[tuple[int, int]]:
        """The offset and size of each constant."""
        sizes = self.constant_sizes or [4] * (len(self.constants) // 4)
        return list(zip(accumulate(sizes, initial=0), sizes, strict=False))


# A step with no SPIR-V has Extras and native roles. The first of these sets the image in its one role to zeros. The
# second copies its first role to its second, of which one is an image, whose range gives the level.
CLEAR_IMAGE, COPY_IMAGE = Program(b"", 1, 0, b"", None), Program(b"", 2, 0, b"", None)


class Pointer(NamedTuple):
    """The address of byte `start` of a role, which goes at `offset` in a block's role, or else in the push bytes."""

    role: int
    start: int
    block: int | None
    offset: int


# Each is a place among a step's roles, and the offset and length to bind there. An image's count levels.
Ranges = tuple[tuple[int, int, int], ...]


class Extras(NamedTuple):
    """What most steps do without, so that they pay for one test. A step with images or arrays has these."""

    ranges: Ranges = ()
    pointers: tuple[Pointer, ...] = ()
    blocks: tuple[tuple[int, bytes], ...] = ()  # roles, with what the runtime uploads to them first
    launch: int | None = None  # a native role from which the device reads the groups


class Step(NamedTuple):
    """One dispatch. It names its buffers by role: their places in the list that it is run with."""

    program: Program
    push: bytes
    groups: tuple[int, int, int]
    roles: tuple[int, ...]  # by binding, leaving out samplers
    written: tuple[int, ...]  # the roles that it writes
    work: int
    origin: Any  # what the runtime knows of it
    extras: Extras | None = None

    @property
    def native(self) -> tuple[int, ...]:
        """The roles that it reaches by address, reads its groups from, or uses other than as storage buffers."""
        if self.extras is None:
            return ()
        launch = () if self.extras.launch is None else (self.extras.launch,)
        has_texels = not self.program.spirv or any(each.buffer_format for each in self.program.images)
        return (*(pointer.role for pointer in self.extras.pointers), *launch, *self.roles * has_texels)


def with_addresses(data: bytes, block: int | None, pointers: Sequence[Pointer], buffers: Sequence[Buffer]) -> bytes:
    """The bytes of a block, or the push bytes, with those of the pointers that belong in them."""
    for role, start, owner, offset in pointers:
        if owner == block:
            data = data[:offset] + (buffers[role].address + start).to_bytes(8, "little") + data[offset + 8 :]
    return data


class Segment(NamedTuple):
    """Successive steps that fit one submission."""

    steps: tuple[tuple[Step, bool], ...]  # each with whether it needs a barrier after those before it
    read: tuple[int, ...]  # the roles that it only reads
    written: tuple[int, ...]
    work: int


# A step with its first and last tick, for each that has finished.
Timings = list[tuple[Step, int, int]]
# Makes the step that copies this many 32-bit words from role 0 to role 1.
WordCopy = Callable[[DeviceInfo, int], Step]


class Backend(Protocol):
    """One open device. Work takes effect in the order of the calls, which never overlap."""

    name: str
    info: DeviceInfo
    # Finalizers call these, so they only leave a note, and are safe at any time and from any thread.
    # Work that was already issued may still use what they give up.
    release: Callable[[Buffer], None]
    release_native: Callable[[Buffer], None]
    release_mapped: Callable[[Buffer], None]
    release_image: Callable[[Buffer], None]
    discard: Callable[[Recording], None]

    @property
    def lost(self) -> bool:
        """Whether the driver has dropped the device."""

    @property
    def queued_since(self) -> float:
        """The `perf_counter` at which the oldest work not yet submitted came, or infinity. Safe from any thread."""

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer of `nbytes`, a multiple of four. Its content is arbitrary."""

    def allocate_native(self, nbytes: int) -> Buffer:
        """A buffer that also has an address, and that indirect launches, texel buffers and copies of images can use."""

    def allocate_mapped(self, nbytes: int) -> Buffer:
        """A small buffer in the host's memory, for a software device. Copying to or from it takes no command."""

    def allocate_image(self, form: Form, sizes: Sequence[int]) -> Buffer:
        """An image of zeros. `sizes` are on the axes of its kind."""

    def copy_image(self, image: Buffer, level: int, native: Buffer, *, to_image: bool) -> None: ...

    def upload(self, buffer: Buffer, data: Bytes) -> None:
        """Copy `data` to the start of the buffer. The caller may change `data` afterwards."""

    def download(self, buffer: Buffer, out: Bytes) -> None:
        """Fill `out` from the start of the buffer, waiting as needed."""

    def start_download(self, buffer: Buffer, out: Bytes) -> Callable[[], None]:
        """The same, in two halves with any other work between them. Gives the second."""

    def run(self, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None = None) -> None:
        """Queue steps. Given `timings`, they run one at a time, between timestamps."""

    def record(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> Recording:
        """Prepare steps to be run many times. Their buffers must outlive the recording."""

    def replay(self, recording: Recording) -> None: ...

    def cuda_link(self) -> Any:
        """Its `CudaLink`, or None if it shares no memory with CUDA."""

    def flush(self) -> None:
        """Start the queued work."""

    def wait(self) -> None:
        """Finish all work."""

    def recover(self) -> None:
        """Go on after a call that an exception, such as Ctrl-C, ended at any point."""

    def statistics(self) -> dict[str, int]:
        """Counts of the objects made so far and of those alive."""

    def close(self) -> None: ...
