"""The configurations that won on a device, one small file each in the cache."""

import hashlib
import json
import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from hostrt.backends.protocol import DeviceInfo
from hostrt.files import cache_directory, write_atomically
from hostrt.registry import Kernel

# Those of this process, in case the cache cannot be written.
_unsaved: dict[Path, bytes] = {}


def size_class(count: int) -> int:
    """Sizes share a winner if they are nearest to the same power of two."""
    return round(math.log2(count)) if count > 0 else -1


@lru_cache(maxsize=1024)
def digest(kernel: Kernel) -> str:
    return hashlib.sha256(kernel.spirv).hexdigest()


def has_any(info: DeviceInfo) -> bool:
    return bool(_unsaved) or _folder(info).is_dir()


def load(info: DeviceInfo, key: object) -> Any:
    """None if there is no winner for this key, whose repr must say all of it, or if its file is damaged."""
    path = _path(info, key)
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        entry = json.loads(_unsaved.get(path) or path.read_bytes())
        if entry["checksum"] == _checksum(key, entry["winner"]):
            return entry["winner"]
    return None


def save(info: DeviceInfo, key: object, winner: object) -> None:
    path, data = _path(info, key), json.dumps({"winner": winner, "checksum": _checksum(key, winner)}).encode()
    _unsaved[path] = data
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
        del _unsaved[path]


def _folder(info: DeviceInfo) -> Path:
    return cache_directory() / "tuning" / _hashed((info.name, info.driver))


def _path(info: DeviceInfo, key: object) -> Path:
    return _folder(info) / f"{_hashed(key)}.json"


def _checksum(key: object, winner: object) -> str:
    return _hashed((key, json.dumps(winner, sort_keys=True)))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
