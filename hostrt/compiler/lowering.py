"""Giving every buffer of a kernel a binding of its own, since Kompute binds no descriptor arrays."""

from dataclasses import dataclass, field

from hostrt.compiler.problem import KernelError
from hostrt.compiler.push_flow import PushFlow
from hostrt.spirv.codes import ACCESS_CHAINS, ATOMIC_UPDATES, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module, decode_string

# A slot is known by its push-constant offset, and an ordinary buffer by its name.
Resource = int | str

_READS = {Op.LOAD, Op.ATOMIC_LOAD, Op.COOPERATIVE_MATRIX_LOAD}
_WRITES = {Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE}
_FIRST_EXTENSION_OP = 4096


class DynamicSlotError(KernelError):
    """The buffer array is indexed by something other than one push-constant field."""


@dataclass
class Usage:
    """The variables, one per element type, through which a kernel reaches one buffer."""

    variables: list[int] = field(default_factory=list)
    reads: bool = False
    writes: bool = False


def split_buffers(module: Module, flow: PushFlow) -> dict[Resource, Usage]:
    """Replace each buffer array by one variable per slot, and find how each buffer is used."""
    _use_storage_buffer_class(module)
    usages: dict[Resource, Usage] = {}
    arrays: set[int] = set()
    for variable in module.variables(Storage.STORAGE_BUFFER):
        if module.pointee(variable).op == Op.TYPE_STRUCT:
            usages.setdefault(module.name(variable), Usage()).variables.append(variable)
        else:
            arrays.add(variable)

    split: dict[tuple[int, int], int] = {}
    for instruction in module.code:
        if instruction.op in ACCESS_CHAINS and instruction.words[2] in arrays:
            array, index = instruction.words[2:4]
            slot = flow.origin(index)
            if slot is None:
                raise _dynamic_slot(module, array, index, _place(module, instruction))
            if (array, slot) not in split:
                split[array, slot] = _declare_element(module, array)
                usages.setdefault(slot, Usage()).variables.append(split[array, slot])
            instruction.words[2:4] = [split[array, slot]]
    _find_accesses(module, usages)
    _remove_arrays(module, arrays)
    return usages


def bind(module: Module, usage: Usage, binding: int) -> None:
    """Put a buffer's variables at `binding` of set 0, and tell the driver how they are used."""
    replaced = (
        Decoration.BINDING,
        Decoration.DESCRIPTOR_SET,
        Decoration.NON_WRITABLE,
        Decoration.RESTRICT,
        Decoration.ALIASED,
    )
    module.annotations[:] = [
        each
        for each in module.annotations
        if not (each.op == Op.DECORATE and each.words[0] in usage.variables and each.words[1] in replaced)
    ]
    for variable in usage.variables:
        module.decorate(variable, Decoration.DESCRIPTOR_SET, 0)
        module.decorate(variable, Decoration.BINDING, binding)
        if not usage.writes:
            module.decorate(variable, Decoration.NON_WRITABLE)
        else:
            # The runtime refuses a written tensor passed twice, so only its own views can alias it.
            module.decorate(variable, Decoration.ALIASED if len(usage.variables) > 1 else Decoration.RESTRICT)


def _use_storage_buffer_class(module: Module) -> None:
    """Refuse what is not a storage buffer, and move the rest out of the legacy Uniform class."""
    for variable in module.variables(Storage.UNIFORM, Storage.UNIFORM_CONSTANT):
        kind = module.pointee(variable)
        while kind.op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            kind = module.definitions[kind.words[1]]
        if Decoration.BUFFER_BLOCK not in module.decorations(kind.words[0]):
            name = module.name(variable).rpartition(".")[2]
            if kind.op != Op.TYPE_STRUCT:
                raise KernelError(
                    f"cannot bind {name!r}: it is a texture, sampler or texel buffer; use a storage buffer", near=name
                )
            if name == "globalParams":
                name = module.member_name(kind.words[0], 0)
                raise KernelError(
                    f"cannot bind {name!r}: a global variable is a uniform; make it a push constant, or `static`",
                    near=name,
                )
            raise KernelError(f"cannot bind {name!r}: it is a constant buffer; use push constants", near=name)
    for each in module.declarations:
        at = {Op.TYPE_POINTER.value: 1, Op.VARIABLE.value: 2}.get(each.op)
        if at and each.words[at] == Storage.UNIFORM:
            each.words[at] = Storage.STORAGE_BUFFER
    for each in module.annotations:
        if each.op == Op.DECORATE and each.words[1] == Decoration.BUFFER_BLOCK:
            each.words[1] = Decoration.BLOCK


def _declare_element(module: Module, array: int) -> int:
    pointer = module.intern(Op.TYPE_POINTER, Storage.STORAGE_BUFFER, module.pointee(array).words[1])
    variable = module.declare(Op.VARIABLE, pointer, Storage.STORAGE_BUFFER)
    for decoration, operands in module.decorations(array).items():
        module.decorate(variable, decoration, *operands)
    module.expose(variable, Storage.STORAGE_BUFFER)
    return variable


def _remove_arrays(module: Module, arrays: set[int]) -> None:
    types = {module.pointee(array).words[0] for array in arrays}
    pointers = {each.words[0] for each in module.declarations if each.op == Op.TYPE_POINTER and each.words[2] in types}
    module.remove(arrays | types | pointers)


def _find_accesses(module: Module, usages: dict[Resource, Usage]) -> None:
    owners = {variable: usage for usage in usages.values() for variable in usage.variables}
    for each in module.code:
        op, words = each.op, each.words
        reads: list[int] = []
        writes: list[int] = []
        if op in (*ACCESS_CHAINS, Op.COPY_OBJECT) and words[2] in owners:
            owners[words[1]] = owners[words[2]]
        elif op in _READS:
            reads = words[2:3]
        elif op in _WRITES:
            writes = words[:1]
        elif op == Op.COPY_MEMORY:
            writes, reads = words[:1], words[1:2]
        elif op in ATOMIC_UPDATES:
            reads = writes = words[2:3]
        elif op in (Op.PHI, Op.SELECT) and not owners.keys().isdisjoint(words[2:]):
            raise DynamicSlotError(
                "a buffer is picked at run time; branch on the condition and name one buffer in each arm",
                place=_place(module, each),
            )
        elif op in (Op.FUNCTION_CALL, Op.EXT_INST):
            reads = writes = words[3 if op == Op.FUNCTION_CALL else 4 :]
        elif op >= _FIRST_EXTENSION_OP:
            reads = writes = words  # it may do anything with a pointer that it is given
        for pointer in owners.keys() & reads if reads else ():
            owners[pointer].reads = True
        for pointer in owners.keys() & writes if writes else ():
            owners[pointer].writes = True


def _dynamic_slot(module: Module, array: int, index: int, place: str) -> DynamicSlotError:
    name, constant = module.name(array), module.constant(index)
    how = "a slot picked at run time" if constant is None else f"the constant {constant}"
    return DynamicSlotError(
        f"{name!r} is indexed by {how}; each index must be one push-constant field, unchanged. "
        "To choose between buffers, branch and name one field in each arm",
        near=name,
        place=place,
    )


def _place(module: Module, instruction: Instruction) -> str:
    """`file:line` of an instruction, if the module has line numbers."""
    earlier = module.code[: module.code.index(instruction)]
    line = next((each for each in reversed(earlier) if each.op == Op.LINE), None)
    if line is None:
        return ""
    file = next(each for each in module.debug if each.op == Op.STRING and each.words[0] == line.words[0])
    return f"{decode_string(file.words[1:])}:{line.words[1]}"
