"""`hostrt vq train`, `encode` and `decode`."""

import math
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


def register(commands: Commands) -> None:
    summary = "Train a codebook on .npy files, and encode and decode with it."
    actions = commands.add_parser("vq", help=summary, description=summary).add_subparsers(
        metavar="ACTION", required=True
    )
    training = add_command(actions, "train", train)
    training.add_argument("data", type=Path, metavar="DATA", help="a .npy file of shape (rows, D), or a folder of them")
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
    _add_shared_options(training, "the codebook file to write")
    for name, run, source in (("encode", encode, "DATA"), ("decode", decode, "INDICES")):
        parser = add_command(actions, name, run)
        parser.add_argument(
            "model", type=Path, metavar="CODEBOOK", help="a file that `train` or a model's `save` wrote"
        )
        parser.add_argument("data", type=Path, metavar=source, help="a .npy file")
        _add_shared_options(parser, "the .npy file to write")


def _add_shared_options(parser: ArgumentParser, output: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help=output)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    add_device_options(parser)


def train(options: Namespace) -> None:
    """Train a codebook, and save it as a safetensors file."""
    from hostrt.vq.data import npy

    method, paths = _method(options), npy.shard_paths(options.data)
    check_output(options.output, paths)
    shapes = npy.shard_shapes(paths)
    rows = sum(shape[0] for shape in shapes)
    if rows < (options.batch_size or 1):
        raise ArgumentError(f"{options.data} has {rows:,} rows" + ", fewer than --batch-size" * bool(rows))
    with _interruptible(), warnings.catch_warnings(record=True) as caught:
        if options.scheduler is not None:
            with _cluster().connected(options.scheduler):
                model = _fit(method, options, _cluster().from_files(paths, shapes))
        else:
            parts = [npy.open_rows(path) for path in paths]
            with _device(options):
                model = _stream(options, parts) if method == "ema" else _fit(method, options, parts)
        model.save(options.output)
    for warning in caught:
        _warn(warning.message)
    print(printable(f"{options.output}: {model!r}, trained on {rows:,} rows of {shapes[0][1]}"))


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


def _stream(options: Namespace, parts: list[Any]) -> Any:
    """A Codebook, trained on batches drawn at random from all the parts."""
    from tqdm import trange

    from hostrt import vq

    codebook = vq.Codebook(options.codes, parts[0].shape[1], seed=options.seed)
    random, sizes = np.random.default_rng(options.seed), np.array([len(part) for part in parts])
    for _ in trange(options.iterations or DEFAULT_EMA_STEPS, desc="ema", disable=options.quiet):
        shares = random.multinomial(options.batch_size or DEFAULT_BATCH_SIZE, sizes / sizes.sum())
        drawn = [
            part[random.integers(len(part), size=share)] for part, share in zip(parts, shares, strict=True) if share
        ]
        codebook.update(np.concatenate(drawn))
    if not codebook.steps:
        raise ArgumentError(f"{options.data} must hold rows without NaN or inf, and no batch had one")
    if codebook.usage < 1:
        _warn(f"only {round(codebook.usage * options.codes):,} of the {options.codes:,} codes are in use")
    return codebook


def _convert(options: Namespace, action: str) -> None:
    from tqdm import tqdm

    from hostrt import vq
    from hostrt.ops.batches import spans
    from hostrt.vq.data import npy

    check_output(options.output, [options.model, options.data])
    function: Callable[[Any], Any] = getattr(vq.load(options.model), action)
    source = npy.open_array(options.data)
    if not source.ndim:
        raise ArgumentError(f"cannot {action} {options.data}: it holds one number, and no axis of rows")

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
            # An empty block checks the other axes, and shows the form of the result.
            empty = function(source[:0])
            shape, dtype = (len(source), *empty.shape[1:]), empty.dtype
            step = max(1, BLOCK_VALUES // max(1, math.prod(source.shape[1:]), math.prod(shape[1:])))
            npy.write_blocks(options.output, shape, dtype, blocks(step))
        except ArgumentError as error:
            cause = str(error).replace(f"got {source[:0].shape}", f"got {source.shape}")
            raise ArgumentError(f"cannot {action} {options.data}: {cause}") from None
    print(printable(f"{options.output}: {dtype} of shape {shape}"))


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
