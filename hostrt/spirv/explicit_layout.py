"""Which bytes of a buffer an access chain leads to."""

from collections.abc import Sequence
from typing import NamedTuple

from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.module import Instruction, Module

# Ranges of bytes in order, each a start and an end.
Runs = tuple[tuple[int, int], ...]


class Place(NamedTuple):
    """Where a pointer leads, but for the values of its indices."""

    members: tuple[int | None, ...]  # for each step of its chain, the constant that picks a member, or None
    strides: tuple[int, ...]  # of the other steps, in bytes
    offset: int  # the bytes that the members add
    runs: Runs  # of what it points to, less any padding
    shift: int = 0  # if its last index counts narrow elements, what turns that into a word's index

    @property
    def size(self) -> int:
        return self.runs[-1][1] if self.runs else 0


class _Matrix(NamedTuple):
    """The bytes between a matrix's columns, and between a column's components. Zero if they are packed."""

    column_stride: int = 0
    component_stride: int = 0


_PACKED = _Matrix()


def follow(module: Module, variable: int, chain: Sequence[int]) -> tuple[Place, list[int]]:
    """Also gives the index of each step that is not a member."""
    kind, matrix, offset = module.pointee(variable), _PACKED, 0
    members, strides, indices = list[int | None](), [], []
    for index in chain:
        members.append(index if kind.op == Op.TYPE_STRUCT else None)
        if kind.op == Op.TYPE_STRUCT:
            start, kind, matrix = _member(module, kind, module.constant(index) or 0)
            offset += start
        else:
            strides.append(_stride(module, kind, matrix))
            indices.append(index)
            kind = module.definitions[kind.words[1]]
    return Place(tuple(members), tuple(strides), offset, runs_of(module, kind, matrix)), indices


def runs_of(module: Module, kind: Instruction, matrix: _Matrix = _PACKED) -> Runs:
    if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_POINTER):
        return ((0, 8 if kind.op == Op.TYPE_POINTER else kind.words[1] // 8),)
    if kind.op == Op.TYPE_STRUCT:
        members = (_member(module, kind, member) for member in range(len(kind.words) - 1))
        parts = [(start, runs_of(module, part, strides)) for start, part, strides in members]
    else:
        count = kind.words[2] if kind.op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX) else None
        if kind.op == Op.TYPE_ARRAY:
            count = module.constant(kind.words[2])
        if count is None:
            raise UntraceableAccessError("it accesses a value whose size is not fixed")
        item, stride = runs_of(module, module.definitions[kind.words[1]], matrix), _stride(module, kind, matrix)
        parts = [(at * stride, item) for at in range(count)]
    joined: list[tuple[int, int]] = []
    for start, end in sorted((at + start, at + end) for at, runs in parts for start, end in runs):
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return tuple(joined)


def _member(module: Module, struct: Instruction, member: int) -> tuple[int, Instruction, _Matrix]:
    """Its offset, its type, and the strides of any matrix in it."""
    decorations = module.decorations(struct.words[0], member)
    (stride,) = decorations.get(Decoration.MATRIX_STRIDE, [0])
    matrix = _Matrix(0, stride) if Decoration.ROW_MAJOR in decorations else _Matrix(stride)
    return decorations[Decoration.OFFSET][0], module.definitions[struct.words[1 + member]], matrix


def _stride(module: Module, kind: Instruction, matrix: _Matrix) -> int:
    if kind.op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
        return module.decorations(kind.words[0])[Decoration.ARRAY_STRIDE][0]
    item = module.definitions[kind.words[1]]
    if kind.op == Op.TYPE_MATRIX:
        scalar_bytes = module.definitions[item.words[1]].words[1] // 8
        return matrix.column_stride or scalar_bytes * (1 if matrix.component_stride else item.words[2])
    return matrix.component_stride or item.words[1] // 8
