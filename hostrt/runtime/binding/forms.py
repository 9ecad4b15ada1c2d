"""The record that fits a call, where its arguments decide that: the lengths of its lists, and which pointers are null.

Each item of a list becomes an ordinary argument, so nothing else in the runtime knows of lists.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import count
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from hostrt.backends.protocol import Sampler
from hostrt.errors import ArgumentError, type_name
from hostrt.registry import kernel as records
from hostrt.registry.kernel import COMBINED, POINTER, Buffer, Kernel, Scalar
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.binding.tables import with_tables
from hostrt.runtime.spec import Shaped
from hostrt.runtime.variable import Variable
from hostrt.spirv.codes import Decoration
from hostrt.spirv.module import Module

T = TypeVar("T", Buffer, records.Sampler)
_SAMPLER = "_sampler"


def with_lists(kernel: Kernel, arguments: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
    """For flattened arguments. Also gives those, with any list of host arrays taken apart."""
    if kernel.listed and _means_lists(kernel, kernel.listed, arguments):
        kernel = kernel.listed
    if kernel.targets:
        kernel, arguments = with_tables(kernel, arguments)
    if whole := [name for name, value in arguments.items() if _is_list(kernel, name, value)]:
        items = {f"{name}_{at}": item for name in whole for at, item in enumerate(arguments[name])}
        if twice := items.keys() & arguments:
            raise ArgumentError(f"{kernel.name}: {min(twice)} is given twice")
        arguments = flattened({name: value for name, value in arguments.items() if name not in whole} | items)
    if kernel.lists:
        kernel = _expanded(kernel, tuple(_length(kernel, each, arguments) for each in kernel.lists))
    if "PhysicalStorageBufferAddresses" in kernel.capabilities:
        kernel = _with_offsets(kernel, arguments)
    return kernel, arguments


def with_nulls(kernel: Kernel, given: Mapping[str, Any], *, allocates: bool) -> Kernel:
    """A pointer that is given None is null, unless that leaves out an output."""
    nulls = frozenset(
        each.name
        for each in kernel.buffers
        if each.kind == POINTER
        and given.get(each.name, each) is None
        and not (allocates and each.writes and (each.shape is not None or each.count))
    )
    return _unused(kernel, nulls) if nulls else kernel


def _means_lists(kernel: Kernel, listed: Kernel, arguments: Mapping[str, Any]) -> bool:
    if (_list_names(listed) - _list_names(kernel)).isdisjoint(arguments):
        return False
    given = (arguments.get(name) for slot in kernel.slots for name in (slot.name, *slot.aliases))
    return not any(isinstance(each, Shaped | Sampler) for each in given)


@lru_cache(maxsize=256)
def _list_names(kernel: Kernel) -> set[str]:
    """Those under which the arrays that it picks from may be given, whole or as their first items."""
    own = (each for each in kernel.resources if each.binding in kernel.first_bindings and each.offset is None)
    names = [name for each in own for name in (each.name, *each.aliases)]
    return {each for name in names for each in (name, f"{name}_0", name.removesuffix("_0"))}


def _is_list(kernel: Kernel, name: str, value: Any) -> bool:
    if not isinstance(value, list | tuple | np.ndarray) or not getattr(value, "ndim", 1) or not len(value):
        return False
    own = kernel.arguments.get(name)
    return isinstance(kernel.arguments.get(f"{name}_0"), Buffer) if own is None else own in kernel.lists


def _length(kernel: Kernel, whole: Buffer | records.Sampler, arguments: Mapping[str, Any]) -> int:
    names = (whole.name, *whole.aliases)
    length = next(at for at in count() if not any(f"{name}_{at}" in arguments for name in names))
    if not length:
        kind = "Samplers" if not isinstance(whole, Buffer) else "Textures" if whole.is_texture else "Tensors"
        given = [arguments[name] for name in names if name in arguments]
        if not given and any(each.startswith(f"{name}_0_") for name in names for each in arguments):
            raise ArgumentError(f"{kernel.name}: {whole.name} must be a flat list of {kind}, got a nested one")
        if not given:
            raise ArgumentError(f"{kernel.name}: missing argument {whole.name}, a list of {kind}")
        got = repr(given[0]) if isinstance(given[0], Shaped | None) else type_name(given[0])
        got = "an empty one" if isinstance(given[0], list | tuple) else got
        raise ArgumentError(f"{kernel.name}: {whole.name} must be a list of one or more {kind}, got {got}")
    return length


@lru_cache(maxsize=256)
def _expanded(kernel: Kernel, own: tuple[int, ...]) -> Kernel:
    lengths = {each.binding: length for each, length in zip(kernel.lists, own, strict=True)}
    combined = {each.binding for each in kernel.buffers if each.kind == COMBINED}

    def moved(binding: int) -> int:
        return binding + sum(length - 1 for first, length in lengths.items() if (first or 0) < binding)

    def items(each: T) -> Iterator[T]:
        if each.binding is None or each.binding not in lengths:
            yield each if each.binding is None else replace(each, binding=moved(each.binding))
            return
        ending = _SAMPLER * (each.binding in combined and not isinstance(each, Buffer))
        for at in range(lengths[each.binding]):
            name, *aliases = (f"{name.removesuffix(ending)}_{at}{ending}" for name in (each.name, *each.aliases))
            yield replace(each, name=name, aliases=tuple(aliases), binding=moved(each.binding) + at)

    def with_samplers(buffer: Buffer) -> Buffer:
        if buffer.texture is None:
            return buffer
        names = tuple(item.name for name in buffer.texture.samplers for item in samplers[name])
        return replace(buffer, texture=replace(buffer.texture, samplers=names))

    module, samplers = Module(kernel.spirv), {each.name: list(items(each)) for each in kernel.samplers}
    for decoration in module.decorated(Decoration.BINDING):
        decoration.words[2] = moved(decoration.words[2])
    return replace(
        kernel,
        spirv=bytes(module),
        buffers=tuple(item for each in kernel.buffers for item in items(with_samplers(each))),
        samplers=tuple(item for each in samplers.values() for item in each),
        blocks=tuple(
            each if each.binding is None else replace(each, binding=moved(each.binding)) for each in kernel.blocks
        ),
        arrays=tuple((moved(first), length or lengths[first]) for first, length in kernel.arrays),
        listed=None,
    )


def _with_offsets(kernel: Kernel, arguments: Mapping[str, Any]) -> Kernel:
    """Of the 64-bit fields that it adds up to an address, those that are given numbers are scalars."""
    given = (kernel.arguments.get(name) for name, value in arguments.items() if isinstance(value, Integral | Variable))
    numbers = [each for each in given if isinstance(each, Buffer) and each.kind == POINTER and each.elements is None]
    for each in numbers:
        if not each.number or all(other in numbers for other in kernel.buffers if other.number):
            raise ArgumentError(
                f"{kernel.name}: {each.name} is an address, so it takes a Tensor, or None for null, and no number"
            )
    return _as_scalars(kernel, frozenset(each.name for each in numbers)) if numbers else kernel


@lru_cache(maxsize=256)
def _unused(kernel: Kernel, names: frozenset[str]) -> Kernel:
    """The field of an unused pointer stays zero."""
    unused = (
        replace(each, reads=False, writes=False, overwrites=False) if each.name in names else each
        for each in kernel.buffers
    )
    return replace(kernel, buffers=tuple(unused))


@lru_cache(maxsize=256)
def _as_scalars(kernel: Kernel, names: frozenset[str]) -> Kernel:
    own = (each for each in kernel.buffers if each.name in names)
    scalars = (
        Scalar(each.name, each.number or "", (each.offset or 0,), None, each.block, each.aliases) for each in own
    )
    buffers = tuple(each for each in kernel.buffers if each.name not in names)
    return replace(kernel, buffers=buffers, scalars=(*kernel.scalars, *scalars))
