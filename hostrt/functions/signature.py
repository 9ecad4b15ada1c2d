"""A Slang function's parameters and their types, from the compiler's description of them."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hostrt.registry.kernel import DTYPES
from hostrt.registry.layout import BASE_STRUCT, MATRIX, STRUCT, VECTOR, Layout

Json = dict[str, Any]

# What the items of a type may be, besides the numbers that the kernels' short names stand for, and structs.
VOID, WHOLE = "void", "whole"
# In the order of Slang's numbers for them.
_SCALARS = (WHOLE, VOID, "bool", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "i8", "u8", "i16", "u16")
SLANG_NAMES = {"bool": "bool", "f16": "half", "f32": "float", "f64": "double", "i32": "int", "u32": "uint"}
SLANG_NAMES |= {f"{kind}{bits}": f"{sign}int{bits}_t" for kind, sign in (("i", ""), ("u", "u")) for bits in (8, 16, 64)}
_RANKS = {"vector": VECTOR, "matrix": MATRIX}


@dataclass(frozen=True)
class Type:
    """Items on any number of axes: those of arrays, then those of a vector or a matrix."""

    name: str  # as Slang spells it
    item: str  # a number's short name, a generic parameter, STRUCT, VOID or WHOLE
    item_name: str
    shape: tuple[Any, ...] = ()  # a generic function has the names of its parameters for some sizes
    fields: tuple["Parameter", ...] = ()
    is_differentiable: bool = False
    layout: Layout | None = None  # in a structured buffer, for a struct and its members
    struct_bytes: int = 0  # there, padding included

    @cached_property
    def holds_resources(self) -> bool:
        return self.item == WHOLE or any(each.type.holds_resources for each in self.fields)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of one item. A struct's is the one that a StructuredBuffer of it takes."""
        if self.item != STRUCT:
            return DTYPES[self.item]
        assert self.layout
        return replace(self.layout, shape=(), strides=()).dtype(self.struct_bytes)

    def differentiable_paths(self) -> list[str]:
        """In Slang, from a value to each of its numbers, vectors, matrices and arrays of those that have gradients."""
        if self.item != STRUCT or not self.is_differentiable:
            return [""] * self.is_differentiable
        return [
            subscripts(index) + member_path(each.name) + path
            for index in self.indices()
            for each in self.fields
            if each.is_differentiable
            for path in each.type.differentiable_paths()
        ]

    def indices(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(range, self.shape))


@dataclass(frozen=True)
class Parameter:
    """Or a struct's field."""

    name: str
    type: Type
    reads: bool = True
    writes: bool = False
    is_differentiable: bool = False
    has_default: bool = False
    default: float | None = None  # if it is a literal that reflection, which has float32, gives whole


@dataclass(frozen=True)
class Signature:
    name: str  # with the values of any generic parameters
    parameters: tuple[Parameter, ...]
    result: Type
    generics: dict[str, list[str]]  # those that have no value yet, each with its interfaces
    is_differentiable: bool


def subscripts(index: Sequence[int]) -> str:
    return "".join(f"[{each}]" for each in index)


def member_path(name: str) -> str:
    return "" if name == BASE_STRUCT else f".{name}"


def read_signature(name: str, found: Json) -> Signature:
    generics = found["generics"]
    parameters = tuple(_parameter(each, generics) for each in found["parameters"])
    result = _type(found["result"], generics)
    result = replace(result, is_differentiable=False) if "no_diff" in found["modifiers"] else result
    return Signature(name, parameters, result, generics, "differentiable" in found["modifiers"])


def _parameter(found: Json, generics: Collection[str]) -> Parameter:
    own, modifiers = _type(found["type"], generics), set(found["modifiers"])
    reads, is_differentiable = bool(modifiers & {"in", "inout"}), own.is_differentiable and "no_diff" not in modifiers
    writes = "out" in modifiers
    default = None if own.item == "f64" and isinstance(found.get("default"), float) else found.get("default")
    return Parameter(found["name"], own, reads or not writes, writes, is_differentiable, "default" in found, default)


def _type(found: Json, generics: Collection[str]) -> Type:
    name, kind = found["name"], found["kind"]
    if kind == "scalar":
        item = _SCALARS[found["scalar"]] if found["scalar"] < len(_SCALARS) else WHOLE
        return Type(name, item, name, is_differentiable=item[0] == "f", layout=Layout("", item))
    if re.match(r"(RW)?DiffBuffer<", name):
        return Type(name, WHOLE, name)
    if kind == "struct":
        fields = tuple(_parameter(each, generics) for each in found.get("fields", ()))
        members = [
            replace(each.type.layout, name=each.name, offset=place["offset"])
            for each, place in zip(fields, found.get("fields", ()), strict=True)
            if each.type.layout
        ]
        layout, size = Layout("", STRUCT, members=tuple(members)), found.get("bytes", 0)
        return Type(name, STRUCT, name, (), fields, found.get("is_differentiable", False), layout, size)
    if kind == "other":
        return Type(name, name if name in generics else WHOLE, name)
    inner = _type(found["element"], generics)
    if kind == "enum":
        return replace(inner, name=name, item_name=name)
    shape = found["shape"] or _sizes_in(name, kind)
    laid = _layout(found, inner.layout) if found["shape"] and inner.layout else None
    return replace(inner, name=name, shape=(*shape, *inner.shape), layout=laid)


def _sizes_in(name: str, kind: str) -> list[Any]:
    """The sizes of a type in a generic function, such as `vector<T,N>`, which reflection has only in that name."""
    words = re.findall(r"\[([^\]]*)\]", name)[-1:] if kind == "array" else name[:-1].split(",")[1 : 1 + _RANKS[kind]]
    return [int(each) if each.isdecimal() else each.strip() for each in words]


def _layout(found: Json, inner: Layout) -> Layout:
    shape, size = found["shape"], found.get("bytes", 0)
    if found["kind"] == "array":
        return inner.repeated(shape[0], size // max(shape[0], 1))
    strides = [inner.item_bytes]
    if found["kind"] == "matrix":
        strides = [*strides, size // shape[1]] if found.get("is_column_major") else [size // shape[0], *strides]
    return replace(inner, shape=tuple(shape), strides=tuple(strides), rank=_RANKS[found["kind"]])
