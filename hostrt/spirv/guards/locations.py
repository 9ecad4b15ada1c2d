"""Numbering a workgroup's shared memory in locations: numbers, or vectors that are only ever used whole."""

from collections.abc import Iterator, Sequence
from functools import reduce

from hostrt.spirv.accesses import Access, used_components
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import BuiltIn, Op, Storage
from hostrt.spirv.guards.matrices import Footprint
from hostrt.spirv.module import Instruction, Module

MAX_UNROLLED_LOCATIONS = 8


def covered(
    code: Function, first: int, spans: Sequence[tuple[int, int]], area: Footprint | None, nbytes: int
) -> Iterator[int]:
    """Each location of an access, inside any loop that it takes. `spans` count from `first`, in locations of `nbytes`.

    `area` takes their place for a cooperative matrix, whose subgroup shares the locations out.
    """
    if area:
        size = code.number(nbytes)
        width = code.compute(Op.U_DIV, code.add(area.line_bytes, code.number(nbytes - 1)), size)
        (lane,), (lanes,) = code.built_in(BuiltIn.LANE, 1), code.built_in(BuiltIn.SUBGROUP_SIZE, 1)
        code.module.change_capabilities(added=["GroupNonUniform"])
        with code.repeat(lane, code.compute(Op.I_MUL, area.lines, width), lanes) as at:
            line, pitch = code.compute(Op.U_DIV, at, width), code.compute(Op.U_DIV, area.pitch, size)
            yield code.add(first, code.compute(Op.I_MUL, line, pitch), code.compute(Op.U_MOD, at, width))
        return
    for start, end in spans:
        if end - start <= MAX_UNROLLED_LOCATIONS:
            yield from (code.add(first, code.number(at)) for at in range(start, end))
        else:
            with code.repeat(code.number(start), code.number(end), code.number(1)) as at:
                yield code.add(first, at)


class Locations:
    """Lengths may be specialization constants, so counts are values, which the driver folds."""

    def __init__(self, module: Module, accesses: Sequence[Access]) -> None:
        self._module, self._variables = module, module.variables(Storage.WORKGROUP)
        self.components = used_components(module)
        shared = (each for each in accesses if each.root in self._variables)
        self._split = {each.root for each in shared if any(kind.op == Op.TYPE_VECTOR for _, kind in self._steps(each))}

    @property
    def fewest_bytes(self) -> int:
        """That any location stands for. Zero if there is none."""
        leaves = (leaf for each in self._variables for leaf in self._leaves(each, self._module.pointee(each)))
        return min(map(self._bytes, leaves), default=0)

    def length(self, code: Function, kind: Instruction) -> int:
        """Of an array, a vector or a matrix."""
        if kind.op != Op.TYPE_ARRAY:
            return code.number(kind.words[2])
        return code.as_word(kind.words[2], self._module.definitions[kind.words[2]].words[0])

    def count(self, code: Function, access: Access) -> int:
        return self._count(code, access.root, self._module.target(access.pointer_type))

    def first(self, code: Function, access: Access, chain: Sequence[int]) -> int:
        """The first location that it covers, among those of all variables."""
        location = self._offset(code, access, chain)
        for variable in self._variables[: self._variables.index(access.root)]:
            location = code.add(location, self._count(code, variable, self._module.pointee(variable)))
        return location

    def covered(self, code: Function, access: Access, first: int, area: Footprint | None) -> Iterator[int]:
        if (count := self._fixed_count(access)) is None:
            with code.repeat(code.number(0), self.count(code, access), code.number(1)) as at:
                yield code.add(first, at)
            return
        used = self.components.get(access.instruction) if count > 1 else None
        spans = [(at, at + 1) for at in used] if used else [(0, count)]
        yield from covered(code, first, spans, area, self.item_bytes(access) // max(count, 1))

    def item_bytes(self, access: Access) -> int:
        """Of the number or vector that a cooperative matrix's pointer points to."""
        return self._bytes(self._module.target(access.pointer_type))

    def last_item(self, code: Function, access: Access, chain: Sequence[int], area: Footprint) -> tuple[int, int]:
        """The last that a cooperative matrix covers, and how many its variable has, as if that were flat."""
        each, whole = self.count(code, access), self._count(code, access.root, self._module.pointee(access.root))
        first = code.compute(Op.U_DIV, self._offset(code, access, chain), each)
        last_byte = code.compute(Op.I_SUB, area.reach(code), code.number(1))
        further = code.compute(Op.U_DIV, last_byte, code.number(self.item_bytes(access)))
        return code.saturating_add(first, further), code.compute(Op.U_DIV, whole, each)

    def _fixed_count(self, access: Access) -> int | None:
        """The locations that its pointer covers, unless those include an array."""

        def count(kind: Instruction) -> int | None:
            if self._is_leaf(access.root, kind) or kind.op == Op.TYPE_ARRAY:
                return None if kind.op == Op.TYPE_ARRAY else 1
            counts = [count(self._module.definitions[part]) for part in self._module.parts(kind)]
            return None if None in counts else sum(filter(None, counts))

        return count(self._module.target(access.pointer_type))

    def _offset(self, code: Function, access: Access, chain: Sequence[int]) -> int:
        location, definitions = code.number(0), self._module.definitions
        for (_, kind), index in zip(self._steps(access), chain, strict=True):
            if kind.op == Op.TYPE_STRUCT:
                for member in kind.words[1:][: self._module.constant(index)]:
                    location = code.add(location, self._count(code, access.root, definitions[member]))
            else:
                each = self._count(code, access.root, definitions[kind.words[1]])
                location = code.add(location, code.compute(Op.I_MUL, index, each))
        return location

    def _count(self, code: Function, variable: int, kind: Instruction) -> int:
        if self._is_leaf(variable, kind):
            return code.number(1)
        parts = (self._count(code, variable, self._module.definitions[part]) for part in kind.words[1:])
        if kind.op == Op.TYPE_STRUCT:
            return reduce(code.add, parts, code.number(0))
        return code.compute(Op.I_MUL, self.length(code, kind), next(parts))

    def _steps(self, access: Access) -> Iterator[tuple[int, Instruction]]:
        return self._module.indexed_types(self._module.definitions[access.root].words[0], access.chain)

    def _is_leaf(self, variable: int, kind: Instruction) -> bool:
        if kind.op == Op.TYPE_VECTOR:
            return variable not in self._split
        return kind.op not in (Op.TYPE_STRUCT, Op.TYPE_ARRAY, Op.TYPE_MATRIX)

    def _leaves(self, variable: int, kind: Instruction) -> list[Instruction]:
        if self._is_leaf(variable, kind):
            return [kind]
        parts = kind.words[1:] if kind.op == Op.TYPE_STRUCT else kind.words[1:2]
        return [leaf for part in parts for leaf in self._leaves(variable, self._module.definitions[part])]

    def _bytes(self, kind: Instruction) -> int:
        """As the compiler counts them for a kernel's shared memory."""
        if kind.op == Op.TYPE_VECTOR:
            return kind.words[2] * self._bytes(self._module.definitions[kind.words[1]])
        return kind.words[1] // 8 if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT) else 4
