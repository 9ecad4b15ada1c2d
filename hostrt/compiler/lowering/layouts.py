"""The layouts of a module's types. Only the SPIR-V has all of the strides, and heeds `vk::offset`."""

import operator
from dataclasses import replace
from itertools import pairwise

from hostrt.integers import round_up
from hostrt.registry.layout import MATRIX, POINTER, SCALAR, STRUCT, VECTOR, Layout
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.module import Module

# Slang and DXC make each row of a matrix a SPIR-V column. These are their numbers as languages, and as generators.
_ROW_LANGUAGES, _ROW_GENERATORS = (5, 11), (14, 40)
_WRAPPERS, _WRAPPED_MEMBER = ("_Array_", "_MatrixStorage_"), "__member0"
_ENCODINGS = {0: "bf16", 4214: "f8e4m3", 4215: "f8e5m2"}


def scalar_type(module: Module, type_id: int) -> str:
    kind = module.definitions[type_id]
    if kind.op == Op.TYPE_INT:
        return f"{'ui'[kind.words[2]]}{kind.words[1]}"
    if kind.op == Op.TYPE_FLOAT:
        return _ENCODINGS[kind.words[2]] if kind.words[2:] else f"f{kind.words[1]}"
    return "bool"


class Layouts:
    def __init__(self, module: Module) -> None:
        self._module = module
        # The type of each pointer that it has met in a buffer, by its struct and member, or by that type and -1.
        self.held: dict[tuple[int, int], int] = {}
        languages = (each.words[0] for each in module.find(Op.SOURCE))
        self._has_rows = next(languages, 0) in _ROW_LANGUAGES or module.header[2] >> 16 in _ROW_GENERATORS

    def of_block(self, variable: int) -> Layout:
        return self._of(self._module.pointee(variable).words[0], {})

    def elements(self, variable: int) -> Layout:
        """A buffer as an array. A block with more than one member is its own element."""
        return _as_array(self._of(self._module.pointee(variable).words[0], {}, 1))

    def pointed_to(self, pointer_type: int) -> Layout:
        """As an array."""
        (stride,) = self._module.decorations(pointer_type).get(Decoration.ARRAY_STRIDE, [0])
        target = self._of(self._module.target(pointer_type).words[0], {}, 1)
        return target.repeated(0, stride) if stride else _as_array(target)

    def _of(
        self, type_id: int, matrix: dict[int, list[int]], depth: int = 0, member: tuple[int, int] | None = None
    ) -> Layout:
        """`member` is the one that this is, or is part of, and `matrix` its decorations. `depth` counts buffers."""
        module = self._module
        op, (_, *operands) = module.definitions[type_id].op, module.definitions[type_id].words
        (stride,) = module.decorations(type_id).get(Decoration.ARRAY_STRIDE, [0])
        if op == Op.TYPE_STRUCT:
            return self._struct(type_id, operands, depth)
        if op == Op.TYPE_POINTER:
            if not depth:
                return Layout("", POINTER, members=(self.pointed_to(type_id),))
            self.held[key := member or (type_id, -1)] = type_id
            return Layout("", POINTER, target=list(self.held).index(key))
        if op not in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY, Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            return Layout("", scalar_type(module, type_id))
        item = self._of(operands[0], matrix, depth, member)
        if op == Op.TYPE_VECTOR:
            return replace(item.repeated(operands[1], item.item_bytes), rank=VECTOR)
        if op == Op.TYPE_MATRIX:
            strides = (matrix.get(Decoration.MATRIX_STRIDE, [item.extent])[0], item.item_bytes)
            strides = strides[::-1] if Decoration.ROW_MAJOR in matrix else strides
            layout = replace(item, shape=(operands[1], *item.shape), strides=strides, rank=MATRIX)
            return layout if self._has_rows else _transposed(layout)
        return item.repeated((module.constant(operands[1]) or 0) if op == Op.TYPE_ARRAY else 0, stride)

    def _struct(self, type_id: int, types: list[int], depth: int) -> Layout:
        module, members = self._module, []
        for index, member_type in enumerate(types):
            decorations = module.decorations(type_id, index)
            name, (offset,) = module.name(type_id, index), decorations.get(Decoration.OFFSET, [0])
            member = self._of(member_type, decorations, depth, (type_id, index))
            if member.type != STRUCT or member.members:
                members.append(replace(member, name=name or f"member_{index}", offset=offset))
        name = module.name(type_id)
        if len(members) == 1 and name.startswith("_MatrixStorage_") and len(members[0].shape) == MATRIX:
            stored = replace(members[0], rank=MATRIX)
            return _transposed(stored) if "ColMajor" in name else stored
        if len(members) == 1 and (name.startswith(_WRAPPERS) or members[0].name == _WRAPPED_MEMBER):
            return members[0]
        return Layout("", STRUCT, members=tuple(members))


def annotated(found: Layout, declared: Layout | None) -> Layout:
    """`found`, with what only reflection knows: the source's names, and which integers are bools or bit fields."""
    if declared is None:
        return found
    members = found.members
    if found.type == declared.type == STRUCT and len(members) == len(declared.members):
        by_name = {each.name: each for each in declared.members}  # `packoffset` can reorder them
        is_named = by_name.keys() == {each.name for each in members}
        counterparts = [by_name[each.name] for each in members] if is_named else declared.members
        members = tuple(map(annotated, members, counterparts))
    kind = "bool" if declared.type == "bool" and found.type in ("i32", "u32") else found.type
    rank = declared.rank if found.shape == declared.shape else found.rank
    return replace(found, name=declared.name, type=kind, rank=rank, members=members, bits=declared.bits)


def alignment(layout: Layout) -> int:
    """Vulkan's base alignment."""
    if layout.type == STRUCT:
        return max(map(alignment, layout.members), default=1)
    components = 1 if layout.rank == SCALAR else layout.shape[-2 if layout.is_column_major else -1]
    return layout.item_bytes * (4 if components == 3 else components)


def needs_scalar_layout(layout: Layout, start: int = 0) -> bool:
    """Whether it breaks the rules that a storage buffer has without the scalarBlockLayout feature."""
    unit, offset = alignment(layout), start + layout.offset
    if len(layout.shape) == layout.rank == VECTOR:  # it may lie anywhere but across 16 bytes
        return offset % 16 != 0 if layout.extent > 16 else offset % 16 + layout.extent > 16
    strides = sorted(layout.strides)[layout.rank != SCALAR :]
    if any(each % unit for each in (offset, *strides)):
        return True
    if layout.type == POINTER:
        return any(map(needs_scalar_layout, layout.members))
    members = sorted(layout.members, key=lambda member: member.offset)
    for member, following in pairwise(members):
        is_padded = member.type == STRUCT or len(member.shape) > (member.rank == VECTOR)
        if is_padded and following.offset < round_up(member.offset + member.extent, alignment(member)):
            return True
    return any(needs_scalar_layout(member, offset) for member in members)


def _transposed(matrix: Layout) -> Layout:
    return replace(matrix, shape=matrix.shape[::-1], strides=matrix.strides[::-1])


def _as_array(block: Layout) -> Layout:
    if block.type == STRUCT and not block.shape and len(block.members) == 1 and not block.members[0].offset:
        block = block.members[0]
    if len(block.shape) > block.rank:
        return replace(block, name="", shape=(0, *block.shape[1:]))
    return replace(block, name="").repeated(0, max(_padded_extent(block), 1))


def _padded_extent(layout: Layout) -> int:
    """With the padding of a last array's or matrix's last item, which a NumPy dtype cannot leave out."""
    if layout.shape:
        return layout.extent and max(map(operator.mul, layout.shape, layout.strides))
    if layout.type == STRUCT:
        return max((each.offset + _padded_extent(each) for each in layout.members), default=0)
    return layout.extent
