"""Specialization constants, and the sizes that depend on them."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from hostrt.compiler.lowering import marks
from hostrt.compiler.lowering.layouts import scalar_type
from hostrt.compiler.lowering.reflection import Interface
from hostrt.compiler.problem import KernelError
from hostrt.registry.kernel import DTYPES, ELEMENT_TYPES, Constant
from hostrt.registry.layout import SMALL_FLOATS
from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.module import Module

_OPERATORS: dict[int, str] = {
    Op.I_ADD: "+",
    Op.I_SUB: "-",
    Op.I_MUL: "*",
    Op.SHIFT_LEFT_LOGICAL: "<<",
    Op.BITWISE_AND: "&",
    Op.BITWISE_OR: "|",
    Op.BITWISE_XOR: "^",
    Op.LOGICAL_AND: "&&",
    Op.LOGICAL_OR: "||",
    Op.I_EQUAL: "==",
    Op.I_NOT_EQUAL: "!=",
    **dict.fromkeys((Op.U_DIV, Op.S_DIV), "/"),
    **dict.fromkeys((Op.U_MOD, Op.S_REM, Op.S_MOD), "%"),
    **dict.fromkeys((Op.SHIFT_RIGHT_LOGICAL, Op.SHIFT_RIGHT_ARITHMETIC), ">>"),
    **dict.fromkeys((Op.U_GREATER_THAN, Op.S_GREATER_THAN), ">"),
    **dict.fromkeys((Op.U_GREATER_THAN_EQUAL, Op.S_GREATER_THAN_EQUAL), ">="),
    **dict.fromkeys((Op.U_LESS_THAN, Op.S_LESS_THAN), "<"),
    **dict.fromkeys((Op.U_LESS_THAN_EQUAL, Op.S_LESS_THAN_EQUAL), "<="),
}
# Their results wrap around. The first ones give the same result whether or not their operands have.
_MODULAR = (Op.I_ADD, Op.I_SUB, Op.I_MUL, Op.S_NEGATE, Op.NOT)
_WRAPPING = (*_MODULAR, Op.SHIFT_LEFT_LOGICAL)
_PLAIN: dict[int, int] = {
    Op.SPEC_CONSTANT: Op.CONSTANT,
    Op.SPEC_CONSTANT_TRUE: Op.CONSTANT_TRUE,
    Op.SPEC_CONSTANT_FALSE: Op.CONSTANT_FALSE,
}
_PREFIXES: dict[int, str] = {Op.U_CONVERT: "", Op.S_CONVERT: "", Op.LOGICAL_NOT: "!", Op.S_NEGATE: "-", Op.NOT: "~"}


def constants_of(module: Module, workgroup: Sequence[int]) -> list[Constant]:
    """Those of a module with no reflection. One with no name goes by its axis of the workgroup, or by its id."""
    axes = dict(zip(workgroup, ("local_size_x", "local_size_y", "local_size_z"), strict=False))
    constants = []
    for value, _, number in (each.words for each in module.decorated(Decoration.SPEC_ID)):
        name = module.name(value) or axes.get(value, f"constant_{number}")
        constants.append(Constant(name, scalar_type(module, module.definitions[value].words[0]), number, None))
    # GLSL can give a constant and an axis of the workgroup one id, which makes them one argument.
    ordered = sorted(constants, key=lambda each: (each.id, not each.name.startswith(("local_size_", "constant_"))))
    return list({each.id: each for each in ordered}.values())


class Specialization:
    """Renumbers a module's constants from zero, as Kompute needs, and describes them.

    Those that are not `passable` become plain constants.
    """

    def __init__(self, module: Module, interface: Interface, passable: Collection[str]) -> None:
        self.module = module
        self.constants: list[Constant] = []
        self._names: dict[int, str] = {}
        numbered = [(each.words[2], each) for each in module.decorated(Decoration.SPEC_ID)]
        owners: dict[int | None, str] = {}
        for name, kind, declared_id in ((each.name, each.type, each.id) for each in interface.constants):
            if (owner := owners.setdefault(declared_id, name)) != name:
                raise KernelError(
                    f"specialization constants {owner!r} and {name!r} share the id {declared_id}", near=name
                )
            if kind not in ELEMENT_TYPES or kind in SMALL_FLOATS:
                raise KernelError(
                    f"specialization constant {name!r} is {kind}; use bool, an integer, half, float or double",
                    near=name,
                )
            own = [each for number, each in numbered if number == declared_id]
            if name not in passable:
                for decoration in own:
                    module.annotations.remove(decoration)
                    definition = module.definitions[decoration.words[0]]
                    definition.op = _PLAIN[definition.op]
                continue
            number, default = len(set(self._names.values())) if own else None, None
            # The one that has the constant's name comes last, and gives the default.
            for decoration in sorted(own, key=lambda each: module.name(each.words[0]) == name):
                decoration.words[2], self._names[decoration.words[0]] = number or 0, name
                default = self._value(decoration.words[0], kind)
            attributes = interface.marks.get((name,), {})
            bounds, tune = marks.bounds(name, attributes), marks.tune(name, kind, attributes)
            self.constants.append(Constant(name, kind, number, default, bounds, tune))

    def shared_bytes(self) -> str:
        """An expression for the workgroup memory that the kernel declares, padding aside."""
        variables = self.module.variables(Storage.WORKGROUP)
        return " + ".join(self._size(self.module.pointee(each).words[0]) for each in variables) or "0"

    def expression(self, value: int) -> str:
        """A constant of the module, as an expression over the specialization constants' names.

        Expressions have unbounded integers, so one that may rely on its type's width is wrapped to that. Slang writes
        an unsigned `-c` as `4294967295 * c`.
        """
        text, definition = self._unwrapped(value), self.module.definitions[value]
        if definition.op != Op.SPEC_CONSTANT_OP or definition.words[2] not in _WRAPPING:
            return text
        _, bits, is_signed = self.module.definitions[definition.words[0]].words
        count, half = 2**bits, 2 ** (bits - 1)
        if not re.search("[-~]", text) and all(int(each) < half for each in re.findall(r"\b[0-9]+", text)):
            return text
        return f"(({text} + {half}) % {count} - {half})" if is_signed else f"({text} % {count})"

    def _unwrapped(self, value: int) -> str:
        if value in self._names:
            return self._names[value]
        definition = self.module.definitions[value]
        if definition.op in (*_PLAIN.values(), Op.CONSTANT_NULL):
            return str(int(self._value(value, scalar_type(self.module, definition.words[0]))))
        if definition.op == Op.SPEC_CONSTANT_OP:
            op, operands = definition.words[2], definition.words[3:]
            term = self._unwrapped if op in _MODULAR else self.expression
            if op in _OPERATORS:
                left, right = map(term, operands)
                return left if (op, right) == (Op.I_ADD, "0") else f"({left} {_OPERATORS[op]} {right})"
            if op == Op.COMPOSITE_EXTRACT and self.module.definitions[operands[0]].op == Op.SPEC_CONSTANT_COMPOSITE:
                return self.expression(self.module.definitions[operands[0]].words[2 + operands[1]])
            if op == Op.SELECT:
                return "({} ? {} : {})".format(*map(self.expression, operands))
            if op in _PREFIXES:
                return _PREFIXES[op] + term(operands[0])
        raise KernelError("a workgroup or groupshared size must be integer arithmetic on specialization constants")

    def _value(self, value: int, kind: str) -> bool | int | float:
        definition = self.module.definitions[value]
        if kind == "bool":
            return definition.op in (Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_TRUE)
        number: int | float = np.array([*definition.words[2:], 0, 0][:2], np.uint32).view(DTYPES[kind])[0].item()
        return number

    def _size(self, type_id: int) -> str:
        kind = self.module.definitions[type_id]
        if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT):
            return str(kind.words[1] // 8)
        if kind.op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            return f"{self._size(kind.words[1])} * {kind.words[2]}"
        if kind.op == Op.TYPE_ARRAY:
            return f"{self._size(kind.words[1])} * {self.expression(kind.words[2])}"
        if kind.op == Op.TYPE_STRUCT:
            return f"({' + '.join(map(self._size, kind.words[1:])) or 0})"
        return "4"
