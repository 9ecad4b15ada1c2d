"""Letting a dispatch run in parts, so that only some workgroups need a shadow at a time."""

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import BuiltIn, Op, Storage
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.rebinding import move_variable


def hide_parts(rewriter: Rewriter) -> None:
    """Turn the kernel's ids into variables that hold what they would be in the whole dispatch."""
    module, variables = rewriter.module, {}
    for number in (BuiltIn.GLOBAL_INVOCATION_ID, BuiltIn.WORKGROUP_ID, BuiltIn.WORKGROUPS):
        if (variable := module.built_in(number)) is not None:
            module.forget({variable})
            move_variable(module, variable, Storage.PRIVATE)
            module.expose(variable, Storage.PRIVATE)
            variables[number] = variable

    def start(code: Function) -> None:
        for number, variable in variables.items():
            if number == BuiltIn.WORKGROUPS:
                parts = [rewriter.input(code, "groups", axis) for axis in range(3)]
            elif number == BuiltIn.WORKGROUP_ID:
                own = code.built_in(number)
                parts = [code.add(each, rewriter.input(code, "first group", axis)) for axis, each in enumerate(own)]
            else:
                parts = rewriter.thread(code)
            vector, component, _ = module.pointee(variable).words
            parts = [each if component == code.uint else code.value(Op.BITCAST, component, each) for each in parts]
            code.do(Op.STORE, variable, code.value(Op.COMPOSITE_CONSTRUCT, vector, *parts))

    rewriter.starts.append(start)
