"""Where the numbers of a shader's type lie in memory."""

import importlib
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

STRUCT, POINTER = "struct", "pointer"
BASE_STRUCT = "$base"  # the member that holds what a struct inherits
SCALAR, VECTOR, MATRIX = 0, 1, 2
SMALL_FLOATS = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}  # with their names in ml_dtypes


@dataclass(frozen=True)
class BitField:
    name: str
    signed: bool
    shift: int
    width: int


@dataclass(frozen=True)
class Layout:
    """A struct's member or a buffer's element: a strided array of numbers, structs or pointers."""

    name: str
    type: str  # an element type, STRUCT or POINTER
    offset: int = 0
    shape: tuple[int, ...] = ()  # the axes of arrays, then those of a vector or of a matrix, rows first
    strides: tuple[int, ...] = ()
    rank: int = SCALAR  # how many of the axes are a vector's or a matrix's
    members: tuple["Layout", ...] = ()  # of a pointer, the array that it points to
    bits: tuple[BitField, ...] = ()  # if it is the word that holds these
    target: int | None = None  # of a pointer in a table, a place among its kernel's `targets`

    @property
    def holds_pointers(self) -> bool:
        return self.type == POINTER or any(each.holds_pointers for each in self.members)

    @property
    def item_bytes(self) -> int:
        if self.type == STRUCT:
            return max((member.offset + member.extent for member in self.members), default=0)
        return 8 if self.type == POINTER else scalar_bytes(self.type)

    @property
    def extent(self) -> int:
        """The bytes from its start to the end of its last number."""
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else last + self.item_bytes

    @property
    def is_column_major(self) -> bool:
        return self.rank == MATRIX and self.strides[-2] < self.strides[-1]

    def repeated(self, length: int, stride: int) -> "Layout":
        """An array of it. A length of zero is one that only the tensor gives."""
        return replace(self, shape=(length, *self.shape), strides=(stride, *self.strides))

    def item(self, index: int = 0) -> "Layout":
        """One item along its first axis."""
        offset = self.offset + index * self.strides[0]
        return replace(self, offset=offset, shape=self.shape[1:], strides=self.strides[1:])

    def sized(self, length: int) -> "Layout":
        """With this length for an array at its end that only the tensor gives one."""
        if self.shape[:1] == (0,):
            return replace(self, shape=(length, *self.shape[1:]))
        return replace(self, members=tuple(member.sized(length) for member in self.members))

    def offsets(self) -> list[int]:
        """Of each item, in C's order."""
        places = itertools.product(*map(range, self.shape))
        return [self.offset + sum(map(operator.mul, place, self.strides)) for place in places]

    def leaves(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "Layout"]]:
        """Its numbers, vectors, matrices, pointers and plain arrays of numbers, with the names that lead to them."""
        if len(self.shape) > self.rank and self.shape[0] and (len(self.shape) > 1 or self.type in (STRUCT, POINTER)):
            for index in range(self.shape[0]):
                yield from self.item(index).leaves((*path, str(index)))
        elif self.type == STRUCT and not self.shape:
            for member in self.members:
                inner = path if member.name == BASE_STRUCT else (*path, member.name)
                yield from replace(member, offset=self.offset + member.offset).leaves(inner)
        else:
            yield path, self

    def dtype(self, room: int | None = None) -> np.dtype[Any]:
        """A NumPy dtype with its bytes, and `room` in all if that is given.

        NumPy's subarrays have no gaps, so padding lengthens their axes, and a number that is padded is a struct whose
        one field is `value`. They cannot be transposed either, so a column-major matrix is a struct of `columns`.
        """
        shape, strides = list(self.shape), list(self.strides)
        if self.is_column_major:
            shape[-2:], strides[-2:] = shape[:-3:-1], strides[:-3:-1]
        outer = [room, *strides]
        if self.type == STRUCT:
            base = _struct_dtype(self.members, outer[-1] or self.item_bytes)
        elif self.type in SMALL_FLOATS:
            base = small_float(self.type)
        else:
            base = np.dtype(f"{'u' if self.type in ('bool', POINTER) else self.type[0]}{self.item_bytes}")
        if (outer[-1] or 0) > base.itemsize:
            base = np.dtype({"names": ["value"], "formats": [base], "itemsize": outer[-1] or 0})
        lengths = [
            span // stride if span else length for length, stride, span in zip(shape, strides, outer, strict=False)
        ]
        if self.is_column_major:
            base, lengths = np.dtype([("columns", base, tuple(lengths[-2:]))]), lengths[:-2]
        return np.dtype((base, tuple(lengths))) if lengths else base


def scalar_bytes(scalar_type: str) -> int:
    """The size of a number in a shader's memory."""
    return 4 if scalar_type == "bool" else int(scalar_type.lstrip("bfiu").partition("e")[0]) // 8


def small_float(scalar_type: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), SMALL_FLOATS[scalar_type]))
    return dtype


def _struct_dtype(members: tuple[Layout, ...], itemsize: int) -> np.dtype[Any]:
    formats = [member.dtype() for member in members]
    names = ["_".join(bit.name for bit in member.bits) or member.name for member in members]
    offsets = [member.offset for member in members]
    ends = [offset + each.itemsize for offset, each in zip(offsets, formats, strict=True)]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": max([itemsize, *ends])})
