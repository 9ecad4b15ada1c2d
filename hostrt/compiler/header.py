"""A registry as a C header, for hosts that are not written in Python.

Text from a shader reaches the header only inside a string literal or as a cleaned identifier.
"""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostrt.compiler.lowering.arguments import SLOT_SUFFIX
from hostrt.errors import CompileError
from hostrt.registry import Buffer, Kernel, Registry
from hostrt.registry.expression import evaluate
from hostrt.registry.kernel import COMBINED, ELEMENT_TYPES, IMAGE, POINTER, STORAGE, TEXTURE
from hostrt.registry.layout import STRUCT, Layout, scalar_bytes
from hostrt.spirv.picks import realize

# VkDescriptorType.
_SAMPLER_DESCRIPTOR, _DESCRIPTORS = 0, {COMBINED: 1, TEXTURE: 2, IMAGE: 3, STORAGE: 7}
_TO_TEXELS = 2  # from an image's type to that of the texel buffer which is used alike
WORDS_PER_LINE = 8
# C has no narrow floats and no bool of four bytes, so those are bits.
_C_TYPES = {name: f"{'u' * (name[0] != 'i')}int{8 * scalar_bytes(name)}_t" for name in ELEMENT_TYPES}
_C_TYPES |= {"f32": "float", "f64": "double"}
# What a field cannot be called: the keywords of C and C++, and names that are often macros or types.
_RESERVED = re.compile(
    "alignas|alignof|and|and_eq|asm|assert|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|co_return|"
    "co_yield|compl|complex|concept|const|const_cast|consteval|constexpr|constinit|continue|decltype|default|delete|"
    "do|double|dynamic_cast|else|enum|errno|explicit|export|extern|false|far|float|for|friend|goto|i386|if|inline|int|"
    "linux|long|mutable|namespace|near|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|"
    "register|reinterpret_cast|requires|restrict|return|short|signed|sizeof|static|static_assert|static_cast|stderr|"
    "stdin|stdout|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|"
    "typeof_unqual|union|unix|unsigned|using|virtual|void|volatile|while|xor|xor_eq|"
    r"NULL|EOF|NAN|INFINITY|(u?int\w+|char\d+|wchar|size)_t|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT)_(MIN|MAX|WIDTH)|HOSTRT_\w+"
)
_PROLOGUE = """\
/* Written by `hostrt compile --header`. Do not edit. Needs C11 or C++11.
 * Each kernel's entry point is "main". Its bindings are in descriptor set 0, and _descriptor_types gives the
 * VkDescriptorType of each. A constant buffer is bound as a storage buffer that holds its struct.
 * Set each field that ends in _index, and names a resource, to that resource's binding, and each pointer
 * to an address. */
#ifndef {guard}
#define {guard}

#include <stddef.h>
#include <stdint.h>

#ifndef HOSTRT_STATIC_ASSERT
#ifdef __cplusplus
#define HOSTRT_STATIC_ASSERT(condition) static_assert(condition, #condition)
#else
#define HOSTRT_STATIC_ASSERT(condition) _Static_assert(condition, #condition)
#endif
#endif
"""


class _Field(NamedTuple):
    offset: int
    name: str
    type: str
    length: int = 1


class _Names(set[str]):
    """Hands out identifiers, each once."""

    def __call__(self, text: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
        stem = stem if stem[:1].isalpha() else f"field_{stem}"
        name, number = stem + "_" * bool(_RESERVED.fullmatch(stem)), 1
        while name in self:
            number += 1
            name = f"{stem}_{number}"
        self.add(name)
        return name


def c_header(registry: Registry) -> str:
    """The SPIR-V, structs, bindings and specialization ids of every kernel."""
    prefixes, names, lines = _Names(), _Names(), list[str]()
    for kernel in registry:
        lines += _declarations(kernel, prefixes(f"hostrt_{kernel.name}_{kernel.variant}_{kernel.dtype}"), names)
    body = "\n".join(lines)
    guard = f"HOSTRT_KERNELS_{hashlib.sha256(body.encode()).hexdigest()[:16].upper()}"
    return f"{_PROLOGUE.format(guard=guard)}{body}\n\n#endif\n"


def _declarations(kernel: Kernel, prefix: str, names: _Names) -> Iterator[str]:
    for each in kernel.lists:
        raise CompileError(f"{kernel.source}: error: a header needs a fixed length for {each.name!r}; give it one")
    yield ""
    texts = {"name": kernel.name, "grid": kernel.grid or "", "needs": ",".join(kernel.capabilities + kernel.requires)}
    for key, text in texts.items():
        yield f"static const char {names(f'{prefix}_{key}')}[] = {_string_literal(text)};"
    bound = (each for group in (kernel.buffers, kernel.blocks, kernel.samplers) for each in group)
    numbers = [("buffer_count", len(kernel.bound_buffers)), ("binding_count", kernel.bindings)]
    numbers += [(f"binding_{each.name}", each.binding) for each in bound if each.binding is not None]
    numbers += [(f"stride_{each.name}", each.elements.strides[0]) for each in kernel.buffers if each.elements]
    for field in (field for scalar in kernel.scalars for field in scalar.bits):
        numbers += [(f"shift_{field.name}", field.shift), (f"width_{field.name}", field.width)]
    numbers += [(f"constant_{each.name}", each.id) for each in kernel.constants if each.id is not None]
    sizes = zip("xyz", kernel.workgroup, strict=True)
    numbers += [(f"workgroup_{axis}", evaluate(size, kernel.defaults)) for axis, size in sizes]
    numbers.append(("push_size", kernel.push_size))
    yield "enum {"
    yield from (f"    {names(f'{prefix}_{key}')} = {value}," for key, value in numbers)
    yield "};"
    if types := _descriptor_types(kernel):
        yield f"static const uint32_t {names(f'{prefix}_descriptor_types')}[] = {{{', '.join(map(str, types))}}};"
    if kernel.push_size:
        yield from _struct(_block_fields(kernel, None), kernel.push_size, names(f"{prefix}_push"))
    for number, block in enumerate(kernel.blocks):
        if block.binding is not None:
            yield from _struct(_block_fields(kernel, number), block.size, names(f"{prefix}_block_{block.name}"))
    for buffer in kernel.buffers:
        if buffer.elements and buffer.elements.type == STRUCT and buffer.elements.item().extent:
            size, name = buffer.elements.strides[0], names(f"{prefix}_element_{buffer.name}")
            yield from _struct(_element_fields(buffer.elements.item()), size, name)
    spirv = realize(kernel.spirv, kernel.arrays, ())[0] if kernel.arrays else kernel.spirv
    words = [f"0x{word:08x}," for (word,) in struct.iter_unpack("<I", spirv)]
    yield f"static const uint32_t {names(f'{prefix}_spirv')}[] = {{"
    yield from ("    " + " ".join(words[at : at + WORDS_PER_LINE]) for at in range(0, len(words), WORDS_PER_LINE))
    yield "};"


def _descriptor_types(kernel: Kernel) -> list[int]:
    types = {sampler.binding: _SAMPLER_DESCRIPTOR for sampler in kernel.samplers}
    types |= {
        buffer.binding: _DESCRIPTORS[buffer.kind] + _TO_TEXELS * bool(buffer.texels) for buffer in kernel.bound_buffers
    }
    return [types.get(binding, _DESCRIPTORS[STORAGE]) for binding in range(kernel.bindings)]


def _struct(members: list[_Field], size: int, struct_name: str) -> Iterator[str]:
    names, end = _Names(), 0
    fields = [field._replace(name=names(field.name)) for field in sorted(members)]
    yield f"typedef struct {struct_name} {{"
    for offset, name, scalar_type, count in fields:
        if offset > end:
            yield f"    uint8_t {names('padding')}[{offset - end}];"
        yield f"    {_C_TYPES[scalar_type]} {name}{f'[{count}]' * (count > 1)};"
        end = offset + scalar_bytes(scalar_type) * count
    if size > end:
        yield f"    uint8_t {names('padding')}[{size - end}];"
    yield f"}} {struct_name};"
    yield from (f"HOSTRT_STATIC_ASSERT(offsetof({struct_name}, {each.name}) == {each.offset});" for each in fields)
    yield f"HOSTRT_STATIC_ASSERT(sizeof({struct_name}) >= {size});"


def _values(name: str, scalar_type: str, offsets: Sequence[int]) -> list[_Field]:
    """One field, or one for each number if there are gaps between them or they are not in order."""
    if list(offsets) == [offsets[0] + scalar_bytes(scalar_type) * index for index in range(len(offsets))]:
        return [_Field(offsets[0], name, scalar_type, len(offsets))]
    return [_Field(at, f"{name}_{index}", scalar_type) for index, at in enumerate(offsets)]


def _element_fields(element: Layout) -> list[_Field]:
    leaves = ((path, leaf) for path, leaf in element.leaves() if leaf.extent)
    return [field for path, leaf in leaves for field in _values("_".join(path), leaf.type, leaf.offsets())]


def _block_fields(kernel: Kernel, block: int | None) -> list[_Field]:
    scalars = (each for each in kernel.scalars if each.block == block)
    fields = [field for each in scalars for field in _values(each.name, each.type, each.offsets)]
    slots = {}
    for each in (each for each in kernel.resources if each.block == block):
        if each.offset is not None and isinstance(each, Buffer) and each.kind == POINTER:
            fields.append(_Field(each.offset, each.name, "u64"))
        elif each.offset is not None:
            slots[each.offset] = each.name
    starts = {*slots, *(field.offset for field in fields)}
    for offset, name in slots.items():
        # The record does not say how wide a slot is, so it gets the widest type that fits its place.
        size = next(n for n in (4, 2, 1) if offset % n == 0 and starts.isdisjoint(range(offset + 1, offset + n)))
        fields.append(_Field(offset, name + SLOT_SUFFIX, f"u{8 * size}"))
    return fields


def _string_literal(text: str) -> str:
    """Octal escapes have a fixed length, and leave no quote, trigraph or comment mark."""
    plain = re.compile(r"[A-Za-z0-9 _,.:=<>()+*%&|!-]")
    return '"' + "".join(chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in text.encode()) + '"'
