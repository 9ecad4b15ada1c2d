"""What the compiler learned about one kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hostrt.errors import ArgumentError, suggest
from hostrt.registry.expression import parse
from hostrt.registry.layout import SMALL_FLOATS, BitField, Layout, scalar_bytes, small_float

STATUSES = ("experimental", "stable", "deprecated", "internal")
ANY_DTYPE = "any"

# The short type names of shaders, and NumPy's names for them.
ELEMENT_TYPES = {
    "f16": "float16",
    **SMALL_FLOATS,
    "f32": "float32",
    "f64": "float64",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "bool": "bool",
}
SHORT_TYPES = {long: short for short, long in ELEMENT_TYPES.items()}


class _Dtypes(dict[str, np.dtype[Any]]):
    """By the shaders' names. ml_dtypes is slow to import, so its types come on first use."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        self[name] = small_float(name) if name in SMALL_FLOATS else np.dtype(ELEMENT_TYPES[name])
        return self[name]


DTYPES = _Dtypes()

# The kinds of Buffer. A kernel samples or loads a TEXTURE, and may write an IMAGE. COMBINED has a sampler of its own.
STORAGE, POINTER, TEXTURE, IMAGE, COMBINED = "storage", "pointer", "texture", "image", "combined"
# The kind of a TextureUse that takes a Tensor.
TEXEL_BUFFER = "buffer"


@dataclass(frozen=True)
class TextureUse:
    """What a kernel asks of a texture."""

    dimensions: int  # with the axis of layers or faces
    seen_as: str  # as a Format's
    format: str  # for one that hostrt makes
    samplers: tuple[str, ...] = ()  # those that it is sampled with
    atomic: bool = False
    kind: str = ""
    channels: int = 0  # that it declares, if it does
    derives_level: bool = False  # from its neighbours' coordinates, as `Sample` does

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", self.kind or f"{self.dimensions}d")


@dataclass(frozen=True)
class Buffer:
    """A tensor or texture argument."""

    name: str
    binding: int | None  # None for a pointer, and for what the kernel never touches
    offset: int | None  # of its slot or pointer in `block`; None for an ordinary binding
    reads: bool
    writes: bool
    types: tuple[str, ...]  # accepted element types; empty accepts all
    count: str | None  # expression for the fewest elements it may have
    kind: str = STORAGE
    block: int | None = None  # a place among the kernel's blocks, or None for the push constants
    aliases: tuple[str, ...] = ()
    shape: str | None = None  # an expression for each axis
    elements: Layout | None = None  # an array of unknown length; None if the kernel addresses bytes
    texture: TextureUse | None = None
    overwrites: bool = False  # a promise to write all of it, so that an output need not be cleared
    is_differentiable: bool = field(default=False, repr=False)  # a DiffBuffer or an RWDiffBuffer
    number: str | None = None  # the type of a pointer's field, if that may hold an offset instead

    @property
    def required(self) -> bool:
        return self.binding is not None or self.reads or self.writes

    @property
    def is_texture(self) -> bool:
        return self.kind in (TEXTURE, IMAGE, COMBINED) and self.texels is None

    @property
    def texels(self) -> TextureUse | None:
        """Its use, if it is a texel buffer."""
        return self.texture if self.texture and self.texture.kind == TEXEL_BUFFER else None

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Sampler:
    """A sampler argument. That of a combined texture has the texture's binding, and is optional."""

    name: str
    binding: int | None
    offset: int | None  # as for a Buffer
    block: int | None
    required: bool
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    """A constant buffer. The host packs scalars into it, and binds it as a storage buffer that is only read."""

    name: str
    binding: int | None
    size: int
    items: int = 0  # of a call's table, which is the memory of the buffer that has its name


@dataclass(frozen=True)
class Scalar:
    """A value argument: one number, or a vector, matrix or array of them."""

    name: str
    type: str
    offsets: tuple[int, ...]  # one per component, rows first
    bounds: tuple[float, float] | None = None  # the lowest and highest value allowed
    block: int | None = None  # as for a Buffer
    aliases: tuple[str, ...] = ()
    columns: int | None = None  # of a matrix
    bits: tuple[BitField, ...] = ()  # the arguments that it can be put together from
    required: bool = True


@dataclass(frozen=True)
class Constant:
    """A specialization constant. `id` and `default` are None if the kernel never reads it."""

    name: str
    type: str
    id: int | None
    default: bool | int | float | None
    bounds: tuple[float, float] | None = None
    tune: tuple[float, ...] = ()  # the values that a tuner may try


@dataclass(frozen=True)
class DebugCall:
    """A `printf` or an `assert`. The SPIR-V is without it, and checked mode puts it back."""

    position: int  # of the instruction that it came before, among those of the functions
    place: str  # its file and line
    format: str | None  # None for an assert
    arguments: tuple[int, ...]  # SPIR-V ids


@dataclass(frozen=True)
class Kernel:
    """One compiled entry point: its attributes, arguments, needs and SPIR-V."""

    name: str
    domain: str
    variant: str
    dtype: str
    status: str
    priority: int
    layout: str | None
    tune_family: str | None
    source: str  # relative to the folder that was compiled
    entry_point: str  # in the source; in the SPIR-V it is always `main`
    buffers: tuple[Buffer, ...]
    scalars: tuple[Scalar, ...]
    constants: tuple[Constant, ...]
    push_size: int
    grid: str | None
    workgroup: tuple[str, ...]  # three expressions over the constants
    shared_bytes: str  # an expression over the constants
    requires: tuple[str, ...]
    capabilities: tuple[str, ...]
    spirv: bytes = field(repr=False)
    blocks: tuple[Block, ...] = ()
    samplers: tuple[Sampler, ...] = ()
    lines: str = field(default="", repr=False)  # a line of text, "position file:line", wherever the source line changes
    debug_calls: tuple[DebugCall, ...] = ()
    work: str | None = None  # an expression for the values that it handles, if they are more than its bytes
    backward_kernels: tuple["Kernel", ...] = ()  # of a differentiable one, in order of preference
    # The ranges of bindings that it picks among at run time: the first of each, and its length. With a length of
    # zero, that one argument stands for each item of a list.
    arrays: tuple[tuple[int, int], ...] = ()
    listed: "Kernel | None" = field(default=None, repr=False)  # the same with lists, and numbers for its slots
    targets: tuple[Buffer, ...] = ()  # what it does with each kind of pointer that its tables hold

    # Set by hostrt.operators and hostrt.gradients, since a record knows no device.
    __call__: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., dict[str, Any]]]

    def __hash__(self) -> int:
        return hash(self.spirv)

    def __repr__(self) -> str:
        return f"<Kernel {self.label}>"

    @property
    def label(self) -> str:
        """Name, variant and dtype, which together identify a kernel in a registry."""
        return f"{self.name} ({self.variant}, {self.dtype})"

    @property
    def spirv_version(self) -> tuple[int, int]:
        return self.spirv[6], self.spirv[5]

    @cached_property
    def constant_sizes(self) -> tuple[int, ...]:
        """The bytes of each specialization constant that it reads, or nothing if all have four."""
        sizes = tuple(scalar_bytes(each.type) for each in self.constants if each.id is not None)
        return () if set(sizes) <= {4} else sizes

    @cached_property
    def bound_buffers(self) -> list[Buffer]:
        """The buffers and textures that the SPIR-V binds, in order of binding. Blocks and samplers follow."""
        return sorted((each for each in self.buffers if each.binding is not None), key=lambda each: each.binding or 0)

    @cached_property
    def first_bindings(self) -> dict[int | None, int]:
        """For each binding in one of its `arrays`, the first of that."""
        return {first + at: first for first, length in self.arrays for at in range(length or 1)}

    @property
    def resources(self) -> tuple[Buffer | Sampler, ...]:
        return (*self.buffers, *self.samplers)

    @cached_property
    def slots(self) -> set[Buffer | Sampler]:
        """The resources that a field of a block stands for."""
        return {each for each in self.resources if each.offset is not None and each.binding is not None}

    @cached_property
    def lists(self) -> list[Buffer | Sampler]:
        """The arguments that take a list of any length."""
        firsts = {first for first, length in self.arrays if not length}
        return [each for each in self.resources if each.binding in firsts and each.required]

    @cached_property
    def bound_blocks(self) -> list[int]:
        """The places of the constant buffers that it reads."""
        return [at for at, block in enumerate(self.blocks) if block.binding is not None]

    @cached_property
    def packed_blocks(self) -> list[int]:
        """Those, and the places of its tables."""
        return [at for at, block in enumerate(self.blocks) if block.binding is not None or block.items]

    @property
    def has_effect(self) -> bool:
        """Whether it reaches any memory of the caller's, or prints or asserts. It may follow a null pointer."""
        return bool(self.debug_calls) or any(buffer.required or buffer.kind == POINTER for buffer in self.buffers)

    @property
    def shared_names(self) -> set[str]:
        """Those of the arguments that every variant must take. A texture or a member that one never uses is not."""
        plain = (each.name for each in self.buffers if each.kind == STORAGE and each.block is None)
        return {*plain, *(each.name for group in (self.buffers, self.scalars) for each in group if each.required)}

    @cached_property
    def bindings(self) -> int:
        return len({each.binding for group in (self.buffers, self.blocks, self.samplers) for each in group} - {None})

    @cached_property
    def arguments(self) -> dict[str, Buffer | Sampler | Scalar | Constant]:
        """Each argument, under every name that it goes by."""
        groups = (self.buffers, self.samplers, self.scalars, self.constants)
        return {name: each for group in groups for each in group for name in (each.name, *getattr(each, "aliases", ()))}

    @cached_property
    def sizing_names(self) -> frozenset[str]:
        """Of the scalars and constants that its grid, its work and its buffers' sizes depend on."""
        texts = [self.grid, self.work, *(text for buffer in self.buffers for text in (buffer.count, buffer.shape))]
        return frozenset(self.arguments[name].name for text in texts for name, _ in parse(text or "").names)

    @cached_property
    def defaults(self) -> dict[str, bool | int | float]:
        """The default of each specialization constant that the kernel reads."""
        return {each.name: each.default for each in self.constants if each.default is not None}

    def dtype_of(self, name: str, length: int = 0) -> np.dtype[Any]:
        """The NumPy dtype of one element of a buffer, padding included.

        A GLSL block that has members before an array of any length is one element, whose array gets `length`.
        """
        if not isinstance(length, int | np.integer) or not 0 <= length < 2**26:
            raise ArgumentError(f"{self.name}: dtype_of takes a length from 0 to {2**26 - 1:,}, got {length!r}")
        buffer = self.arguments.get(name) if isinstance(name, str) else None
        if not isinstance(buffer, Buffer) or buffer.is_texture:
            known = [each.name for each in self.buffers if not each.is_texture]
            raise ArgumentError(
                f"{self.name}: dtype_of takes one of its buffers ({', '.join(known)}), got {name!r}."
                + suggest(str(name), known)
            )
        if buffer.elements:
            element = buffer.elements.item().sized(int(length))
            return element.dtype(max(buffer.elements.strides[0], element.extent))
        if buffer.types:
            return DTYPES[buffer.types[0]]
        raise ArgumentError(
            f"{self.name}: {name} has no element type: it is addressed by bytes and has no buffer attribute, "
            "or its registry was compiled by an earlier hostrt"
        )
