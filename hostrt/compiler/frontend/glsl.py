"""GLSL's includes and defines. The glslang in Slang's wheel takes one text, and opens no file."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hostrt.compiler.frontend.slang import Output, Slang
from hostrt.compiler.sources import SourceTree
from hostrt.errors import CompileError
from hostrt.spirv.versions import NEWEST, version_wanted

MAX_INCLUDES, MAX_DEPTH = 1000, 64
_COMMENT_OR_NAME = re.compile(r'("[^"\n]*"|include[ \t]*<[^>\n]*>)|//(?:\\\n|[^\n])*|/\*.*?\*/', re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(version|pragma\s+once|include)\b\s*(.*?)\s*")
_LINE_NAMES = "#extension GL_GOOGLE_cpp_style_line_directive : enable"
_REACHED = re.compile(r"^(.*):\d+: error: '#error' : hostrt_include_(\d+)", re.MULTILINE)


@dataclass
class _Include:
    operand: str
    line: int
    includers: tuple[Path, ...]

    @property
    def place(self) -> str:
        return f"{self.includers[-1]}:{self.line}"


class GlslCompiler:
    """Leaves every `#if` to glslang: an include is an `#error` until glslang reaches it, and only then is it read."""

    def __init__(self, slang: Slang, tree: SourceTree) -> None:
        self._slang, self._path, self._files, self._tree = slang, slang.source, slang.files, tree
        self._includes: list[_Include] = []
        self._guards: dict[str, str] = {}
        self._text, self._count = self._prepared(self._path, ()), 0  # with the includes that have been reached

    def compile(self) -> Output:
        """To the oldest version of SPIR-V that will do. glslang's errors do not all say that they are about that."""
        for version in range(self._tree.options.spirv_version, NEWEST):
            with suppress(CompileError):
                output = self._in_version(version)
                if version_wanted(self._slang.validate(output.spirv) or "") <= version:
                    return output
            self._in_version(NEWEST)  # which raises the errors that no version mends
        return self._in_version(NEWEST)

    def _in_version(self, version: int) -> Output:
        while self._count <= MAX_INCLUDES:
            try:
                return self._slang.compile_glsl(self._text, version)
            except CompileError as error:
                if not (reached := _REACHED.search(str(error))):
                    raise
            before, stop, after = self._text.partition(f"#error hostrt_include_{reached[2]}\n")
            include = self._includes[int(reached[2])]
            name = self._name(include, f"{before}#line 1 {include.operand}\n{stop}{after}")
            included, place = self._included(include, name), _at(include.includers[-1], include.line + 1)
            self._text, self._count = f"{before}{included}\n{place}\n{after}", self._count + 1
        raise CompileError(f"{self._path}:1: error: it has more than {MAX_INCLUDES:,} includes")

    def _name(self, include: _Include, probe: str) -> str:
        """`probe` has the operand in a `#line`, where glslang expands a macro, and reports the name that it gives."""
        if written := re.fullmatch(r'"([^"]+)"|<([^>]+)>', include.operand):
            return written[1] or written[2]
        try:
            self._slang.compile_glsl(probe, NEWEST)
        except CompileError as error:
            reached = _REACHED.search(str(error))
            if reached and not reached[1].isdecimal() and reached[1] != _line_name(include.includers[-1]):
                return reached[1]
        raise CompileError(f'{include.place}: error: #include takes "name", <name>, or a macro that gives "name"')

    def _included(self, include: _Include, name: str) -> str:
        if len(include.includers) > MAX_DEPTH:
            raise CompileError(
                f"{include.place}: error: includes nest more than {MAX_DEPTH} deep; a file lacks its guard"
            )
        for folder in (include.includers[-1].parent, *self._tree.search_paths):
            path = Path(os.path.normpath(folder / name.replace("\\", "/")))
            if self._files.text(path) is not None:
                text = self._prepared(path, include.includers)
                return f"#ifndef {self._guard(path)}\n{_at(path, 1)}\n{text}\n#endif"
        raise CompileError(f'{include.place}: error: cannot open the include file "{name}"')

    def _guard(self, path: Path) -> str:
        """The macro that a file's `#pragma once` defines."""
        return self._guards.setdefault(os.path.realpath(path), f"hostrt_once_{len(self._guards)}")

    def _prepared(self, path: Path, includers: tuple[Path, ...]) -> str:
        text = self._files.text(path)
        if text is None:
            raise CompileError(f"{path}:1: error: cannot read the file")
        # A line end in a comment ends no directive, so it is a form feed until the lines are told apart.
        text = re.sub(r"\r\n?", "\n", text).replace("\f", " ")
        text = _COMMENT_OR_NAME.sub(lambda match: match[1] or " " + "\f" * match[0].count("\n"), text)
        lines, number = [], 1
        for line in re.split(r"(?<!\\)\n", text):
            line_number, breaks = number, line.count("\n") + line.count("\f")
            number += breaks + 1
            joined = line.replace("\\\n", "").replace("\f", "")
            directive = _DIRECTIVE.fullmatch(joined)
            if directive is None:
                lines.append(joined + "\n" * breaks if joined.lstrip().startswith("#") else line.replace("\f", "\n"))
            elif directive[1] == "include":
                lines.append(f"#error hostrt_include_{len(self._includes)}" + "\n" * breaks)
                self._includes.append(_Include(directive[2], line_number, (*includers, path)))
            elif directive[1] != "version":
                lines.append(f"#define {self._guard(path)}" + "\n" * breaks)
            elif includers:
                lines.append("\n" * breaks)
            else:
                options = self._tree.options
                lines += [joined, _LINE_NAMES, options.definitions(options.macros), _at(path, number)]
        return "\n".join(lines)


def _at(path: Path, line: int) -> str:
    return f'#line {line} "{_line_name(path)}"'


def _line_name(path: Path) -> str:
    return str(path).replace('"', "'").replace("\\", "/")
