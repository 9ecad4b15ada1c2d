"""What HLSL defines and Slang passes over: `#pragma pack_matrix`, and signed atomics on byte-address buffers.
Also what Slang fails to differentiate: one kind of loop, and powers and roots. And the values of `extern`s.

Slang is given changed texts, whose lines keep their numbers. It follows each `#if` and `#include` itself.
"""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from hostrt.compiler.problem import place_at, without_comments
from hostrt.errors import CompileError

_ELEMENTS = ["bool", "int", "uint", "half", "float", "double", "min16int", "min16uint", "min16float"]
_ELEMENTS += [f"{kind}{bits}_t" for kind, bits in product(("int", "uint", "float"), (8, 16, 32, 64))]
_PACK_MATRIX = re.compile(r"(?<![^\r\n])[ \t]*#[ \t]*pragma[ \t]+pack_matrix\b((?:\\\r?\n|[^\r\n])*)")
# `matrix` may also name a variable, so only its uses as a type become a macro.
_MATRIX, _MATRIX_TYPE = "hostrt_matrix", re.compile(r"\bmatrix\b(?=\s*[<>]|\s+[A-Za-z_])")
FLAG = f"-D{_MATRIX}=matrix"
_EXTREME = r"\.\s*InterlockedM(?:ax|in)\s*\("
# A literal with no sign would pick the signed overload, where Slang's own is unsigned.
_LITERAL_OPERAND = re.compile(rf"{_EXTREME}(?:[^(),]|\([^()]*\))*,\s*(?:0[xX][0-9a-fA-F]+|\d+)(?=\s*[,)])")
# Silencing unknown attributes would hide a misspelt one of ours.
_SILENCED = re.compile(r"(#[ \t]*pragma[ \t]+warning\b[^\r\n]*)\b31000\b")
# Slang cannot differentiate a loop whose counter has a fixed step but no fixed start. It saves one with another step.
_COUNTED_LOOP = re.compile(
    r"\bMaxIters\b[^;{}]*?\bfor\s*\(\s*u?int(?:\d+_t)?\s+(\w+)\s*=(?!\s*\d+[uU]?\s*;)"
    r"[^;]*;[^;]*;(?!\s*\))(?:[^()]|\([^()]*\))+(?=\))"
)
# The functions that a module of shaders/core, such as hostrt_pow, gives a better derivative.
_MENDED = ("pow", "sqrt", "length", "distance", "normalize")
_OWN_MODULES = [f"hostrt_{name}.slang" for name in ("dialect", *_MENDED)]
_EXTERN = re.compile(
    r"\bextern\s+(?:(?:static\s+const\s+[\w:<>, ]+?)|(struct))\s+(\w+)\s*(?:[:=][^;]*)?;",
)


def _packing(order: str) -> str:
    """Macros that give each matrix type its order. A qualifier still overrides that."""
    sizes = product(_ELEMENTS, range(1, 5), range(1, 5))
    macros = {f"{item}{rows}x{columns}": f"<{item}, {rows}, {columns}>" for item, rows, columns in sizes}
    macros[_MATRIX] = ""
    return "".join(
        f"#ifdef {name}\n#undef {name}\n#endif\n#define {name} hostrt_{order}{rest}\n" for name, rest in macros.items()
    )


# By name, in whichever folder Slang looks.
HEADERS = {f"hostrt_{order}.h": _packing(order) for order in ("row_major", "column_major")}


def adapted(texts: Mapping[Path, str], linked: Mapping[str, str]) -> dict[Path, str]:
    """The texts that Slang must read in place of these, of which the first is the file being compiled. Usually none.

    `linked` are values for `extern`s.
    """
    codes = {path: without_comments(text) for path, text in texts.items() if path.name not in _OWN_MODULES}
    whole = "\n".join(codes.values())
    mended = [name for name in _MENDED if "Differentiable" in whole and re.search(rf"\b{name}\b", whole)]
    forms = _PACK_MATRIX, _EXTREME, _SILENCED, _COUNTED_LOOP
    if not (mended or linked or any(re.search(each, whole) for each in forms)):
        return {}
    included = set(re.findall(r'#\s*include\s*["<](?:[^">]*[/\\])?([^">]*)', whole))
    result, has_pragma = {}, _PACK_MATRIX.search(whole)
    modules = {
        path for at, path in enumerate(codes) if not at or (path.suffix == ".slang" and path.name not in included)
    }
    for path, code in codes.items():
        text = _SILENCED.sub(r"\g<1>41012", _LITERAL_OPERAND.sub(r"\g<0>u", _PACK_MATRIX.sub(_header, code)))
        text = _COUNTED_LOOP.sub(r"\g<0>, \1 = max(\1, \1)", text)
        text = _EXTERN.sub(partial(_linked, linked), text)
        text = _MATRIX_TYPE.sub(_MATRIX, text) if has_pragma else text
        if path in modules:
            own = "\n".join(each for other, each in codes.items() if other == path or other not in modules)
            names = ["dialect", *(name for name in mended if _may_call(name, own, whole))]
            text += "\n" + " ".join(f"import hostrt_{name};" for name in names) + "\n"
        if text != code:
            result[path] = text
    return result


def _may_call(name: str, code: str, whole: str) -> bool:
    """Whether a module's code may mean the function. Where a variable has its name, that must plainly show."""
    if re.search(rf"(?:\b(?!return)\w+>*\s|,)\s*{name}\s*(?:[;=:\[]|,[\w\s,]*[;=])", whole):
        name = rf"(?<!\.)\b{name}\s*(?:<[\w\s,.:]*>\s*)?\(|#\s*define\s+\w+\s+{name}\s*$"
    return bool(re.search(name, code, re.MULTILINE))


def externs(texts: Iterable[str]) -> set[str]:
    """The names of the constants and types that are left for link time."""
    return {match[2] for text in texts for match in _EXTERN.finditer(without_comments(text))}


def _linked(values: Mapping[str, str], extern: re.Match[str]) -> str:
    if (name := extern[2]) not in values:
        return extern[0]
    start = f"typealias {name}" if extern[1] else extern.string[extern.start() + len("extern") : extern.end(2)]
    return f"{' '.join(start.split())} = {' '.join(values[name].split())};" + re.sub(r"[^\r\n]", "", extern[0])


def check_raw_matrices(texts: Mapping[Path, str]) -> None:
    """Slang moves a matrix of integers to and from a byte-address buffer by rows, and no reflection shows that."""
    codes = {path: without_comments(text) for path, text in texts.items()}
    whole = "\n".join(codes.values())
    if "ByteAddressBuffer" not in whole or "hostrt_row_major.h" in whole:
        return
    types, known = r"(?:u?int(?:\d+_t)?|bool)[2-4]x[2-4]", set[str]()
    unmarked = re.sub(r"\brow_major\s+\w+", "", whole)
    definitions = [*re.findall(r"\bstruct\s+(\w+)[^{;]*\{([^{}]*)", unmarked)]
    definitions += [(name, body) for body, name in re.findall(r"\btypedef\s+(\w+)\s+(\w+)", unmarked)]
    while more := {name for name, body in definitions if re.search(rf"\b(?:{types})\b", body)} - known:
        known, types = known | more, "|".join([types, *more])
    stored = "|".join([types, *re.findall(rf"\b(?:{types})\s+(\w+)", unmarked)])
    access = rf"\.\s*(?:Load|Store)\s*<\s*(?:{types})\s*>|\.\s*Store\s*\([^;]*,\s*(?:{stored})\s*[()]"
    for path, code in codes.items():
        if found := re.search(access, code):
            raise CompileError(
                f"{place_at(path, code, found.start())}: error: Slang stores matrices of integers only by rows; "
                "mark them row_major"
            )


def _header(pragma: re.Match[str]) -> str:
    order = re.fullmatch(r"\((row_major|column_major)\);?", re.sub(r"[\s\\]", "", pragma[1]).lower())
    line = f'#include "hostrt_{order[1]}.h"' if order else "#error pack_matrix takes (row_major) or (column_major)"
    return line + "\n" * pragma[1].count("\n")
