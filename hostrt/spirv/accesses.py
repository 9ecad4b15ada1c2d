"""Finding every instruction that touches memory, and the variable and indices that lead there."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hostrt.spirv.codes import ATOMIC_UPDATES, DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module

READS, WRITES, UPDATES = "reads", "writes", "updates"
ATOMICS = (Op.ATOMIC_LOAD, Op.ATOMIC_STORE, *ATOMIC_UPDATES)
MATRIX_OPS = (Op.COOPERATIVE_MATRIX_LOAD, Op.COOPERATIVE_MATRIX_STORE)
# For each kind of access: where its pointer is among its words, and how many ids follow it at most.
# Any words after those are literals, or ids of constants.
_OPERANDS: dict[int, tuple[int, int]] = {
    Op.LOAD: (2, 0),
    Op.STORE: (0, 1),
    Op.ATOMIC_STORE: (0, 3),
    Op.COOPERATIVE_MATRIX_LOAD: (2, 2),
    Op.COOPERATIVE_MATRIX_STORE: (0, 3),
} | dict.fromkeys((Op.ATOMIC_LOAD, *ATOMIC_UPDATES), (2, 5))
_STORES = (Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE, Op.IMAGE_WRITE)
OPAQUE_USES: dict[int, slice] = {
    Op.COPY_MEMORY: slice(0, 2),
    Op.FUNCTION_CALL: slice(3, None),
    Op.EXT_INST: slice(4, None),
}
# NVIDIA's cooperative instructions, whose extent no guard follows: the words that they read and write through.
COOPERATIVE_POINTERS: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {
    5289: ((4,), ()),  # a matrix times a vector
    5292: ((4, 7), ()),  # the same with a bias
    **dict.fromkeys((5290, 5291), ((0,), (0,))),  # accumulations
    **dict.fromkeys((5302, 5359, 5367), ((2,), ())),  # loads
    **dict.fromkeys((5303, 5360, 5368), ((), (0,))),  # stores
}
# Where an instruction can name a variable among its words.
POINTER_OPERANDS: dict[int, slice] = (
    {op: slice(at, at + 1) for op, (at, _) in _OPERANDS.items()}
    | dict.fromkeys((*DERIVED_POINTERS, Op.PTR_ACCESS_CHAIN, Op.IMAGE_TEXEL_POINTER, Op.ARRAY_LENGTH), slice(2, 3))
    | {Op.PHI: slice(2, None), Op.SELECT: slice(3, None), **OPAQUE_USES}
)


class UntraceableAccessError(Exception):
    """Memory is used in a way whose extent cannot be known."""


class Access(NamedTuple):
    instruction: Instruction
    pointer: int
    pointer_type: int
    storage: int
    root: int  # a variable, or else where the pointer's chain starts
    chain: tuple[int, ...]  # the indices from there
    operands: list[int]  # the ids after the pointer
    literals: tuple[int, ...]

    @property
    def result_type(self) -> int | None:
        return None if self.instruction.op in _STORES else self.instruction.words[0]

    @property
    def action(self) -> str:
        return UPDATES if self.instruction.op in ATOMIC_UPDATES else READS if self.result_type else WRITES


def pointer_paths(module: Module) -> dict[int, tuple[int, ...]]:
    """For each pointer that is made from another, its root and then its indices."""
    paths: dict[int, tuple[int, ...]] = {}
    for words in (each.words for each in module.code if each.op in DERIVED_POINTERS):
        paths[words[1]] = (*paths.get(words[2], words[2:3]), *words[3:])
    return paths


def find_accesses(module: Module) -> Iterator[Access]:
    """Every load, store and atomic."""
    paths, types = pointer_paths(module), module.value_types()
    for each in [each for each in module.code if each.op in _OPERANDS]:
        at, count = _OPERANDS[each.op]
        pointer, *rest = each.words[at:]
        path, storage = paths.get(pointer, (pointer,)), module.definitions[types[pointer]].words[1]
        yield Access(each, pointer, types[pointer], storage, path[0], path[1:], rest[:count], tuple(rest[count:]))


def mentions(module: Module) -> Counter[int]:
    """How often the code has each id, its definition included. A literal may add to that."""
    return Counter(word for each in module.code for word in each.words)


def used_components(module: Module) -> dict[Instruction, list[int]]:
    """Of each load of a vector, the components that are used, if that is surely not all."""
    counts, picks = mentions(module), defaultdict[int, list[int]](list)
    for each in module.code:
        if each.op == Op.COMPOSITE_EXTRACT or (each.op == Op.VECTOR_SHUFFLE and each.words[2] == each.words[3]):
            vectors = 1 + (each.op == Op.VECTOR_SHUFFLE)
            counts[each.words[2]] -= vectors
            picks[each.words[2]] += each.words[2 + vectors :]
    found = {}
    for each in module.code:
        if each.op == Op.LOAD and (kind := module.definitions[each.words[0]]).op == Op.TYPE_VECTOR:
            used = sorted({at % kind.words[2] for at in picks[each.words[1]]})
            if counts[each.words[1]] == 1 and 0 < len(used) < kind.words[2]:
                found[each] = used
    return found


def escaping_storages(module: Module, *ops: int) -> set[int]:
    """The storage classes of the pointers that these instructions take, in ways that `find_accesses` cannot follow."""
    types = module.value_types()
    values = (word for each in module.code if each.op in ops for word in each.words[OPAQUE_USES[each.op]])
    kinds = (module.definitions[types[value]] for value in values if value in types)
    return {kind.words[1] for kind in kinds if kind.op == Op.TYPE_POINTER}


def loaded_bindings(spirv: bytes) -> set[int]:
    """The buffers whose values a kernel loads, as opposed to only storing to them or updating them atomically."""
    module = Module(spirv)
    variables = set(module.variables(Storage.STORAGE_BUFFER))
    if Storage.STORAGE_BUFFER not in escaping_storages(module, *OPAQUE_USES):
        variables &= {access.root for access in find_accesses(module) if access.action == READS}
    return {module.decorations(each)[Decoration.BINDING][0] for each in variables}
