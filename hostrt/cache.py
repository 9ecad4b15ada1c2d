"""The entries of the cache on disk that can be made again, and the limit on their size."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from hostrt.files import cache_directory

MAX_FOLDER_BYTES = 512 * 2**20
# Entries are named by hashes. Those with one first digit share a sixteenth of the limit, so a trim looks at few.
_SHARES, _BLOCK_BYTES = 16, 4096
# `HOSTRT_CACHE` may name a folder that has the user's own files too. The second form is that of version 0.1.
_ENTRY_NAME = re.compile(r"[0-9a-f]{24}|[0-9a-f]+-[0-9a-f]+-[0-9a-f]{32}\.bin")


def entry(kind: str, digest: str) -> Path:
    """The file or folder for this hexadecimal hash. If it exists, it now counts as the last that was used."""
    path = cache_directory() / kind / digest[:24]
    with suppress(OSError):
        os.utime(path)
    return path


def trim(written: Path) -> None:
    """Make room for an entry that was just written, by removing those that were used longest ago."""
    room, others = MAX_FOLDER_BYTES // _SHARES, []
    with suppress(OSError):
        room -= _size(written)
        for name in os.listdir(written.parent):
            if name[0] == written.name[0] and name != written.name and _ENTRY_NAME.fullmatch(name):
                with suppress(OSError):  # another process may have removed it
                    others.append(((path := written.with_name(name)).stat().st_mtime, _size(path), path))
    for _, size, path in sorted(others, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _size(path: Path) -> int:
    """About what it takes on a disk."""
    return _BLOCK_BYTES + (sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size)
