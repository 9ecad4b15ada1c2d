""".fvecs and .bvecs, where each row is its length as an int32, and then that many float32 or uint8."""

from pathlib import Path
from typing import IO, Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.vq.data.formats.stored import FileRows, Output, Request
from hostrt.vq.data.lazy import Selection

LENGTH_BYTES = 4


class _Records(FileRows):
    def __init__(self, path: Path, count: int, record: np.dtype[Any]) -> None:
        super().__init__(path, (count, *record["values"].shape), record["values"].base, Request())
        self._record = record

    def _read(self, selection: Selection) -> Array:
        self.check_unchanged()
        records = np.memmap(self.path, self._record, "r")[selection]
        for place in np.flatnonzero(records["length"] != self.shape[1]):
            row = selection.start + place if isinstance(selection, slice) else selection[place]
            raise ArgumentError(
                f"{self.path} is ragged or damaged: row {row} has {records['length'][place]} values, "
                f"but row 0 has {self.shape[1]}"
            )
        return records["values"]


def read(path: Path, request: Request, value_type: str) -> FileRows:
    if request.integers:
        raise ArgumentError(f"{path} holds rows, not indices")
    with path.open("rb") as file:
        start, size = file.read(LENGTH_BYTES), path.stat().st_size
    # In the wrong byte order, a length below 65,536 reads as a larger one.
    width, order = min((int.from_bytes(start, "little"), "<"), (int.from_bytes(start, "big"), ">"))
    record_bytes = LENGTH_BYTES + width * np.dtype(value_type).itemsize
    if not width or size % record_bytes or record_bytes >= 2**31:
        raise ArgumentError(
            f"{path} is cut short, ragged or not a {path.suffix} file: its first row has {width:,} values, "
            f"and its {size:,} bytes are not a whole number of such rows"
            if size
            else f"{path} is empty"
        )
    return _Records(path, size // record_bytes, _record(order, value_type, width))


def write(file: IO[bytes], output: Output) -> None:
    if not np.can_cast(output.dtype, np.float32):
        raise ArgumentError(f".fvecs holds float32, but these rows need {output.dtype}; write another format")
    for block in output.blocks:
        records = np.empty(len(block), _record("<", "f4", block.shape[1]))
        records["length"], records["values"] = block.shape[1], block
        file.write(records.data)


def _record(order: str, value_type: str, width: int) -> np.dtype[Any]:
    return np.dtype([("length", f"{order}i4"), ("values", order + value_type, (width,))])
