"""NumPy's .npz: a zip archive of .npy files, stored or compressed."""

import math
import struct
from collections.abc import Iterator
from typing import IO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from hostrt.data.formats import npy
from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import (
    MODEL_KEY,
    Entry,
    FileRows,
    Output,
    PlainRows,
    Request,
    StreamedRows,
    choose,
    parsing,
)
from hostrt.data.lazy import BLOCK_BYTES, Array, LazyRows, block_rows, merge_axes
from hostrt.integers import spans

EXPECTED = "a whole .npz file of numbers"
# What comes before each member ends with the lengths of the name and the extra field that follow it.
LOCAL_HEADER = struct.Struct("<26xHH")
MODEL_COMMENT = f"{MODEL_KEY}=".encode()


class CompressedRows(StreamedRows):
    """Those of the archive's `member`."""

    KIND = "npz"

    def _decode(self, entry: int) -> Iterator[Array | LazyRows]:
        with parsing(self.file, EXPECTED) as raw, ZipFile(raw) as archive, archive.open(self.place["member"]) as file:
            shape, fortran_order, dtype, _ = npy.read_header(file)
            if fortran_order:  # no row is whole until the last column has been read
                values = np.frombuffer(file.read(self.nbytes), dtype)
                yield merge_axes(values.reshape(shape, order="F"), self.ndim - 1)
                return
            for span in spans(len(self), block_rows(self.shape[1:], dtype)):
                shape = span.stop - span.start, *self.shape[1:]
                yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def read(file: DataFile, request: Request) -> list[FileRows]:
    with parsing(file, EXPECTED) as raw, ZipFile(raw) as archive:
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
        headers = {name: _header(archive, member) for name, member in members.items()}
        entries = {name: Entry(len(h.shape), h.dtype, f"{h.dtype}{list(h.shape)}") for name, h in headers.items()}
        name = choose(file, entries, request)
        member, header = members[name], headers[name]
        header.check(member.file_size)
        if member.file_size > header.end:
            raise ValueError(f"{name!r} has {member.file_size - header.end:,} bytes after its array")
        with archive.open(member) as stream:  # zipfile compares the checksum on reaching the end
            while stream.read(BLOCK_BYTES):
                pass
        model = archive.comment[len(MODEL_COMMENT) :].decode() if archive.comment.startswith(MODEL_COMMENT) else None
        raw.seek(member.header_offset)
        start = member.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack(raw.read(LOCAL_HEADER.size)))
    array = file, header.shape, header.dtype, request.row_axes, model
    if member.compress_type != ZIP_STORED:
        return [CompressedRows(*array, member=member.filename)]
    return [PlainRows(*array, offset=start + header.offset, fortran_order=header.fortran_order)]


def write(file: IO[bytes], output: Output) -> None:
    with ZipFile(file, "w") as archive, archive.open(f"{output.name}.npy", "w", force_zip64=True) as member:
        npy.write(member, output)
        if output.model:
            archive.comment = MODEL_COMMENT + output.model.encode()


def _header(archive: ZipFile, member: ZipInfo) -> npy.Header:
    with archive.open(member) as file:
        return npy.read_header(file)
