"""An operator's arguments and results, which may nest in tuples, lists and dicts."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.registry import Kernel, Registry
from hostrt.runtime import Tensor, Texture
from hostrt.symbols import plain


class Unchanging:
    """An object that stays the same for good, so an operator's plan can be kept for it."""


_BY_VALUE = (
    Unchanging,
    Kernel,
    Registry,
    np.dtype,
    type,
    Enum,
    FunctionType,
    BuiltinFunctionType,
    frozenset,
    bytes,
    range,
)
_INTEGERS = frozenset({int})


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with the function's result for each leaf but the integers in sequences."""
    kind = type(value)
    if issubclass(kind, (tuple, list)):
        parts = [each if type(each) is int else mapped(function, each) for each in value]
        return getattr(kind, "_make", kind)(parts)
    if kind is dict or kind is OrderedDict:
        items = {name: mapped(function, each) for name, each in value.items()}
        return items if kind is dict else kind(items)
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def downloaded(value: Any) -> Any:
    """`value`, with an array for each Tensor and Texture."""
    return mapped(lambda leaf: leaf.numpy() if isinstance(leaf, Tensor | Texture) else leaf, value)


@contextmanager
def unchanged(name: str, *values: Any) -> Iterator[None]:
    """Refuse a block that changes their lists, dicts or dataclasses, which a plan would not repeat."""

    def state() -> object:
        found: list[Any] = []
        return key_of(plain(values), found), [*map(id, found)]

    before = state()
    yield
    if state() != before:
        raise ArgumentError(
            f"{name}: it changed a list, a dict or a dataclass among its arguments. An operator's function is traced, "
            "so later calls would not repeat that; return the new values instead"
        )


def key_of(value: Any, found: list[Any]) -> Any:
    """What tells this argument from any that could be traced otherwise. As plain keys, 2, 2.0 and True would be one.

    `found` gains its Tensors, its Textures and all else that has no key, such as arrays.
    """
    kind = type(value)
    if kind is float or kind is bool or kind is str:
        return repr(value)
    if kind is int or value is None:
        return value
    if kind is Tensor or kind is Texture:
        found.append(value)
        return value.spec if kind is Tensor else (value.spec, value.ndim)
    if isinstance(value, tuple | list):
        return kind, *(value if _INTEGERS.issuperset(map(type, value)) else [key_of(each, found) for each in value])
    if kind is dict or kind is OrderedDict:
        return kind, *[(key_of(name, found), key_of(each, found)) for name, each in value.items()]
    if isinstance(value, _BY_VALUE):
        return kind, value
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if kind is slice:
        return kind, key_of((value.start, value.stop, value.step), found)
    if dataclasses.is_dataclass(value):
        inner: list[Any] = []
        state = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
        for name in getattr(value, "__dict__", state).keys() - state.keys():  # such as what `__post_init__` set
            if not isinstance(getattr(kind, name, None), cached_property):
                state[name] = name, getattr(value, name)
        key = key_of([*state.values()], inner)
        if not inner:
            return kind, key
    found.append(value)
    return ...
