"""Telling Make, Ninja or CMake which files a build was made from."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hostrt.errors import CompileError


def depfile(target: Path, source: Path, dependencies: Iterable[Path]) -> bytes:
    """One rule in Make's syntax. A folder of sources is listed too, so that a new file in it is noticed."""
    root, files = source.resolve(), sorted(dependencies)
    folders = sorted({folder for file in files for folder in file.parents if folder.is_relative_to(root)})
    names = [_escaped(path) for path in (*files, *folders)]
    rule = " \\\n  ".join([f"{_escaped(target)}:", *names])
    # An empty rule for each keeps Make going when one has been deleted.
    return os.fsencode("\n".join([rule, *(f"\n{name}:" for name in names), ""]))


def _escaped(path: Path) -> str:
    text = path.as_posix()
    if unsafe := re.search(r"[\x00-\x1f\\;|=%]", text):
        raise CompileError(f"cannot write a depfile: build tools would misread the {unsafe[0]!r} in the path {text!r}")
    return re.sub(r"[ #]|:(?!/)", r"\\\g<0>", text).replace("$", "$$")
