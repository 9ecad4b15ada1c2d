"""The cache folder, and writing a file so that no reader sees it half done."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    """`HOSTRT_CACHE`, or else the platform's cache folder for the user."""
    return Path(os.environ.get("HOSTRT_CACHE") or platformdirs.user_cache_dir("hostrt"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that replaces `path` if the block succeeds, and is removed if not."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):  # a name that the caller's user has never seen
            raise type(error)(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Make `data` the content of `path` in one step."""
    with replacing(path) as partial:
        partial.write_bytes(data)
