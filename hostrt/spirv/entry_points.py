"""Cutting a module down to one entry point, and to what that uses."""

from collections.abc import Iterator

from hostrt.spirv.codes import ACCESS_CHAINS, ATOMIC_UPDATES, Op, Storage
from hostrt.spirv.module import Instruction, Module, decode_string, encode_string

_COMPUTE = 5
_SHARED_STORAGE = (
    Storage.UNIFORM_CONSTANT,
    Storage.UNIFORM,
    Storage.STORAGE_BUFFER,
    Storage.PUSH_CONSTANT,
    Storage.WORKGROUP,
)
# Where an instruction can name a variable among its words.
_POINTERS: dict[int, slice] = {
    Op.STORE: slice(0, 1),
    Op.ATOMIC_STORE: slice(0, 1),
    Op.COOPERATIVE_MATRIX_STORE: slice(0, 1),
    Op.COPY_MEMORY: slice(0, 2),
    Op.FUNCTION_CALL: slice(3, None),
    Op.EXT_INST: slice(4, None),
    Op.PHI: slice(2, None),
    Op.SELECT: slice(3, None),
} | dict.fromkeys(
    (
        *ACCESS_CHAINS,
        *ATOMIC_UPDATES,
        Op.LOAD,
        Op.ATOMIC_LOAD,
        Op.COOPERATIVE_MATRIX_LOAD,
        Op.COPY_OBJECT,
        Op.ARRAY_LENGTH,
        Op.IMAGE_TEXEL_POINTER,
        Op.PTR_ACCESS_CHAIN,
    ),
    slice(2, 3),
)
_FIRST_EXTENSION_OP = 4096


def compute_entry_points(module: Module) -> list[str]:
    return [decode_string(each.words[2:]) for each in _compute_entry_points(module)]


def keep_entry_point(module: Module, number: int) -> None:
    """Rename one of the compute entry points `main`, and drop the others with the functions that only they call."""
    entry = _compute_entry_points(module)[number]
    main, name = entry.words[1], encode_string(decode_string(entry.words[2:]))
    entry.words[2 : 2 + len(name)] = encode_string("main")
    module.preamble[:] = [
        each
        for each in module.preamble
        if (each is entry if each.op == Op.ENTRY_POINT else True)
        and (each.words[0] == main if each.op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID) else True)
    ]
    functions, reached = dict(_functions(module)), [main]
    for function in reached:
        called = (each.words[2] for each in functions[function] if each.op == Op.FUNCTION_CALL)
        reached += dict.fromkeys(each for each in called if each not in reached)
    values = set(module.value_types())
    labels = {each.words[0] for key in functions.keys() - reached for each in functions[key] if each.op == Op.LABEL}
    module.code[:] = [each for key, body in functions.items() if key in reached for each in body]
    module.remove(values - set(module.value_types()) | labels)


def unused_variables(module: Module) -> set[int]:
    """The buffers, textures, blocks and shared variables that no instruction names."""
    unused = set(module.variables(*_SHARED_STORAGE))
    for each in module.code:
        if each.op in _POINTERS or each.op >= _FIRST_EXTENSION_OP:
            unused.difference_update(each.words[_POINTERS.get(each.op, slice(None))])
    return unused


def remove_instruction_sets(module: Module, prefix: str) -> None:
    """Drop the extended instruction sets whose names start with `prefix`, with all of their instructions."""
    imports = [each for each in module.preamble if each.op == Op.EXT_INST_IMPORT]
    doomed = {each.words[0] for each in imports if decode_string(each.words[1:]).startswith(prefix)}
    module.remove(each.words[1] for each in module if each.op == Op.EXT_INST and each.words[2] in doomed)
    module.preamble[:] = [each for each in module.preamble if each not in imports or each.words[0] not in doomed]
    if not any(decode_string(each.words[1:]).startswith("NonSemantic.") for each in imports if each in module.preamble):
        module.remove_extensions("SPV_KHR_non_semantic_info")


def _compute_entry_points(module: Module) -> list[Instruction]:
    return [each for each in module.preamble if each.op == Op.ENTRY_POINT and each.words[0] == _COMPUTE]


def _functions(module: Module) -> Iterator[tuple[int, list[Instruction]]]:
    starts = [at for at, each in enumerate(module.code) if each.op == Op.FUNCTION]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield module.code[start].words[1], module.code[start:end]
