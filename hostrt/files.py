"""The cache folder, and writing a file so that no input is lost and no reader sees it half done."""

import errno
import os
import re
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from hostrt.errors import ArgumentError

if sys.platform != "win32":
    import fcntl

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")


class SpecialFileError(ArgumentError, OSError):
    """The path to write is a pipe, a device or a socket."""


def cache_directory() -> Path:
    """`HOSTRT_CACHE`, or else the platform's cache folder for the user."""
    return Path(os.environ.get("HOSTRT_CACHE") or platformdirs.user_cache_dir("hostrt"))


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is another, or an input, or directly in a folder that is one, under whatever name."""
    read, written = {_identity(path): path for path in inputs}, dict[object, Path]()
    for output in outputs:
        identity = _identity(output)
        if identity in read:
            alias = f", as {read[identity]}" * (read[identity] != output)
            raise ArgumentError(f"the output {output} is also an input{alias}; choose another name")
        if identity in written:
            raise ArgumentError(f"the outputs {written[identity]} and {output} must be different files")
        if (folder := read.get(_identity(Path(os.path.realpath(output)).parent))) and folder.is_dir():
            raise ArgumentError(
                f"the output {output} would become part of the folder {folder}, which is an input; write it elsewhere"
            )
        written[identity] = output


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place and mode of `path`, or of what it links to, if the block succeeds."""
    mode, target = _mode_of(path), Path(os.path.realpath(path))
    _sweep(target.parent)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _created(partial, mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            partial.replace(target)
    except OSError as error:
        if error.filename == str(partial) or error.errno in _FULL:  # neither has a name that the user has seen
            raise type(error)(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Make `data` the content of `path` in one step."""
    with replacing(path) as file:
        file.write(data)


def _identity(path: Path) -> object:
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return os.path.normcase(real)
    return status.st_dev, status.st_ino


def _mode_of(path: Path) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(mode):
        raise SpecialFileError(errno.EINVAL, "Not a regular file", str(path))
    return stat.S_IMODE(mode)


@contextmanager
def _created(partial: Path, mode: int | None) -> Iterator[BinaryIO]:
    """A new file, never more open than `mode`. Its lock tells `_sweep` that its writer is alive."""
    permissions = 0o666 if mode is None else mode
    while True:
        with open(partial, "xb+", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            if sys.platform != "win32":
                with suppress(OSError):  # a file system may lack locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            if partial.exists():  # or it was swept before it was locked
                if mode is not None:
                    with suppress(OSError):  # or modes
                        partial.chmod(mode)
                yield file
                return


def _sweep(folder: Path) -> None:
    """Remove the partial files of writers that were killed."""
    if sys.platform == "win32":
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _PARTIAL_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(entry)
