"""Finding every instruction that touches a storage buffer, and which bytes it touches."""

from collections.abc import Iterator
from typing import NamedTuple

from hostrt.spirv.codes import ACCESS_CHAINS, ATOMIC_UPDATES, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module
from hostrt.spirv.narrow import narrow_elements

# For each kind of access: where its pointer is among its words, and how many ids follow it at most.
# Any words after those are literals, or ids of constants.
_OPERANDS: dict[int, tuple[int, int]] = {
    Op.LOAD: (2, 0),
    Op.STORE: (0, 1),
    Op.ATOMIC_STORE: (0, 3),
    Op.COOPERATIVE_MATRIX_LOAD: (2, 2),
    Op.COOPERATIVE_MATRIX_STORE: (0, 3),
} | dict.fromkeys((Op.ATOMIC_LOAD, *ATOMIC_UPDATES), (2, 5))
_OPAQUE_USES: dict[int, slice] = {
    Op.COPY_MEMORY: slice(0, 2),
    Op.FUNCTION_CALL: slice(3, None),
    Op.EXT_INST: slice(4, None),
}


class UntraceableAccessError(Exception):
    """A buffer is used in a way whose extent cannot be known."""


class Step(NamedTuple):
    """One index of an access chain: a struct's member, or else an index into items `stride` bytes apart."""

    member: int | None
    stride: int = 0
    shift: int = 0  # the index counts narrow elements, and this turns it into a word's index


class Place(NamedTuple):
    """Where a pointer leads, but for the values of its indices."""

    variable: int
    binding: int
    pointer_type: int
    steps: tuple[Step, ...]
    offset: int  # the bytes that the struct members add
    size: int  # of what it points to


class Access(NamedTuple):
    instruction: Instruction
    place: Place
    indices: list[int]  # one for each step that is not a member
    operands: list[int]  # the ids after the pointer
    literals: tuple[int, ...]

    @property
    def result_type(self) -> int | None:
        return self.instruction.words[0] if _OPERANDS[self.instruction.op][0] else None


class _Matrix(NamedTuple):
    """The bytes between a matrix's columns, and between a column's components. Zero if they are packed."""

    column_stride: int = 0
    component_stride: int = 0


def find_accesses(module: Module) -> Iterator[Access]:
    """Every load, store and atomic on a storage buffer. Raises UntraceableAccessError."""
    paths: dict[int, tuple[int, ...]] = {each: (each,) for each in module.variables(Storage.STORAGE_BUFFER)}
    narrow, layout = narrow_elements(module), _Layout(module)
    for each in list(module.code):
        op, words = each.op, each.words
        if op in (*ACCESS_CHAINS, Op.COPY_OBJECT) and words[2] in paths:
            paths[words[1]] = (*paths[words[2]], *words[3:])
        elif op in _OPAQUE_USES and not paths.keys().isdisjoint(words[_OPAQUE_USES[op]]):
            raise UntraceableAccessError("it passes a pointer into a buffer to a function")
        elif op in _OPERANDS and words[_OPERANDS[op][0]] in paths:
            at, count = _OPERANDS[op]
            place, indices = layout.follow(paths[words[at]], module.definitions[words[at]].words[0])
            if indices and indices[-1] in narrow and place.size == place.steps[-1].stride == 4:
                indices[-1], shift = narrow[indices[-1]]
                place = place._replace(steps=(*place.steps[:-1], Step(None, 4 >> shift, shift)), size=4 >> shift)
            yield Access(each, place, indices, words[at + 1 : at + 1 + count], tuple(words[at + 1 + count :]))


def loaded_bindings(spirv: bytes) -> set[int]:
    """The buffers whose values a kernel loads, as opposed to only storing to them or updating them atomically."""
    module, loads = Module(spirv), (Op.LOAD, Op.ATOMIC_LOAD, Op.COOPERATIVE_MATRIX_LOAD)
    try:
        return {access.place.binding for access in find_accesses(module) if access.instruction.op in loads}
    except UntraceableAccessError:
        return {module.decorations(each)[Decoration.BINDING][0] for each in module.variables(Storage.STORAGE_BUFFER)}


class _Layout:
    """The explicit layout of the types in buffers."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.members = {
            (*each.words[:3],): each.words[3:] for each in module.annotations if each.op == Op.MEMBER_DECORATE
        }

    def follow(self, path: tuple[int, ...], pointer_type: int) -> tuple[Place, list[int]]:
        module, (variable, *chain) = self.module, path
        kind, matrix, offset = module.pointee(variable), _Matrix(), 0
        steps, indices = [], []
        for index in chain:
            if kind.op == Op.TYPE_STRUCT:
                member = module.constant(index) or 0
                offset += self.members[kind.words[0], member, Decoration.OFFSET][0]
                steps.append(Step(member))
                kind, matrix = module.definitions[kind.words[1 + member]], self.matrix(kind, member)
            else:
                steps.append(Step(None, self.stride(kind, matrix)))
                indices.append(index)
                kind = module.definitions[kind.words[1]]
        binding = module.decorations(variable)[Decoration.BINDING][0]
        return Place(variable, binding, pointer_type, tuple(steps), offset, self.size(kind, matrix)), indices

    def matrix(self, struct: Instruction, member: int) -> _Matrix:
        (stride,) = self.members.get((struct.words[0], member, Decoration.MATRIX_STRIDE), [0])
        return (
            _Matrix(0, stride) if (struct.words[0], member, Decoration.ROW_MAJOR) in self.members else _Matrix(stride)
        )

    def stride(self, kind: Instruction, matrix: _Matrix) -> int:
        if kind.op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            return self.module.decorations(kind.words[0])[Decoration.ARRAY_STRIDE][0]
        scalar = self.module.definitions[kind.words[1]]
        if kind.op == Op.TYPE_MATRIX:
            return matrix.column_stride or self.module.definitions[scalar.words[1]].words[1] // 8
        return matrix.component_stride or scalar.words[1] // 8

    def size(self, kind: Instruction, matrix: _Matrix) -> int:
        definitions = self.module.definitions
        if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT):
            return kind.words[1] // 8
        if kind.op == Op.TYPE_STRUCT:
            return max(
                offset + self.size(definitions[kind.words[1 + member]], self.matrix(kind, member))
                for member, offset in self.module.member_offsets(kind.words[0]).items()
            )
        count = kind.words[2] if kind.op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX) else None
        if kind.op == Op.TYPE_ARRAY:
            count = self.module.constant(kind.words[2])
        if count is None:
            raise UntraceableAccessError("it accesses a value whose size is not fixed")
        return (count - 1) * self.stride(kind, matrix) + self.size(definitions[kind.words[1]], matrix)
