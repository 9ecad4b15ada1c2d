"""safetensors. Its library maps the file, and neither tells where a tensor lies nor writes one in blocks."""

import importlib
import json
import math
from typing import IO, Any

import numpy as np

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import MODEL_KEY, Entry, FileRows, Output, PlainRows, Request, choose, parsing
from hostrt.errors import ArgumentError

EXPECTED = "a whole .safetensors file"
TYPES = {
    "BOOL": "?",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind.upper()}{bits}": f"<{kind}{bits // 8}" for kind in "iu" for bits in (8, 16, 32, 64)},
}
METADATA = "__metadata__"
LENGTH_BYTES, MAX_HEADER_BYTES = 8, 10**8


def read(file: DataFile, request: Request) -> list[FileRows]:
    with parsing(file, EXPECTED) as stream:
        metadata, tensors, start = _header(stream, file.size)
        entries = {
            name: Entry(len(each["shape"]), _dtype(each["dtype"]), f"{each['dtype']}{each['shape']}")
            for name, each in tensors.items()
        }
        name = choose(file, entries, request)
        dtype, shape, (first, end) = entries[name].dtype, tuple(tensors[name]["shape"]), tensors[name]["data_offsets"]
        if dtype.hasobject:
            raise ArgumentError(f"{file}: {name!r} must be BF16, {', '.join(TYPES)}, got {tensors[name]['dtype']}")
        is_counted = all(type(each) is int and each >= 0 for each in (*shape, first))
        if not is_counted or end - first != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name!r} has the shape {shape}, but {end - first:,} bytes")
        model = metadata.get(MODEL_KEY)
    return [PlainRows(file, shape, dtype, request.row_axes, model, offset=start + first, fortran_order=False)]


def is_model(file: DataFile) -> bool:
    """Whether a model's `save` wrote it."""
    with parsing(file, EXPECTED) as stream:
        return "hostrt.vq" in _header(stream, file.size)[0]


def write(file: IO[bytes], output: Output) -> None:
    stored_type = next(name for name, code in TYPES.items() if output.dtype.newbyteorder("<") == code)
    nbytes = math.prod(output.shape) * output.dtype.itemsize
    tensor = {"dtype": stored_type, "shape": output.shape, "data_offsets": (0, nbytes)}
    metadata = {METADATA: {MODEL_KEY: output.model}} if output.model else {}
    header = json.dumps({**metadata, output.name: tensor}).encode()
    header += b" " * (-len(header) % LENGTH_BYTES)
    file.write(len(header).to_bytes(LENGTH_BYTES, "little") + header)
    output.write_values(file)


def _header(stream: IO[bytes], size: int) -> tuple[dict[str, str], dict[str, Any], int]:
    """The metadata, the tensors, and where their values start."""
    length = int.from_bytes(stream.read(LENGTH_BYTES), "little")
    if length > min(size - LENGTH_BYTES, MAX_HEADER_BYTES):
        raise ValueError(f"it has {size:,} bytes, and says that its header has {length:,}")
    tensors = json.loads(stream.read(length))
    metadata, start, end = tensors.pop(METADATA, None) or {}, LENGTH_BYTES + length, 0
    for first, last in sorted(each["data_offsets"] for each in tensors.values()):
        if not end == first <= last:
            raise ValueError("its tensors do not follow one another")
        end = last
    if start + end != size:
        raise ValueError(f"it has {size:,} bytes, and its header describes {start + end:,}")
    return metadata, tensors, start


def _dtype(name: str) -> np.dtype[Any]:
    # ml_dtypes is slow to import.
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "BF16" else TYPES.get(name, object))
