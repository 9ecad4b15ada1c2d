"""safetensors. Its library checks a file, but neither tells where a tensor lies nor writes one in blocks."""

import json
import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from safetensors import safe_open

from hostrt.errors import ArgumentError
from hostrt.registry.kernel import DTYPES
from hostrt.vq.data.formats.stored import Entry, FileRows, MappedRows, Output, Request, choose, parsing

TYPES = {
    "BOOL": "?",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind.upper()}{bits}": f"<{kind}{bits // 8}" for kind in "iu" for bits in (8, 16, 32, 64)},
}
METADATA = "__metadata__"
LENGTH_BYTES = 8


def read(path: Path, request: Request) -> FileRows:
    tensors, start = _header(path)
    tensors.pop(METADATA, None)
    entries = {
        name: Entry(len(each["shape"]), _dtype(each["dtype"]), f"{each['dtype']}{each['shape']}")
        for name, each in tensors.items()
    }
    name = choose(path, entries, request)
    tensor, dtype = tensors[name], entries[name].dtype
    if dtype.hasobject:
        raise ArgumentError(f"{path}: {name!r} must be BF16, {', '.join(TYPES)}, got {tensor['dtype']}")
    return MappedRows(path, tuple(tensor["shape"]), dtype, request, start + tensor["data_offsets"][0])


def is_model(path: Path) -> bool:
    """Whether a model's `save` wrote it. What cannot be read is left for `read` to refuse."""
    try:
        return "hostrt.vq" in (_header(path)[0].get(METADATA) or {})
    except (ArgumentError, OSError):
        return False


def write(file: IO[bytes], output: Output) -> None:
    stored_type = next(name for name, code in TYPES.items() if output.dtype.newbyteorder("<") == code)
    nbytes = math.prod(output.shape) * output.dtype.itemsize
    tensor = {"dtype": stored_type, "shape": output.shape, "data_offsets": (0, nbytes)}
    header = json.dumps({output.name: tensor}).encode()
    header += b" " * (-len(header) % LENGTH_BYTES)
    file.write(len(header).to_bytes(LENGTH_BYTES, "little") + header)
    for block in output.stored_blocks():
        file.write(block.data)


def _header(path: Path) -> tuple[dict[str, Any], int]:
    """The checked header, and where the values start."""
    with path.open("rb") as file, parsing(path, "a whole .safetensors file"), safe_open(path, "numpy"):
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        return json.loads(file.read(length)), LENGTH_BYTES + length


def _dtype(name: str) -> np.dtype[Any]:
    return DTYPES["bf16"] if name == "BF16" else np.dtype(TYPES.get(name, object))
