"""A scalar argument that a graph can change."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Variable:
    """Stands for a scalar, a component of one or a thread count. It is `value` until a replay changes it."""

    name: str
    value: Any

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name) or self.name == "self":
            raise ArgumentError(
                f"Variable: name must be a string that `replay` can take as a keyword, got {self.name!r}"
            )
        object.__setattr__(self, "value", _frozen(self.name, self.value))

    def _refuse(self, other: object = None) -> Any:
        if hasattr(other, "storage"):  # a Tensor, whose kernel can take it
            return NotImplemented
        raise ArgumentError(
            f"the Variable {self.name!r} changes in a replay, where Python does not run, so Python cannot "
            "compute with it or test it; pass it to a kernel or to a Tensor's arithmetic"
        )

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Variable):
            return (self.name, self.value) == (other.name, other.value)
        return self._refuse(other) if isinstance(other, numbers.Number) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.name, self.value))

    __bool__ = __float__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = __rpow__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


def variable_names(value: Any) -> Iterator[str]:
    if isinstance(value, Variable):
        yield value.name
    elif isinstance(value, tuple | list):
        for part in value:
            yield from variable_names(part)


def substituted(value: Any, settings: Mapping[str, Any]) -> Any:
    """`value`, with each variable in it replaced by its setting, or else by its own value."""
    if isinstance(value, Variable):
        return settings.get(value.name, value.value)
    return [substituted(part, settings) for part in value] if any(variable_names(value)) else value


def unshared(value: Any) -> Any:
    """A copy of any lists and arrays in it."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(unshared, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _frozen(name: str, value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, tuple | list):
        return tuple(_frozen(name, part) for part in value)
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"Variable: the value of {name!r} must be a number, or a vector or matrix, got {value!r}")
    return value
