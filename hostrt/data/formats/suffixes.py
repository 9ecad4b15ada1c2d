"""Which format a file has, by its first bytes or its name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hostrt.data.formats import bins, npy, npz, safetensors, vecs
from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows, Request
from hostrt.errors import ArgumentError, import_extra

Reader = Callable[[DataFile, Request], list[FileRows]]

# The formats that need a library, each named as its module and hostrt's extra are.
LIBRARIES = {"parquet": "pyarrow", "hdf5": "h5py"}


def import_format(name: str, path: object) -> Any:
    return import_extra(f"hostrt.data.formats.{name}", f"{path} needs hostrt's {name} extra", LIBRARIES[name])


READERS: dict[str, Reader] = {
    ".npy": npy.read,
    ".npz": npz.read,
    ".safetensors": safetensors.read,
    ".parquet": lambda file, request: import_format("parquet", file).read(file, request),
    **dict.fromkeys((".hdf5", ".h5"), lambda file, request: import_format("hdf5", file).read(file, request)),
    **dict.fromkeys(vecs.VALUE_TYPES, vecs.read),
    **dict.fromkeys(bins.VALUE_TYPES, bins.read),
}
SUFFIXES = tuple(READERS)
WITH_KEYS = (".npz", ".safetensors", ".parquet", ".hdf5", ".h5")
# Data sets ship the numbers of their queries' true neighbours in these.
OF_NEIGHBOURS = (".ivecs", ".ibin")
MAGIC = {npy.MAGIC: ".npy", b"PAR1": ".parquet", b"\x89HDF\r\n": ".hdf5"}
# Formats of arrays and tables that hostrt neither reads nor writes.
FOREIGN_ARRAYS = (".arrow", ".feather", ".ipc", ".orc", ".avro", ".lance", ".hdf", ".nc", ".mat")


def suffix_by_content(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(len(npy.MAGIC))
    return next((suffix for magic, suffix in MAGIC.items() if start.startswith(magic)), None)


def suffix_of(file: DataFile) -> str:
    """The one of SUFFIXES that stands for its format."""
    suffix = suffix_by_content(file.path) or file.path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ArgumentError(f"{file} is not a .npy file, and its name ends in none of {', '.join(SUFFIXES[1:])}")
    return suffix
