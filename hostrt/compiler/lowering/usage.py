"""Finding which resources and pointers a kernel reads, and which it writes."""

from collections.abc import Collection, Mapping, Sequence

from hostrt.compiler.lowering.block_flow import BlockFlow, Field
from hostrt.compiler.lowering.picks import BUFFER_VALUES
from hostrt.compiler.lowering.resources import DynamicSlotError, Usage, place_of, unbindable
from hostrt.compiler.problem import KernelError
from hostrt.spirv.accesses import COOPERATIVE_POINTERS, OPAQUE_USES, pointer_paths
from hostrt.spirv.codes import ATOMIC_UPDATES, DERIVED_POINTERS, FIRST_EXTENSION_OP, Op, Storage
from hostrt.spirv.module import Instruction, Module

_READS = {Op.LOAD, Op.ATOMIC_LOAD, Op.COOPERATIVE_MATRIX_LOAD, *range(Op.IMAGE_SAMPLE_IMPLICIT_LOD, Op.IMAGE_READ + 1)}
_WRITES = {Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE, Op.IMAGE_WRITE}
_DERIVED = (*DERIVED_POINTERS, Op.SAMPLED_IMAGE, Op.IMAGE, Op.IMAGE_TEXEL_POINTER)
_DEPTH_COMPARISONS = (89, 90, 93, 94, 97)
_TO_NUMBER = (Op.BITCAST, Op.CONVERT_PTR_TO_U)
_MOVES = (*DERIVED_POINTERS, Op.PTR_ACCESS_CHAIN, Op.CONVERT_PTR_TO_U, Op.CONVERT_U_TO_PTR, Op.I_SUB)
_POINTER = 128  # the rank of a declared pointer, above the width of any number
_BUFFERS = (Storage.STORAGE_BUFFER, Storage.PHYSICAL_STORAGE_BUFFER)
_RELATIONS = (Op.I_SUB, *range(Op.I_EQUAL, Op.S_LESS_THAN_EQUAL + 1))


def find_resource_accesses(module: Module, usages: Collection[Usage]) -> None:
    """The members of a pick then gain its variable, and all that was done through it."""
    owners = {variable: usage for usage in usages for variable in usage.variables}
    handles = set(module.variables(Storage.UNIFORM_CONSTANT))  # textures and samplers, and what is made from them
    for each in module.code:
        op, words = each.op, each.words
        if (op in _DERIVED and words[2] in owners) or (op == Op.LOAD and words[2] in handles):
            usage = owners[words[1]] = owners[words[2]]
            usage.atomic |= op == Op.IMAGE_TEXEL_POINTER
            if words[2] in handles and op != Op.IMAGE_TEXEL_POINTER:
                handles.add(words[1])
            if op == Op.SAMPLED_IMAGE:
                usage.samplers += owners[words[3]].members or [owners[words[3]]]
            continue
        if op == Op.IMAGE_SAMPLE_IMPLICIT_LOD:
            owners[words[2]].derives_level = True
        if op in _DEPTH_COMPARISONS:
            raise unbindable(owners[words[2]].path, "it is sampled with a depth comparison")
        is_kept = op in BUFFER_VALUES and not owners.keys().isdisjoint(words[BUFFER_VALUES[op]])
        if is_kept or (op == Op.FUNCTION_CALL and not handles.isdisjoint(words[3:])):
            raise DynamicSlotError(
                "a resource or a pointer into one is passed on in a way that cannot be followed; pass an index",
                place=place_of(module, each),
            )
        reads, writes = _accessed(each)
        for pointer in owners.keys() & reads if reads else ():
            owners[pointer].reads = True
        for pointer in owners.keys() & writes if writes else ():
            owners[pointer].writes = True
    for pick in usages:
        for member in pick.members:
            member.variables += pick.variables
            member.samplers += pick.samplers
            for use in ("reads", "writes", "atomic", "derives_level"):
                setattr(member, use, getattr(member, use) or getattr(pick, use))


class Addresses:
    """The fields that a kernel's addresses come from: pointers, and the `numbers` that it makes pointers of.

    Of the numbers in a sum, any may be the address, so those are `doubtful`. A pointer that is loaded from a buffer
    comes from the member that holds it, as `Layouts.held` names that.
    """

    def __init__(self, module: Module, flow: BlockFlow) -> None:
        self._module, self._flow, self.doubtful = module, flow, set[Field]()
        types = module.find(Op.TYPE_POINTER)
        kinds = {each.words[0] for each in types if each.words[1] == Storage.PHYSICAL_STORAGE_BUFFER}
        self._types, self._paths = (module.value_types(), pointer_paths(module)) if kinds else ({}, {})
        self._physical = {value for value, kind in self._types.items() if kind in kinds}
        self._loaded, self._held = set[Field](), dict[Field, int]()
        self._accesses = [
            (each, is_write, self._sources(value, set()))
            for each in (module.code if kinds else ())
            for is_write, operands in enumerate(_accessed(each))
            for value in self._physical.intersection(operands)
        ]
        self.numbers = {field for *_, own in self._accesses for field in own if field and self._rank(field) < _POINTER}

    def find_accesses(self, pointers: Mapping[Field, Usage], held: Mapping[Field, int], *, may_guess: bool) -> None:
        """An access that cannot be followed back to some of the pointers counts for all of them."""
        self._held |= held
        for instruction, is_write, found in self._accesses:
            sources = self._known(found)
            is_lost = None in sources or bool(sources and sources.isdisjoint(pointers))
            if is_lost and pointers.keys() <= self.numbers and not (pointers and may_guess):
                raise DynamicSlotError(
                    "cannot bind an address that comes from no argument; pass it as a pointer or a uint64_t, or "
                    "declare it as a pointer in its buffer",
                    place=place_of(self._module, instruction),
                )
            for field in pointers.keys() if is_lost else pointers.keys() & sources:
                pointers[field].reads |= not is_write
                pointers[field].writes |= bool(is_write)
        for each in self._module.code if self._physical and pointers else ():
            if each.op in _TO_NUMBER and each.words[2] in self._physical:
                if len(own := self._arguments(each.words[2], pointers)) == 1:  # only one that is used gets an address
                    pointers[min(own)].reads |= not pointers[min(own)].writes
            elif each.op in _RELATIONS:
                self._check_relation(each, pointers)

    def _check_relation(self, relation: Instruction, pointers: Mapping[Field, Usage]) -> None:
        operands = relation.words[2:]
        left, right = (self._arguments(operand, pointers) - self.doubtful for operand in operands)
        casts = (self._module.definitions.get(operand) for operand in operands)
        values = (
            cast.words[2] if cast and cast.op in _TO_NUMBER else at for cast, at in zip(casts, operands, strict=True)
        )
        are_arguments = all(self._flow.origins(value) <= pointers.keys() for value in values)
        is_identity = relation.op in (Op.I_EQUAL, Op.I_NOT_EQUAL) and are_arguments
        if left and right and left.isdisjoint(right) and not is_identity:
            first, second = (pointers[min(side)].path[-1] for side in (left, right))
            raise KernelError(
                f"the pointers {first!r} and {second!r} are compared or subtracted, but each argument may be "
                "given a copy of its own; pass one pointer and a count",
                place=place_of(self._module, relation),
            )

    def _arguments(self, value: int, pointers: Mapping[Field, Usage]) -> set[Field]:
        """Those that an address may come from."""
        sources = self._known(self._sources(value, set()))
        return set(pointers) if None in sources else pointers.keys() & sources

    def _known(self, sources: set[Field | None]) -> set[Field | None]:
        """A load whose chain shows no member may be of any that has its type."""
        known = sources - self._loaded
        for key in self._loaded & sources:
            known |= {own for own, kind in self._held.items() if key in (own, (kind, -1))} or {None}
        return known

    def _member_loaded(self, load: Instruction, path: Sequence[int | None]) -> Field | None:
        """That which holds a component of what is loaded, if that is a pointer in a buffer."""
        module, (root, *chain) = self._module, self._paths.get(load.words[2], load.words[2:3])
        if module.definitions[self._types[root]].words[1] not in _BUFFERS:
            return None
        kind, member = module.target(self._types[root]), None
        for index in (*map(module.constant, chain), *path):
            if kind.op not in (Op.TYPE_STRUCT, Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
                return None
            member = (kind.words[0], index or 0) if kind.op == Op.TYPE_STRUCT else member
            kind = module.definitions[kind.words[1 + ((index or 0) if kind.op == Op.TYPE_STRUCT else 0)]]
        if kind.op != Op.TYPE_POINTER:
            return None
        self._loaded.add(member := member or (kind.words[0], -1))
        self._flow.types[member] = kind
        return member

    def _sources(self, value: int, seen: set[int]) -> set[Field | None]:
        """With None for an unknown one. A null pointer has none."""
        found: set[Field | None] = set()
        for origin, path in self._flow.components(value):
            if not isinstance(origin, int):
                found.add(origin)
                continue
            op, words = (each.op, each.words) if (each := self._module.definitions.get(origin)) else (None, [])
            if each and op == Op.LOAD:
                found.add(self._member_loaded(each, path))
                continue
            if origin in seen:
                continue
            seen.add(origin)
            if op in _MOVES:
                found |= self._sources(words[2], seen)
            elif op in (Op.I_ADD, Op.BITWISE_AND, Op.BITWISE_OR):
                sides = [self._wide(self._sources(side, seen)) for side in words[2:]]
                best = max((self._rank(field) for side in sides for field in side), default=0)
                left, right = ({field for field in side if self._rank(field) == best} for side in sides)
                self.doubtful |= left | right if left and right and best < _POINTER else set()
                found |= left | right or {None}
            elif op not in (Op.CONSTANT, Op.CONSTANT_NULL) or any(words[2:]):
                found.add(None)
        return found

    def _wide(self, sources: set[Field | None]) -> list[Field]:
        """Those that start 64 bits, which may be two words."""
        return [each for each in sources if each and (self._rank(each) > 32 or (each[0], each[1] + 4) in sources)]

    def _rank(self, field: Field) -> int:
        """The address in a sum is its widest term."""
        kind = self._flow.types[field]
        return _POINTER if kind.op == Op.TYPE_POINTER else kind.words[1] if kind.op == Op.TYPE_INT else 0


def _accessed(instruction: Instruction) -> tuple[list[int], list[int]]:
    """The operands that it may read through, and those that it may write through."""
    op, words = instruction.op, instruction.words
    if op in _READS:
        return words[2:3], []
    if op in _WRITES:
        return [], words[:1]
    if op == Op.COPY_MEMORY:
        return words[1:2], words[:1]
    if op in ATOMIC_UPDATES:
        return words[2:3], words[2:3]
    if op in COOPERATIVE_POINTERS:
        read, written = COOPERATIVE_POINTERS[op]
        return [words[at] for at in read], [words[at] for at in written]
    if op in OPAQUE_USES:
        return words[OPAQUE_USES[op]], words[OPAQUE_USES[op]]
    return (words, words) if op >= FIRST_EXTENSION_OP else ([], [])  # it may do anything with a pointer
