"""Guards for pointers that are handed to a function, or to an instruction whose use of them is not followed."""

from hostrt.spirv.accesses import OPAQUE_USES, pointer_paths
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction


def guard_escapes(rewriter: Rewriter) -> None:
    """Load through each such pointer first, so that the guards of loads check it.

    A thread that has faulted then hands over the first element instead.
    """
    module, paths, code = rewriter.module, pointer_paths(rewriter.module), list[Instruction]()
    for each in module.code:
        for at in range(len(each.words))[OPAQUE_USES.get(each.op, slice(0))]:
            if len(path := paths.get(each.words[at], ())) > 1:
                code += _redirect(rewriter, each, at, path)
        code.append(each)
    module.code[:] = code


def _redirect(rewriter: Rewriter, user: Instruction, at: int, path: tuple[int, ...]) -> list[Instruction]:
    module, types, pointer, added = rewriter.module, rewriter.types, user.words[at], list[Instruction]()
    _, storage, target = module.definitions[types[pointer]].words
    is_unsized = module.definitions[target].op == Op.TYPE_RUNTIME_ARRAY
    if is_unsized or storage in (Storage.PHYSICAL_STORAGE_BUFFER, Storage.UNIFORM_CONSTANT):
        return []

    def value(op: int, kind: int, *operands: int) -> int:
        added.append(Instruction(op, [kind, result := module.new_id(), *operands]))
        types[result], rewriter.places[added[-1]] = kind, rewriter.places[user]
        return result

    value(Op.LOAD, target, pointer)
    fault = value(Op.LOAD, rewriter.uint, rewriter.fault)
    is_fine = value(Op.I_EQUAL, module.intern(Op.TYPE_BOOL), fault, rewriter.number(0))
    chain = []
    for index, kind in module.indexed_types(types[path[0]], path[1:]):
        is_member, zero = kind.op == Op.TYPE_STRUCT, module.intern(Op.CONSTANT_NULL, types[index])
        chain.append(index if is_member else value(Op.SELECT, types[index], is_fine, index, zero))
    user.words[at] = value(Op.ACCESS_CHAIN, types[pointer], path[0], *chain)
    return added
