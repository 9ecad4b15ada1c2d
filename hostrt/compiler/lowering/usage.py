"""Finding which resources and pointers a kernel reads, and which it writes."""

from collections.abc import Collection, Mapping

from hostrt.compiler.lowering.block_flow import BlockFlow, Field
from hostrt.compiler.lowering.resources import DynamicSlotError, Usage, place_of, unbindable
from hostrt.compiler.problem import KernelError
from hostrt.spirv.accesses import COOPERATIVE_POINTERS, OPAQUE_USES
from hostrt.spirv.codes import ATOMIC_UPDATES, DERIVED_POINTERS, FIRST_EXTENSION_OP, Op, Storage
from hostrt.spirv.module import Instruction, Module

_READS = {Op.LOAD, Op.ATOMIC_LOAD, Op.COOPERATIVE_MATRIX_LOAD, *range(Op.IMAGE_SAMPLE_IMPLICIT_LOD, Op.IMAGE_READ + 1)}
_WRITES = {Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE, Op.IMAGE_WRITE}
_DERIVED = (*DERIVED_POINTERS, Op.SAMPLED_IMAGE, Op.IMAGE, Op.IMAGE_TEXEL_POINTER)
_DEPTH_COMPARISONS = (89, 90, 93, 94, 97)
_TO_NUMBER = (Op.BITCAST, Op.CONVERT_PTR_TO_U)
_RELATIONS = (Op.I_SUB, *range(Op.I_EQUAL, Op.S_LESS_THAN_EQUAL + 1))


def find_resource_accesses(module: Module, usages: Collection[Usage]) -> None:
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
                usage.samplers.append(owners[words[3]])
            continue
        if op == Op.IMAGE_SAMPLE_IMPLICIT_LOD:
            owners[words[2]].derives_level = True
        if op in _DEPTH_COMPARISONS:
            raise unbindable(owners[words[2]].path, "it is sampled with a depth comparison")
        is_picked = op in (Op.PHI, Op.SELECT) and not owners.keys().isdisjoint(words[2:])
        passed = words[3:] if op == Op.FUNCTION_CALL else words[1:2] if op == Op.STORE else ()
        if is_picked or not handles.isdisjoint(passed):
            raise DynamicSlotError(
                "a buffer is picked at run time; branch on the condition and name one buffer in each arm",
                place=place_of(module, each),
            )
        reads, writes = _accessed(each)
        for pointer in owners.keys() & reads if reads else ():
            owners[pointer].reads = True
        for pointer in owners.keys() & writes if writes else ():
            owners[pointer].writes = True


def find_pointer_accesses(module: Module, flow: BlockFlow, pointers: Mapping[Field, Usage]) -> None:
    """An access that cannot be followed back to some of the arguments counts for all of them."""
    kinds = {each.words[0] for each in module.find(Op.TYPE_POINTER) if each.words[1] == Storage.PHYSICAL_STORAGE_BUFFER}
    physical = {value for value, kind in module.value_types().items() if kind in kinds} if kinds else set()

    def origins(value: int, seen: set[int]) -> set[Field]:
        definition = module.definitions.get(value)
        if value in seen:
            return set()
        seen.add(value)
        if (origin := flow.origin(value)) and origin in pointers:
            return {origin}
        if definition and definition.op in (*DERIVED_POINTERS, Op.PTR_ACCESS_CHAIN, *_TO_NUMBER):
            return origins(definition.words[2], seen)
        if definition and definition.op in (Op.PHI, Op.SELECT):
            sources = definition.words[2::2] if definition.op == Op.PHI else definition.words[3:]
            return set().union(*(origins(source, seen) for source in sources))
        return set(pointers)

    def is_argument(number: int) -> bool:
        cast = module.definitions.get(number)
        return cast is not None and cast.op in _TO_NUMBER and flow.origin(cast.words[2]) in pointers

    numbered: set[Field] = set()
    for each in module.code if physical else ():
        if each.op in _TO_NUMBER and each.words[2] in physical and len(own := origins(each.words[2], set())) == 1:
            numbered |= own
        elif each.op in _RELATIONS and pointers:
            left, right = (origins(operand, set()) for operand in each.words[2:])
            is_identity = each.op in (Op.I_EQUAL, Op.I_NOT_EQUAL) and all(map(is_argument, each.words[2:]))
            if left and right and left.isdisjoint(right) and not is_identity:
                first, second = (pointers[min(side)].path[-1] for side in (left, right))
                raise KernelError(
                    f"the pointers {first!r} and {second!r} are compared or subtracted, but each argument may be "
                    "given a copy of its own; pass one pointer and a count",
                    place=place_of(module, each),
                )
        reads, writes = (physical.intersection(operands) for operands in _accessed(each))
        if (reads or writes) and not pointers:
            raise KernelError("cannot bind an address that is passed as a number; declare the parameter as a pointer")
        for value in reads | writes:
            for origin in origins(value, set()):
                pointers[origin].reads |= value in reads
                pointers[origin].writes |= value in writes
    for origin in numbered:  # only a pointer that is used gets an address
        pointers[origin].reads |= not pointers[origin].writes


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
