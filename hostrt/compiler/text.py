"""What the build must know of a source's bytes, beyond what Slang reports."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from hostrt.errors import CompileError

# Slang takes a byte with n leading ones as the start of a UTF-8 character, and skips the next n - 1 bytes unseen.
# In another encoding those can be the end of a comment or a string, and code is then lost without a word.
_HIDDEN_END = re.compile(
    rb"(?:[\xc0-\xdf]|[\xe0-\xef].?|[\xf0-\xf7].{,2}|[\xf8-\xfb].{,3}|[\xfc\xfd].{,4}|\xfe.{,5}|\xff.{,6})"
    rb'(?:[\n"]|\r(?!\n)|\*/)'
)
_REFERENCE = re.compile(r'(?:include|import)\b\s*(?:["<]([^"<>\n\0]{1,200})[">]|([\w.]{1,200})\s*;)')


def check_encoding(path: Path) -> None:
    """Refuse a file that Slang would misread. Other bytes outside UTF-8 do no harm."""
    try:
        data = path.read_bytes()
    except OSError:  # for Slang to report
        return
    if not _wide_encoding(data) and (match := _HIDDEN_END.search(data)):
        line = data.count(b"\n", 0, match.start()) + 1
        raise CompileError(
            f"{path}:{line}: error: the byte 0x{match[0][0]:02x} is not UTF-8, and would hide the end of "
            "its comment or string from Slang; save the file as UTF-8"
        )


def referenced_names(data: bytes) -> Iterator[str]:
    """The relative paths that a source's imports and includes could stand for."""
    for quoted, module in _REFERENCE.findall(data.decode(_wide_encoding(data) or "utf-8", "replace")):
        stem = quoted or module.replace(".", "/")
        yield from (quoted or f"{stem}.slang", f"{stem}.slang", f"{stem.replace('_', '-')}.slang")


def _wide_encoding(data: bytes) -> str | None:
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
