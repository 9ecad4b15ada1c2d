"""Hiding from a driver that an integer is a float's bits.

LLVM 23 turns `asuint(x) << 1 == 0` into `x == 0`, which on lavapipe is true of subnormals too. A driver that takes all
floats to be finite may drop a test for NaN in the same way. So the bits are combined with a zero that it cannot know.
"""

from functools import cache

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import BuiltIn, Op
from hostrt.spirv.module import Instruction, Module


def hide_float_bits(spirv: bytes) -> bytes:
    module = Module(spirv)

    def item(type_id: int) -> Instruction:
        kind = module.definitions[type_id]
        return module.definitions[kind.words[1]] if kind.op == Op.TYPE_VECTOR else kind

    @cache
    def cast(result_type: int, operand_type: int) -> int:
        code, (integer, width, _) = Function(module, result_type, [operand_type]), item(result_type).words
        count = code.built_in(BuiltIn.WORKGROUPS)[0]
        one, none = (module.intern(Op.CONSTANT, integer, each, *[0] * (width == 64)) for each in (1, 0))
        zero = code.value(Op.SELECT, integer, code.test(Op.I_EQUAL, count, code.number(0)), one, none)
        if parts := module.parts(module.definitions[result_type]):
            zero = code.value(Op.COMPOSITE_CONSTRUCT, result_type, *[zero] * len(parts))
        bits = code.value(Op.BITCAST, result_type, *code.parameters)
        return code.finish(code.value(Op.BITWISE_XOR, result_type, bits, zero))

    types = module.value_types()
    for each in [each for each in module.code if each.op == Op.BITCAST]:
        result_type, result, operand = each.words
        if (item(result_type).op, item(types[operand]).op) == (Op.TYPE_INT, Op.TYPE_FLOAT):
            each.op, each.words = Op.FUNCTION_CALL, [result_type, result, cast(result_type, types[operand]), operand]
    return bytes(module)
