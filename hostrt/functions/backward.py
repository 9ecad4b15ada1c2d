"""The gradients of a `[Differentiable]` function's arguments.

Each thread stores the gradients of its own call, so nothing needs atomics. A broadcast argument's are then summed.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hostrt.errors import ArgumentError
from hostrt.functions.calls import RESULT, Call, variable
from hostrt.functions.operands import Operand
from hostrt.functions.signature import VOID, Parameter, Signature
from hostrt.integers import spans
from hostrt.registry.gradients import GRADIENT
from hostrt.runtime import Tensor
from hostrt.runtime.spec import is_float

# The unsummed gradients of a broadcast argument are made in parts of at most this size.
MAX_PART_BYTES = 2**27


def outputs(signature: Signature) -> list[Parameter]:
    """The return value, and the parameters that are written."""
    own = signature.result
    returned = [Parameter(RESULT, own, False, True, own.is_differentiable)] * (own.item != VOID)
    return returned + [each for each in signature.parameters if each.writes]


def backward_parameters(signature: Signature) -> list[Parameter]:
    inputs = [replace(each, writes=False) for each in signature.parameters if each.reads]
    return inputs + [Parameter(each.name + GRADIENT, each.type) for each in outputs(signature)]


class Backward:
    """Has the launch of a call, which writes none of its arguments, take the function's derivative."""

    def __init__(self, call: Call, given: Mapping[str, Any]) -> None:
        self._call, self._outputs = call, [each for each in outputs(call.signature) if each.is_differentiable]
        # By parameter, its arrays that have gradients.
        self.inputs: dict[str, list[Operand]] = {}
        for each in call.parameters:
            own = [
                replace(operand)
                for operand in call.launch.operands
                if operand.target.split(".")[0] == variable(each.name)
            ]
            paths = [variable(each.name) + path for path in each.type.differentiable_paths() * each.is_differentiable]
            for operand in own:
                operand.numbers = [n for n in operand.numbers if _is_within(operand.target + n.path, paths)]
            self.inputs |= {each.name: found} if (found := [operand for operand in own if operand.numbers]) else {}
        for each in self._outputs:
            if (name := each.name + GRADIENT) not in given:
                raise ArgumentError(f"{call.name}: missing argument {name}")
            call.launch.variables.append(f"{each.type.name} {variable(name)};")
            call.bind(Parameter(name, each.type), name, variable(name), each.type, given[name])
        for operand in call.launch.operands:
            sizes = zip(operand.shape[::-1], call.shape[::-1], strict=False)
            if len(operand.shape) > len(call.shape) or any(size not in (1, own) for size, own in sizes):
                raise ArgumentError(
                    f"{call.name}: {operand.name} must have the shape of its result, "
                    f"{(*call.shape, *operand.type.shape)}, got {operand.tensor.shape}"
                )

    def gradients(self, wanted: Sequence[str], run: Callable[[Sequence[int]], None]) -> dict[str, Any]:
        """`run` runs the launch over a shape."""
        call, launch = self._call, self._call.launch
        self._add_code(wanted)
        sources, read = [each for name in wanted for each in self.inputs[name]], launch.operands
        totals: list[Any] = [self._blank(each, call.shape) if self._is_own(each) else None for each in sources]
        for shape, part_of in self._parts(sources):
            written = [
                part_of(total, each) if self._is_own(each) else self._blank(each, shape)
                for each, total in zip(sources, totals, strict=True)
            ]
            launch.operands = [replace(each, tensor=part_of(each.tensor, each)) for each in read]
            launch.operands += [
                replace(each, tensor=tensor, reads=False, writes=True)
                for each, tensor in zip(sources, written, strict=True)
            ]
            run(shape)
            for at, (each, tensor) in enumerate(zip(sources, written, strict=True)):
                if self._is_own(each):
                    continue
                if shape == call.shape and not tensor.dtype.names:
                    totals[at] = _summed(tensor, each.tensor.shape)
                else:
                    totals[at] = (
                        call.device.zeros(each.tensor.shape, tensor.dtype) if totals[at] is None else totals[at]
                    )
                    _add(part_of(totals[at], each), tensor)
        found: dict[str, Any] = {}
        for each, total in zip(sources, totals, strict=True):
            *holders, key = each.target.removeprefix(variable("")).split(".")
            place = found
            for name in holders:
                place = place.setdefault(name, {})
            place[key] = total.view(each.tensor.shape)
        return found

    def _is_own(self, operand: Operand) -> bool:
        """Whether each call has an element of its own."""
        return bool(operand.shape == self._call.shape)

    def _blank(self, operand: Operand, shape: Sequence[int]) -> Tensor:
        device, dtype = self._call.device, operand.tensor.dtype
        blank: Tensor = (device.zeros if dtype.names else device.empty)((*shape, *operand.type.shape), dtype)
        return blank

    def _parts(
        self, sources: Sequence[Operand]
    ) -> Iterator[tuple[tuple[int, ...], Callable[[Tensor, Operand], Tensor]]]:
        """Along the longest axis. Each is a shape, and what gives a tensor's part, if it is shaped like an operand."""
        shape, shared = self._call.shape, (each for each in sources if not self._is_own(each))
        nbytes = math.prod(shape) * max(
            (math.prod(each.type.shape) * each.tensor.dtype.itemsize for each in shared), default=0
        )
        limit = min(MAX_PART_BYTES, self._call.device.info.max_buffer_bytes)
        if nbytes <= limit:
            yield shape, lambda tensor, _: tensor
            return
        axis = shape.index(max(shape))
        for span in spans(shape[axis], max(limit // (nbytes // shape[axis]), 1)):

            def part_of(tensor: Tensor, like: Operand, span: slice = span) -> Tensor:
                own = axis - len(shape) + len(like.shape)
                return tensor if own < 0 or like.shape[own] == 1 else tensor[(*[slice(None)] * own, span)]

            yield (*shape[:axis], span.stop - span.start, *shape[axis + 1 :]), part_of

    def _add_code(self, wanted: Sequence[str]) -> None:
        """It takes the derivative of a wrapper, which has only inputs, and outputs with gradients."""
        call, launch = self._call, self._call.launch
        declared, locals_, passed, inner, after = (list[str]() for _ in range(5))
        for each in call.parameters:
            own = variable(each.name)
            inner.append(f"{own}_copy" if each.writes else own)
            locals_ += [f"{each.type.name} {own}_copy{f' = {own}' * each.reads};"] * each.writes
            if each.reads and each.name in wanted:
                declared.append(f"{each.type.name} {own}")
                launch.statements.append(f"var {own}_pair = diffPair({own});")
                passed.append(f"{own}_pair")
                after += [f"{own}{path} = {own}_pair.d{path};" for path in each.type.differentiable_paths()]
            elif each.reads:
                declared.append(f"no_diff {each.type.name} {own}")
                passed.append(own)
        body = f"::{call.signature.name}({', '.join(inner)});"
        body = body if call.signature.result.item == VOID else f"let hostrt_returned = {body}"
        for at, each in enumerate(self._outputs):
            term, given = f"hostrt_term{at}", variable(each.name + GRADIENT)
            declared.append(f"out {each.type.name} {term}")
            body += f" {term} = {f'{variable(each.name)}_copy' if each in call.parameters else 'hostrt_returned'};"
            launch.statements.append(f"var {term} = diffPair({given}).d;")
            launch.statements += [f"{term}{path} = {given}{path};" for path in each.type.differentiable_paths()]
            passed.append(term)
        launch.helpers.append(
            f"[Differentiable] void hostrt_call({', '.join(declared)}) {{ {' '.join(locals_)} {body} }}"
        )
        launch.statements += [f"bwd_diff(hostrt_call)({', '.join(passed)});", *after]


def _is_within(path: str, holders: Sequence[str]) -> bool:
    return any(re.fullmatch(rf"{re.escape(each)}(\[\d+\])*", path) for each in holders)


def _summed(terms: Tensor, shape: Sequence[int]) -> Tensor:
    """Over the axes along which a tensor of that shape was broadcast."""
    padded = [1] * (terms.ndim - len(shape)) + list(shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size != terms.shape[axis])
    total: Tensor = terms.sum(axes) if axes else terms
    return total.reshape(shape)


def _add(total: Tensor, terms: Tensor) -> None:
    for name in total.dtype.names or ():
        _add(total[name], terms[name])
    if is_float(total.dtype):
        total += _summed(terms, total.shape)
