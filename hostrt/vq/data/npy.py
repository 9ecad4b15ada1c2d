"""Reading and writing .npy files that may be larger than memory."""

from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import DTypeLike

from hostrt.errors import ArgumentError
from hostrt.files import replacing
from hostrt.ops.arguments import Array
from hostrt.vq.data.arguments import check_real_dtype


def open_array(path: Path) -> Array:
    """A read-only memory map of a file of numbers, in whatever dtype, order and byte order it has."""
    try:
        array: Array = npy_format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise ArgumentError(
            f"{path} is not a whole .npy file of numbers, as np.save writes one (not np.savez): {error}"
        ) from None
    check_real_dtype(str(path), "the array", array.dtype)
    return array


def open_rows(path: Path) -> Array:
    """A file of shape (..., D), as a matrix."""
    array = open_array(path)
    if array.ndim < 2 or not array.shape[-1]:
        raise ArgumentError(f"{path}: the array must have shape (rows, D), got {array.shape}")
    # Training takes rows in any order, and keeping the file's own spares a copy.
    return array.reshape((-1, array.shape[-1]), order="A")


def shard_paths(path: Path) -> list[Path]:
    """The .npy files of a folder in the order of their names, or the one file."""
    if not path.is_dir():
        return [path]
    paths = sorted(each for each in path.iterdir() if each.suffix.lower() == ".npy" and not each.name.startswith("."))
    if not paths:
        raise ArgumentError(f"the folder {path} has no .npy file")
    return paths


def shard_shapes(paths: list[Path]) -> list[tuple[int, ...]]:
    """The shape of each shard as a matrix. All must be of one width."""
    shapes = [open_rows(path).shape for path in paths]
    for path, shape in zip(paths, shapes, strict=True):
        if shape[1] != shapes[0][1]:
            raise ArgumentError(f"{path}: rows must have {shapes[0][1]} values, as in {paths[0]}, got {shape[1]}")
    return shapes


def write_blocks(path: Path, shape: tuple[int, ...], dtype: DTypeLike, blocks: Iterable[Array]) -> None:
    """Write an array from consecutive blocks. `path` appears only once it is whole."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with replacing(path) as partial, partial.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
