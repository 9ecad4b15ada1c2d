"""Following a function's values back to the bytes of push constants, or of a constant buffer, that they came from."""

from collections.abc import Collection
from functools import cache, cached_property

from hostrt.spirv.accesses import POINTER_OPERANDS, pointer_paths
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module

Field = tuple[int, int]  # a block's variable, and an offset in it
_Path = tuple[int | None, ...]  # a block's variable, then indices; None for one that varies

_COPIES = (Op.COPY_OBJECT, Op.COPY_LOGICAL, Op.BITCAST, Op.U_CONVERT, Op.S_CONVERT)
_UNINITIALIZED = ([Storage.PRIVATE], [Storage.FUNCTION])  # the operands of a thread's own variable
_MAX_DEPTH = 32  # of a path, which casts in a loop could lengthen for ever


class BlockFlow:
    """Which field of a block a value is, and which fields are read at all."""

    def __init__(self, module: Module, blocks: Collection[int]) -> None:
        self.module, self.blocks, self._members = module, blocks, cache(self._find_members)
        self.types: dict[Field, Instruction] = {}  # of the fields that have been met

    def origins(self, value: int) -> set[Field | int]:
        """The fields that `value` may be a copy of, and the other values at which the search for those ends."""
        return {origin for origin, _ in self.components(value)}

    def components(self, value: int) -> set[tuple[Field | int, _Path]]:
        """The same, with the component of each such value."""
        found, reached = set[tuple[Field | int, _Path]](), [(value, _Path())]
        seen = set(reached)
        for own, path in reached:
            definition = self.module.definitions.get(own)
            if definition and definition.op == Op.LOAD and (start := self._pointer_path(definition.words[2])):
                found.update((field, ()) for field in self._leaves((*start, *path)))
            elif definition and len(path) < _MAX_DEPTH and (sources := self._sources(definition, path)):
                reached += (new := set(sources) - seen)
                seen |= new
            else:
                found.add((own, path))
        return found

    def read_fields(self) -> set[Field]:
        """Every scalar that the kernel may read. A matrix counts as its first."""
        paths: set[_Path] = set()
        for each in self.module.code:
            if each.op == Op.LOAD and (path := self._pointer_path(each.words[2])) is not None:
                paths.update((*path, *part) for part in self._used_parts(each.words[1]))
            elif each.op == Op.COPY_MEMORY and (path := self._pointer_path(each.words[1])) is not None:
                paths.add(path)
        return {field for path in paths for field in self._leaves(path)}

    def _sources(self, value: Instruction, path: _Path) -> list[tuple[int, _Path]]:
        """The components of other values that the one which `path` selects may be a copy of."""
        op, operands = value.op, value.words[2:]
        if op in _COPIES:
            return [(operands[0], path)]
        if op in (Op.COMPOSITE_EXTRACT, Op.VECTOR_EXTRACT_DYNAMIC):
            return [(operands[0], (*operands[1:], *path) if op == Op.COMPOSITE_EXTRACT else (None,))]
        if op == Op.COMPOSITE_CONSTRUCT and path and len(operands) == len(self._members(value.words[0])):
            return [(each, path[1:]) for at, each in enumerate(operands) if path[0] in (at, None)]
        if op in (Op.PHI, Op.SELECT):
            return [(each, path) for each in (operands[::2] if op == Op.PHI else operands[1:])]
        if op != Op.LOAD:
            return []
        variable, *chain = self._paths.get(operands[0], operands[:1])
        whole = (*map(self.module.constant, chain), *path)
        return [
            (stored, whole[len(place) :])
            for place, stored in self._stores.get(variable, ())
            if all(None in pair or pair[0] == pair[1] for pair in zip(place, whole, strict=False))
        ]

    @cached_property
    def _paths(self) -> dict[int, tuple[int, ...]]:
        return pointer_paths(self.module)

    @cached_property
    def _stores(self) -> dict[int, list[tuple[_Path, int]]]:
        """What is stored where, in each of a thread's own variables that nothing but stores can change."""
        own = (each for each in self.module if each.op == Op.VARIABLE and each.words[2:] in _UNINITIALIZED)
        stores: dict[int, list[tuple[_Path, int]]] = {each.words[1]: [] for each in own}
        for each in (each for each in self.module.code if each.op not in (Op.LOAD, *DERIVED_POINTERS)):
            for pointer in each.words[POINTER_OPERANDS.get(each.op, slice(0))]:
                variable, *chain = self._paths.get(pointer, [pointer])
                if each.op != Op.STORE:
                    stores.pop(variable, None)
                elif variable in stores:
                    stores[variable].append((tuple(map(self.module.constant, chain)), each.words[1]))
        return stores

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
                self.types[block, offset] = self.module.definitions[type_id]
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
