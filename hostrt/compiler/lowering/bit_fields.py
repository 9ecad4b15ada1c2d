"""The bit fields of a struct. Slang's reflection shows only the words that hold them, so these come from the text."""

import re
from collections.abc import Iterable

from hostrt.compiler.problem import without_comments
from hostrt.registry.layout import BitField

BACKING_WORD = "$bit_field_backing_"
_DECLARATION = re.compile(r"\b(u?)int(?:(8|16|32|64)_t)?\s+(\w+\s*:\s*\d+(?:\s*,\s*\w+\s*:\s*\d+)*)\s*$")
_INNERMOST_BRACES = re.compile(r"[^;{}]*\{[^{}]*\}")


def bit_fields(struct: str, word_bits: list[int], texts: Iterable[str]) -> list[tuple[BitField, ...]]:
    """The fields in each of a struct's backing words, or none unless its text accounts for just such words."""
    for text in map(without_comments, texts):
        for start in re.finditer(rf"\bstruct\s+{re.escape(struct)}\b[^;{{]*\{{", text):
            words = _packed(_members(text[start.end() :]))
            if words and [bits for bits, _ in words] == word_bits:
                return [tuple(fields) for _, fields in words]
    return [() for _ in word_bits]


def _members(text: str) -> list[str]:
    """The declarations before the brace that ends a struct, less its methods and nested types."""
    while "{" in text.partition("}")[0] and "}" in text:
        text = _INNERMOST_BRACES.sub("", text, count=1)
    return [each for each in text.partition("}")[0].split(";") if each.strip() and "static" not in each.split()]


def _packed(members: list[str]) -> list[tuple[int, list[BitField]]]:
    """Slang fills a word from its low bits, and widens it to the widest type among its fields."""
    words: list[tuple[int, list[BitField]]] = []
    bits, fields = 0, list[BitField]()
    for member in members:
        declaration = _DECLARATION.search(member)
        if declaration is None:
            if re.search(r":\s*\w+\s*$", member):  # a width or a type that only the compiler knows
                return []
            fields = []
            continue
        for name, digits in re.findall(r"(\w+)\s*:\s*(\d+)", declaration[3]):
            own, width, used = int(declaration[2] or 32), int(digits), sum(each.width for each in fields)
            if not width or used + width > max(bits, own):
                fields, used = [], 0
            if width and not fields:
                words.append((bits := own, fields))
            if width:
                fields.append(BitField(name, not declaration[1], used, width))
                words[-1] = (bits := max(bits, own), fields)
    return words
