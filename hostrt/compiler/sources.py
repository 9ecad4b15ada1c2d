"""Finding the source files of a build, and telling when one must be compiled again."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from hostrt.compiler.frontend.slang import library_path
from hostrt.compiler.frontend.text import STANDARD_MODULES
from hostrt.compiler.options import read_options
from hostrt.errors import ArgumentError, CompileError

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the shaders inside the package; a checkout has them beside it.
SHADER_DIRECTORY = _PACKAGE / "shaders" if (_PACKAGE / "shaders").is_dir() else _PACKAGE.parent / "shaders"

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

SPIRV = "spirv"
# By suffix. Any other file is Slang.
LANGUAGES = {".hlsl": "hlsl", ".comp": "glsl", ".glsl": "glsl", ".spv": SPIRV, ".wgsl": "wgsl"}


class SourceTree:
    """A file or folder of kernels, with the options that it is compiled with, which are those of `hostrt.compile`."""

    def __init__(self, source: object, *options: object, **named: object) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError(f"compile: source must be the path of a file or a folder, got {source!r}")
        self.options = read_options(*options, **named)
        self.source = Path(source).resolve()
        self.name = Path(source).name  # which differs if it is a link
        if not self.source.exists():
            raise CompileError(f"{source}: no such file or folder")
        self.root = self.source if self.source.is_dir() else self.source.parent
        standard = library_path().parent.glob(STANDARD_MODULES)
        self.search_paths = [self.root, *self.options.include, *standard, SHADER_DIRECTORY / "core"]

    def files(self) -> dict[str, Path]:
        """The Slang files, by their path from the root."""
        if not self.source.is_dir():
            return {self.name: self.source}
        found = {path.relative_to(self.root).as_posix(): path for path in slang_files(self.root)}
        if not found:
            raise CompileError(f"{self.source} holds no .slang file")
        return dict(sorted(found.items()))

    def portable_name(self, path: Path) -> str:
        """A name for a file that does not depend on where the tree, or hostrt, lies."""
        path = Path(os.path.normpath(path))
        inside = [(index, folder) for index, folder in enumerate(self.search_paths) if path.is_relative_to(folder)]
        index, folder = max(inside, key=lambda pair: len(pair[1].parts), default=(0, self.root))
        return f"{index}:{Path(os.path.relpath(path, folder)).as_posix()}"

    def path(self, portable_name: str) -> Path:
        """The inverse of `portable_name`."""
        index, _, relative = portable_name.partition(":")
        return Path(os.path.normpath(self.search_paths[min(int(index), len(self.search_paths) - 1)] / relative))

    def without_folders(self, message: str) -> str:
        """A message that does not depend on where the tree, or hostrt, lies."""
        for index, folder in sorted(enumerate(self.search_paths), key=lambda pair: -len(pair[1].parts)):
            message = re.sub(rf"(?<!\S){re.escape(os.path.join(folder, ''))}", f"\0{index}\0", message)
        return message

    def with_folders(self, message: str) -> str:
        """The inverse of `without_folders`."""
        return re.sub("\0([0-9]+)\0", lambda match: os.path.join(self.path(f"{match[1]}:"), ""), message)

    def fingerprint(self) -> str:
        """A hash of all but the files that decides what a source compiles to."""
        facts = (_compiler_version(), replace(self.options, include=[]), len(self.search_paths))
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def slang_files(root: Path) -> Iterator[Path]:
    """The Slang files below `root`. Hidden ones are left out, and so are those of a Python environment."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [
            name
            for name in subfolders
            if name[0] != "." and not any(os.path.exists(Path(folder, name, mark)) for mark in _ENVIRONMENT_MARKS)
        ]
        yield from (Path(folder, name) for name in names if name.lower().endswith(".slang") and name[0] != ".")


@cache
def _compiler_version() -> str:
    """Slang's version and a hash of hostrt's own passes."""
    digest = hashlib.sha256(library_path().name.encode() + (_PACKAGE / "khronos.json").read_bytes())
    for part in ("compiler", "spirv", "registry"):
        for path in sorted((_PACKAGE / part).rglob("*.py")):
            if path.parent.name != "guards":  # which only a dispatch applies
                digest.update(path.read_bytes())
    return digest.hexdigest()
