"""A registry as a C header, for hosts that are not written in Python.

Text from a shader reaches the header only inside a string literal or as a cleaned identifier.
"""

import hashlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hostrt.compiler.record import SLOT_SUFFIX
from hostrt.compiler.reflection import scalar_bytes
from hostrt.registry import Kernel, Registry
from hostrt.registry.expression import evaluate

WORDS_PER_LINE = 8
_C_TYPES = {"f32": "float", "f64": "double", "f16": "uint16_t", "bf16": "uint16_t", "bool": "uint32_t"} | {
    f"{short}{bits}": f"{long}{bits}_t" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}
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
 * Each kernel's entry point is "main", and its buffers are storage buffers in descriptor set 0.
 * Set each push-constant field that ends in _index, and names a buffer, to that buffer's binding. */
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


class _Names:
    """Hands out identifiers, each once."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def __call__(self, text: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
        stem = stem if stem[:1].isalpha() else f"field_{stem}"
        name, number = stem + "_" * bool(_RESERVED.fullmatch(stem)), 1
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        return name


def c_header(registry: Registry) -> str:
    """The SPIR-V, push-constant struct, bindings and specialization ids of every kernel."""
    prefixes, names, lines = _Names(), _Names(), list[str]()
    for kernel in registry:
        lines += _declarations(kernel, prefixes(f"hostrt_{kernel.name}_{kernel.variant}_{kernel.dtype}"), names)
    body = "\n".join(lines)
    guard = f"HOSTRT_KERNELS_{hashlib.sha256(body.encode()).hexdigest()[:16].upper()}"
    return f"{_PROLOGUE.format(guard=guard)}{body}\n\n#endif\n"


def _declarations(kernel: Kernel, prefix: str, names: _Names) -> Iterator[str]:
    yield ""
    texts = {"name": kernel.name, "grid": kernel.grid or "", "needs": ",".join(kernel.capabilities + kernel.requires)}
    for key, text in texts.items():
        yield f"static const char {names(f'{prefix}_{key}')}[] = {_string_literal(text)};"
    numbers: list[tuple[str, int | None]] = [("buffer_count", len(kernel.bound_buffers))]
    numbers += [(f"binding_{buffer.name}", buffer.binding) for buffer in kernel.bound_buffers]
    numbers += [(f"constant_{each.name}", each.id) for each in kernel.constants if each.id is not None]
    sizes = (evaluate(size, kernel.defaults) for size in kernel.workgroup)
    numbers += [
        *zip(("workgroup_x", "workgroup_y", "workgroup_z"), sizes, strict=True),
        ("push_size", kernel.push_size),
    ]
    yield "enum {"
    yield from (f"    {names(f'{prefix}_{key}')} = {value}," for key, value in numbers)
    yield "};"
    if kernel.push_size:
        yield from _push_struct(kernel, names(f"{prefix}_push"))
    words = [f"0x{word:08x}," for (word,) in struct.iter_unpack("<I", kernel.spirv)]
    yield f"static const uint32_t {names(f'{prefix}_spirv')}[] = {{"
    yield from ("    " + " ".join(words[at : at + WORDS_PER_LINE]) for at in range(0, len(words), WORDS_PER_LINE))
    yield "};"


def _push_struct(kernel: Kernel, struct_name: str) -> Iterator[str]:
    names, end = _Names(), 0
    fields = [field._replace(name=names(field.name)) for field in _fields(kernel)]
    yield f"typedef struct {struct_name} {{"
    for offset, name, scalar_type, count in fields:
        if offset > end:
            yield f"    uint8_t {names('padding')}[{offset - end}];"
        yield f"    {_C_TYPES[scalar_type]} {name}{f'[{count}]' * (count > 1)};"
        end = offset + scalar_bytes(scalar_type) * count
    if kernel.push_size > end:
        yield f"    uint8_t {names('padding')}[{kernel.push_size - end}];"
    yield f"}} {struct_name};"
    yield from (f"HOSTRT_STATIC_ASSERT(offsetof({struct_name}, {each.name}) == {each.offset});" for each in fields)
    yield f"HOSTRT_STATIC_ASSERT(sizeof({struct_name}) >= {kernel.push_size});"


def _fields(kernel: Kernel) -> list[_Field]:
    fields = []
    for scalar in kernel.scalars:
        first, size, count = scalar.offsets[0], scalar_bytes(scalar.type), len(scalar.offsets)
        if scalar.offsets[-1] == first + size * (count - 1):
            fields.append(_Field(first, scalar.name, scalar.type, count))
        else:  # an array with gaps between its items
            fields += [_Field(at, f"{scalar.name}_{index}", scalar.type) for index, at in enumerate(scalar.offsets)]
    slots = {buffer.offset: buffer.name for buffer in kernel.buffers if buffer.offset is not None}
    starts = {*slots, *(field.offset for field in fields)}
    for offset, name in slots.items():
        # The record does not say how wide a slot is, so it gets the widest type that fits its place.
        size = next(n for n in (4, 2, 1) if offset % n == 0 and starts.isdisjoint(range(offset + 1, offset + n)))
        fields.append(_Field(offset, name + SLOT_SUFFIX, f"u{8 * size}"))
    return sorted(fields)


def _string_literal(text: str) -> str:
    """Octal escapes have a fixed length, and leave no quote, trigraph or comment mark."""
    plain = re.compile(r"[A-Za-z0-9 _,.:=<>()+*%&|!-]")
    return '"' + "".join(chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in text.encode()) + '"'
