"""SPIR-V from other compilers."""

from array import array
from pathlib import Path

from hostrt.errors import CompileError

_MAGIC = b"\x03\x02\x23\x07"


def little_endian(path: Path, data: bytes) -> bytes:
    """A module's words in the order that Vulkan takes. SPIR-V may be stored in either."""
    if len(data) % 4 or len(data) < 20 or data[:4] not in (_MAGIC, _MAGIC[::-1]):
        raise CompileError(f"{path}:1: error: this is not a SPIR-V binary, which is whole words after a magic number")
    words = array("I", data)
    if data[:4] != _MAGIC:
        words.byteswap()
    return words.tobytes()
