"""The parts of Slang's reflection JSON that describe a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hostrt.compiler.problem import KernelError
from hostrt.registry.kernel import SHORT_TYPES

Json = dict[str, Any]

_BUFFER_SHAPES = ("structuredBuffer", "byteAddressBuffer")
_BASE_STRUCT = "$base"
# Ours, as against any that a kernel's author declares. Repeats of a list are joined.
_LIST_ATTRIBUTES = ("requires", "constants")
_SINGLE_ATTRIBUTES = (
    "kernel_name",
    "domain",
    "variant",
    "dtype",
    "status",
    "priority",
    "layout",
    "tune_family",
    "grid",
    "buffer",
    "bounds",
)
# What a typed buffer accepts without a `buffer` attribute. Unsigned words often hold packed data.
_IMPLIED_TYPES = {"f16": "f16", "f32": "f32", "f64": "f64", "i32": "i32|u32"}


@dataclass(frozen=True)
class Parameter:
    """A push-constant field, an ordinary buffer or a specialization constant."""

    name: str
    type: str
    offsets: tuple[int, ...] = ()  # of a field's components; a specialization constant's id
    buffer: tuple[str, str] | None = None  # the arguments of its `buffer` attribute
    bounds: tuple[str, str] | None = None  # and of its `bounds` attribute


@dataclass
class Interface:
    """An entry point's attributes and parameters."""

    attributes: dict[str, Any]
    workgroup: list[int]
    fields: list[Parameter] = field(default_factory=list)
    buffers: dict[str, Parameter] = field(default_factory=dict)  # by the SPIR-V variable's name
    constants: list[Parameter] = field(default_factory=list)


def entry_points(reflection: Json) -> list[str]:
    """The compute entry points of a file."""
    return [entry["name"] for entry in reflection.get("entryPoints", ()) if entry.get("stage") == "compute"]


def read_interface(reflection: Json, push_block: str | None) -> Interface:
    """Describe the one entry point in `reflection`, whose SPIR-V uses the block named `push_block`."""
    entry = reflection["entryPoints"][0]
    attributes = {name: arguments[0] for name, arguments in _attributes(entry).items() if arguments}
    interface = Interface(attributes, entry["threadGroupSize"])
    blocks: dict[str, Json] = {}
    for parameter in reflection.get("parameters", ()):
        kind = _binding(parameter).get("kind")
        if kind == "pushConstantBuffer":
            blocks[parameter["name"]] = parameter["type"]["elementType"]
        elif kind == "specializationConstant":
            scalar = SHORT_TYPES.get(parameter["type"].get("scalarType"), parameter["type"]["kind"])
            number = _binding(parameter)["index"]
            interface.constants.append(
                Parameter(parameter["name"], scalar, (number,), bounds=_pair(parameter, "bounds"))
            )
        else:
            interface.buffers.update(_buffers(parameter, ""))
    for parameter in entry.get("parameters", ()):
        interface.buffers.update(_buffers(parameter, "entryPointParams."))
        if "offset" in _binding(parameter):
            interface.fields += _fields(parameter, parameter["name"], 0)
    if push_block is None and len(blocks) == 1 and not interface.fields:
        (push_block,) = blocks
    if push_block in blocks:
        block = blocks[push_block]
        name = "" if block["kind"] == "struct" else push_block
        interface.fields = list(_fields({"type": block, "binding": {"offset": 0}}, name, 0))
    return interface


def _attributes(node: Json) -> dict[str, list[Any]]:
    attributes: dict[str, list[Any]] = {}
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


def _pair(node: Json, attribute: str) -> tuple[str, str] | None:
    arguments = _attributes(node).get(attribute, ())
    return (str(arguments[0]), str(arguments[1])) if len(arguments) == 2 else None


def _buffers(node: Json, prefix: str) -> Iterator[tuple[str, Parameter]]:
    kind = node["type"]
    if kind.get("baseShape") in _BUFFER_SHAPES:
        element = kind.get("resultType", {})
        scalar = (element["elementType"] if element.get("kind") == "vector" else element).get("scalarType")
        implied = _IMPLIED_TYPES.get(SHORT_TYPES.get(scalar, ""), "")
        yield prefix + node["name"], Parameter(node["name"], implied, buffer=_pair(node, "buffer"))
    elif kind["kind"] in ("struct", "parameterBlock"):
        for member in kind.get("elementType", kind).get("fields", ()):
            yield from _buffers(member, f"{prefix}{node['name']}.")


def _fields(node: Json, name: str, base: int) -> Iterator[Parameter]:
    """Flatten a push-constant member. The members of a struct `a` become `a_first`, `a_second`."""
    kind, offset = node["type"], base + _binding(node).get("offset", 0)
    element = kind.get("elementType", {})
    if kind["kind"] == "struct":
        for index, member in enumerate(kind.get("fields", ())):
            own = member.get("name", str(index))  # a tuple's members have none
            parts = (name, "" if own == _BASE_STRUCT else own)
            yield from _fields(member, "_".join(filter(None, parts)), offset)
    elif kind["kind"] == "scalar" and kind["scalarType"] in SHORT_TYPES:
        yield Parameter(name, SHORT_TYPES[kind["scalarType"]], (offset,), _pair(node, "buffer"), _pair(node, "bounds"))
    elif kind["kind"] in ("vector", "array") and element["kind"] == "scalar":
        scalar = SHORT_TYPES[element["scalarType"]]
        stride = kind.get("uniformStride") or scalar_bytes(scalar)
        offsets = tuple(offset + index * stride for index in range(kind["elementCount"]))
        yield Parameter(name, scalar, offsets, _pair(node, "buffer"), _pair(node, "bounds"))
    elif kind["kind"] == "array":
        for index in range(kind["elementCount"]):
            yield from _fields({"type": element}, f"{name}_{index}", offset + index * kind["uniformStride"])
    elif kind["kind"] != "resource":
        raise KernelError(
            f"push constant {name!r} is a {kind['kind']}; use scalars, vectors, arrays and structs",
            near=node.get("name", ""),
        )


def scalar_bytes(scalar_type: str) -> int:
    """The size of a scalar in a push-constant block."""
    return 4 if scalar_type == "bool" else int(scalar_type[1:]) // 8
