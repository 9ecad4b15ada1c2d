""".fbin and its kin, of DiskANN and big-ann-benchmarks: the counts of rows and columns as uint32, then the values."""

import struct

import numpy as np

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows, PlainRows, Request
from hostrt.errors import ArgumentError

HEADER_BYTES = 8
VALUE_TYPES = {".fbin": "f4", ".f16bin": "f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "i4"}


def read(file: DataFile, request: Request) -> list[FileRows]:
    value_type = VALUE_TYPES[file.path.suffix.lower()]
    with file.path.open("rb") as stream:
        header = stream.read(HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        raise ArgumentError(f"{file} is cut short: it has {file.size} bytes, and its header alone takes {HEADER_BYTES}")
    # A file of true neighbours may go on with as many float32 distances.
    value_bytes = (4, 8) if value_type == "i4" else (np.dtype(value_type).itemsize,)
    for order in "<>":
        rows, width = struct.unpack(f"{order}II", header)
        if any(file.size == HEADER_BYTES + rows * width * each for each in value_bytes):
            dtype = np.dtype(order + value_type)
            return [PlainRows(file, (rows, width), dtype, request.row_axes, offset=HEADER_BYTES, fortran_order=False)]
    rows, width = struct.unpack("<II", header)
    raise ArgumentError(
        f"{file} is cut short or not a {file.path.suffix} file: its header gives {rows:,} rows of {width:,} values, "
        f"which take {HEADER_BYTES + rows * width * value_bytes[0]:,} bytes, and it has {file.size:,}"
    )
