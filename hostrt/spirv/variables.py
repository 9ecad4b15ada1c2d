"""How much memory each thread's own variables take."""

import operator
from collections.abc import Callable, Sequence

from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.module import Module

_OPERATORS: dict[int, Callable[[int, int], int]] = {
    Op.I_ADD: operator.add,
    Op.I_SUB: operator.sub,
    Op.I_MUL: operator.mul,
    Op.SHIFT_LEFT_LOGICAL: lambda value, shift: value << shift % 32,
    **dict.fromkeys((Op.SHIFT_RIGHT_LOGICAL, Op.SHIFT_RIGHT_ARITHMETIC), operator.rshift),
    **dict.fromkeys((Op.U_DIV, Op.S_DIV), lambda value, divisor: value // max(divisor, 1)),
}


def thread_bytes(module: Module, constants: Sequence[int]) -> int:
    """Of its local and static variables.

    `constants` are the specialization constants, by id. A length that takes more than arithmetic counts as 1.
    """

    def number(value: int) -> int:
        kind = module.definitions[value]
        if kind.op == Op.SPEC_CONSTANT and (given := module.decorations(value).get(Decoration.SPEC_ID)):
            return constants[given[0]]
        if kind.op == Op.SPEC_CONSTANT_OP and kind.words[2] in _OPERATORS:
            return _OPERATORS[kind.words[2]](*map(number, kind.words[3:])) % 2**32
        if kind.op == Op.SPEC_CONSTANT_OP and kind.words[2] in (Op.U_CONVERT, Op.S_CONVERT):
            return number(kind.words[3])
        return 0 if (fixed := module.constant(value)) == 0 else fixed or 1

    def size(type_id: int) -> int:
        kind = module.definitions[type_id]
        if kind.op == Op.TYPE_ARRAY:
            return number(kind.words[2]) * size(kind.words[1])
        if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT):
            return kind.words[1] // 8
        return sum(map(size, module.parts(kind))) or 4

    own = (each for each in module if each.op == Op.VARIABLE and each.words[2] in (Storage.PRIVATE, Storage.FUNCTION))
    return sum(size(module.pointee(each.words[1]).words[0]) for each in own)
