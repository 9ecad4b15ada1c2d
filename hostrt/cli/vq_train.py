"""`hostrt vq train`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from hostrt import vq
from hostrt.cli import vq_shared as shared
from hostrt.cli.options import Commands, add_command, check_outputs
from hostrt.data import folders, reading, writing
from hostrt.errors import ArgumentError, import_extra
from hostrt.integers import spans
from hostrt.operators.batches import NARROWEST_ROW
from hostrt.tables import printable

METHODS = ("kmeans", "ema", "residual", "product", "scalar")
METRICS = ("l2", "cosine")
# The options that belong to one method.
OWN_OPTIONS = {
    "stages": "residual",
    "beam_size": "residual",
    "subspaces": "product",
    "bits": "scalar",
    "batch_size": "ema",
}
DEFAULT_CODES, DEFAULT_PARTS, DEFAULT_BATCH_SIZE, DEFAULT_EMA_STEPS = 256, 4, 1024, 300
# Values that `ema` draws at once, for several steps, since a draw may have to decode the whole file.
DRAWN_VALUES = 2**24


def register(actions: Commands) -> None:
    training = add_command(actions, "train", train)
    training.add_argument("data", type=Path, metavar="DATA", help=f"rows (..., D): {shared.FILES}")
    training.add_argument("-k", "--codes", type=int, metavar="N", help=f"in each codebook (default: {DEFAULT_CODES})")
    training.add_argument("--method", choices=METHODS, help="default: kmeans, unless another's option is given")
    training.add_argument("--metric", choices=METRICS, default="l2", help="cosine is for kmeans and ema; default: l2")
    training.add_argument("--stages", type=int, metavar="N", help=f"residual: codebooks (default: {DEFAULT_PARTS})")
    training.add_argument("--beam-size", type=int, metavar="N", help="residual: sums kept for each row (default: 1)")
    training.add_argument("--subspaces", type=int, metavar="N", help=f"product: codebooks (default: {DEFAULT_PARTS})")
    training.add_argument("--bits", type=int, metavar="N", help="scalar: bits a column, from 1 to 8 (default: 8)")
    training.add_argument(
        "--batch-size", type=int, metavar="N", help=f"ema: rows a step (default: {DEFAULT_BATCH_SIZE})"
    )
    training.add_argument(
        "--iterations",
        type=int,
        metavar="N",
        help="the most for each codebook, or the steps of ema (default: 300, or 50 for residual and product)",
    )
    training.add_argument("--seed", type=int, default=0, help="default: 0")
    training.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster, whose workers read DATA")
    shared.add_options(training, "the .safetensors file to write")


def train(options: Namespace) -> None:
    """Train a codebook, and save it as a safetensors file."""
    method = _method(options)
    options.codes = options.codes or DEFAULT_CODES
    with shared.long_work():
        # A model may lie among the shards, since reading the folder passes over it.
        check_outputs([options.output], folders.data_paths(options.data))
        writing.check_suffix(options.output, "a codebook", writing.MODEL_SUFFIXES)
        rows = reading.open(options.data, options.key)
        if len(rows) < (options.batch_size or 1):
            raise ArgumentError(f"{options.data} has {len(rows):,} rows" + ", fewer than --batch-size" * bool(rows))
        if options.scheduler is not None:
            cluster = import_extra("hostrt.vq.distributed", "--scheduler needs Dask", "'dask[array,distributed]'")
            with cluster.connected(options.scheduler):
                model = _fit(method, options, cluster.from_files(rows))
        else:
            with shared.on_device(options):
                model = _stream(options, rows) if method == "ema" else _fit(method, options, rows)
        model.save(options.output)
    print(printable(f"{options.output}: {model!r}, trained on {len(rows):,} rows of {rows.shape[1]}"))


def _method(options: Namespace) -> str:
    given = {name: method for name, method in OWN_OPTIONS.items() if getattr(options, name) is not None}
    method: str = options.method or next(iter(given.values()), "kmeans")
    for name, other in given.items():
        if other != method:
            raise ArgumentError(f"--{name.replace('_', '-')} is for --method {other}, not {method}")
    if method == "scalar" and (options.codes, options.iterations) != (None, None):
        raise ArgumentError("--method scalar has no codebook, and so takes no --codes or --iterations; use --bits")
    if options.metric != "l2" and method not in ("kmeans", "ema"):
        raise ArgumentError(f"--metric {options.metric} is for --method kmeans or ema, not {method}")
    for name in ("codes", "iterations", *OWN_OPTIONS):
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
    if method == "scalar":
        return vq.ScalarQuantizer(options.bits or 8, random_state=options.seed).fit(data)
    settings: dict[str, Any] = {"random_state": options.seed, "verbose": not options.quiet}
    if options.iterations:
        settings["max_iter"] = options.iterations
    if options.beam_size:
        settings["beam_size"] = options.beam_size
    if method == "kmeans":
        model: Any = vq.KMeans(options.codes, metric=options.metric, **settings)
    else:
        quantizer = vq.ResidualQuantizer if method == "residual" else vq.ProductQuantizer
        model = quantizer(options.stages or options.subspaces or DEFAULT_PARTS, options.codes, **settings)
    model.fit(data).verbose = False
    return model


def _stream(options: Namespace, rows: Any) -> Any:
    """A Codebook, trained on batches drawn at random from all the rows."""
    codebook = vq.Codebook(options.codes, rows.shape[1], metric=options.metric, seed=options.seed)
    random = np.random.default_rng(options.seed)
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
        shared.warn(f"only {round(codebook.usage * options.codes):,} of the {options.codes:,} codes are in use")
    return codebook
