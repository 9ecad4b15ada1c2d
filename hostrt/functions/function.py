"""What `hostrt.function` gives."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from hostrt.errors import ArgumentError, suggest
from hostrt.functions.arguments import Arguments
from hostrt.functions.backward import Backward, backward_parameters
from hostrt.functions.calls import RESULT, Call
from hostrt.functions.generics import specialized_name
from hostrt.functions.kernels import ENTRY_POINT
from hostrt.functions.signature import VOID, Json, Signature, read_signature
from hostrt.gradients import Sums, runnable, wanted_names
from hostrt.operators.tracing import current_device
from hostrt.operators.trees import Unchanging, leaves
from hostrt.registry import Kernel
from hostrt.runtime import Tensor, Texture


class Source(Protocol):
    """What the compiler offers of a function."""

    name: str
    signature: Json
    has_loops: bool

    def specialized(self, name: str) -> Json | None: ...
    def check_differentiable(self) -> None: ...
    def kernels(self, appendix: str, entry_point: str, forward: Kernel | None = None) -> list[Kernel]: ...


class Function(Unchanging):
    """A Slang function as an operator. Made by `hostrt.function`.

    Arguments go by position or by name, and are broadcast against each other. The globals that the function uses go by
    name. A call returns the return value and then any `out` parameters: one result, or a tuple.

    - A number, `bool` or enum takes an array of that dtype, a number or a Variable.
    - A vector, matrix or array takes an array whose last axes have its shape, rows first. A number fills it.
    - A struct takes an array of structs, whose fields match by name, in any order and at any aligned offsets. It also
      takes a dict of its fields, each of which is broadcast by itself. A struct result has the layout that a
      `StructuredBuffer` takes, which `dtype_of("result")` gives.
    - A buffer, texture, sampler or pointer is passed whole, as to a kernel.
    - An `inout` parameter takes a Tensor or an array with an element for each call, and changes it in place.
    - An `out` parameter takes nothing. To have it stored in a tensor of your own, pass that by name.
    - A generic type or size comes from the first Tensor, or else from the arrays and numbers.

    A Tensor must have the parameter's dtype, and a host array is converted if its values fit. Strided views are read in
    place. A Tensor that overlaps a written one is read as it was before the call, and host arrays that overlap in that
    way are refused.

    A kernel is compiled, and cached on disk, for each set of types and each choice of which arguments are arrays. New
    numbers and sizes compile nothing. Numbers and short lists beside a Tensor need no upload, so a graph can capture
    them.

    These are the limits:

    - An overloaded name is refused. Call it from a function with a name of its own.
    - A default that is not a literal number cannot be left out if a later argument is given.
    - An element may have at most 1,024 numbers. Pass a larger one as a buffer.
    - Each array takes one buffer binding, and some devices have only eight. Join arrays in a struct to save bindings.
    """

    def __init__(self, source: Source) -> None:
        self._source, self.signature = source, read_signature(source.name, source.signature)
        self.__name__ = self.name = source.name.partition("<")[0].replace("::", ".").rpartition(".")[2]
        self.parameters = sorted(self.signature.parameters, key=lambda each: not each.reads)
        self._signatures: dict[str, Signature] = {}
        self._kernels: dict[tuple[str, bool], list[Kernel]] = {}
        self._arguments = Arguments(self.name, self.parameters, self.signature.generics, self._forward)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._arguments.call(arguments, named)

    def backward(self, /, *arguments: Any, **named: Any) -> dict[str, Any]:
        """A dict with the gradient of each differentiable argument that is an array, or of those that `wrt` names.

        It takes the function's inputs, `result_gradient` for the return value, and `<name>_gradient` for each
        differentiable `out` or `inout` parameter. Those are broadcast, so 1 gives the gradient of a sum. An `inout`
        argument must have its values from before the call.

        A gradient has the shape of its argument, so it is summed over the axes that were broadcast. A dict of a
        struct's fields gets a dict. A number gets no gradient, and neither does a list of one element beside a Tensor.
        These gradients need no atomics, so they have the same bits on every run, and may be doubles. A `DiffBuffer`
        parameter is passed whole, and gets its gradient as in `Kernel.backward`.
        """
        return dict(self._backward_arguments.call(arguments, named))

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._source,)

    def __repr__(self) -> str:
        return f"<Function {self.name}({', '.join(each.name for each in self.parameters)})>"

    def dtype_of(self, name: str) -> np.dtype[Any]:
        """The NumPy dtype of one element of a parameter, or with "result" of the return value."""
        types = {RESULT: self.signature.result} | {each.name: each.type for each in self.signature.parameters}
        types = {key: own for key, own in types.items() if not own.holds_resources and own.item != VOID}
        if self.signature.generics:
            raise ArgumentError(f"{self.name}: it is generic, so its arguments decide its dtypes")
        if name not in types:
            raise ArgumentError(
                f"{self.name}: dtype_of takes one of {', '.join(types)}, got {name!r}.{suggest(str(name), types)}"
            )
        return np.dtype((types[name].dtype, types[name].shape))

    @cached_property
    def _backward_arguments(self) -> Arguments:
        if not self.signature.is_differentiable:
            raise ArgumentError(f"{self.name}: it has no gradients; mark it [Differentiable]")
        self._source.check_differentiable()
        parameters, generics = backward_parameters(self.signature), self.signature.generics
        return Arguments(f"{self.name}.backward", parameters, generics, self._backward, is_backward=True)

    def _forward(self, given: Mapping[str, Any], others: Mapping[str, Any]) -> Any:
        call = self._call(given, others)
        results = call.add_results()
        with call.launch.with_copies(call.shape):
            text, values = call.launch.prepared(call.shape, not self._source.has_loops)
            call.device.dispatch(self._compiled(text, others)[0], **values, **others)
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _backward(self, given: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
        wrt, others = others.get("wrt"), {name: value for name, value in others.items() if name != "wrt"}
        call, forward, whole = self._call(given, others, writes=False), None, dict[str, Any]()
        backward = Backward(call, given)
        if call.launch.has_resources or others:  # the forward kernel tells which it writes, and how their elements lie
            model = self._call(given, others, writes=False)
            model.add_results()
            forward = self._compiled(model.launch.prepared(model.shape, False)[0], others)[0]
        buffers = [each.name for each in forward.buffers if each.required and each.is_differentiable] if forward else []
        for name in (name for name in buffers if _is_output(forward, name)):
            raise ArgumentError(
                f"{self.name}: it has no gradients, since it writes {name}; return those values instead"
            )
        wanted = wanted_names(call.name + ".backward", wrt, [*backward.inputs, *buffers])

        def run(shape: Sequence[int]) -> None:
            with call.launch.with_copies(shape):
                text, values = call.launch.prepared(shape, not (self._source.has_loops or forward))
                kernel = runnable(self._compiled(text, others, forward), call.device)
                values = {name: each for name, each in {**values, **others}.items() if not _is_output(forward, name)}
                sums = Sums(kernel, call.device, values, wanted, values["hostrt_count"])
                call.device.dispatch(kernel, **values, **sums.arguments)
                whole.update(
                    {name: whole[name] + own if name in whole else own for name, own in sums.gradients().items()}
                )

        return backward.gradients([name for name in wanted if name not in buffers], run) | whole

    def _call(self, given: Mapping[str, Any], others: Mapping[str, Any], *, writes: bool = True) -> Call:
        if others and any(each.reads and not each.has_default and each.name not in given for each in self.parameters):
            self._check_names(others, ())
        tensors = (each for each in leaves([given, others]) if isinstance(each, Tensor | Texture))
        device = next((each.device for each in tensors), None) or current_device()
        signature = self._specialized(given) if self.signature.generics else self.signature
        return Call(self.name, signature, given, device, writes=writes)

    def _compiled(self, text: str, others: Mapping[str, Any], forward: Kernel | None = None) -> list[Kernel]:
        if (key := (text, bool(forward))) not in self._kernels:
            self._kernels[key] = self._source.kernels(text, ENTRY_POINT, forward)
        kernels = self._kernels[key]
        self._check_names(others, [name for name in (forward or kernels[0]).arguments if "hostrt_" not in name])
        return kernels

    def _check_names(self, others: Mapping[str, Any], of_the_kernel: Sequence[str]) -> None:
        """Besides its parameters, a function takes the globals of its file."""
        for name in others:
            if not any(f"{each}_".startswith(f"{name}_") for each in of_the_kernel):
                known = list(dict.fromkeys([*(each.name for each in self.parameters), *of_the_kernel]))
                raise ArgumentError(
                    f"{self.name}: unknown argument {name!r}; it takes {', '.join(known)}.{suggest(name, known)}"
                )

    def _specialized(self, given: Mapping[str, Any]) -> Signature:
        name = specialized_name(self.signature, given)
        if name not in self._signatures:
            if (found := self._source.specialized(name)) is None:
                bounds = (f"{key} : {' & '.join(own)}" if own else key for key, own in self.signature.generics.items())
                raise ArgumentError(
                    f"{self.name}: its arguments would make it {name}, which does not fit <{', '.join(bounds)}>; "
                    "convert them with .astype"
                )
            self._signatures[name] = read_signature(name, found)
        return self._signatures[name]


def _is_output(kernel: Kernel | None, name: str) -> bool:
    return bool(kernel and "hostrt_" not in name and getattr(kernel.arguments.get(name), "writes", False))
