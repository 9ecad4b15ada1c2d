"""Cutting a module down to one entry point, and to what that uses."""

from itertools import pairwise

from hostrt.spirv.accesses import POINTER_OPERANDS
from hostrt.spirv.codes import EXECUTION_MODES, FIRST_EXTENSION_OP, Op, Storage
from hostrt.spirv.module import Instruction, Module, decode_string, encode_string

_COMPUTE = 5
# Besides a call, NVIDIA's reductions, tensor loads and maps of cooperative matrices take a function.
_FUNCTION_OPERANDS: dict[int, slice] = {
    Op.FUNCTION_CALL: slice(2, 3),
    5366: slice(4, 5),
    5367: slice(-1, None),
    5369: slice(3, 4),
}
RESOURCE_STORAGE = (Storage.UNIFORM, Storage.UNIFORM_CONSTANT, Storage.STORAGE_BUFFER)


def compute_entry_points(module: Module) -> list[str]:
    return [decode_string(each.words[2:]) for each in _compute_entry_points(module)]


def keep_entry_point(module: Module, number: int) -> None:
    """Rename one of the compute entry points `main`, and drop the others with the functions that only they call."""
    entry = _compute_entry_points(module)[number]
    main, name = entry.words[1], encode_string(decode_string(entry.words[2:]))
    entry.words[2 : 2 + len(name)] = encode_string("main")
    module.drop(Op.ENTRY_POINT, where=lambda words: words is not entry.words)
    module.drop(*EXECUTION_MODES, where=lambda words: words[0] != main)
    starts, reached = [at for at, each in enumerate(module.code) if each.op == Op.FUNCTION], [main]
    functions = {module.code[at].words[1]: module.code[at:end] for at, end in pairwise([*starts, len(module.code)])}
    for function in reached:
        named = (word for each in functions[function] for word in each.words[_FUNCTION_OPERANDS.get(each.op, slice(0))])
        reached += dict.fromkeys(each for each in named if each in functions and each not in reached)
    values = set(module.value_types())
    labels = {each.words[0] for key in functions.keys() - reached for each in functions[key] if each.op == Op.LABEL}
    module.code[:] = [each for key, body in functions.items() if key in reached for each in body]
    module.remove(values - set(module.value_types()) | labels)


def unused_variables(module: Module) -> set[int]:
    """The buffers, textures, blocks and shared variables that no instruction names."""
    unused = set(module.variables(*RESOURCE_STORAGE, Storage.PUSH_CONSTANT, Storage.WORKGROUP))
    for each in module.code:
        if each.op in (Op.STORE, Op.COMPOSITE_CONSTRUCT):  # Slang can keep buffers in a local array
            unused.difference_update(each.words[:2] if each.op == Op.STORE else each.words[2:])
        elif each.op in POINTER_OPERANDS or each.op >= FIRST_EXTENSION_OP:
            unused.difference_update(each.words[POINTER_OPERANDS.get(each.op, slice(None))])
    return unused


def instruction_sets(module: Module) -> dict[int, str]:
    return {each.words[0]: decode_string(each.words[1:]) for each in module.find(Op.EXT_INST_IMPORT)}


def remove_instruction_sets(module: Module, prefix: str) -> None:
    """Drop the extended instruction sets whose names start with `prefix`, with all of their instructions."""
    doomed = {number for number, name in instruction_sets(module).items() if name.startswith(prefix)}
    module.remove(each.words[1] for each in module if each.op == Op.EXT_INST and each.words[2] in doomed)
    module.drop(Op.EXT_INST_IMPORT, where=lambda words: words[0] in doomed)
    if not any(name.startswith("NonSemantic.") for name in instruction_sets(module).values()):
        module.remove_extensions("SPV_KHR_non_semantic_info")


def _compute_entry_points(module: Module) -> list[Instruction]:
    return [each for each in module.find(Op.ENTRY_POINT) if each.words[0] == _COMPUTE]
