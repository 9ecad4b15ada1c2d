"""PyTorch operators whose arguments are any nest of tensors, numbers and strings.

A schema has one type for each argument, but a function's may be a tensor in one call, and a number or a dict in the
next. So these operators share one schema: a text that gives the nest's form, its numbers, and its tensors.
"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hostrt.torch.errors import CallTypeError, UnsupportedError
from hostrt.torch.library import Rules, define

MAX_TENSORS = 32
# The form starts with the mark, and has these in place of each tensor and each number.
_MARK, _TENSOR, _NUMBER = "hostrt ", b"tensor", b"number"
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)

Path = tuple[Any, ...]


def pack(what: str, nest: Any) -> list[Any]:
    """The arguments of such an operator."""
    numbers, tensors = list[Any](), list[Tensor]()

    def form(path: Path, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            if leaf.layout != torch.strided:
                raise UnsupportedError(f"{what}: {dotted(path)} must be a dense tensor, got {leaf.layout}")
            tensors.append(leaf)
            return _TENSOR
        leaf = leaf.item() if isinstance(leaf, np.generic) else leaf
        if isinstance(leaf, bool | str | None):
            return leaf
        if not isinstance(leaf, _NUMBERS):
            raise CallTypeError(
                f"{what}: {dotted(path)} must be a tensor, a number or a string, got {type(leaf).__name__}"
            )
        numbers.append(leaf)
        return _NUMBER

    text = _MARK + repr(with_paths(form, nest))
    if len(tensors) > MAX_TENSORS:
        raise UnsupportedError(f"{what}: it takes at most {MAX_TENSORS} tensors, got {len(tensors)}")
    return [text, numbers, *tensors]


def is_packed(arguments: Sequence[Any]) -> bool:
    return bool(arguments) and isinstance(arguments[0], str) and arguments[0].startswith(_MARK)


def unpack(text: str, numbers: Sequence[Any], *tensors: Any) -> Any:
    """The reverse of `pack`."""
    rest: dict[bytes, Iterator[Any]] = {_TENSOR: iter(tensors), _NUMBER: iter(numbers)}
    return with_paths(lambda _, leaf: next(rest[leaf]) if isinstance(leaf, bytes) else leaf, _form(text))


def tensor_paths(text: str) -> list[Path]:
    """The keys that lead to each tensor."""
    paths: list[Path] = []
    with_paths(lambda path, leaf: paths.append(path) if leaf == _TENSOR else None, _form(text))
    return paths


def with_paths(function: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """The nest, with the function's result for each leaf."""
    if isinstance(nest, Mapping):
        return {key: with_paths(function, each, (*path, key)) for key, each in nest.items()}
    if isinstance(nest, tuple | list):
        parts = (with_paths(function, each, (*path, at)) for at, each in enumerate(nest))
        return list(parts) if isinstance(nest, list) else tuple(parts)
    return function(path, nest)


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def define_packed(name: str, run: Callable[[Any], Any], fake: Callable[[Any], Any], rules: Rules) -> Any:
    """`run` and `fake` take the nest, and give a list of tensors."""

    def on_nest(function: Callable[[Any], Any], *arguments: Any) -> Any:
        return function(unpack(*arguments))

    tensors = ", ".join(f"Tensor? tensor_{at}=None" for at in range(MAX_TENSORS))
    schema = f"{name}(str form, Scalar[] numbers, {tensors}) -> Tensor[]"
    return define(schema, partial(on_nest, run), partial(on_nest, fake), rules)


@lru_cache(maxsize=1024)
def _form(text: str) -> Any:
    return ast.literal_eval(text.removeprefix(_MARK))
