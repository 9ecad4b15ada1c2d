"""Matching what a caller passed to the arguments of a kernel: aliases, dicts, lists of structs and bit fields."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hostrt.backends.protocol import Sampler
from hostrt.errors import ArgumentError, suggest
from hostrt.registry import Kernel, Scalar
from hostrt.registry.layout import BitField
from hostrt.runtime.binding.aliasing import ALIASED, Aliased, meant_overlaps
from hostrt.runtime.spec import Shaped

MAX_LISTED_NAMES, MAX_NESTING = 40, 32


def holds_arguments(value: Any) -> bool:
    """Whether it is a dict, is `aliased`, or is a list that is not of numbers. Any kernel takes such a value apart."""
    for _ in range(MAX_NESTING):
        if not isinstance(value, tuple | list):
            return isinstance(value, Mapping | Aliased)
        if not value or isinstance(value[0], Shaped) or isinstance(value[-1], Shaped | Sampler):
            return bool(value)
        value = value[0]
    return False


def flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`params={"gain": 2}` as `params_gain=2`, and `photo=(texture, sampler)` as `photo` and `photo_sampler`."""
    flat, marked = dict[str, Any](), set[str]()
    pending: list[tuple[str, Any, tuple[int, ...]]] = [(name, value, ()) for name, value in arguments.items()]
    for name, value, holders in pending:
        if id(value) in holders:
            raise ArgumentError(f"dispatch: {name} holds itself; link the elements of a ring by their indices")
        if not holds_arguments(value) or len(holders) > MAX_NESTING:
            if flat.setdefault(name, value) is not value:
                raise ArgumentError(f"dispatch: {name} is given twice")
        elif isinstance(value, Aliased):
            pending.append((name, value.tensor, holders))
            marked.add(name)
        elif isinstance(value, tuple | list) and [isinstance(each, Sampler) for each in value] == [False, True]:
            pending += (name, value[0], holders), (f"{name}_sampler", value[1], holders)
        else:
            pending += [(f"{name}_{key}", part, (*holders, id(value))) for key, part in _parts(value)]
    if marked and (meant := meant_overlaps(flat, marked)):
        flat[ALIASED] = flat.get(ALIASED, ()) + meant
    return flat


def resolved(kernel: Kernel, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments under the names of the kernel's record. Refuses one that it does not have."""
    given: dict[str, Any] = {}
    bits: dict[Scalar, dict[BitField, Any]] = {}
    pending = list(arguments.items())
    for name, value in pending:
        if argument := kernel.arguments.get(name):
            if argument.name in given:
                raise ArgumentError(f"{kernel.name}: {argument.name} is given twice, under two of its names")
            given[argument.name] = value
        elif name in _bit_fields(kernel):
            word, field = _bit_fields(kernel)[name]
            bits.setdefault(word, {})[field] = value
        elif name in _holders(kernel) and (parts := list(_parts(value))):
            pending += [(f"{name}_{key}", part) for key, part in parts]
        else:
            raise _unknown(kernel, name, value)
    return given | {word.name: _packed(kernel, word, fields) for word, fields in bits.items()}


def check_missing(kernel: Kernel, given: Collection[str]) -> None:
    groups = (kernel.buffers, kernel.samplers, kernel.scalars)
    if missing := [each for group in groups for each in group if each.required and each.name not in given]:
        raise ArgumentError(f"{kernel.name}: missing argument {_listed(_spelt(missing))}")


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, np.void | np.ndarray) and not value.ndim:
        return ((name, value[name]) for name in value.dtype.names or ())
    return enumerate(value) if isinstance(value, tuple | list | np.ndarray) else ()


@lru_cache(maxsize=256)
def _bit_fields(kernel: Kernel) -> dict[str, tuple[Scalar, BitField]]:
    return {
        field_name(name, field): (word, field)
        for word in kernel.scalars
        for name in (word.name, *word.aliases)
        for field in word.bits
    }


@lru_cache(maxsize=256)
def _holders(kernel: Kernel) -> set[str]:
    """Every name that could be a struct's or an array's."""
    names = (*kernel.arguments, *_bit_fields(kernel))
    return {name[:at] for name in names for at, letter in enumerate(name) if letter == "_"}


def field_name(word_name: str, field: BitField) -> str:
    return word_name.rpartition("$")[0] + field.name


def _packed(kernel: Kernel, word: Scalar, values: Mapping[BitField, Any]) -> int:
    bits = 0
    for field in word.bits:
        name, lowest = field_name(word.name, field), -(2 ** (field.width - 1)) * field.signed
        if field not in values:
            raise ArgumentError(f"{kernel.name}: missing argument {name}")
        value, highest = values[field], lowest + 2**field.width - 1
        if not (isinstance(value, int | np.integer | np.bool_) and lowest <= int(value) <= highest):
            raise ArgumentError(
                f"{kernel.name}: {name} must be an integer of {field.width} bits, {lowest} to {highest}, got {value!r}"
            )
        bits |= int(value) % 2**field.width << field.shift
    return bits


def _spelt(arguments: Iterable[Any]) -> Iterator[str]:
    """Their names, with each word of bit fields as those."""
    for each in arguments:
        yield from [field_name(each.name, field) for field in getattr(each, "bits", ())] or [each.name]


def _listed(names: Iterable[str]) -> str:
    first = list(names)
    return ", ".join(first[:MAX_LISTED_NAMES]) + ", ..." * (len(first) > MAX_LISTED_NAMES)


def _unknown(kernel: Kernel, name: str, value: Any) -> ArgumentError:
    if name == ALIASED:
        return ArgumentError(f"{kernel.name}: only a call or a dispatch takes hostrt.aliased; pass separate tensors")
    groups = (kernel.buffers, kernel.samplers, kernel.scalars, kernel.constants)
    known = list(_spelt(each for group in groups for each in group))
    hint = " Pass threads by position: dispatch(kernel, threads, ...)." if name == "threads" else suggest(name, known)
    if name in _holders(kernel):
        hint = f" A struct takes a dict of its members, and an array a list, not {type(value).__name__}."
    elif (item := re.fullmatch(r"(.+_\d+)_\d+", name)) and item[1] in kernel.arguments:
        hint = f" The list for {item[1].rpartition('_')[0]} must be flat, and is nested."
    elif re.fullmatch(r".+_[1-9]\d*", name) and f"{name.rpartition('_')[0]}_0" in kernel.arguments:
        hint = f" The list for {name.rpartition('_')[0]} is longer than its array."
    return ArgumentError(f"{kernel.name}: unknown argument {name!r}; it takes {_listed(known)}.{hint}")
