"""Keeping drivers from optimizing away what a source asks of its floats."""

from functools import cache

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.module import Module

_ARITHMETIC = {Op.F_NEGATE, Op.F_ADD, Op.F_SUB, Op.F_MUL, Op.F_DIV, *range(Op.F_REM, Op.DOT + 1)}
_INFINITIES = {1: 0x7F800000, 2: 0x7FF00000}  # the highest word, by the number of words


def forbid_contraction(module: Module) -> None:
    """No operation may then be reordered, or fused with another."""
    for each in module.code:
        if each.op in _ARITHMETIC and Decoration.NO_CONTRACTION not in module.decorations(each.words[1]):
            module.decorate(each.words[1], Decoration.NO_CONTRACTION)


def classify_by_bits(module: Module) -> None:
    """Vulkan lets a driver assume that floats are finite, and so fold `isnan`, `isinf` and `x != x` to false."""

    @cache
    def test(op: int, result_type: int, operand_type: int) -> int:
        code = Function(module, result_type, [operand_type])
        words = code.words_of(code.parameters[0], operand_type)
        count, answers = len(module.parts(module.definitions[operand_type])) or 1, []
        size, zero, one = len(words) // count, code.number(0), code.number(1)
        for *low, high in (words[at : at + size] for at in range(0, len(words), size)):
            fraction = [code.select(code.test(Op.I_EQUAL, each, zero), zero, one) for each in low]
            magnitude = code.compute(Op.BITWISE_AND, high, code.number(2**31 - 1))
            comparison = Op.I_EQUAL if op == Op.IS_INF else Op.U_GREATER_THAN
            magnitude = code.compute(Op.BITWISE_OR, magnitude, *fraction) if fraction else magnitude
            answers.append(code.test(comparison, magnitude, code.number(_INFINITIES[size])))
        return code.finish(code.value(Op.COMPOSITE_CONSTRUCT, result_type, *answers) if count > 1 else answers[0])

    types = module.value_types()
    for each in list(module.code):
        if each.op in (Op.IS_NAN, Op.IS_INF) or (each.op == Op.F_UNORD_NOT_EQUAL and each.words[2] == each.words[3]):
            result_type, result, operand = each.words[:3]
            each.words = [result_type, result, test(each.op, result_type, types[operand]), operand]
            each.op = Op.FUNCTION_CALL
