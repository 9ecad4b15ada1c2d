"""Faults that hostrt finds in a kernel after Slang has accepted it, and where they lie."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_MARKED_FUNCTION = re.compile(r"(?i:\b(?:shader|numthreads))\s*\([^{};]*?\bvoid\s+(\w+)")


class KernelError(Exception):
    """A fault, with a piece of source text that points at it, or its `place`: Slang's name of a file, and a line."""

    def __init__(self, cause: str, *, near: str = "", place: tuple[str, int] | None = None) -> None:
        super().__init__(cause)
        self.near, self.place = near, place


def file_named(paths: Iterable[Path], identity: str) -> Path:
    """Slang's line numbers know a file by its name in lower case and a hash. Two that share a name are left at that."""
    name = re.sub(r":[0-9A-F]+$", "", identity)
    matches = [path for path in paths if name in (path.name.lower(), str(path))]
    return matches[0] if len(matches) == 1 else Path(name)


def locate(sources: Mapping[Path, str], entry_point: str, near: str = "") -> str:
    """`file:line` of the text `near` that belongs to an entry point, or else of the entry point.

    Reflection carries no positions, so messages get them from the text.
    """
    texts = {path: without_comments(text) for path, text in sources.items()}
    fallback = f"{next(iter(texts))}:1"
    starts: dict[Path, int] = {}
    for path, text in texts.items():
        if entry := re.search(rf"\bvoid\s+{re.escape(entry_point)}\s*[(<]", text):
            starts[path], fallback = entry.start(), place_at(path, text, entry.start())
            break
    for path, text in texts.items() if near else ():
        found = [match.start() for match in re.finditer(rf"(?<!\w){re.escape(near)}(?!\w)", text)]
        before = [position for position in found if position < starts.get(path, 0)]
        if found:
            # An attribute's string is the last one before its function; a name is declared first.
            return place_at(path, text, before[-1] if before and near.startswith('"') else found[0])
    return fallback


def explained(error: Exception, sources: Mapping[Path, str], entry_point: str = "") -> str:
    """The message to show. One that is about an imported file also says which kernels that was read for."""
    if not sources:
        return str(error)
    message, (path, text) = _placed(error, sources, entry_point), next(iter(sources.items()))
    if (first := re.search(r"^(.*?)(:\d+)+: (\w+ )?error", message, re.MULTILINE)) and first[1] == str(path):
        return message
    names = [entry_point] if entry_point else _MARKED_FUNCTION.findall(without_comments(text))
    kernels = f"the kernel{'s' * (len(names) > 1)} {', '.join(map(repr, names))} in " * bool(names)
    return f"{message}\nwhile compiling {kernels}{path}"


def _placed(error: Exception, sources: Mapping[Path, str], entry_point: str) -> str:
    """Give a place to an error that has none, and a cause to the one of Slang's that is known."""
    if isinstance(error, KernelError):
        place = error.place and f"{file_named(sources, error.place[0])}:{error.place[1]}"
        return f"{place or locate(sources, entry_point, error.near)}: error: {error}"
    if re.search(r":\d+: (\w+ )?error", str(error)):
        return str(error)
    texts = {path: without_comments(text) for path, text in sources.items()}
    if "needed a known integer value" in str(error):
        whole = "\n".join(texts.values())
        constants = re.findall(r"(?:SpecializationConstant|constant_id)[^;]*?(\w+)\s*[=;]", whole)
        for length in (*(rf"\b{name}\b" for name in constants), "[A-Za-z_]"):
            for path, text in texts.items():
                if array := re.search(rf"\[[^\];]*{length}[^\];]*\](\s*\[[^\];]*\])*\s*(\w+\s*)?=\s*\{{", text):
                    return (
                        f"{place_at(path, text, array.start())}: error: Slang cannot initialize an array whose length "
                        "depends on a specialization constant; fill it in a loop"
                    )
    return f"{locate(sources, entry_point)}: {error}"


def without_comments(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\r\n]", " ", match[0])

    return re.sub(r'"(?:\\.|[^"\\\n])*"|//[^\r\n]*|/\*.*?\*/', blank, text, flags=re.DOTALL)


def place_at(path: Path, text: str, position: int) -> str:
    line = len(re.findall(r"\r\n?|\n", text[:position])) + 1
    return f"{path}:{line}"
