"""Writing an array that may be larger than memory, in the format that its file's name stands for."""

import math
from pathlib import Path

from hostrt.data.formats import npy, npz, safetensors, vecs
from hostrt.data.formats.stored import Output
from hostrt.data.formats.suffixes import FOREIGN_ARRAYS, SUFFIXES, import_format
from hostrt.errors import ArgumentError
from hostrt.files import replacing

MODEL_SUFFIXES = (".safetensors",)
INDEX_SUFFIXES = (".npy", ".npz", ".safetensors", ".parquet")
ROW_SUFFIXES = (*INDEX_SUFFIXES, ".fvecs")
_WRITERS = {".npz": npz, ".safetensors": safetensors, ".fvecs": vecs}
# Names that promise a format which hostrt does not write.
FOREIGN_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".xls", ".xlsx"),
    *(*FOREIGN_ARRAYS, ".pq", ".parq", ".db", ".sqlite", ".zarr", ".rds"),
    *(".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".onnx", ".gguf", ".faiss"),
    *(".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".tar", ".tgz", ".png", ".jpg", ".jpeg", ".tif", ".tiff"),
)


def check_suffix(path: Path, contents: str, honoured: tuple[str, ...]) -> None:
    """Refuse a name that stands for any other format. One that stands for none gets the first."""
    suffix = path.suffix.lower()
    if suffix not in honoured and suffix in SUFFIXES + FOREIGN_SUFFIXES:
        raise ArgumentError(f"cannot write {contents} as {suffix}, as {path} asks; use {' or '.join(honoured)}")


def write(path: Path, output: Output) -> tuple[int, ...]:
    """Give the shape that the file holds. `path` appears only once it is whole."""
    suffix = path.suffix.lower()
    module = import_format("parquet", path) if suffix == ".parquet" else _WRITERS.get(suffix, npy)
    leading = output.shape[: len(output.shape) - len(output.row_shape)]
    with replacing(path) as file:
        module.write(file, output)
    return (math.prod(leading), *output.row_shape) if suffix in (".parquet", ".fvecs") else output.shape
