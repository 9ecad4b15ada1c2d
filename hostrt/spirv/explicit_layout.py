"""Which bytes of a buffer an access chain leads to."""

from collections.abc import Sequence
from typing import NamedTuple

from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.module import Instruction, Module


class Index(NamedTuple):
    """One index of an access chain: a struct's member, or else an index into items `stride` bytes apart."""

    member: int | None
    stride: int = 0
    shift: int = 0  # the index counts narrow elements, and this turns it into a word's index


class Place(NamedTuple):
    """Where a pointer leads, but for the values of its indices."""

    steps: tuple[Index, ...]
    offset: int  # the bytes that the struct members add
    size: int  # of what it points to


class _Matrix(NamedTuple):
    """The bytes between a matrix's columns, and between a column's components. Zero if they are packed."""

    column_stride: int = 0
    component_stride: int = 0


_PACKED = _Matrix()


class ExplicitLayout:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._members = {
            (*each.words[:3],): each.words[3:] for each in module.annotations if each.op == Op.MEMBER_DECORATE
        }

    def follow(self, variable: int, chain: Sequence[int]) -> tuple[Place, list[int]]:
        """Also gives the index of each step that is not a member."""
        module = self._module
        kind, matrix, offset = module.pointee(variable), _PACKED, 0
        steps, indices = [], []
        for index in chain:
            if kind.op == Op.TYPE_STRUCT:
                member = module.constant(index) or 0
                offset += self._members[kind.words[0], member, Decoration.OFFSET][0]
                steps.append(Index(member))
                kind, matrix = module.definitions[kind.words[1 + member]], self._matrix(kind, member)
            else:
                steps.append(Index(None, self._stride(kind, matrix)))
                indices.append(index)
                kind = module.definitions[kind.words[1]]
        return Place(tuple(steps), offset, self.size(kind, matrix)), indices

    def size(self, kind: Instruction, matrix: _Matrix = _PACKED) -> int:
        definitions = self._module.definitions
        if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_POINTER):
            return 8 if kind.op == Op.TYPE_POINTER else kind.words[1] // 8
        if kind.op == Op.TYPE_STRUCT:
            offsets = self._module.member_offsets(kind.words[0]).items()
            return max(
                (
                    at + self.size(definitions[kind.words[1 + member]], self._matrix(kind, member))
                    for member, at in offsets
                ),
                default=0,
            )
        count = kind.words[2] if kind.op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX) else None
        if kind.op == Op.TYPE_ARRAY:
            count = self._module.constant(kind.words[2])
        if count is None:
            raise UntraceableAccessError("it accesses a value whose size is not fixed")
        return (count - 1) * self._stride(kind, matrix) + self.size(definitions[kind.words[1]], matrix)

    def _matrix(self, struct: Instruction, member: int) -> _Matrix:
        (stride,) = self._members.get((struct.words[0], member, Decoration.MATRIX_STRIDE), [0])
        is_row_major = (struct.words[0], member, Decoration.ROW_MAJOR) in self._members
        return _Matrix(0, stride) if is_row_major else _Matrix(stride)

    def _stride(self, kind: Instruction, matrix: _Matrix) -> int:
        if kind.op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            return self._module.decorations(kind.words[0])[Decoration.ARRAY_STRIDE][0]
        item = self._module.definitions[kind.words[1]]
        if kind.op == Op.TYPE_MATRIX:
            scalar_bytes = self._module.definitions[item.words[1]].words[1] // 8
            return matrix.column_stride or scalar_bytes * (1 if matrix.component_stride else item.words[2])
        return matrix.component_stride or item.words[1] // 8
