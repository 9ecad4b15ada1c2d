"""Opening files and folders of files as lazy rows."""

import os
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

import numpy as np

from hostrt.data.folders import ADVICE, data_paths
from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows, Request
from hostrt.data.formats.suffixes import READERS, WITH_KEYS, suffix_of
from hostrt.data.rows import Rows
from hostrt.errors import ArgumentError

StrPath = str | os.PathLike[str]


def open(path: StrPath | Iterable[StrPath], key: str | None = None) -> Rows:
    """The rows of a file, a folder of files, or a list of either.

    A file is .npy, .npz, .safetensors, .parquet, HDF5 (.hdf5 or .h5), .fvecs, .bvecs, .ivecs, .fbin,
    .f16bin, .u8bin, .i8bin or .ibin.

    The rows act as a read-only matrix that is read as it is indexed, so they may be larger than memory.
    `key` names the array or column, and is needed only if several could be meant. An array of shape
    (..., D) gives all its rows. A folder's files follow each other in the order of their numbers, and
    a list's in its own order.

    The result is a `hostrt.data.Rows`, with `shape`, `ndim`, `size`, `nbytes`, `dtype` and `len`. It keeps
    the file's dtype, and `astype` converts the rows as they are read.
    """
    paths = []
    for each in path if isinstance(path, Iterable) and not isinstance(path, str | bytes | Set) else [path]:
        if not isinstance(each, str | os.PathLike):
            raise ArgumentError(f"open: path must name a file or a folder, or list some, got {type(each).__name__}")
        if not os.fspath(each):
            raise ArgumentError("open: path must name a file or a folder, but is empty")
        paths.append(Path(each))
    if not paths:
        raise ArgumentError("open: the list of paths is empty")
    if not isinstance(key, str | None):
        raise ArgumentError(f"open: key must be the name of one array or column, got {key!r}")
    arrays = open_arrays(paths, Request(key))
    for array in arrays:
        if len(array.stored_shape) < 2 or not array.shape[1]:
            raise ArgumentError(f"{array.file}: the array must have shape (rows, D), got {array.stored_shape}")
    return joined(arrays)


def open_arrays(paths: Sequence[Path], request: Request) -> list[FileRows]:
    """The arrays of some files and folders that have rows, or else one that has none."""
    groups = [[DataFile.at(each) for each in data_paths(path)] for path in paths]
    suffixes = {file: suffix_of(file) for group in groups for file in group}
    if request.key is not None and not any(each in WITH_KEYS for each in suffixes.values()):
        raise ArgumentError(f"{groups[0][0]} holds one array with no name, so it takes no key, got {request.key!r}")
    arrays: list[FileRows] = []
    for group in groups:
        first = len(arrays)
        for file in group:
            with file.unchanged():
                arrays += READERS[suffixes[file]](file, request)
        if request.key is None:
            _check_no_copies(arrays[first:])
    if not arrays:
        raise ArgumentError(f"{paths[0]} has no rows, and no column whose type shows their width")
    # An empty part often has another shape or dtype than the rest.
    filled = [array for array in arrays if len(array) and array.stored_shape != (0,)]
    return filled or [max(arrays, key=lambda array: array.shape[1:])]


def joined(arrays: Sequence[FileRows]) -> Rows:
    """Arrays whose rows are of one shape, as one in a dtype that holds the values of all."""
    first = arrays[0]
    for array in arrays:
        if array.shape[1:] != first.shape[1:]:
            other = "its first array" if array.file is first.file else first.file
            raise ArgumentError(
                f"{array.file}: rows must have {first.shape[-1]} values, as in {other}, got {array.shape[-1]}"
            )
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1:  # NumPy promotes bfloat16 with few other types
        dtypes = {np.dtype(np.float32) if dtype.name == "bfloat16" else dtype for dtype in dtypes}
    return Rows(arrays, np.result_type(*dtypes))


def _check_no_copies(arrays: Sequence[FileRows]) -> None:
    """Files of one name and shape, in two formats, are as often a copy as more rows."""
    seen: dict[tuple[Path, tuple[int, ...]], DataFile] = {}
    for array in arrays:
        file = array.file
        other = seen.setdefault((file.path.with_suffix(""), array.shape), file)
        if other is not file and len(array):
            raise ArgumentError(f"{file} may be a copy of {other}, or more rows; {ADVICE}")
