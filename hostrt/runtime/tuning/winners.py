"""The configurations that won on a device, one small file each in the cache."""

import glob
import hashlib
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from hostrt.backends.protocol import DeviceInfo
from hostrt.files import cache_directory, write_atomically
from hostrt.registry import Kernel

T = TypeVar("T")
MAX_REMEMBERED = 4096

_remembered: dict[tuple[int, ...], tuple[Any, DeviceInfo, tuple[object, ...]]] = {}
# Those of this process, in case the cache cannot be written.
_unsaved: dict[Path, bytes] = {}


def size_class(count: int) -> int:
    """An operator's counts of independent rows share a winner if they are nearest to the same power of two."""
    return round(math.log2(count)) if count > 0 else -1


@lru_cache(maxsize=1024)
def digest(kernel: Kernel) -> str:
    return hashlib.sha256(kernel.spirv).hexdigest()


def load(info: DeviceInfo, subject: object) -> dict[str, Any]:
    """The winners of one kernel, or of the operators, by their keys. Damaged files are left out."""
    folder, found = _folder(info, subject), {}
    stored = [folder / name for name in glob.glob("*.json", root_dir=folder)]  # which raises no OSError
    for path in {*stored, *(each for each in _unsaved if each.parent == folder)}:
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            entry = json.loads(_unsaved.get(path) or path.read_bytes())
            if entry["checksum"] == _checksum(entry["key"], entry["winner"]):
                found[entry["key"]] = entry["winner"]
    return found


def remembered(info: DeviceInfo, owners: Sequence[object], read: Callable[[], T]) -> T:
    """What `read` gave for these very objects, so that a Device reads the disk once for each kernel."""
    key = (id(info), *map(id, owners))
    if (known := _remembered.get(key)) is None:
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        known = _remembered[key] = read(), info, tuple(owners)  # which keeps their ids from being used again
    found: T = known[0]
    return found


def save(info: DeviceInfo, subject: object, key: str, winner: object) -> None:
    """The repr of `subject` must say all of it."""
    path = _folder(info, subject) / f"{_hashed(key)}.json"
    _unsaved[path] = data = json.dumps({"key": key, "winner": winner, "checksum": _checksum(key, winner)}).encode()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
        del _unsaved[path]
    _remembered.clear()


def _folder(info: DeviceInfo, subject: object) -> Path:
    return cache_directory() / "tuning" / _hashed((info.name, info.driver)) / _hashed(subject)


def _checksum(key: object, winner: object) -> str:
    return _hashed((key, json.dumps(winner, sort_keys=True)))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
