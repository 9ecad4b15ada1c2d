"""NumPy's .npy."""

import math
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows, Output, PlainRows, Request, parsing
from hostrt.errors import ArgumentError

MAGIC = npy_format.MAGIC_PREFIX


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int  # of the values

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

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


def read(file: DataFile, request: Request) -> list[FileRows]:
    """Each of its arrays. There are several if np.save was called several times on one open file."""
    headers: list[Header] = []
    with parsing(file, "a whole .npy file of numbers, as np.save (not np.savez) writes") as stream:
        while not headers or stream.peek(1):
            if headers and stream.read(len(MAGIC)) != MAGIC:
                extra = file.size - headers[-1].end
                raise ArgumentError(f"{file} has {extra:,} bytes after its array, which are not another array")
            stream.seek(headers[-1].end if headers else 0)
            headers.append(read_header(stream))
            headers[-1].check(file.size)
            stream.seek(headers[-1].end)
    return [
        PlainRows(file, shape, dtype, request.row_axes, offset=offset, fortran_order=fortran_order)
        for shape, fortran_order, dtype, offset in headers
    ]


def write(file: IO[bytes], output: Output) -> None:
    header = {"descr": output.dtype.newbyteorder("<").str, "fortran_order": False, "shape": output.shape}
    npy_format.write_array_header_1_0(file, header)
    output.write_values(file)
