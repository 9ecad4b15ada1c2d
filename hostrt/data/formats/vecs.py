""".fvecs, .bvecs and .ivecs, where each row is its length as an int32, and then that many float32, uint8 or int32."""

from io import FileIO
from typing import IO, Any

import numpy as np

from hostrt.data.formats.file import DataFile, Items
from hostrt.data.formats.stored import FileRows, Output, Request
from hostrt.data.lazy import Array, Selection
from hostrt.errors import ArgumentError

LENGTH_BYTES = 4
VALUE_TYPES = {".fvecs": "f4", ".bvecs": "u1", ".ivecs": "i4"}


class Records(FileRows):
    """Rows whose lengths and values have this byte `order`."""

    KIND = "vecs"

    def _read(self, selection: Selection) -> Array:
        with FileIO(self.file.path) as stream:
            record = _record(self.place["order"], self.dtype.str[1:], self.shape[1])
            records = Items(selection, (), record).read(stream, 0)
        for place in np.flatnonzero(records["length"] != self.shape[1]):
            row = np.r_[selection][place]
            raise ArgumentError(
                f"{self.file} is ragged or damaged: row {row} has {records['length'][place]} values, "
                f"but row 0 has {self.shape[1]}"
            )
        return records["values"]


def read(file: DataFile, request: Request) -> list[FileRows]:
    value_type = VALUE_TYPES[file.path.suffix.lower()]
    if request.integers and value_type != "i4":
        raise ArgumentError(f"{file} holds rows, not indices")
    if not request.row_axes:
        raise ArgumentError(f"{file} holds a list of numbers for each row, but one number is needed")
    with file.path.open("rb") as stream:
        start, size = stream.read(LENGTH_BYTES), file.size
    # In the wrong byte order, a length below 65,536 reads as a larger one.
    width, order = min((int.from_bytes(start, "little"), "<"), (int.from_bytes(start, "big"), ">"))
    record_bytes = LENGTH_BYTES + width * np.dtype(value_type).itemsize
    if not width or size % record_bytes or record_bytes >= 2**31:
        raise ArgumentError(
            f"{file} is cut short, ragged or not a {file.path.suffix} file: its first row has {width:,} values, "
            f"and its {size:,} bytes are not a whole number of such rows"
            if size
            else f"{file} is empty"
        )
    return [Records(file, (size // record_bytes, width), np.dtype(value_type), 1, order=order)]


def write(file: IO[bytes], output: Output) -> None:
    if not np.can_cast(output.dtype, np.float32):
        raise ArgumentError(f".fvecs holds float32, but these rows need {output.dtype}; write another format")
    for block in output.blocks:
        records = np.empty(len(block), _record("<", "f4", block.shape[1]))
        records["length"], records["values"] = block.shape[1], block
        file.write(records.data)


def _record(order: str, value_type: str, width: int) -> np.dtype[Any]:
    return np.dtype([("length", f"{order}i4"), ("values", order + value_type, (width,))])
