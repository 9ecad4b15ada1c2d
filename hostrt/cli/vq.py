"""`hostrt vq train`, `encode` and `decode`."""

import signal
import sys
import threading
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hostrt.cli.options import Commands, add_command, add_device_options, check_output
from hostrt.errors import ArgumentError, Error
from hostrt.runtime import Device
from hostrt.tables import printable

METHODS = ("kmeans", "ema", "residual", "product")
DEFAULT_PARTS, DEFAULT_BATCH_SIZE, DEFAULT_EMA_STEPS = 4, 1024, 300
# Values read or written between two updates of the progress bar.
BLOCK_VALUES = 2**22
# Values that `ema` draws at once, for several steps, since a draw may have to decode the whole file.
DRAWN_VALUES = 2**24
FILES = "a .npy, .npz, .safetensors, .fvecs, .bvecs or .parquet file, or a folder of them"


def register(commands: Commands) -> None:
    summary = "Train a codebook on files of rows, and encode and decode with it."
    actions = commands.add_parser("vq", help=summary, description=summary).add_subparsers(
        metavar="ACTION", required=True
    )
    training = add_command(actions, "train", train)
    training.add_argument("data", type=Path, metavar="DATA", help=f"rows (..., D): {FILES}")
    training.add_argument("-k", "--codes", type=int, default=256, metavar="N", help="in each codebook (default: 256)")
    training.add_argument("--method", choices=METHODS, help="default: kmeans, unless another's option is given")
    training.add_argument("--stages", type=int, metavar="N", help=f"residual: codebooks (default: {DEFAULT_PARTS})")
    training.add_argument("--subspaces", type=int, metavar="N", help=f"product: codebooks (default: {DEFAULT_PARTS})")
    training.add_argument(
        "--batch-size", type=int, metavar="N", help=f"ema: rows a step (default: {DEFAULT_BATCH_SIZE})"
    )
    training.add_argument("--iterations", type=int, metavar="N", help="at most, for each codebook; for ema, its steps")
    training.add_argument("--seed", type=int, default=0, help="default: 0")
    training.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster, whose workers read DATA")
    _add_shared_options(training, "the .safetensors file to write")
    for name, run, source, files, suffixes in (
        ("encode", encode, "DATA", FILES, ".npy, .npz, .safetensors or .parquet"),
        ("decode", decode, "INDICES", "what `encode` wrote", ".npy, .npz, .safetensors, .parquet or .fvecs"),
    ):
        parser = add_command(actions, name, run)
        parser.add_argument(
            "model", type=Path, metavar="CODEBOOK", help="a file that `train` or a model's `save` wrote"
        )
        parser.add_argument("data", type=Path, metavar=source, help=files)
        _add_shared_options(parser, f"the file to write: {suffixes}")


def _add_shared_options(parser: ArgumentParser, output: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help=output)
    parser.add_argument("--key", metavar="NAME", help="the array or column to read, where a file has several")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    add_device_options(parser)


def train(options: Namespace) -> None:
    """Train a codebook, and save it as a safetensors file."""
    from hostrt.vq.data import reading, writing

    method = _method(options)
    with _interruptible(), _warnings_shown():
        paths = reading.data_paths(options.data, options.key)
        check_output(options.output, paths)
        writing.check_suffix(options.output, "a codebook", writing.MODEL_SUFFIXES)
        files = reading.open_matrices(paths, options.key)
        rows = reading.joined(files)
        if len(rows) < (options.batch_size or 1):
            raise ArgumentError(f"{options.data} has {len(rows):,} rows" + ", fewer than --batch-size" * bool(rows))
        if options.scheduler is not None:
            with _cluster().connected(options.scheduler):
                model = _fit(method, options, _cluster().from_files(files, rows))
        else:
            with _device(options):
                model = _stream(options, rows) if method == "ema" else _fit(method, options, rows)
        model.save(options.output)
    print(printable(f"{options.output}: {model!r}, trained on {len(rows):,} rows of {rows.shape[1]}"))


def encode(options: Namespace) -> None:
    """Write the int32 indices of each row: -1 for one that holds NaN or inf."""
    _convert(options, "encode")


def decode(options: Namespace) -> None:
    """Write the float32 rows that indices stand for."""
    _convert(options, "decode")


def _method(options: Namespace) -> str:
    own_options = {"residual": "stages", "product": "subspaces", "ema": "batch_size"}
    given = [method for method, name in own_options.items() if getattr(options, name) is not None]
    method: str = options.method or (given[0] if given else "kmeans")
    for other in set(given) - {method}:
        raise ArgumentError(f"--{own_options[other].replace('_', '-')} is for --method {other}, not {method}")
    for name in ("codes", "iterations", *own_options.values()):
        if (value := getattr(options, name)) is not None and value < 1:
            raise ArgumentError(f"--{name.replace('_', '-')} must be at least 1, got {value}")
    if options.seed < 0:
        raise ArgumentError(f"--seed must not be negative, got {options.seed}")
    if options.scheduler is not None and not options.scheduler.strip():
        raise ArgumentError("--scheduler must be an address, such as tcp://HOST:8786, but is empty")
    if options.scheduler is not None and (method == "ema" or options.backend or options.device):
        raise ArgumentError(
            "--scheduler takes no --method ema, which is sequential, and no --backend or --device: "
            "set HOSTRT_BACKEND and HOSTRT_DEVICE where the workers run"
        )
    return method


def _fit(method: str, options: Namespace, data: Any) -> Any:
    from hostrt import vq

    settings: dict[str, Any] = {"random_state": options.seed, "verbose": not options.quiet}
    if options.iterations:
        settings["max_iter"] = options.iterations
    model: Any
    if method == "residual":
        model = vq.ResidualQuantizer(options.stages or DEFAULT_PARTS, options.codes, **settings)
    elif method == "product":
        model = vq.ProductQuantizer(options.subspaces or DEFAULT_PARTS, options.codes, **settings)
    else:
        model = vq.KMeans(options.codes, **settings)
    model.fit(data).verbose = False
    return model


def _stream(options: Namespace, rows: Any) -> Any:
    """A Codebook, trained on batches drawn at random from all the rows."""
    from tqdm import tqdm

    from hostrt import vq
    from hostrt.ops.batches import NARROWEST_ROW, spans

    codebook, random = vq.Codebook(options.codes, rows.shape[1], seed=options.seed), np.random.default_rng(options.seed)
    steps, size = options.iterations or DEFAULT_EMA_STEPS, options.batch_size or DEFAULT_BATCH_SIZE
    batches = (
        batch
        for span in spans(steps, max(1, DRAWN_VALUES // (size * max(rows.shape[1], NARROWEST_ROW))))
        for batch in rows[random.integers(len(rows), size=(span.stop - span.start, size))]
    )
    for batch in tqdm(batches, desc="ema", total=steps, disable=options.quiet):
        codebook.update(batch)
    if not codebook.steps:
        raise ArgumentError(f"{options.data} must hold rows without NaN or inf, and no batch had one")
    if codebook.usage < 1:
        _warn(f"only {round(codebook.usage * options.codes):,} of the {options.codes:,} codes are in use")
    return codebook


def _convert(options: Namespace, action: str) -> None:
    from tqdm import tqdm

    from hostrt import vq
    from hostrt.ops.batches import NARROWEST_ROW, spans
    from hostrt.vq.data import writing
    from hostrt.vq.data.formats.stored import Output

    name, suffixes = ("indices", writing.INDEX_SUFFIXES) if action == "encode" else ("rows", writing.ROW_SUFFIXES)
    check_output(options.output, [options.model, options.data])
    writing.check_suffix(options.output, name, suffixes)
    model = vq.load(options.model)
    function: Callable[[Any], Any] = getattr(model, action)
    source, stored_shape = _source(options, action, model)

    def blocks(step: int) -> Iterator[Any]:
        missing = 0
        with tqdm(desc=action, total=len(source), unit="row", disable=options.quiet) as bar:
            for span in spans(len(source), step):
                block = function(source[span])
                missing += int(np.count_nonzero(block < 0)) if action == "encode" else 0
                yield block
                bar.update(span.stop - span.start)
        if missing:
            _warn(f"{options.data} has rows that hold NaN or inf in float32, so {missing:,} of the indices are -1")

    with _interruptible(), _device(options):
        try:
            # An empty block checks the rows' width and dtype, and shows the form of the result.
            empty = function(source[:0])
            row_shape = empty.shape[1:]
            shape = stored_shape[: len(stored_shape) - (source.ndim - 1)] + row_shape
            step = max(1, BLOCK_VALUES // max((NARROWEST_ROW, *source.shape[1:], *row_shape)))
            shape = writing.write(options.output, Output(name, shape, row_shape, empty.dtype, blocks(step)))
        except ArgumentError as error:
            cause = str(error).replace(f"got {source[:0].shape}", f"got {stored_shape}")
            raise ArgumentError(f"cannot {action} {options.data}: {cause}") from None
    print(printable(f"{options.output}: {empty.dtype} of shape {shape}"))


def _source(options: Namespace, action: str, model: Any) -> tuple[Any, tuple[int, ...]]:
    """The rows to convert, and the shape that they are stored in. Those of a folder have one leading axis."""
    from hostrt import vq
    from hostrt.vq.data import reading
    from hostrt.vq.data.formats.stored import Request

    row_axes = int(action == "encode" or isinstance(model, vq.ResidualQuantizer | vq.ProductQuantizer))
    with _warnings_shown():
        paths = reading.data_paths(options.data, options.key)
        check_output(options.output, paths)
        files = reading.open_files(paths, Request(options.key, row_axes, integers=action == "decode"))
    for path, file in zip(paths, files, strict=True):
        if len(file.stored_shape) <= row_axes:
            held = f"{file.stored_shape[0]:,} numbers on one axis" if file.stored_shape else "one number"
            raise ArgumentError(f"cannot {action} {path}: it holds {held}, and no axis of rows")
    source = reading.joined(files)
    return source, source.shape if options.data.is_dir() else files[0].stored_shape


@contextmanager
def _warnings_shown() -> Iterator[None]:
    """Print warnings at the end, where they do not break a progress bar."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        finally:
            for warning in caught:
                _warn(warning.message)


def _warn(message: object) -> None:
    print(printable(f"hostrt: warning: {message}"), file=sys.stderr)


@contextmanager
def _device(options: Namespace) -> Iterator[None]:
    with Device(options.backend, options.device) as device, device.as_default():
        yield


def _cluster() -> Any:
    try:
        from hostrt.vq.data import distributed
    except ImportError as error:
        raise Error(f"--scheduler needs Dask ({error}): pip install 'dask[array,distributed]'") from None
    return distributed


@contextmanager
def _interruptible() -> Iterator[None]:
    """Have `kill` unwind as Ctrl-C does, which removes a half-written file."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
