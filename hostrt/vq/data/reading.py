"""Opening a file or a folder of files as lazy rows."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.runtime.spec import short_name
from hostrt.vq.data.formats import npy, safetensors
from hostrt.vq.data.formats.stored import FileRows, Request
from hostrt.vq.data.formats.suffixes import NPY, SUFFIXES, Format, format_named
from hostrt.vq.data.lazy import Concatenated, LazyRows


def open(path: str | os.PathLike[str], key: str | None = None) -> LazyRows:
    """The rows of a .npy, .npz, .safetensors, .fvecs, .bvecs or .parquet file, or of a folder of them.

    They act as a read-only matrix that is read as it is indexed, so they may be larger than memory.
    `key` names the array or column, and is needed only if several could be meant. An array of shape
    (..., D) gives all its rows. A folder's files follow each other in the order of their names.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"open: path must name a file or a folder, got {type(path).__name__}")
    if not isinstance(key, str | None):
        raise ArgumentError(f"open: key must be the name of one array or column, got {key!r}")
    return joined(open_matrices(data_paths(Path(path), key), key))


def data_paths(path: Path, key: str | None) -> list[Path]:
    """The files of a folder that hold its data, in the order of their names, or the one file."""
    if not path.is_dir():
        return [path]
    paths = sorted(each for each in path.iterdir() if each.suffix.lower() in SUFFIXES and not each.name.startswith("."))
    paths = [each for each in paths if not (each.suffix.lower() == ".safetensors" and safetensors.is_model(each))]
    if not paths:
        inner = sorted(each.name for each in path.iterdir() if each.is_dir() and not each.name.startswith("."))
        hint = f"; the folders in it, such as {inner[0]}, are not read" if inner else ""
        raise ArgumentError(f"the folder {path} has no .npy file, and no data in {', '.join(SUFFIXES[1:])}{hint}")
    # Beside .npy shards, other files are as often their metadata or a copy as more rows.
    others = [each for each in paths if each.suffix.lower() != ".npy"]
    if key is not None or len(others) in (0, len(paths)):
        return paths
    more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
    warnings.warn(f"only the .npy files of {path} are read, not {others[0].name}{more}", stacklevel=3)
    return [each for each in paths if each.suffix.lower() == ".npy"]


def open_files(paths: Sequence[Path], request: Request) -> list[FileRows]:
    formats = [_format_of(path) for path in paths]
    if request.key is not None and not any(each.has_keys for each in formats):
        raise ArgumentError(f"{paths[0]} holds one array with no name, so it takes no key, got {request.key!r}")
    return [each.read(path, request) for path, each in zip(paths, formats, strict=True)]


def open_matrices(paths: Sequence[Path], key: str | None) -> list[FileRows]:
    files = open_files(paths, Request(key))
    for path, file in zip(paths, files, strict=True):
        # An empty Parquet shard may not tell its width.
        if len(file.stored_shape) < 2 or (not file.shape[1] and (len(file) or len(files) == 1)):
            raise ArgumentError(f"{path}: the array must have shape (rows, D), got {file.stored_shape}")
    return files


def joined(files: Sequence[FileRows]) -> LazyRows:
    """Files whose rows are of one shape, as one array in a dtype that holds the values of all."""
    files = [file for file in files if len(file)] or files[:1]
    first = files[0]
    for file in files:
        if file.shape[1:] != first.shape[1:]:
            raise ArgumentError(
                f"{file.path}: rows must have {first.shape[-1]} values, as in {first.path}, got {file.shape[-1]}"
            )
    if len(files) == 1:
        return first
    dtypes = {file.dtype for file in files}
    if len(dtypes) > 1:  # NumPy promotes bfloat16 with few other types
        dtypes = {np.dtype(np.float32) if short_name(dtype) == "bf16" else dtype for dtype in dtypes}
    return Concatenated(files, np.result_type(*dtypes))


def _format_of(path: Path) -> Format:
    if npy.has_magic(path):
        return NPY
    if path.suffix.lower() not in SUFFIXES:
        raise ArgumentError(f"{path} is not a .npy file, and its name ends in none of {', '.join(SUFFIXES[1:])}")
    return format_named(path)
