"""The files of one compilation. The compilers read nothing but through this."""

import hashlib
import json
import os
from fnmatch import fnmatch
from pathlib import Path

from hostrt.compiler.frontend.dialect import HEADERS

STANDARD_MODULES = "slang-standard-module-*"  # a folder beside the compiler
_BINARY_MODULE = ".slang-module"


class SourceFiles:
    """Decodes each source, and notes what was looked for.

    `given` are texts that are in no file, and `definitions` are directives for Slang to read before each.
    """

    def __init__(self, given: dict[Path, str] | None = None, definitions: str = "") -> None:
        self.texts = dict(given or {})
        self.hashes: dict[Path, str | None] = {}  # None for a path with no file, where one could change the result
        self.changed: dict[Path, str] = {}  # what Slang gets in place of these texts
        self._outranked = ""
        self._start = definitions and f"#ifndef hostrt_macros\n#define hostrt_macros\n{definitions}\n#endif\n#line 1\n"

    def data(self, path: Path) -> bytes | None:
        try:
            data = path.read_bytes() if path.is_file() else None
        except (OSError, ValueError):
            data = None
        self.hashes.setdefault(path, None if data is None else hashlib.sha256(data).hexdigest())
        return data

    def digest(self, path: Path) -> str | None:
        self.data(path)
        return self.hashes[path]

    def text(self, path: Path) -> str | None:
        """UTF-8, or UTF-16 or UTF-32. A byte of another encoding becomes U+FFFD, which does a comment no harm."""
        if path not in self.texts and (data := self.data(path)) is not None:
            self.texts[path] = data.decode(json.detect_encoding(data), "replace")
        return self.texts.get(path)

    def for_slang(self, name: str) -> bytes | None:
        """Hides a binary module that a source precedes, since Slang tries every folder for the binary first."""
        path = Path(os.path.normpath(name))
        if path.suffix != _BINARY_MODULE:
            self._outranked, text = "", HEADERS.get(path.name) or self.changed.get(path) or self.text(path)
            return None if text is None else (self._start + text).encode(errors="replace")
        module = path.stem.replace("-", "_")
        is_slangs_own = any(fnmatch(part, STANDARD_MODULES) for part in path.parts)  # whose sources take seconds
        if self._outranked == module or not (is_slangs_own or self.text(path.with_suffix(".slang")) is None):
            self._outranked = module
            return None
        return self.data(path)
