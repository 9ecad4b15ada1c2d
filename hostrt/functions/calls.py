"""One call of a function on Tensors and scalars, as the work of a kernel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, suggest, type_name
from hostrt.functions.kernels import Launch
from hostrt.functions.operands import Operand, checked
from hostrt.functions.signature import VOID, WHOLE, Parameter, Signature, Type
from hostrt.operators.trees import leaves
from hostrt.registry.layout import STRUCT
from hostrt.runtime import Tensor
from hostrt.runtime.strides import broadcast_shape

RESULT = "result"


class Call:
    """Its `launch` has a variable for each of the `parameters`, and reads those that are inputs."""

    def __init__(
        self, name: str, signature: Signature, given: Mapping[str, Any], device: Any, *, writes: bool = True
    ) -> None:
        """Unless it `writes`, an `inout` parameter is only read."""
        self.name, self.signature, self.device, self.launch = name, signature, device, Launch(name)
        self.parameters = _passed(name, signature, given)
        self.values = {each.name: given.get(each.name, each.default) for each in self.parameters}
        for each in self.parameters:
            self.launch.variables.append(f"{each.type.name} {variable(each.name)};")
            if self.values[each.name] is not None:
                self.bind(
                    each if writes else replace(each, writes=False),
                    each.name,
                    variable(each.name),
                    each.type,
                    self.values[each.name],
                )
        self.shape = broadcast_shape(name, [each.shape for each in self.launch.operands])
        for operand in self.launch.operands:
            if operand.writes and operand.shape != self.shape:
                raise ArgumentError(
                    f"{name}: {operand.name} is written, so it must have an element for each of the {self.shape} that "
                    f"the arguments broadcast to, got the shape {operand.tensor.shape}"
                )

    def add_results(self) -> list[Any]:
        """Have the launch call the function. Gives what will hold its return value and its `out` parameters."""
        call = f"::{self.signature.name}({', '.join(variable(each.name) for each in self.parameters)});"
        results, own = [], self.signature.result
        if own.item != VOID:
            results.append(self.new_output(RESULT, "hostrt_returned", own))
            call = f"{own.name} hostrt_returned = {call}"
        for each in self.parameters:
            if not each.reads:
                value = self.values[each.name]
                results.append(self.new_output(each.name, variable(each.name), each.type) if value is None else value)
        for operand in self.launch.operands:  # in case the function leaves an `out` parameter unset
            if not operand.reads and operand.target != "hostrt_returned":
                self.launch.variables += [f"{operand.target}{n.path} = {n.type.item_name}(0);" for n in operand.numbers]
        self.launch.statements.append(call)
        return results

    def new_output(self, name: str, target: str, own: Type) -> Tensor:
        if own.holds_resources:
            raise ArgumentError(f"{self.name}: {name} is a {own.name}, which no Tensor can hold")
        # Nothing else would write a struct's padding.
        tensor: Tensor = (self.device.zeros if own.fields else self.device.empty)((*self.shape, *own.shape), own.dtype)
        self.launch.operands.append(checked(self.name, Operand(name, target, own, tensor, False, True)))
        return tensor

    def bind(self, parameter: Parameter, name: str, target: str, own: Type, value: Any) -> None:
        what = f"{self.name}: {name}"
        if own.item == STRUCT and not own.shape and isinstance(value, Mapping) and _has_tensors(value):
            names = [each.name for each in own.fields]
            for key in value.keys() ^ names:
                fault = f"lacks its field {key!r}" if key in names else f"has no field {key!r}.{suggest(key, names)}"
                raise ArgumentError(f"{what} {fault}")
            for each in own.fields:
                self.bind(parameter, f"{name}_{each.name}", f"{target}.{each.name}", each.type, value[each.name])
        elif type(value) is Tensor and not own.holds_resources:
            operand = Operand(name, target, own, value, parameter.reads, parameter.writes)
            self.launch.operands.append(checked(self.name, operand))
        elif parameter.writes and own.item != WHOLE:
            raise ArgumentError(
                f"{what} is written, so it must be a Tensor, or an array that can be changed in place, "
                f"got {type_name(value)}"
            )
        elif own.item == STRUCT and not isinstance(value, tuple | list if own.shape else Mapping | np.void):
            raise ArgumentError(
                f"{what} is a {own.name}, so it must be a dict of its fields"
                f"{'' if own.holds_resources else ', or an array of structs'}, got {type_name(value)}"
            )
        else:
            if own.item != WHOLE and isinstance(getattr(value, "value", value), int | float | np.number):
                for size in own.shape[::-1]:  # a number, or a Variable's, fills a vector
                    value = [value] * size
            self.launch.add_uniform(name, own, value)
            self.launch.variables.append(f"{target} = {name};")


def variable(name: str) -> str:
    """The kernel's own for a parameter."""
    return f"hostrt_argument_{name}"


def _passed(name: str, signature: Signature, given: Mapping[str, Any]) -> list[Parameter]:
    """The parameters of the call in Slang, which fills in the defaults of the last ones."""
    parameters = list(signature.parameters)
    while parameters and parameters[-1].has_default and parameters[-1].name not in given:
        parameters.pop()
    for each in parameters:
        if each.reads and each.name not in given and each.default is None:
            why = f", whose default Slang can use only if {parameters[-1].name} is left out too" * each.has_default
            raise ArgumentError(f"{name}: missing argument {each.name}{why}")
    return parameters


def _has_tensors(value: Any) -> bool:
    return any(type(each) is Tensor for each in leaves(value))
