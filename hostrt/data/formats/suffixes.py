"""Which format a file has, by its first bytes or its name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from hostrt.data.formats import npy, npz, safetensors, vecs
from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows, Output, Request
from hostrt.errors import ArgumentError, import_extra


class Format(NamedTuple):
    read: Callable[[DataFile, Request], list[FileRows]]
    write: Callable[[IO[bytes], Output], None]
    has_keys: bool = False
    is_table: bool = False  # it is written with one leading axis


_FORMATS = {
    ".npy": Format(npy.read, npy.write),
    ".npz": Format(npz.read, npz.write, has_keys=True),
    ".safetensors": Format(safetensors.read, safetensors.write, has_keys=True),
    ".fvecs": Format(partial(vecs.read, value_type="f4"), vecs.write, is_table=True),
    ".bvecs": Format(partial(vecs.read, value_type="u1"), vecs.write, is_table=True),
}
SUFFIXES = (*_FORMATS, ".parquet")
MAGIC = {npy.MAGIC: ".npy", b"PAR1": ".parquet"}
# Formats of arrays and tables that hostrt neither reads nor writes.
FOREIGN_ARRAYS = (
    *(".arrow", ".feather", ".ipc", ".orc", ".avro", ".lance", ".h5", ".hdf", ".hdf5", ".nc", ".mat"),
    *(".ivecs", ".fbin", ".ibin", ".u8bin", ".i8bin"),
)


def suffix_by_content(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(len(npy.MAGIC))
    return next((suffix for magic, suffix in MAGIC.items() if start.startswith(magic)), None)


def format_of(file: DataFile) -> Format:
    suffix = suffix_by_content(file.path) or file.path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ArgumentError(f"{file} is not a .npy file, and its name ends in none of {', '.join(SUFFIXES[1:])}")
    return format_named(suffix, str(file))


def format_named(suffix: str, name: str) -> Format:
    """.npy for a suffix that is not one of SUFFIXES."""
    if suffix == ".parquet":
        parquet = import_parquet(name)
        return Format(parquet.read, parquet.write, has_keys=True, is_table=True)
    return _FORMATS.get(suffix, _FORMATS[".npy"])


def import_parquet(name: str) -> Any:
    return import_extra("hostrt.data.formats.parquet", f"{name} needs hostrt's parquet extra", "pyarrow")
