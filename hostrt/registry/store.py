"""Reading and writing a registry folder: registry.json, and one SPIR-V file per kernel."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hostrt.errors import RegistryError, check_version
from hostrt.files import write_atomically
from hostrt.registry.kernel import Block, Buffer, Constant, DebugCall, Kernel, Sampler, Scalar, TextureUse
from hostrt.registry.layout import BitField, Layout

INDEX_NAME = "registry.json"
FORMAT = "hostrt-registry"
VERSION = 3
_SPIRV_NAME = re.compile(r"[A-Za-z0-9_]+\.[0-9a-f]{16}\.spv")
SPIRV_MAGIC = b"\x03\x02\x23\x07"
_READ_ATTEMPTS = 20
# The class of the records under each key. What an earlier version lacks has a default.
_PARTS: dict[str, Any] = {
    "buffers": Buffer,
    "targets": Buffer,
    "scalars": Scalar,
    "constants": Constant,
    "blocks": Block,
    "samplers": Sampler,
    "texture": TextureUse,
    "elements": Layout,
    "members": Layout,
    "bits": BitField,
    "debug_calls": DebugCall,
}


class ForeignRegistryError(RegistryError):
    """The file is sound but not this release's to read, so it must not be overwritten either."""


@dataclass(frozen=True)
class Contents:
    """A registry's kernels, and the compiler's note on each source for incremental builds."""

    kernels: Sequence[Kernel]
    sources: dict[str, Any]


def describe(kernel: Kernel) -> dict[str, Any]:
    """A kernel as registry.json holds it."""
    record = asdict(replace(kernel, backward_kernels=(), listed=None), dict_factory=_stated)
    record["backward_kernels"] = [describe(each) for each in kernel.backward_kernels]
    record["listed"] = kernel.listed and describe(kernel.listed)
    digest = hashlib.sha256(record.pop("spirv")).hexdigest()
    for constant in record["constants"]:
        if not math.isfinite(constant["default"] or 0):  # JSON has no such number
            constant["default"] = str(constant["default"])
    stem = re.sub(r"[^A-Za-z0-9_]", "_", kernel.name)[:80]
    return record | {"file": f"{stem}.{digest[:16]}.spv", "sha256": digest}


def _stated(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Only a kernel that has tables has their keys."""
    return {
        key: value for key, value in fields if (key, value) not in (("targets", ()), ("target", None), ("items", 0))
    }


def write(directory: Path, contents: Contents) -> None:
    """Replace the registry in `directory`. The caller holds the folder's lock.

    SPIR-V files are named by their content and the index is renamed into place last, so the
    folder holds a whole registry, old or new, at every moment.
    """
    records = [describe(kernel) for kernel in contents.kernels]
    body = {"kernels": records, "sources": contents.sources}
    index = {"format": FORMAT, "version": VERSION, "checksum": _checksum(body), **body}
    files = dict(_files(records, contents.kernels))
    files[INDEX_NAME] = (json.dumps(index, indent=1) + "\n").encode()
    for name, data in files.items():
        path = directory / name
        if not path.is_file() or path.read_bytes() != data:
            write_atomically(path, data)
    for path in directory.iterdir():
        if _SPIRV_NAME.fullmatch(path.name) and path.name not in files:
            path.unlink(missing_ok=True)


def _files(records: Sequence[dict[str, Any]], kernels: Sequence[Kernel]) -> Iterator[tuple[str, bytes]]:
    for record, kernel in zip(records, kernels, strict=True):
        yield record["file"], kernel.spirv
        yield from _files(record["backward_kernels"], kernel.backward_kernels)
        if kernel.listed:
            yield from _files([record["listed"]], [kernel.listed])


def read(directory: Path) -> Contents:
    """Load and verify the registry in `directory`."""
    text = _read_index(directory)
    for _ in range(_READ_ATTEMPTS):
        try:
            return _decode(directory, text)
        except RegistryError:
            # A build may have replaced the index and removed the old SPIR-V under us.
            previous, text = text, _read_index(directory)
            if text == previous:
                raise
    return _decode(directory, text)


def _read_index(directory: Path) -> bytes:
    try:
        return (directory / INDEX_NAME).read_bytes()
    except OSError as error:
        raise RegistryError(
            f"cannot read {directory / INDEX_NAME}: {error.strerror}. `hostrt compile SRC -o DIR` makes a registry."
        ) from None


def _decode(directory: Path, text: bytes) -> Contents:
    path = directory / INDEX_NAME
    try:
        index = json.loads(text)
        if not isinstance(index, dict) or index.get("format") != FORMAT:
            raise ForeignRegistryError(f"{path} is not a hostrt registry")
        check_version(str(path), index["version"], VERSION, ForeignRegistryError)
        body = {"kernels": index["kernels"], "sources": index["sources"]}
        if index["version"] not in range(1, VERSION + 1) or index["checksum"] != _checksum(body):
            raise ValueError("its checksum does not match its content")
        return Contents([_kernel(directory, record, index["version"]) for record in body["kernels"]], body["sources"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RegistryError(f"{path} is corrupt ({cause}): compile it again") from None


def _kernel(directory: Path, record: dict[str, Any], version: int) -> Kernel:
    fields = dict(record)
    name, digest = fields.pop("file"), fields.pop("sha256")
    if not _SPIRV_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a SPIR-V file")
    try:
        spirv = (directory / name).read_bytes()
    except OSError as error:
        raise RegistryError(f"cannot read {directory / name}: {error.strerror}") from None
    if hashlib.sha256(spirv).hexdigest() != digest or not spirv.startswith(SPIRV_MAGIC):
        raise RegistryError(f"{directory / name} does not match its recorded hash: compile it again")
    fields["constants"] = [
        each | {"default": float(each["default"])} if isinstance(each["default"], str) else each
        for each in fields["constants"]
    ]
    fields["backward_kernels"] = [_kernel(directory, each, version) for each in fields.get("backward_kernels", ())]
    if fields.get("listed"):
        fields["listed"] = _kernel(directory, fields["listed"], version)
    if version < 3:  # which let a buffer of `int` with no attribute take uint32
        fields["buffers"] = [
            each | {"types": ["i32"]} if (each["types"], each["count"]) == (["i32", "u32"], None) else each
            for each in fields["buffers"]
        ]
    return Kernel(**{key: _restored(key, value) for key, value in fields.items()}, spirv=spirv)


def _restored(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_restored(key, item) for item in value)
    if isinstance(value, dict):
        return _PARTS[key](**{name: _restored(name, item) for name, item in value.items()})
    return value


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
