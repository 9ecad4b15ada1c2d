"""NumPy's .npy."""

import math
import warnings
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from hostrt.vq.data.formats.stored import FileRows, MappedRows, Output, Request, parsing


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    length: int  # its own, in bytes

    @property
    def end(self) -> int:
        return self.length + math.prod(self.shape) * self.dtype.itemsize

    def check(self, file_bytes: int) -> None:
        if self.dtype.hasobject:
            raise ValueError("it holds Python objects, as rows of different lengths become")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"its header gives the shape {self.shape}")
        if file_bytes < self.end:
            raise ValueError(f"it is cut short, at {file_bytes:,} of {self.end:,} bytes")


def read_header(file: IO[bytes]) -> Header:
    version = npy_format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its format version {version} is unknown")
    # Version 3 differs from 2 only in the encoding of field names.
    parse = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    return Header(*parse(file), file.tell())


def has_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX


def read(path: Path, request: Request) -> FileRows:
    with path.open("rb") as file, parsing(path, "a whole .npy file of numbers, as np.save writes one (not np.savez)"):
        header = read_header(file)
        header.check(size := path.stat().st_size)
    if size > header.end:  # as when np.save is called several times on one open file
        warnings.warn(f"{path} has {size - header.end:,} bytes after its array, which are not read", stacklevel=2)
    return MappedRows(path, header.shape, header.dtype, request, header.length, header.fortran_order)


def write(file: IO[bytes], output: Output) -> None:
    header = {"descr": output.dtype.newbyteorder("<").str, "fortran_order": False, "shape": output.shape}
    npy_format.write_array_header_1_0(file, header)
    for block in output.stored_blocks():
        file.write(block.data)
