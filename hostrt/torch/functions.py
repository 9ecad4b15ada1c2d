"""A `hostrt.function` or a `hostrt.operator` as a PyTorch operator."""

import hashlib
import inspect
import itertools
import marshal
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hostrt.errors import ArgumentError
from hostrt.functions import Function
from hostrt.functions.backward import outputs
from hostrt.functions.calls import RESULT
from hostrt.functions.signature import SLANG_NAMES, Type
from hostrt.operators.tracing import trace
from hostrt.registry.gradients import GRADIENT
from hostrt.runtime import Tensor as OwnTensor
from hostrt.runtime import default_device
from hostrt.runtime.guard import Untraceable
from hostrt.runtime.spec import make_spec
from hostrt.torch.errors import CallTypeError, UnsupportedError
from hostrt.torch.gradients import Gradients, on_device
from hostrt.torch.library import Rules, Saved, as_returned, ops
from hostrt.torch.packed import MAX_TENSORS, Path, define_packed, is_packed, pack, tensor_paths, unpack, with_paths

_defined: dict[tuple[Any, Any], Any] = {}


def registered(forward: Any, backward: Any) -> Any:
    if (forward, backward) not in _defined:
        _defined[forward, backward] = (_OfFunction if isinstance(forward, Function) else _OfOperator)(
            forward, backward
        ).define()
    return _defined[forward, backward]


class _Operator(torch._ops.OpOverload):
    """It packs its arguments, unless PyTorch is calling it again with ones that are packed."""

    own: "_OfOperator"

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if is_packed(arguments) or is_packed([named.get("form")]):
            return super().__call__(*arguments, **named)
        return as_returned(super().__call__(*pack(self.own.name, self.own.by_name(arguments, named))))

    def __reduce__(self) -> tuple[Any, ...]:
        return registered, (self.own.forward, self.own.backward)


class _OfOperator:
    """Its backward takes any of its arguments, `result` and `result_gradient`, and gives gradients by name."""

    def __init__(self, forward: Any, backward: Any) -> None:
        self.forward, self.backward, self.name = forward, backward, getattr(forward, "__name__", "operator")

    def define(self) -> Any:
        """PyTorch caches compiled graphs by the operators' names, so a name tells what decides the results' shapes."""
        stem = "".join(each if each.isascii() and each.isalnum() else "_" for each in self.name)
        stem = f"function_{stem}_{hashlib.sha256(self.identity()).hexdigest()[:8]}"
        name = next(each for at in itertools.count() if not hasattr(ops, each := f"{stem}_{at}"))
        rules = Rules(autocast=self._cast, why_no_gradient="it is not [Differentiable], and was given no backward")
        if self.has_gradients():
            self._gradients = Gradients(name, self.name, self.gradients, self._is_converted)
            rules = rules._replace(keep=self._keep, gradient=self._of_arguments)
        defined = define_packed(name, self._run, self.fake, rules)
        defined.__class__, defined.own = _Operator, self
        return defined

    def identity(self) -> bytes:
        code = getattr(inspect.unwrap(self.forward), "__code__", None)
        return marshal.dumps((code.co_code, code.co_names), 0) if code else b""

    def has_gradients(self) -> bool:
        return self.backward is not None

    def by_name(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(inspect.signature(self.forward).bind(*arguments, **named).arguments)
        except TypeError as error:
            raise CallTypeError(f"{self.name}: {error}") from None

    def call(self, given: Mapping[str, Any]) -> Any:
        bound = inspect.BoundArguments(inspect.signature(self.forward), dict(given))
        return self.forward(*bound.args, **bound.kwargs)

    def type_at(self, path: Path) -> Type | None:
        """Of the parameter or the field that these keys lead to, if that is known."""
        return None

    def fake(self, given: Mapping[str, Any]) -> list[Tensor]:
        """An operator may do anything with its sizes, so each set of them is compiled by itself."""
        return self.traced(given, (), lambda _, tensor: tuple(map(int, tensor.shape)))

    def traced(self, given: Mapping[str, Any], leading: Sequence[Any], shape_of: Callable[..., Any]) -> list[Tensor]:
        """Empty results, from a trace on stand-ins of those shapes. Each has the `leading` axes before its own."""
        tensors: list[Tensor] = []

        def sketch(path: Path, leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return _plain(leaf)
            tensors.append(leaf)
            dtype = self._dtype_at(path) if self._is_converted(path, leaf) else leaf.dtype
            return OwnTensor(None, None, make_spec(shape_of(path, leaf), str(dtype).removeprefix("torch.")))

        sketched, device = with_paths(sketch, given), default_device()
        try:
            results = trace(self.call, device, [sketched], {}).results
        except Untraceable:  # it uses tensors from outside, so only a run can tell
            zeros = with_paths(
                lambda _, own: device.zeros(own.shape, own.dtype) if type(own) is OwnTensor else own, sketched
            )
            results = self.call(zeros)
        model = next((each for each in tensors if each.dim()), tensors[0] if tensors else torch.empty(0))
        specs = [each.spec for each in self._listed(results)]
        return [model.new_empty((*leading, *each.shape), dtype=getattr(torch, each.dtype.name)) for each in specs]

    def incoming(self, gradients: Sequence[Tensor], results: Sequence[Tensor]) -> dict[str, Any]:
        """What the backward takes besides the forward's arguments."""
        return {RESULT + GRADIENT: as_returned(gradients)} | ({RESULT: as_returned(results)} if results else {})

    def gradients(self, given: Mapping[str, Any], wanted: Sequence[str]) -> Mapping[str, Any]:
        signature = inspect.signature(self.forward).parameters.values()
        known = {each.name: each.default for each in signature if each.default is not each.empty} | dict(given)
        taken = inspect.signature(self.backward).parameters
        takes_all = any(each.kind == each.VAR_KEYWORD for each in taken.values())
        found = self.backward(**{name: each for name, each in known.items() if takes_all or name in taken})
        if isinstance(found, Mapping):
            return found
        names = [each.name for each in signature if isinstance(given.get(each.name), OwnTensor)]
        return dict(zip(names, found if isinstance(found, tuple | list) else [found], strict=False))

    def _run(self, given: Mapping[str, Any]) -> list[Tensor]:
        return on_device(lambda own: self._listed(self.call(own)), given, self._is_converted)

    def _listed(self, results: Any) -> list[Any]:
        listed = list(results) if isinstance(results, tuple | list) else [results]
        for each in listed:
            spec = getattr(each, "spec", each)
            if not hasattr(spec, "dtype") or spec.dtype.names or getattr(spec, "is_texture", False):
                raise UnsupportedError(
                    f"{self.name}: for PyTorch it must return tensors of numbers, alone or in a tuple"
                )
        return listed

    def _keep(self, arguments: Sequence[Any], results: Sequence[Tensor]) -> list[Tensor | None]:
        takes_results = self.backward is not None and RESULT in inspect.signature(self.backward).parameters
        return [*arguments[2:], *(results if takes_results else ())]

    def _of_arguments(self, saved: Saved, *gradients: Tensor) -> list[Tensor | None]:
        (text, numbers), paths = saved.arguments[:2], tensor_paths(saved.arguments[0])
        given = unpack(text, numbers, *saved.kept) | self.incoming(gradients, saved.kept[MAX_TENSORS:])
        found = self._gradients(given, list(itertools.compress(paths, saved.is_wanted[2:])))
        return [None, None, *map(found.get, paths), *[None] * (MAX_TENSORS - len(paths))]

    def _dtype_at(self, path: Path) -> torch.dtype | None:
        own = self.type_at(path)
        return getattr(torch, own.dtype.name) if own and own.item in SLANG_NAMES else None

    def _is_converted(self, path: Path, tensor: Tensor) -> bool:
        """Floats never are, since they would lose digits unasked."""
        return not tensor.is_floating_point() and self._dtype_at(path) not in (None, tensor.dtype)

    def _cast(self, text: str, numbers: Any, *tensors: Any) -> list[Any]:
        """Under autocast, floats become their parameter's type, or float32. As in PyTorch, float64 stays."""
        cast = list(tensors)
        for at, path in enumerate(tensor_paths(text)):
            dtype = self._dtype_at(path) or torch.float32
            if cast[at].is_floating_point() and cast[at].dtype != torch.float64 and dtype.is_floating_point:
                cast[at] = cast[at].to(dtype)
        return [text, numbers, *cast]


class _OfFunction(_OfOperator):
    forward: Function

    def __init__(self, forward: Function, backward: Any) -> None:
        super().__init__(forward, backward)
        if backward is not None:
            raise ArgumentError(f"operator: {self.name} takes no backward; give it a [BackwardDerivative] in Slang")
        for each in forward.parameters:
            if (each.reads and each.writes) or each.type.name.startswith("RW"):
                raise ArgumentError(f"operator: {self.name} changes {each.name} in place; have it return the new value")

    def identity(self) -> bytes:
        return repr(self.forward.signature).encode()

    def has_gradients(self) -> bool:
        return self.forward.signature.is_differentiable

    def by_name(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        inputs = [each.name for each in self.forward.parameters if each.reads]
        others = {each.name for each in self.forward.parameters} - {*inputs[len(arguments) :]}
        if len(arguments) > len(inputs) or named.keys() & others:
            raise CallTypeError(f"{self.name}: it takes the arguments ({', '.join(inputs)}), each once")
        return dict(zip(inputs, arguments, strict=False)) | dict(named)

    def call(self, given: Mapping[str, Any]) -> Any:
        return self.forward(**given)

    def type_at(self, path: Path) -> Type | None:
        own, members = None, self.forward.signature.parameters
        for key in path:
            if (own := next((each.type for each in members if each.name == key), None)) is None:
                return None
            members = own.fields
        return own

    def fake(self, given: Mapping[str, Any]) -> list[Tensor]:
        """It traces one element, so the sizes that are broadcast may be symbols."""
        shapes: list[Any] = []

        def element_shape(path: Path, tensor: Tensor) -> tuple[int, ...]:
            own = self.type_at(path)
            axes = max(tensor.dim() - len(own.shape), 0) if own and not own.holds_resources else 0
            shapes.append(tensor.shape[:axes])
            return tuple(map(int, tensor.shape[axes:]))

        with_paths(lambda path, leaf: isinstance(leaf, Tensor) and element_shape(path, leaf), given)
        return self.traced(given, torch.broadcast_shapes(*shapes), element_shape)

    def incoming(self, gradients: Sequence[Tensor], results: Sequence[Tensor]) -> dict[str, Any]:
        pairs = zip(outputs(self.forward.signature), gradients, strict=True)
        return {each.name + GRADIENT: own for each, own in pairs if own is not None and own.is_floating_point()}

    def gradients(self, given: Mapping[str, Any], wanted: Sequence[str]) -> Mapping[str, Any]:
        return self.forward.backward(**given, wrt=wanted)


def _plain(number: Any) -> Any:
    """A trace needs values, so a symbol is fixed to its own."""
    return (
        int(number)
        if isinstance(number, torch.SymInt)
        else float(number)
        if isinstance(number, torch.SymFloat)
        else number
    )
