"""What the compiler learned about one kernel."""

from dataclasses import dataclass, field

STATUSES = ("experimental", "stable", "deprecated", "internal")
ANY_DTYPE = "any"

# The short type names of shaders, and NumPy's names for them.
ELEMENT_TYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "u8": "uint8",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
    "bool": "bool",
}
SHORT_TYPES = {long: short for short, long in ELEMENT_TYPES.items()}


@dataclass(frozen=True)
class Buffer:
    """A tensor argument."""

    name: str
    binding: int | None  # None: the kernel never touches it, so it is optional
    offset: int | None  # of its slot in the push constants; None for an ordinary binding
    reads: bool
    writes: bool
    types: tuple[str, ...]  # accepted element types; empty accepts all
    count: str | None  # expression for the fewest elements it may have


@dataclass(frozen=True)
class Scalar:
    """A push-constant argument: one number, or a vector or array of them."""

    name: str
    type: str
    offsets: tuple[int, ...]  # one per component
    bounds: tuple[float, float] | None = None  # the lowest and highest value allowed


@dataclass(frozen=True)
class Constant:
    """A specialization constant. `id` and `default` are None if the kernel never reads it."""

    name: str
    type: str
    id: int | None
    default: bool | int | float | None
    bounds: tuple[float, float] | None = None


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

    def __hash__(self) -> int:
        return hash(self.spirv)

    def __repr__(self) -> str:
        return f"<Kernel {self.label}>"

    @property
    def label(self) -> str:
        """Name, variant and dtype, which together identify a kernel in a registry."""
        return f"{self.name} ({self.variant}, {self.dtype})"

    @property
    def bound_buffers(self) -> list[Buffer]:
        """The buffers that the SPIR-V uses. They are declared in the order of their bindings."""
        return [buffer for buffer in self.buffers if buffer.binding is not None]

    @property
    def defaults(self) -> dict[str, bool | int | float]:
        """The default of each specialization constant that the kernel reads."""
        return {each.name: each.default for each in self.constants if each.default is not None}
