"""Which format a file's name stands for."""

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO, NamedTuple

from hostrt.errors import Error
from hostrt.vq.data.formats import npy, npz, safetensors, vecs
from hostrt.vq.data.formats.stored import FileRows, Output, Request


class Format(NamedTuple):
    read: Callable[[Path, Request], FileRows]
    write: Callable[[IO[bytes], Output], None]
    has_keys: bool = False
    is_table: bool = False  # it is written with one leading axis


NPY = Format(npy.read, npy.write)
SUFFIXES = (".npy", ".npz", ".safetensors", ".fvecs", ".bvecs", ".parquet")


def format_named(path: Path) -> Format:
    """.npy for a suffix that is not one of SUFFIXES."""
    match path.suffix.lower():
        case ".npz":
            return Format(npz.read, npz.write, has_keys=True)
        case ".safetensors":
            return Format(safetensors.read, safetensors.write, has_keys=True)
        case ".fvecs":
            return Format(partial(vecs.read, value_type="f4"), vecs.write, is_table=True)
        case ".bvecs":
            return Format(partial(vecs.read, value_type="u1"), vecs.write, is_table=True)
        case ".parquet":
            parquet = _parquet(path)
            return Format(parquet.read, parquet.write, has_keys=True, is_table=True)
    return NPY


def _parquet(path: Path) -> ModuleType:
    try:
        return importlib.import_module("hostrt.vq.data.formats.parquet")
    except ImportError as error:
        raise Error(f"{path} needs hostrt's parquet extra ({error}): pip install pyarrow") from None
