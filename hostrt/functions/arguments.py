"""From the arguments of a Python call to those of the operator behind a function."""

import inspect
import keyword
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, CompileError
from hostrt.functions.signature import Parameter
from hostrt.operators import operator
from hostrt.operators.kinds import is_array
from hostrt.operators.trees import leaves
from hostrt.registry.layout import STRUCT
from hostrt.runtime import Tensor, Texture, Variable
from hostrt.runtime.host_arrays import as_array, fits, laid_out

_READY = frozenset({Tensor, Texture, int, float, bool, Variable, type(None)})
# Beside a Tensor, an array of one element goes with the scalars if it has no more numbers than this.
_MAX_SCALARS = 16


class Arguments:
    """`body` gets a dict of the parameters that were given, and one of the other arguments.

    A backward pass keeps every array, since only those have gradients, and it does not stream, since it sums over rows.
    """

    def __init__(
        self,
        name: str,
        parameters: Sequence[Parameter],
        generics: Collection[str],
        body: Callable[..., Any],
        *,
        is_backward: bool = False,
    ) -> None:
        def function(*arguments: Any, **others: Any) -> Any:
            pairs = zip(parameters, arguments, strict=False)
            return body({each.name: value for each, value in pairs if value is not None}, others)

        self._name, self._parameters, self._generics, self._is_backward = name, parameters, generics, is_backward
        kinds = inspect.Parameter
        own = [kinds(_python_name(each.name), kinds.POSITIONAL_ONLY, default=None) for each in parameters]
        vars(function)["__signature__"] = inspect.Signature([*own, kinds("hostrt_others", kinds.VAR_KEYWORD)])
        function.__name__ = name
        self._operator = operator(rows=() if is_backward else self._rows, strided=True)(function)

    def call(self, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        if named or len(arguments) > len(self._parameters) or not _READY.issuperset(map(type, arguments)):
            arguments = self._arranged(arguments, named)
        try:
            return self._operator(*arguments, **named)
        except CompileError as error:  # the fault is in the shader, so these frames are only noise
            raise error.with_traceback(None) from None

    def _arranged(self, arguments: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        """The arguments in order, which are taken out of `named`."""
        parameters = self._parameters
        if len(arguments) > len(parameters):
            listed = ", ".join(each.name for each in parameters)
            raise ArgumentError(f"{self._name}: it takes the arguments ({listed}), got {len(arguments)}")
        values = [*arguments, *[named.pop(each.name, None) for each in parameters[len(arguments) :]]]
        for each in parameters[: len(arguments)] if named else ():
            if each.name in named:
                raise ArgumentError(f"{self._name}: {each.name} is given twice")
        kinds = set(map(type, values))
        for name, value in named.items() if Tensor not in kinds else ():  # a global, which may be a buffer
            named[name] = as_array(value, name) if type(value) is list and value and _is_plain(value) else value
        if _READY.issuperset(kinds):
            return values
        has_tensor = Tensor in kinds or Tensor in map(type, leaves([each for each in values if type(each) is dict]))
        has_data = any(hasattr(each, "dtype") for each in values)
        return [self._taken(each, value, has_tensor, has_data) for each, value in zip(parameters, values, strict=True)]

    def _taken(self, parameter: Parameter, value: Any, is_beside_tensor: bool, is_beside_data: bool) -> Any:
        """A list becomes an array, unless it is one element, which can go with the kernel's scalars."""
        own, what = parameter.type, f"{self._name}: {parameter.name}"
        if parameter.writes:
            return value
        if isinstance(value, Mapping) and own.item == STRUCT:
            fields = {each.name: each for each in own.fields}
            return {
                key: self._taken(fields[key], part, is_beside_tensor, True) if key in fields else part
                for key, part in value.items()
            }
        is_numbers = isinstance(value, list | tuple | range) and _is_plain(value)
        if own.holds_resources:
            return as_array(value, what) if is_numbers and not own.shape else value
        if type(value) is np.ndarray and is_beside_tensor and value.ndim == len(own.shape):
            is_scalar = value.size <= _MAX_SCALARS and own.item != STRUCT and not self._is_backward
            return value.tolist() if is_scalar else value
        if not is_numbers:
            return value
        if own.item == STRUCT:
            return laid_out(value, own.dtype, what) if own.fields else value
        if is_beside_tensor and _depth(value) == len(own.shape) and not isinstance(value, range):
            return value
        array = as_array(value, what)
        if own.item in self._generics and not is_beside_data and array.dtype.kind in "if":
            narrow = np.dtype(f"{array.dtype.kind}4")  # nothing becomes 64 bits unasked
            return array.astype(narrow) if fits(array, narrow) else array
        return array

    def _rows(self, given: Mapping[str, Any]) -> list[str]:
        """The arguments that have the results' first axis."""
        ranks = {}
        for each in self._parameters:
            value: Any = given.get(name := _python_name(each.name))
            if isinstance(value, Mapping) and any(map(is_array, leaves(value))):
                return []
            if is_array(value) and not each.type.holds_resources and value.ndim > len(each.type.shape):
                ranks[name] = value.ndim - len(each.type.shape)
        names = [name for name, rank in ranks.items() if rank == max(ranks.values())]
        return [name for name in names if given[name].shape[0] != 1] or names


def _python_name(name: str) -> str:
    return name + "_" * keyword.iskeyword(name)


def _depth(value: Any) -> int:
    return 1 + (_depth(value[0]) if value else 0) if isinstance(value, list | tuple) else 0


def _is_plain(value: Any) -> bool:
    """Whether a list has only numbers, as far as its ends tell. One that has Variables is short."""
    if not isinstance(value, list | tuple):
        return isinstance(value, int | float | np.generic | np.ndarray | range)
    return all(map(_is_plain, value if len(value) <= _MAX_SCALARS else (value[0], value[-1])))
