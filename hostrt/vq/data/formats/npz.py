"""NumPy's .npz: a zip archive of .npy files, stored or compressed."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from hostrt.ops.arguments import Array
from hostrt.ops.batches import spans
from hostrt.vq.data.formats import npy
from hostrt.vq.data.formats.stored import Entry, FileRows, MappedRows, Output, Request, StreamedRows, choose, parsing
from hostrt.vq.data.lazy import BLOCK_BYTES, LazyRows, block_rows, merge_axes

EXPECTED = "a whole .npz file of numbers"
# What comes before each member ends with the lengths of the name and the extra field that follow it.
LOCAL_HEADER = struct.Struct("<26xHH")


class _CompressedRows(StreamedRows):
    def __init__(self, path: Path, member: str, header: npy.Header, request: Request) -> None:
        super().__init__(path, header.shape, header.dtype, request)
        self._member = member

    def _entry_before(self, row: int) -> int:
        return 0

    def _decode(self, entry: int) -> Iterator[Array | LazyRows]:
        with parsing(self.path, EXPECTED), ZipFile(self.path) as archive, archive.open(self._member) as file:
            shape, fortran_order, dtype, _ = npy.read_header(file)
            if fortran_order:  # no row is whole until the last column has been read
                values = np.frombuffer(file.read(self.nbytes), dtype)
                yield merge_axes(values.reshape(shape, order="F"), self.ndim - 1)
                return
            row_shape = self.shape[1:]
            for span in spans(len(self), block_rows(row_shape, dtype)):
                count = span.stop - span.start
                values = np.frombuffer(file.read(count * math.prod(row_shape) * dtype.itemsize), dtype)
                yield values.reshape(count, *row_shape)


def read(path: Path, request: Request) -> FileRows:
    with parsing(path, EXPECTED), ZipFile(path) as archive:
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
        headers = {name: _header(archive, member) for name, member in members.items()}
        entries = {name: Entry(len(h.shape), h.dtype, f"{h.dtype}{list(h.shape)}") for name, h in headers.items()}
        name = choose(path, entries, request)
        member, header = members[name], headers[name]
        header.check(member.file_size)
        with archive.open(member) as file:  # zipfile compares the checksum on reaching the end
            while file.read(BLOCK_BYTES):
                pass
    if member.compress_type != ZIP_STORED:
        return _CompressedRows(path, member.filename, header, request)
    offset = _data_offset(path, member) + header.length
    return MappedRows(path, header.shape, header.dtype, request, offset, header.fortran_order)


def write(file: IO[bytes], output: Output) -> None:
    with ZipFile(file, "w") as archive, archive.open(f"{output.name}.npy", "w", force_zip64=True) as member:
        npy.write(member, output)


def _header(archive: ZipFile, member: ZipInfo) -> npy.Header:
    with archive.open(member) as file:
        return npy.read_header(file)


def _data_offset(path: Path, member: ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths: tuple[int, ...] = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
    return member.header_offset + LOCAL_HEADER.size + sum(lengths)
