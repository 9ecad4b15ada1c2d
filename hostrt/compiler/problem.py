"""Faults that hostrt finds in a kernel after Slang has accepted it, and where they lie."""

import re
from collections.abc import Sequence
from pathlib import Path

from hostrt.errors import CompileError


class KernelError(Exception):
    """A fault, with a piece of source text that points at it or its exact `place`."""

    def __init__(self, cause: str, *, near: str = "", place: str = "") -> None:
        super().__init__(cause)
        self.near, self.place = near, place

    def located(self, files: Sequence[Path], entry_point: str) -> CompileError:
        """The error to show the user."""
        return CompileError(f"{self.place or locate(files, entry_point, self.near)}: error: {self}")


def locate(files: Sequence[Path], entry_point: str, near: str = "") -> str:
    """`file:line` of the text `near` that belongs to an entry point, or else of the entry point.

    Reflection carries no positions, so messages, and nothing else, get them from the text.
    """
    texts = {path: _without_comments(path.read_text(errors="replace")) for path in files if path.is_file()}
    fallback = f"{files[0]}:1"
    starts: dict[Path, int] = {}
    for path, text in texts.items():
        if entry := re.search(rf"\bvoid\s+{re.escape(entry_point)}\s*\(", text):
            starts[path], fallback = entry.start(), _place(path, text, entry.start())
            break
    for path, text in texts.items() if near else ():
        found = [match.start() for match in re.finditer(rf"(?<!\w){re.escape(near)}(?!\w)", text)]
        before = [position for position in found if position < starts.get(path, 0)]
        if found:
            # An attribute's string is the last one before its function; a name is declared first.
            return _place(path, text, before[-1] if before and near.startswith('"') else found[0])
    return fallback


def _without_comments(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    return re.sub(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', blank, text, flags=re.DOTALL)


def _place(path: Path, text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    return f"{path}:{line}"
