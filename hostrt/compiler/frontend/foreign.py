"""Preparing GLSL for glslang, and SPIR-V from other compilers for lowering."""

import os
import re
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.problem import without_comments
from hostrt.errors import CompileError

MAX_INCLUDES = 1000
_MAGIC = b"\x03\x02\x23\x07"
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(?:(version)\b|(pragma[ \t]+once)\b|include[ \t]*["<]([^"<>\n]+)[">])')
_LINE_NAMES = "#extension GL_GOOGLE_cpp_style_line_directive : enable"


def little_endian(path: Path, data: bytes) -> bytes:
    """A module's words in the order that Vulkan takes. SPIR-V may be stored in either."""
    if len(data) % 4 or len(data) < 20 or data[:4] not in (_MAGIC, _MAGIC[::-1]):
        raise CompileError(f"{path}:1: error: this is not a SPIR-V binary, which is whole words after a magic number")
    words = array("I", data)
    if data[:4] != _MAGIC:
        words.byteswap()
    return words.tobytes()


class GlslText:
    """One text, with a shader's includes and defines in it: the glslang in Slang's wheel takes no others."""

    def __init__(self, path: Path, files: SourceFiles, folders: Sequence[Path], defines: Mapping[str, str]) -> None:
        self._files, self._folders, self._defines = files, folders, defines
        self._once: set[Path] = set()
        self._includes = 0
        self.text = "\n".join(self._lines(path, ()))

    def _lines(self, path: Path, includers: tuple[Path, ...]) -> list[str]:
        text = self._files.text(path)
        if text is None:
            raise CompileError(f"{path}:1: error: cannot read the file")
        lines = re.split(r"\r\n?|\n", without_comments(text))
        name = str(path).replace('"', "'").replace("\\", "/")
        result = [f'#line 1 "{name}"'] * bool(includers)
        for number, line in enumerate(lines, 1):
            directive, resumption = _DIRECTIVE.match(line), f'#line {number + 1} "{name}"'
            if directive is None:
                result.append(line)
            elif directive[1] and not includers:
                result += [
                    line,
                    _LINE_NAMES,
                    *(f"#define {key} {value}" for key, value in self._defines.items()),
                    resumption,
                ]
            elif directive[3]:
                result += [*self._included(directive[3], (*includers, path)), resumption]
            else:
                self._once |= {path} if directive[2] else set()
                result.append("")
        return result

    def _included(self, name: str, includers: tuple[Path, ...]) -> list[str]:
        """An error is left to the preprocessor, since the directive may be in a branch that it skips."""
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise CompileError(f"{includers[0]}:1: error: it has more than {MAX_INCLUDES:,} includes")
        for folder in (includers[-1].parent, *self._folders):
            path = Path(os.path.normpath(folder / name))
            if self._files.text(path) is not None:
                return [] if path in includers or path in self._once else self._lines(path, includers)
        return [f'#error cannot open the include file "{name}"']
