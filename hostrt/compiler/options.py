"""The options of a compilation, checked."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hostrt.compiler.frontend.slang import Conformance
from hostrt.errors import ArgumentError, CompileError
from hostrt.spirv.versions import FLOOR

_MACRO = re.compile(r"[A-Za-z_]\w*(\(\s*(([A-Za-z_]\w*\s*,\s*)*([A-Za-z_]\w*|\.\.\.))?\s*\))?")
_VERSION = re.compile(r"spirv_1_([0-6])")
# Slang's flags that hostrt has no use for, by the reason.
_REFUSED = {
    "hostrt chooses what the compiler reads and writes": re.compile(
        r"-(-|o|E|h|-?help|v|-?version|lang|target|depfile|reflection-json|no-codegen|skip-codegen|pass-through|doc|"
        r"emit-ir|emit-spirv-via-glsl|file-system|separate-debug-info|(dump|load|save|extract|repro|source-embed)-.*)"
    ),
    "arguments go by their names": re.compile("-obfuscate"),
    "pass types=": re.compile("-specialize"),
    "pass conformances=": re.compile("-conformance"),
}


@dataclass
class Options:
    """What `hostrt.compile` takes besides its source."""

    include: list[Path] = field(default_factory=list)
    macros: dict[str, str] = field(default_factory=dict)  # a name may have parameters
    flags: list[str] = field(default_factory=list)  # for Slang, but for those that the other fields stand for
    conformances: list[Conformance] = field(default_factory=list)
    spirv_version: int = FLOOR  # the least minor version to compile to

    def definitions(self, names: Iterable[str]) -> str:
        """Some of the macros as directives."""
        return "\n".join(f"#define {name} " + re.sub(r"\\?\r?\n", " ", self.macros[name]) for name in names)

    def check_conformances(self, source: object, found: Collection[str]) -> None:
        """`found` are the names among them that some file has as types."""
        for name in (name for each in self.conformances for name in each[1::-1] if name not in found):
            raise CompileError(f"{source}:1: error: conformances: no type or interface is named {name!r}")


def read_options(include: Any = (), defines: Any = None, flags: Any = (), conformances: Any = None) -> Options:
    include = [include] if isinstance(include, str | os.PathLike) else include
    if not (isinstance(include, Collection) and all(isinstance(each, str | os.PathLike) for each in include)):
        raise ArgumentError(f"compile: include must be a list of folders, got {include!r}")
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"compile: defines must map macro names to values, got {defines!r}")
    options = Options([Path(each).resolve() for each in include], conformances=_conformances(conformances))
    _add_flags(options, flags)
    for name, value in (defines or {}).items():
        options.macros[str(name)] = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    options.macros = dict(sorted(options.macros.items()))
    for name in (name for name in options.macros if not _MACRO.fullmatch(name)):
        raise ArgumentError(f"compile: define {name!r} is not a macro name")
    for folder in (folder for folder in options.include if not folder.is_dir()):
        raise CompileError(f"include path {folder} is not a folder")
    return options


def _add_flags(options: Options, flags: Any) -> None:
    """Folders, macros and the version are taken out, since GLSL has them too, and the cache must know their files."""
    try:
        words = shlex.split(flags) if isinstance(flags, str) else flags
    except ValueError as error:
        raise ArgumentError(f"compile: cannot split the flags {flags!r}: {error}") from None
    if not (isinstance(words, list | tuple) and all(isinstance(each, str) and "\0" not in each for each in words)):
        raise ArgumentError(f"compile: flags must be a list of strings, as in ['-O3'], got {flags!r}")
    rest = map(str, words)

    def operand(flag: str) -> str:
        if (word := next(rest, None)) is None:
            raise ArgumentError(f"compile: the flag {flag} needs a value after it")
        return word

    for word in rest:
        if not word:  # which would crash Slang
            raise ArgumentError(f"compile: a flag is an empty string in {flags!r}")
        for reason in (reason for reason, pattern in _REFUSED.items() if pattern.fullmatch(word)):
            raise ArgumentError(f"compile: the flag {word} is not allowed: {reason}")
        if word.startswith("-I"):
            options.include.append(Path(word[2:] or operand(word)).resolve())
        elif word.startswith("-D"):
            name, _, options.macros[name] = (word[2:] or operand(word)).partition("=")
        elif word in ("-profile", "-capability"):
            options.spirv_version = max([options.spirv_version, *map(int, _VERSION.findall(value := operand(word)))])
            # A profile that names the stage would have Slang look for `main`.
            options.flags += [] if _VERSION.fullmatch(value) else [word, re.sub("^cs_", "sm_", value)]
        elif word == "-entry":
            options.flags += [word, operand(word), *["-stage", "compute"] * ("-stage" not in words)]
        elif not re.fullmatch("-g[0-3]?", word):  # a record has the lines of -g1, and no other debug information
            options.flags.append(word)


def _conformances(given: Any) -> list[Conformance]:
    def is_name(value: object) -> bool:
        return isinstance(value, str) and value.isprintable() and bool(value.strip())

    if given is not None and not (
        isinstance(given, Mapping)
        and all(isinstance(types, list | tuple) and all(map(is_name, (key, *types))) for key, types in given.items())
    ):
        raise ArgumentError(
            "compile: conformances must map each interface's name to a list of its types' names, as in "
            f"{{'IStep': ['Twice', 'Negate']}}, got {given!r}"
        )
    for key, types in (given or {}).items():
        if len(set(types)) < len(types):
            raise ArgumentError(
                f"compile: conformances lists a type of {key} twice, and a type has one number: {types}"
            )
    return [(str(name), str(key), at) for key, types in (given or {}).items() for at, name in enumerate(types)]
