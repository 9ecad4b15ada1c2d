"""A kernel of your own as a PyTorch operator."""

import hashlib
import keyword
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Constant, Kernel, Scalar
from hostrt.registry.expression import parse
from hostrt.registry.gradients import GRADIENT
from hostrt.registry.kernel import ELEMENT_TYPES
from hostrt.runtime.binding.arrays import uploaded
from hostrt.runtime.binding.elements import output_dtype
from hostrt.runtime.binding.resources import sizes_on_axes
from hostrt.runtime.cuda import deliver, receive, shares
from hostrt.runtime.device import device_beside
from hostrt.torch.crossing import to_array
from hostrt.torch.errors import CallTypeError, UnsupportedError
from hostrt.torch.functions import registered
from hostrt.torch.gradients import Gradients
from hostrt.torch.library import Rules, Saved, as_returned, as_tuple, define, ops

Parameter = Buffer | Scalar | Constant
_defining = threading.Lock()


def operator(kernel: Any, /, backward: Any = None) -> Any:
    """An operator of `torch.ops.hostrt`, made of a Kernel, a `hostrt.function` or a `hostrt.operator`.

    A kernel's takes its arguments by name, and returns what it writes. It needs a `grid`, and a `shape` on each buffer
    that it writes. What is `[Differentiable]` needs no `backward`. Otherwise that of a kernel is a kernel, which takes
    any of its arguments, reads `<output>_gradient` and writes `<input>_gradient`. That of an operator is an operator,
    which takes any of its arguments, `result` and `result_gradient`, and returns a dict of gradients.
    """
    for each in (kernel,) if backward is None else (kernel, backward):
        if not callable(each) or isinstance(each, Kernel) != isinstance(kernel, Kernel):
            raise ArgumentError(
                "operator: it takes a Kernel, as hostrt.kernel and Registry.find give, a hostrt.function or a "
                f"hostrt.operator, and a backward of the same kind, got {each!r}"
            )
        if isinstance(each, Kernel):
            _check_kernel(each)
    with _defining:
        return _registered(kernel, backward) if isinstance(kernel, Kernel) else registered(kernel, backward)


def _registered(kernel: Kernel, backward: Kernel | None) -> Any:
    """Its name depends on the kernels alone, so that another process can load a program that was exported with it."""
    forward = _Forward(kernel, backward)
    kernels = (kernel, backward) if backward else (kernel, *kernel.backward_kernels)
    described = [(each.spirv, each.buffers, each.scalars, each.constants, each.grid) for each in kernels]
    stem = "".join(each if each.isascii() and each.isalnum() else "_" for each in kernel.name)
    # Without the fields that the records of exported programs may lack.
    text = re.sub(", (overwrites=False|number=None|target=None)", "", repr(described))
    name = f"kernel_{stem}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    if hasattr(ops, name):
        return getattr(ops, name).default
    rules = Rules(autocast=forward.cast, why_no_gradient="it has no backward kernel")
    if backward or kernel.backward_kernels:
        gradients = _Backward(forward, backward, name) if backward else _Derived(forward, name)
        rules = rules._replace(keep=gradients.keep, gradient=gradients.of_arguments)
    schema = f"{name}({', '.join(map(forward.declared, forward.parameters))}) -> {_tensors(len(forward.outputs))}"
    defined = define(schema, forward.run, forward.fake, rules)
    defined.__class__, defined.kernels = _Operator, (kernel, backward)
    return defined


class _Operator(torch._ops.OpOverload):
    """PyTorch makes a number of almost anything, so scalars are checked before it sees them."""

    kernels: tuple[Kernel, Kernel | None]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        kernel, names = self.kernels[0], (each.name for each in self._schema.arguments)
        for name, value in (*zip(names, arguments, strict=False), *named.items()):
            if isinstance(parameter := kernel.arguments.get(name), Scalar | Constant):
                for each in value if isinstance(value, tuple | list) else [value]:
                    _check_number(kernel, parameter, each)
            elif isinstance(value, Tensor) and value.layout != torch.strided:
                raise UnsupportedError(f"{kernel.name}: {name} must be a dense tensor, got {value.layout}")
        return super().__call__(*arguments, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator, self.kernels


class _Forward:
    """The operator's parameters are the buffers that the kernel only reads, its scalars and its constants."""

    def __init__(self, kernel: Kernel, backward: Kernel | None) -> None:
        self.kernel, self.outputs = kernel, [each for each in kernel.buffers if each.writes]
        # Kernels of one file share its global buffers, so the forward kernel has the backward's without using them.
        foreign = {each.name for each in backward.buffers if each.writes} if backward else set()
        foreign |= {each.name + GRADIENT for each in self.outputs if backward}
        self.inputs = [
            each for each in kernel.buffers if not each.writes and (each.required or each.name not in foreign)
        ]
        self._inferred = _inferred(kernel, self.inputs)
        every: list[Parameter] = [*self.inputs, *kernel.scalars, *kernel.constants]
        self.parameters = sorted(every, key=self._is_optional)
        if not any(each.required for each in self.inputs) or not self.outputs:
            raise ArgumentError(
                f"operator: {kernel.name} must have a buffer that it only reads, and one that it writes"
            )
        for each in self.outputs:
            if each.shape is None and each.count is None:
                raise ArgumentError(f"operator: {kernel.name} writes {each.name}, which needs a shape attribute")
            if output_dtype(kernel, each).base.names:
                raise ArgumentError(f"operator: {kernel.name} writes structs to {each.name}, which no tensor can hold")
        for name in (each.name for each in self.parameters):
            if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name == "self":
                raise ArgumentError(f"operator: {name} of {kernel.name} cannot be the name of an operator's argument")

    def declared(self, parameter: Parameter) -> str:
        kind = "Tensor"
        if not isinstance(parameter, Buffer):
            kind = "bool" if parameter.type == "bool" else "float" if parameter.type[0] in "fb" else "SymInt"
            kind += "[]" * (isinstance(parameter, Scalar) and len(parameter.offsets) > 1)
        return f"{kind}? {parameter.name}=None" if self._is_optional(parameter) else f"{kind} {parameter.name}"

    def given(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {each.name: value for each, value in zip(self.parameters, arguments, strict=True) if value is not None}

    def with_sizes(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments, and the sizes that their shapes imply."""
        axes = {each: _axes(self.kernel, each, given[each.name]) for each in self.inputs if each.name in given}
        return sizes_on_axes(self.kernel, {each: sizes for each, sizes in axes.items() if each.shape}) | given

    def run(self, *arguments: Any) -> Any:
        return as_returned(_call(self.kernel, self.given(arguments), {}).values())

    def fake(self, *arguments: Any) -> Any:
        values = self.kernel.defaults | self.with_sizes(self.given(arguments))
        values = {name: values[each.name] for name, each in self.kernel.arguments.items() if each.name in values}
        results = []
        for buffer in self.outputs:
            dtype = output_dtype(self.kernel, buffer)
            shape = (*parse(buffer.shape or buffer.count or "")(values), *dtype.shape)
            results.append(arguments[0].new_empty(shape, dtype=getattr(torch, dtype.base.name)))
        return as_returned(results)

    def cast(self, *arguments: Any) -> list[Any]:
        """Under autocast, floats become those that the kernel takes. As in PyTorch, float64 is left as it is."""
        return [
            value.to(kinds[0]) if (kinds := _wrong_floats(each, value)) and value.dtype != torch.float64 else value
            for each, value in zip(self.parameters, arguments, strict=True)
        ]

    def _is_optional(self, parameter: Parameter) -> bool:
        return isinstance(parameter, Constant) or not parameter.required or parameter.name in self._inferred


class _Backward:
    """An operator of its own: from the forward's arguments and results, and their gradients, to those of its inputs."""

    def __init__(self, forward: _Forward, kernel: Kernel, name: str) -> None:
        self._forward, self._kernel = forward, _shaped_like(kernel, forward.kernel)
        written = {each.name for each in kernel.buffers if each.writes}
        self._sources = [each for each in forward.inputs if each.required and each.name + GRADIENT in written]
        self._check(written)
        scalars = [each for each in forward.parameters if not isinstance(each, Buffer)]
        self._names = [each.name for each in (*forward.inputs, *forward.outputs)]
        self._names += [each.name + GRADIENT for each in forward.outputs]
        declared = [f"Tensor? tensor_{at}" for at in range(len(self._names))]
        declared += [forward.declared(each) for each in scalars]
        self._names += [each.name for each in scalars]
        schema = f"{name}_backward({', '.join(declared)}) -> {_tensors(len(self._sources))}"
        rules = Rules(why_no_gradient="a backward kernel has no derivative, so there is no second one")
        self._operator = define(schema, self._run, self._fake, rules)

    def keep(self, arguments: Sequence[Any], results: Sequence[Tensor]) -> list[Tensor | None]:
        """Every input, since its shape may size the backward kernel, and the outputs that that takes."""
        given, outputs = self._forward.given(arguments), zip(self._forward.outputs, results, strict=True)
        inputs = [given.get(each.name) for each in self._forward.inputs]
        return inputs + [value if self._takes(each) else None for each, value in outputs]

    def _takes(self, output: Buffer) -> bool:
        own = self._kernel.arguments.get(output.name)
        return isinstance(own, Buffer) and (own.required or own.shape != output.shape)

    def of_arguments(self, saved: Saved, *gradients: Tensor) -> list[Tensor | None]:
        parameters, given = self._forward.parameters, self._forward.given(saved.arguments)
        wanted = {each.name: each for each in compress(parameters, saved.is_wanted)}
        for each in wanted.values():
            if isinstance(each, Buffer) and each.required and each not in self._sources:
                raise UnsupportedError(
                    f"{self._forward.kernel.name}: {each.name} requires a gradient, but {self._kernel.name} writes no "
                    f"{each.name}{GRADIENT}; pass {each.name}.detach()"
                )
        scalars = [given.get(each.name) for each in parameters if not isinstance(each, Buffer)]
        results = as_tuple(self._operator(*saved.kept, *gradients, *scalars))
        found = dict[Parameter, Tensor](zip(self._sources, results, strict=True))
        return [found.get(each) if each.name in wanted else None for each in parameters]

    def _run(self, *arguments: Any) -> Any:
        given = {name: value for name, value in zip(self._names, arguments, strict=True) if value is not None}
        known = self._forward.with_sizes(given)
        taken = {name: value for name, value in known.items() if name in self._kernel.arguments}
        results = _call(self._kernel, taken, blanks := self._blanks(given))
        return as_returned(results[name] for name in blanks)

    def _fake(self, *arguments: Any) -> Any:
        return as_returned(self._blanks(dict(zip(self._names, arguments, strict=True))).values())

    def _blanks(self, given: Mapping[str, Any]) -> dict[str, Tensor]:
        """A tensor like each gradient. An input may have been of integers, though its buffer is not."""
        blanks = {}
        for each in self._sources:
            source = given[each.name]
            dtype = source.dtype if source.is_floating_point() else next(iter(_floats(each)), source.dtype)
            blanks[each.name + GRADIENT] = source.new_empty(source.shape, dtype=dtype)
        return blanks

    def _check(self, written: set[str]) -> None:
        forward, kernel = self._forward, self._kernel
        prefix = f"operator: the backward kernel {kernel.name}"
        wanted = [each.name + GRADIENT for each in forward.inputs]
        own = {*forward.parameters, *forward.outputs}
        offered = [name for name, each in forward.kernel.arguments.items() if each in own]
        offered += [each.name + GRADIENT for each in forward.outputs]
        if not self._sources:
            raise ArgumentError(f"{prefix} must write the gradient of an input that is used: {' or '.join(wanted)}")
        if changed := sorted(written & set(offered)):
            raise ArgumentError(f"{prefix} must not write {changed[0]}")
        known = {*offered, *written, *_inferred(kernel, kernel.buffers)}
        taken: list[Buffer | Scalar] = [*kernel.buffers, *kernel.scalars]
        for each in taken:
            if each.required and each.name not in known:
                raise ArgumentError(f"{prefix} takes {each.name}, which is none of {', '.join(offered)}")


class _Derived:
    """The gradients by the kernel's own backward one."""

    def __init__(self, forward: _Forward, name: str) -> None:
        self._forward, self._kernel = forward, forward.kernel
        self._gradients = Gradients(name, self._kernel.name, self._compute, self._is_converted)

    def keep(self, arguments: Sequence[Any], _: Sequence[Tensor]) -> list[Tensor | None]:
        return [each if isinstance(each, Tensor) else None for each in arguments]

    def of_arguments(self, saved: Saved, *gradients: Tensor) -> list[Tensor | None]:
        forward = self._forward
        given = forward.given(
            [each if kept is None else kept for each, kept in zip(saved.arguments, saved.kept, strict=True)]
        )
        pairs = zip(forward.outputs, gradients, strict=True)
        given |= {each.name + GRADIENT: own for each, own in pairs if each.is_differentiable}
        wanted = [each for each in compress(forward.parameters, saved.is_wanted) if getattr(each, "required", False)]
        found = self._gradients(given, [(each.name,) for each in wanted]) if wanted else {}
        return [found.get((each.name,)) for each in forward.parameters]

    def _compute(self, given: Mapping[str, Any], wanted: Sequence[str]) -> Mapping[str, Any]:
        own = {name: _in_rows(self._kernel.arguments.get(name), value) for name, value in given.items()}
        offered = [each.name for each in self._kernel.buffers if each.is_differentiable]
        return self._kernel.backward(**own, wrt=[name for name in wanted if name in offered])

    def _is_converted(self, path: tuple[Any, ...], tensor: Tensor) -> bool:
        buffer = self._kernel.arguments.get(path[0])
        return isinstance(buffer, Buffer) and not _is_taken_as_it_is(buffer, tensor)


def _in_rows(parameter: Any, value: Any) -> Any:
    """An operator takes a matrix as a flat list."""
    columns = parameter.columns if isinstance(parameter, Scalar) else None
    return [value[at : at + columns] for at in range(0, len(value), columns)] if columns else value


def _call(kernel: Kernel, arguments: Mapping[str, Any], zeros_like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the kernel writes, on the first tensor's device."""
    home = next(each.device for each in (*arguments.values(), *zeros_like.values()) if isinstance(each, Tensor))
    device, given, unconverted = device_beside(home), dict(arguments), {}
    for name, value in arguments.items():
        parameter = kernel.arguments[name]
        if isinstance(parameter, Buffer):
            if kinds := _wrong_floats(parameter, value):
                raise UnsupportedError(f"{kernel.name}: {name} must have dtype {kinds[0]}, got {value.dtype}")
            if shares(device, value.device) and _is_taken_as_it_is(parameter, value):
                unconverted[name] = value
            else:
                given[name] = uploaded(device, kernel, parameter, to_array(value, f"{kernel.name}: {name}"))
        else:
            given[name] = _in_rows(parameter, value)
    # A gradient is as large as its input, which may be more than `[overwrites]` promises. So each is cleared.
    zeros = {
        name: device.zeros(each.shape, str(each.dtype).removeprefix("torch.")) for name, each in zeros_like.items()
    }
    given |= zip(unconverted, receive(device, [*unconverted.values()]) if unconverted else (), strict=True)
    made = device.call(kernel, **given, **zeros)
    names = [each.name for each in kernel.buffers if each.writes and each.name not in zeros]
    results = zeros | dict(zip(names, made if isinstance(made, tuple) else [made], strict=True))
    return dict(zip(results, deliver([*results.values()], home), strict=True))


def _is_taken_as_it_is(buffer: Buffer, tensor: Tensor) -> bool:
    """Any other goes the way of an array, so that it is converted, checked and refused as on the CPU."""
    kinds = _dtypes(buffer)
    return tensor.dtype in kinds or (not kinds and tensor.element_size() < 8)


def _check_number(kernel: Kernel, parameter: Scalar | Constant, value: Any) -> None:
    what = f"{kernel.name}: {parameter.name}"
    if isinstance(value, Tensor):  # which would lose its gradient, and be frozen in a trace
        raise CallTypeError(f"{what} takes numbers; for a tensor, make it a buffer")
    if parameter.type == "bool":
        is_missing = value is None and isinstance(parameter, Scalar) and parameter.required
        if is_missing or (
            isinstance(value, int | float | np.generic | np.ndarray) and not np.isin(value, (0, 1)).all()
        ):
            raise CallTypeError(f"{what} must be True or False, got {value!r}")
    elif isinstance(value, np.generic | np.ndarray):
        is_float = parameter.type[0] in "fb"
        if not np.can_cast(value.dtype, np.float64 if is_float else np.int64, "same_kind"):
            raise CallTypeError(f"{what} must be {'a real number' if is_float else 'an integer'}, got {value!r}")


def _check_kernel(kernel: Kernel) -> None:
    if kernel.grid is None:
        raise ArgumentError(f"operator: {kernel.name} needs a grid attribute")
    for each in kernel.buffers:
        if each.is_texture:
            raise ArgumentError(f"operator: {each.name} of {kernel.name} is a texture, and an operator takes tensors")


def _shaped_like(backward: Kernel, forward: Kernel) -> Kernel:
    """Vectors are padded only for a buffer with a `shape`, so the backward kernel's take the forward's."""
    shaped = {each.name: each for each in forward.buffers if each.shape and each.elements and each.elements.shape[1:]}

    def completed(buffer: Buffer) -> Buffer:
        model = shaped.get(buffer.name.removesuffix(GRADIENT))
        if model is None or buffer.shape or buffer.count or not buffer.elements:
            return buffer
        is_alike = buffer.elements.shape == (model.elements and model.elements.shape)
        is_known = all(name in backward.arguments for name, _ in parse(model.shape or "").names)
        return replace(buffer, shape=model.shape) if is_alike and is_known else buffer

    return replace(backward, buffers=tuple(map(completed, backward.buffers)))


def _inferred(kernel: Kernel, buffers: Sequence[Buffer]) -> set[str]:
    return {kernel.arguments[name].name for each in buffers for name, _ in filter(None, parse(each.shape or "").bare)}


def _axes(kernel: Kernel, buffer: Buffer, tensor: Tensor) -> Sequence[int]:
    rank = len(parse(buffer.shape or "").terms)
    if tensor.dim() < rank:
        raise ArgumentError(f"{kernel.name}: {buffer.name} must have shape ({buffer.shape}), got {tuple(tensor.shape)}")
    return tensor.shape[:rank]


def _wrong_floats(parameter: Parameter, value: Any) -> list[torch.dtype]:
    """If a float tensor has a dtype that its buffer does not take, those that it does."""
    if not (isinstance(parameter, Buffer) and isinstance(value, Tensor) and value.is_floating_point()):
        return []
    return [] if value.dtype in (kinds := _floats(parameter)) else kinds


def _floats(buffer: Buffer) -> list[torch.dtype]:
    return [kind for kind in _dtypes(buffer) if kind.is_floating_point]


def _dtypes(buffer: Buffer) -> list[torch.dtype]:
    """Those of its numbers, or none if the kernel addresses bytes. A shader's bool is a word."""
    leaves = buffer.elements.item().leaves() if buffer.elements else ()
    names = buffer.types or sorted({"u32" if leaf.type == "bool" else leaf.type for _, leaf in leaves})
    return [getattr(torch, ELEMENT_TYPES[name]) for name in names]


def _tensors(count: int) -> str:
    return f"({', '.join(['Tensor'] * count)})"
