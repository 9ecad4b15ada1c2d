"""Following a function's values back to the bytes of push constants, or of a constant buffer, that they came from."""

from collections.abc import Collection
from functools import cache

from hostrt.spirv.codes import ACCESS_CHAINS, DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.module import Module

Field = tuple[int, int]  # a block's variable, and an offset in it
_Path = tuple[int | None, ...]  # a block's variable, then indices; None for one that varies

_COPIES = (Op.COPY_OBJECT, Op.COPY_LOGICAL, Op.BITCAST, Op.U_CONVERT, Op.S_CONVERT)
_UNINITIALIZED = ([Storage.PRIVATE], [Storage.FUNCTION])  # the operands of a thread's own variable
_CYCLE = (0, -1)  # a loop-carried value that leads back to itself says nothing about its origin


class BlockFlow:
    """Which field of a block a value is, and which fields are read at all."""

    def __init__(self, module: Module, blocks: Collection[int]) -> None:
        self.module, self.blocks, self._members = module, blocks, cache(self._find_members)

    def origin(self, value: int) -> Field | None:
        """The field that `value` always equals, if there is one."""
        field = self._trace(value, (), frozenset())
        return None if field == _CYCLE else field

    def read_fields(self) -> set[Field]:
        """Every scalar that the kernel may read. A matrix counts as its first."""
        paths: set[_Path] = set()
        for each in self.module.code:
            if each.op == Op.LOAD and (path := self._pointer_path(each.words[2])) is not None:
                paths.update((*path, *part) for part in self._used_parts(each.words[1]))
            elif each.op == Op.COPY_MEMORY and (path := self._pointer_path(each.words[1])) is not None:
                paths.add(path)
        return {field for path in paths for field in self._leaves(path)}

    def _trace(self, value: int, path: tuple[int, ...], seen: frozenset[int]) -> Field | None:
        """The origin of the component of `value` that `path` selects."""
        definition = self.module.definitions.get(value)
        if value in seen:
            return _CYCLE
        if definition is None:
            return None
        op, operands, seen = definition.op, definition.words[2:], seen | {value}
        if op in _COPIES:
            return self._trace(operands[0], path, seen)
        if op == Op.COMPOSITE_EXTRACT:
            return self._trace(operands[0], (*operands[1:], *path), seen)
        if op == Op.COMPOSITE_CONSTRUCT and path and len(operands) == len(self._members(definition.words[0])):
            return self._trace(operands[path[0]], path[1:], seen)
        if op in (Op.PHI, Op.SELECT):
            sources = operands[::2] if op == Op.PHI else operands[1:]
            origins = {self._trace(source, path, seen) for source in sources} - {_CYCLE}
            return None if len(origins) > 1 else next(iter(origins), _CYCLE)
        if op == Op.LOAD and (start := self._pointer_path(operands[0])) is not None:
            leaves = self._leaves((*start, *path))
            return leaves[0] if len(leaves) == 1 else None
        if op == Op.LOAD and (stored := self._only_store(operands[0])) is not None:
            return self._trace(stored, path, seen)
        return None

    def _only_store(self, variable: int) -> int | None:
        """The value of a variable that is assigned once, such as a `static` copy of a slot."""
        writers = [
            each
            for each in self.module.code
            if (each.op == Op.STORE and each.words[0] == variable)
            or (each.op in (*ACCESS_CHAINS, Op.FUNCTION_CALL) and variable in each.words[2:])
        ]
        definition = self.module.definitions.get(variable)
        private = definition and definition.op == Op.VARIABLE and definition.words[2:] in _UNINITIALIZED
        return writers[0].words[1] if private and len(writers) == 1 and writers[0].op == Op.STORE else None

    def _pointer_path(self, pointer: int) -> _Path | None:
        if pointer in self.blocks:
            return (pointer,)
        chain = self.module.definitions.get(pointer)
        if chain is None or chain.op not in DERIVED_POINTERS:
            return None
        base = self._pointer_path(chain.words[2])
        return None if base is None else (*base, *map(self.module.constant, chain.words[3:]))

    def _used_parts(self, value: int) -> list[tuple[int, ...]]:
        """The components extracted from a loaded value, or the whole of it if it may escape."""
        loaded = self.module.definitions[self.module.definitions[value].words[0]]
        if loaded.op not in (Op.TYPE_STRUCT, Op.TYPE_VECTOR, Op.TYPE_ARRAY):
            return [()]
        parts: list[tuple[int, ...]] = []
        for each in self.module.code:
            if each.op == Op.COMPOSITE_EXTRACT and each.words[2] == value:
                parts.append(tuple(each.words[3:]))
            elif each.op != Op.COMPOSITE_EXTRACT and each.result != value and value in each.words:
                parts.append(())
        return parts

    def _leaves(self, path: _Path) -> list[Field]:
        """The scalars at or below `path`."""
        block = path[0]
        assert block is not None

        def walk(type_id: int, offset: int, rest: _Path) -> list[int]:
            members = self._members(type_id)
            if not members:
                return [offset]
            if rest and rest[0] is not None:
                members = members[rest[0] : rest[0] + 1]
            return [leaf for member, start in members for leaf in walk(member, offset + start, rest[1:])]

        return [(block, offset) for offset in walk(self.module.pointee(block).words[0], 0, path[1:])]

    def _find_members(self, type_id: int) -> list[tuple[int, int]]:
        """The type and relative offset of each member of a composite type."""
        module = self.module
        kind = module.definitions[type_id]
        if kind.op == Op.TYPE_STRUCT:
            return [(member, module.member_offset(type_id, index)) for index, member in enumerate(kind.words[1:])]
        if kind.op == Op.TYPE_VECTOR:
            width = module.definitions[kind.words[1]].words[1:2] or [32]
            return [(kind.words[1], index * width[0] // 8) for index in range(kind.words[2])]
        if kind.op == Op.TYPE_ARRAY:
            (stride,) = module.decorations(type_id).get(Decoration.ARRAY_STRIDE, [0])
            return [(kind.words[1], index * stride) for index in range(module.constant(kind.words[2]) or 0)]
        return []
