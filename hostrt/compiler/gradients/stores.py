"""The stores of a differentiable kernel, in its SPIR-V."""

from hostrt.spirv.accesses import WRITES, find_accesses
from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module, encode_string

_OF_THE_CALLER = (Storage.STORAGE_BUFFER, Storage.UNIFORM, Storage.PHYSICAL_STORAGE_BUFFER)


def may_store_twice(spirv: bytes, binding: int | None) -> bool:
    """Whether a thread may store to a buffer more than once: it has several stores, or one in a loop or a call."""
    module = Module(spirv)
    variables = {each.words[0] for each in module.decorated(Decoration.BINDING) if each.words[2] == binding}
    stores = [each.instruction for each in find_accesses(module) if each.root in variables and each.action == WRITES]
    if len(stores) != 1 or any(each.op == Op.FUNCTION_CALL for each in module.code):
        return True
    blocks: dict[int, list[Instruction]] = {}
    for each in module.code:
        if each.op == Op.LABEL:
            blocks[each.words[0]] = []
        elif blocks and each.op != Op.FUNCTION_END:
            blocks[next(reversed(blocks))].append(each)
    home = next(label for label, code in blocks.items() if stores[0] in code)
    reached, pending = set[int](), [home]
    while pending:
        following = (blocks.keys() & blocks[pending.pop()][-1].words) - reached
        reached |= following
        pending += following
    return home in reached


def drop_plain_stores(module: Module) -> bool:
    """Slang's backward code repeats the stores to buffers and textures that have no gradient. Gives whether it did."""
    doomed = {
        each.instruction
        for each in find_accesses(module)
        if each.action == WRITES and each.storage in _OF_THE_CALLER and not module.name(each.root).startswith("hostrt_")
    }
    count = len(module.code)
    module.code[:] = [each for each in module.code if each not in doomed and each.op != Op.IMAGE_WRITE]
    return len(module.code) < count


def name_saved_values(module: Module) -> None:
    """Slang saves a loop's values in arrays with no name. A loop that runs too long is an access past one."""
    for each in module.code:
        if each.op == Op.VARIABLE and not module.name(each.words[1]):
            module.debug.append(Instruction(Op.NAME, [each.words[1], *encode_string("a loop's MaxIters store")]))
