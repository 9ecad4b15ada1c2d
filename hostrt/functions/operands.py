"""Tensors as the values of a function's parameters: checking their types, and finding each number of an element."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.functions.signature import Type, member_path, subscripts
from hostrt.operators.tracing import Conversion, is_host_array
from hostrt.registry.layout import STRUCT
from hostrt.runtime import Tensor
from hostrt.runtime.strides import Walk

# The kernel has a statement for each.
MAX_NUMBERS = 1024


class Number(NamedTuple):
    """One number of an element."""

    path: str  # from the element, in Slang: `.position[1]`
    type: Type  # that it is an item of
    place: tuple[int, ...]  # on the tensor's last axes
    offset: int  # from there, in a struct
    nbytes: int


class _MismatchError(Exception):
    """A dtype does not hold a type's values."""


@dataclass
class Operand:
    """A tensor, each of whose elements is read into the kernel's `target`, written from it, or both."""

    name: str
    target: str
    type: Type
    tensor: Tensor
    reads: bool
    writes: bool
    numbers: list[Number] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its elements."""
        return self.tensor.shape[: self.tensor.ndim - len(self.type.shape)]

    @property
    def inner_strides(self) -> list[int]:
        return [each % 2**32 for each in self.tensor.strides[len(self.shape) :]]

    @property
    def is_aligned(self) -> bool:
        """A field of a packed struct may not be."""
        unit = min(max((each.nbytes for each in self.numbers), default=1), 4)
        return not any(each % unit for each in (self.tensor.start, *self.tensor.spec.walk))

    def walk(self, shape: Sequence[int]) -> Walk:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.tensor.strides, strict=False)]
        return Walk(self.tensor.start, [0] * (len(shape) - len(own)) + own)


def checked(function: str, operand: Operand) -> Operand:
    """With its numbers. A host array of another dtype is converted, and a Tensor is refused."""
    own, tensor, what = operand.type, operand.tensor, f"{function}: {operand.name}"
    if tensor.ndim < len(own.shape) or tensor.shape[len(operand.shape) :] != own.shape:
        wanted = ", ".join(["...", *map(str, own.shape)])
        raise ArgumentError(f"{what} is a {own.name}, so it must have the shape ({wanted}), got {tensor.shape}")
    try:
        for index in own.indices():
            for path, kind, offset, nbytes in _numbers(own, tensor.dtype, subscripts(index), 0, False):
                operand.numbers.append(Number(path, kind, index, offset, nbytes))
                if len(operand.numbers) > MAX_NUMBERS:
                    raise ArgumentError(f"{what} has over {MAX_NUMBERS:,} numbers in an element; pass it as a buffer")
        if any((each.offset | tensor.dtype.itemsize) % min(each.nbytes, 4) for each in operand.numbers):
            raise _MismatchError("its fields are not aligned")
    except _MismatchError as flaw:
        is_alike = set(own.dtype.names or ()) == set(tensor.dtype.names or ())
        if is_host_array(tensor) and is_alike:
            raise Conversion(tensor.storage.number, own.dtype) from None
        if own.item == STRUCT:
            raise ArgumentError(
                f"{what} is a {own.name}, but {flaw}; lay it out with "
                f"dev.tensor(data, {function}.dtype_of({operand.name!r})), or pass a dict of its fields"
            ) from None
        remedy = "pick a field of it" if tensor.dtype.names else f"convert it with .astype({own.dtype.name!r})"
        raise ArgumentError(f"{what} must have dtype {own.dtype}, got {tensor.dtype}; {remedy}") from None
    return operand


def _numbers(
    own: Type, dtype: np.dtype[Any], path: str, offset: int, is_field: bool
) -> Iterator[tuple[str, Type, int, int]]:
    """Those of one item."""
    if own.item != STRUCT:
        if dtype != own.dtype and not (is_field and own.item == "bool" and dtype == np.uint32):
            raise _MismatchError(f"its {path.lstrip('.')} is {dtype}, and not {own.dtype}")
        yield path, own, offset, dtype.itemsize
        return
    names = [each.name for each in own.fields]
    if set(dtype.names or ()) != set(names):
        got = ", ".join(dtype.names) if dtype.names else dtype
        raise _MismatchError(f"{own.item_name} has the fields {', '.join(names)}, where the dtype has {got}")
    for member in own.fields:
        stored, start = dict(dtype.fields or {})[member.name][:2]
        base, shape, strides = _axes(stored, member.type)
        # A vector may be padded, as in the dtype of a buffer's elements.
        if len(shape) != len(member.type.shape) or any(np.less(shape, member.type.shape)):
            raise _MismatchError(f"its {member.name} has the shape {tuple(shape)}, and not {member.type.shape}")
        for index in member.type.indices():
            place = offset + start + sum(at * stride for at, stride in zip(index, strides, strict=True))
            inner = path + member_path(member.name) + subscripts(index)
            yield from _numbers(member.type, base, inner, place, True)


def _axes(stored: np.dtype[Any], own: Type) -> tuple[np.dtype[Any], list[int], list[int]]:
    """The items of a field, and their shape and strides. A column-major matrix is stored as a struct of `columns`."""
    array = np.empty((), [("field", stored)])["field"]
    if own.item != STRUCT and array.dtype.names == ("columns",):
        array = np.swapaxes(array["columns"], -1, -2)
    return array.dtype, list(array.shape), list(array.strides)
