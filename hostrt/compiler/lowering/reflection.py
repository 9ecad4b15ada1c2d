"""The parts of Slang's reflection JSON that describe a kernel: all that its source declares, used or not."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hostrt.compiler.lowering.bit_fields import BACKING_WORD, bit_fields
from hostrt.compiler.lowering.layouts import alignment
from hostrt.compiler.problem import KernelError
from hostrt.integers import round_up
from hostrt.registry.kernel import COMBINED, IMAGE, SHORT_TYPES, STORAGE, TEXTURE, Constant
from hostrt.registry.layout import BASE_STRUCT, MATRIX, POINTER, STRUCT, VECTOR, Layout

Json = dict[str, Any]
# The names that lead to a parameter or a member. Those of the entry point's parameters start with ENTRY.
Path = tuple[str, ...]
Attributes = dict[str, list[Any]]

ENTRY, SAMPLER, COUNTER = "entryPointParams", "sampler", "counter"
# A counter of appended elements can be a launch's threads, and one of consumed elements can go below zero.
_COUNTER_MARKS = {"append": ["u32|i32", "1"], "consume": ["i32|u32", ""]}
_HANDLE_KINDS = {"SamplerState": SAMPLER, "Sampler": COMBINED, r"Texture(?!Buffer)": TEXTURE, "": STORAGE}
_SCALAR_TYPES = SHORT_TYPES | {"float_e4m3": "f8e4m3", "float_e5m2": "f8e5m2"}
_BLOCKS = ("constantBuffer", "parameterBlock")
_OPAQUE = ("resource", "samplerState", "textureBuffer", "shaderStorageBuffer", "feedback", *_BLOCKS)
# Ours, as against any that a kernel's author declares. Repeats of a list are joined.
_LIST_ATTRIBUTES = ("requires", "constants")
_SINGLE_ATTRIBUTES = (
    *("kernel_name", "domain", "variant", "dtype", "status", "priority", "layout", "tune_family", "grid", "work"),
    *("buffer", "bounds", "shape", "tune"),
)


@dataclass(frozen=True)
class DeclaredResource:
    """A buffer, texture or sampler, or an array of them."""

    kind: str
    elements: Layout | None = None  # those of a structured buffer, or a texture's texels
    length: int | None = None  # of an array; zero if it is unbounded
    is_typed: bool = True  # as a byte-address buffer is not
    has_integer_columns: bool = False  # a column-major matrix that Slang stores by rows
    is_differentiable: bool = False
    depth: int = 0  # how much of its path leads to the array, which may be one of structs


@dataclass
class Interface:
    """An entry point's attributes and parameters. That of a module with no reflection has only `namesakes`."""

    attributes: dict[str, Any] = field(default_factory=dict)
    marks: dict[Path, Attributes] = field(default_factory=dict)  # the attributes of parameters and members
    resources: dict[Path, DeclaredResource] = field(default_factory=dict)
    blocks: dict[Path, Layout | KernelError] = field(default_factory=dict)  # an error counts only if it is used
    handles: dict[Path, str] = field(default_factory=dict)  # the kind of each `DescriptorHandle`
    push_blocks: list[Path] = field(default_factory=list)
    constants: list[Constant] = field(default_factory=list)  # with the ids of the source
    order: dict[Path, int] = field(default_factory=dict)  # of the declarations
    namesakes: dict[tuple[int, ...], list[str]] = field(default_factory=dict)  # as `resources.namesakes` gives them
    is_reflected: bool = True

    def position(self, path: Path) -> int:
        """Of the declaration of a member, or else of the nearest that holds it."""
        return next((self.order[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.order), 0)


def entry_points(reflection: Json) -> dict[int, tuple[str, str | None]]:
    """The compute entry points of a file, by their places: each function's name, and its `kernel_name`."""
    return {
        number: (entry["name"], _named(entry))
        for number, entry in enumerate(reflection.get("entryPoints", ()))
        if entry.get("stage") == "compute"
    }


def read_interface(reflection: Json, texts: Collection[str]) -> Interface:
    """Describe the one entry point in `reflection`, which was compiled from `texts`."""
    entry = reflection["entryPoints"][0]
    reader = _Reader(Interface({name: values[0] for name, values in _attributes(entry).items() if values}), texts)
    reader.add_scope((), reflection.get("parameters", []))
    reader.add_scope((ENTRY,), entry.get("parameters", []))
    return reader.interface


class _Reader:
    def __init__(self, interface: Interface, texts: Collection[str]) -> None:
        self.interface, self.texts = interface, texts

    def add_scope(self, path: Path, parameters: list[Json]) -> None:
        for each in parameters:
            if _binding(each).get("kind") == "specializationConstant":
                scalar = _SCALAR_TYPES.get(each["type"].get("scalarType"), each["type"]["kind"])
                self.interface.constants.append(Constant(each["name"], scalar, _binding(each)["index"], None))
            self.add_member(path, each)
        self.add_block(path, {"kind": "struct", "fields": [each for each in parameters if "offset" in _binding(each)]})
        if path in self.interface.blocks and path:
            self.interface.push_blocks.append(path)

    def add_member(self, parent: Path, node: Json, length: int | None = None, depth: int = 0) -> None:
        name, kind = node.get("name", ""), node["type"]
        path = parent if name == BASE_STRUCT else (*parent, name)
        self.interface.order.setdefault(path, len(self.interface.order))
        if marks := _attributes(node):
            self.interface.marks[path] = marks
        while kind["kind"] == "array":
            kind, length, depth = kind["elementType"], kind["elementCount"], len(path)
        if "handle" in node:
            self.interface.handles[path] = next(
                own for key, own in _HANDLE_KINDS.items() if re.search(key, node["handle"])
            )
        if kind["kind"] in _BLOCKS:
            kind = kind["elementType"]
            self.add_block(path, kind)
            if _binding(node).get("kind") == "pushConstantBuffer":
                self.interface.push_blocks.append(path)
        if resource := self.resource(kind):
            self.interface.resources[path] = replace(
                resource, length=length, depth=depth, is_differentiable="isDifferentiable" in kind
            )
            if counter := _COUNTER_MARKS.get(kind.get("access", "")):
                self.interface.resources[*path, COUNTER] = DeclaredResource(STORAGE, length=length, depth=depth)
                self.interface.marks[*path, COUNTER] = {"buffer": counter}
        for member in kind.get("fields", ()):
            self.add_member(path, member, length, depth)

    def add_block(self, path: Path, kind: Json) -> None:
        try:
            if layout := self.layout(kind, path[-1] if path else ""):
                self.interface.blocks[path] = layout
        except KernelError as error:
            self.interface.blocks[path] = error

    def resource(self, kind: Json) -> DeclaredResource | None:
        shape, elements = kind.get("baseShape"), None
        with suppress(KernelError):
            if "resultType" in kind and (item := self.layout(kind["resultType"], "")):
                elements = item.repeated(0, kind.get("stride") or round_up(max(item.extent, 1), alignment(item)))
        if shape in ("structuredBuffer", "byteAddressBuffer"):
            return DeclaredResource(STORAGE, elements, None, shape == "structuredBuffer", _has_integer_columns(kind))
        if shape == "textureBuffer":  # which takes a Tensor
            return DeclaredResource(
                STORAGE, Layout("", "f32").repeated(kind["channels"], 4).repeated(0, 16), is_typed=False
            )
        if shape in ("texture1D", "texture2D", "texture3D", "textureCube"):
            separate = IMAGE if "access" in kind else TEXTURE
            return DeclaredResource(COMBINED if kind.get("combined") else separate, elements)
        return DeclaredResource(SAMPLER) if kind["kind"] == "samplerState" else None

    def layout(self, kind: Json, name: str, size: int = 0) -> Layout | None:
        """Of the plain data in a type, if it has any."""
        what = kind["kind"]
        if what == "struct":
            return self.struct(kind, name)
        if what == "pointer":
            return Layout(name, POINTER)
        if what == "scalar" and kind["scalarType"] in _SCALAR_TYPES:
            return Layout(name, _SCALAR_TYPES[kind["scalarType"]])
        if what in _OPAQUE:
            return None
        if what not in ("array", "vector", "matrix"):
            raise KernelError(
                f"cannot bind {name!r}: its type is of the kind {kind.get('scalarType', what)}", near=name
            )
        if (item := self.layout(kind["elementType"], name)) is None:
            return None
        if what == "array":
            return item.repeated(kind["elementCount"], kind.get("uniformStride") or item.extent)
        vector = replace(item.repeated(kind.get("columnCount") or kind["elementCount"], item.item_bytes), rank=VECTOR)
        if what == "vector":
            return vector
        return replace(vector.repeated(kind["rowCount"], size // kind["rowCount"] or alignment(vector)), rank=MATRIX)

    def struct(self, kind: Json, name: str) -> Layout | None:
        members = []
        for index, node in enumerate(kind.get("fields", ())):
            binding = _binding(node)
            own = node.get("name", str(index))  # a tuple's members have none
            if member := self.layout(node["type"], own, binding.get("size", 0)):
                members.append(replace(member, offset=binding.get("offset", 0)))
        if words := [at for at, member in enumerate(members) if member.name.startswith(BACKING_WORD)]:
            widths = [8 * members[at].item_bytes for at in words]
            for at, fields in zip(words, bit_fields(kind.get("name", ""), widths, self.texts), strict=True):
                members[at] = replace(members[at], bits=fields)
        return Layout(name, STRUCT, members=tuple(members)) if members else None


def _has_integer_columns(kind: Json) -> bool:
    if kind["kind"] == "matrix":
        is_float = kind["elementType"].get("scalarType", "float").startswith("float")
        return not is_float and min(kind["rowCount"], kind["columnCount"]) > 1 and kind.get("isColumnMajor", False)
    inner = [kind.get("elementType"), kind.get("resultType"), *(each["type"] for each in kind.get("fields", ()))]
    return any(map(_has_integer_columns, filter(None, inner)))


def _named(entry: Json) -> str | None:
    names = (each.get("arguments", ()) for each in entry.get("userAttribs", ()) if each["name"] == "kernel_name")
    return next((str(name) for arguments in names for name in arguments), None)


def _attributes(node: Json) -> Attributes:
    attributes: Attributes = {}
    for each in node.get("userAttribs", ()):
        name, arguments = each["name"], each.get("arguments", [])
        if name in attributes and name in _LIST_ATTRIBUTES:
            arguments = [",".join(map(str, attributes[name] + arguments))]
        elif attributes.get(name, arguments) != arguments and name in _SINGLE_ATTRIBUTES:
            raise KernelError(f"{node.get('name')!r} has two different {name} attributes; keep one", near=name)
        attributes[name] = arguments
    return attributes


def _binding(node: Json) -> Json:
    bindings: list[Json] = [node["binding"]] if "binding" in node else node.get("bindings", [{}])
    return next((each for each in bindings if each.get("kind") in ("uniform", "pushConstantBuffer")), bindings[0])
