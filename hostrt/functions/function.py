"""What `hostrt.function` gives."""

import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from hostrt.errors import ArgumentError, CompileError, suggest
from hostrt.functions.calls import RESULT, Call
from hostrt.functions.generics import specialized_name
from hostrt.functions.kernels import ENTRY_POINT
from hostrt.functions.signature import VOID, Json, Parameter, Signature, read_signature
from hostrt.operators import operator
from hostrt.operators.kinds import is_array
from hostrt.operators.tracing import current_device
from hostrt.operators.trees import leaves
from hostrt.registry import Kernel
from hostrt.registry.layout import STRUCT
from hostrt.runtime import Tensor, Texture, Variable
from hostrt.runtime.spec import as_array, fits, laid_out

_READY = frozenset({Tensor, Texture, int, float, bool, Variable})
# Beside a Tensor, an array of one element goes with the scalars if it has no more numbers than this.
_MAX_SCALARS = 16


class Source(Protocol):
    """What the compiler offers of a function."""

    name: str
    signature: Json
    has_loops: bool

    def specialized(self, name: str) -> Json | None: ...
    def kernels(self, appendix: str, entry_point: str) -> list[Kernel]: ...


class Function:
    """A Slang function as an operator. Made by `hostrt.function`.

    Its arguments go by position or by name, with any `out` parameters last, and are broadcast against each other. It
    returns the function's return value and `out` parameters: one, or a tuple.
    """

    def __init__(self, source: Source) -> None:
        self._source, self.signature = source, read_signature(source.name, source.signature)
        self.__name__ = self.name = source.name.partition("<")[0].replace("::", ".").rpartition(".")[2]
        self.parameters = sorted(self.signature.parameters, key=lambda each: not each.reads)
        self._places = {each.name: at for at, each in enumerate(self.parameters)}
        self._signatures: dict[str, Signature] = {}
        self._kernels: dict[str, Kernel] = {}
        self._operator = self._as_operator(self._forward, self.parameters, self._rows)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) > len(self._places) or not _READY.issuperset(map(type, arguments)):
            arguments = self._arranged(self.parameters, arguments, named)
        try:
            return self._operator(*arguments, **named)
        except CompileError as error:  # the fault is in the shader, so these frames are only noise
            raise error.with_traceback(None) from None

    def __repr__(self) -> str:
        return f"<Function {self.name}({', '.join(self._places)})>"

    def dtype_of(self, name: str) -> np.dtype[Any]:
        """The NumPy dtype of one element of a parameter, or with "result" of the return value."""
        types = {RESULT: self.signature.result} | {each.name: each.type for each in self.parameters}
        types = {key: own for key, own in types.items() if not own.holds_resources and own.item != VOID}
        if self.signature.generics:
            raise ArgumentError(f"{self.name}: it is generic, so its arguments decide its dtypes")
        if name not in types:
            raise ArgumentError(
                f"{self.name}: dtype_of takes one of {', '.join(types)}, got {name!r}.{suggest(str(name), types)}"
            )
        return np.dtype((types[name].dtype, types[name].shape))

    def _as_operator(self, body: Callable[..., Any], parameters: Sequence[Parameter], rows: Any) -> Callable[..., Any]:
        """`body` gets a dict of the parameters that were given, and one of the other arguments."""

        def function(*arguments: Any, **others: Any) -> Any:
            pairs = zip(parameters, arguments, strict=False)
            return body({each.name: value for each, value in pairs if value is not None}, others)

        kinds = inspect.Parameter
        own = [kinds(_python_name(each.name), kinds.POSITIONAL_ONLY, default=None) for each in parameters]
        function.__signature__ = inspect.Signature([*own, kinds("hostrt_globals", kinds.VAR_KEYWORD)])  # type: ignore[attr-defined]
        function.__name__ = self.name
        return operator(rows=rows, strided=True)(function)

    def _arranged(self, parameters: Sequence[Parameter], arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """The arguments in order, which are taken out of `named`."""
        if len(arguments) > len(parameters):
            listed = ", ".join(each.name for each in parameters)
            raise ArgumentError(f"{self.name}: it takes the arguments ({listed}), got {len(arguments)}")
        values = [*arguments, *[named.pop(each.name, None) for each in parameters[len(arguments) :]]]
        for each in parameters[: len(arguments)] if named else ():
            if each.name in named:
                raise ArgumentError(f"{self.name}: {each.name} is given twice")
        kinds = set(map(type, values))
        if not kinds <= _READY | {type(None)}:
            is_beside_data = any(hasattr(each, "dtype") for each in values)
            values = [
                self._taken(each, value, Tensor in kinds, is_beside_data)
                for each, value in zip(parameters, values, strict=True)
            ]
        return values

    def _taken(self, parameter: Parameter, value: Any, is_beside_tensor: bool, is_beside_data: bool) -> Any:
        """A list becomes an array, unless it is one element, which can go with the kernel's scalars."""
        own, what = parameter.type, f"{self.name}: {parameter.name}"
        if isinstance(value, Mapping) and own.item == STRUCT:
            fields = {each.name: each for each in own.fields}
            return {
                key: self._taken(fields[key], part, is_beside_tensor, True) if key in fields else part
                for key, part in value.items()
            }
        if parameter.writes:
            return value
        is_sequence = isinstance(value, list | tuple | range)
        if own.holds_resources:
            return as_array(value, what) if is_sequence and not own.shape and _is_plain(value) else value
        if type(value) is np.ndarray and is_beside_tensor and value.ndim == len(own.shape):
            return value.tolist() if value.size <= _MAX_SCALARS and own.item != STRUCT else value
        if not is_sequence or not _is_plain(value):
            return value
        if own.item == STRUCT:
            return laid_out(value, own.dtype, what) if own.fields else value
        if is_beside_tensor and _depth(value) == len(own.shape) and not isinstance(value, range):
            return value
        array = as_array(value, what)
        if own.item in self.signature.generics and not is_beside_data and array.dtype.kind in "if":
            narrow = np.dtype(f"{array.dtype.kind}4")  # nothing becomes 64 bits unasked
            return array.astype(narrow) if fits(array, narrow) else array
        return array

    def _rows(self, given: Mapping[str, Any]) -> list[str]:
        """The arguments that have the results' first axis."""
        ranks = {}
        for each in self.parameters:
            value: Any = given.get(name := _python_name(each.name))
            if isinstance(value, Mapping) and any(map(is_array, leaves(value))):
                return []
            if is_array(value) and not each.type.holds_resources and value.ndim > len(each.type.shape):
                ranks[name] = value.ndim - len(each.type.shape)
        names = [name for name, rank in ranks.items() if rank == max(ranks.values())]
        return [name for name in names if given[name].shape[0] != 1] or names

    def _forward(self, given: Mapping[str, Any], others: Mapping[str, Any]) -> Any:
        call = self._call(given, others)
        results = call.add_results()
        self._run(call, others)
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _call(self, given: Mapping[str, Any], others: Mapping[str, Any]) -> Call:
        if others and any(each.reads and not each.has_default and each.name not in given for each in self.parameters):
            self._check_names(others, ())
        tensors = (each for each in leaves([given, others]) if isinstance(each, Tensor | Texture))
        device = next((each.device for each in tensors), None) or current_device()
        return Call(self.name, self._specialized(given) if self.signature.generics else self.signature, given, device)

    def _run(self, call: Call, others: Mapping[str, Any]) -> None:
        def compiled(text: str) -> Kernel:
            if text not in self._kernels:
                self._kernels[text] = self._source.kernels(text, ENTRY_POINT)[0]
            self._check_names(others, [name for name in self._kernels[text].arguments if "hostrt_" not in name])
            return self._kernels[text]

        call.launch.run(call.device, call.shape, compiled, not self._source.has_loops, others)

    def _check_names(self, others: Mapping[str, Any], of_the_kernel: Sequence[str]) -> None:
        """Besides its parameters, a function takes the globals of its file."""
        for name in others:
            if not any(f"{each}_".startswith(f"{name}_") for each in of_the_kernel):
                known = list(dict.fromkeys([*self._places, *of_the_kernel]))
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


def _python_name(name: str) -> str:
    return name + "_" * keyword.iskeyword(name)


def _depth(value: Any) -> int:
    return 1 + (_depth(value[0]) if value else 0) if isinstance(value, list | tuple) else 0


def _is_plain(value: Any) -> bool:
    """Whether a list has only numbers, as far as its ends tell. One that has Variables is short."""
    if not isinstance(value, list | tuple):
        return isinstance(value, int | float | np.generic | np.ndarray | range)
    return all(map(_is_plain, value if len(value) <= _MAX_SCALARS else (value[0], value[-1])))
