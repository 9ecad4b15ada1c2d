"""What the actions of `hostrt vq` share."""

import signal
import sys
import threading
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hostrt import vq
from hostrt.cli.options import add_device_options
from hostrt.data import reading, writing
from hostrt.data.folders import walk
from hostrt.data.formats.stored import Output, Request
from hostrt.data.formats.suffixes import SUFFIXES
from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.runtime import Device
from hostrt.tables import printable
from hostrt.vq.quantizers import base

FILES = f"a file ({', '.join(SUFFIXES)}), or a folder of them"
INDEX_FILES = ".npy, .npz, .safetensors or .parquet"


def add_options(parser: ArgumentParser, output: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", type=Path, required=required, metavar="FILE", help=output)
    parser.add_argument("--key", metavar="NAME", help="the array or column to read, where a file has several")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    add_device_options(parser)


def load_model(path: Path) -> Any:
    if isinstance(model := vq.load(path), vq.Index):
        raise ArgumentError(f"{path} holds an index, not a codebook; `hostrt vq index` has the commands for it")
    return model


def files_of(*paths: Path | None) -> list[Path]:
    """What reading these looks at: each file, or each folder and all that is below it."""
    return [each for path in paths if path for each in walk(path)]


def open_rows(
    path: Path, key: str | None, action: str, row_axes: int = 1, integers: bool = False
) -> tuple[Any, tuple[int, ...]]:
    """The rows of a file, and the shape that they are stored in. Those of several arrays have one leading axis."""
    arrays = reading.open_arrays([path], Request(key, row_axes, integers))
    for array in arrays:
        if len(array.stored_shape) <= row_axes:
            held = f"{array.stored_shape[0]:,} numbers on one axis" if array.stored_shape else "one number"
            raise ArgumentError(f"cannot {action} {array.file}: it holds {held}, and no axis of rows")
    rows = reading.joined(arrays)
    return rows, rows.shape if path.is_dir() or len(arrays) > 1 else arrays[0].stored_shape


def codec_of(model: Any) -> Any:
    """A quantizer's, or None for a single codebook."""
    return base.codec_of(model) if isinstance(model, base.Quantizer) else None


def identity_of(model: Any) -> Any:
    """The numbers that a file of codes names a model by. Those of a single codebook are its codes."""
    if codec := codec_of(model):
        return codec.identity
    return model.cluster_centers_ if hasattr(model, "cluster_centers_") else model.codes


def blocks(options: Namespace, rows: Any, step: int, action: str, unit: str) -> Iterator[Any]:
    """The rows, `step` at a time, under a progress bar."""
    with tqdm(desc=action, total=len(rows), unit=unit, disable=options.quiet) as bar:
        for span in spans(len(rows), step):
            yield rows[span]
            bar.update(span.stop - span.start)


def write(path: Path, output: Output) -> None:
    print(printable(f"{path}: {output.dtype} of shape {writing.write(path, output)}"))


def warn(message: object) -> None:
    print(printable(f"hostrt: warning: {message}"), file=sys.stderr)


@contextmanager
def on_device(options: Namespace) -> Iterator[None]:
    with Device(options.backend, options.device) as device, device.as_default():
        yield


@contextmanager
def long_work() -> Iterator[None]:
    """`kill` unwinds as Ctrl-C does, which removes a half-written file. Warnings wait, or they would break a bar."""
    with warnings.catch_warnings(record=True) as caught, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        try:
            yield
        finally:
            for warning in caught:
                warn(warning.message)
