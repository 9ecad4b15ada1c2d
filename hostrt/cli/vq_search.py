"""`hostrt vq search`, and writing the results of any search."""

import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hostrt import vq
from hostrt.cli import vq_shared as shared
from hostrt.cli.options import Commands, add_command, check_outputs
from hostrt.data import writing
from hostrt.data.formats.stored import Output
from hostrt.data.lazy import as_column
from hostrt.errors import ArgumentError
from hostrt.vq.nearest.compact import check_model
from hostrt.vq.nearest.search import MAX_K

METRICS = ("l2", "cosine", "dot")
# The values of a block of queries, or of its results. The base is read once for each block.
BLOCK_VALUES = 2**24

Search = Callable[[Any], tuple[Any, Any]]


class Target(NamedTuple):
    """What a command searches, and what it finds there."""

    path: Path
    other_input: Path | None
    name: str
    dtype: np.dtype[Any]
    candidates: str


def register(actions: Commands) -> None:
    parser = add_command(actions, "search", search)
    add_query_options(parser)
    parser.add_argument("base", type=Path, metavar="BASE", help="the rows to search, or with --model their indices")
    parser.add_argument("--metric", choices=METRICS, help="default: the model's, or else l2")
    parser.add_argument("--model", type=Path, metavar="CODEBOOK", help="what `encode` made BASE with")
    parser.add_argument("--query-key", metavar="NAME", help="as --key, which is for BASE, but for QUERIES")
    shared.add_options(parser, f"the file of int32 indices to write: {shared.INDEX_FILES}")


def add_query_options(parser: ArgumentParser) -> None:
    parser.add_argument("queries", type=Path, metavar="QUERIES", help=f"rows (..., D): {shared.FILES}")
    parser.add_argument("-k", "--neighbours", type=int, default=10, metavar="N", help="how many to find (default: 10)")
    parser.add_argument("--distances", type=Path, metavar="FILE", help="also write the float32 distances")


def search(options: Namespace) -> None:
    """Write the indices of each query's nearest rows, exactly and nearest first: -1 where no row is left."""
    target = Target(options.base, options.model, "indices", np.dtype(np.int32), "rows")
    write_neighbours(options, options.query_key, partial(_searcher, options), target)


def write_neighbours(options: Namespace, key: str | None, searcher: Callable[[], Search], target: Target) -> None:
    """`searcher` opens what is searched, once the options have passed their checks."""
    k = options.neighbours
    if not 1 <= k <= MAX_K:
        raise ArgumentError(f"-k must be from 1 to {MAX_K:,}, got {k}")
    named = {name: path for name, path in ((target.name, options.output), ("distances", options.distances)) if path}
    check_outputs([*named.values()], shared.files_of(options.queries, target.path, target.other_input))
    for name, path in named.items():
        writing.check_suffix(path, name, writing.INDEX_SUFFIXES)
    queries, stored_shape = shared.open_rows(options.queries, key, "search for")
    shape, function = (*stored_shape[:-1], k), searcher()
    # A file takes one array at a time, so the distances wait in another.
    folder = (options.distances or options.output).parent
    with shared.long_work(), shared.on_device(options), tempfile.TemporaryFile(dir=folder) as spool:
        try:
            blocks = _found(options, function, queries, spool, target)
            shared.write(options.output, Output(target.name, shape, (k,), target.dtype, blocks))
        except ArgumentError as error:
            raise ArgumentError(f"cannot search {target.path} for {options.queries}: {error}") from None
        if options.distances:
            spool.seek(0)
            parts = iter(partial(spool.read, 4 * k * (BLOCK_VALUES // k + 1)), b"")
            blocks = (np.frombuffer(part, np.float32).reshape(-1, k) for part in parts)
            shared.write(options.distances, Output("distances", shape, (k,), np.dtype(np.float32), blocks))


def _searcher(options: Namespace) -> Search:
    k = options.neighbours
    if not options.model:
        base, metric = shared.open_rows(options.base, options.key, "search")[0], options.metric or "l2"
        return partial(vq.search, base=base, k=k, metric=metric)
    model = shared.load_model(options.model)
    metric, identity = options.metric or getattr(model, "metric", "l2"), shared.identity_of(model)
    is_quantizer = shared.codec_of(model) is not None
    base = shared.open_rows(options.base, options.key, "search", int(is_quantizer), integers=True)[0]
    check_model(f"cannot search with {options.model}", base, identity)
    if not is_quantizer:  # a single codebook is a quantizer of one stage
        model, base = vq.ResidualQuantizer.from_codebooks(identity[None]), as_column(base)
    return partial(model.search, codes=base, k=k, metric=metric)


def _found(options: Namespace, function: Search, queries: Any, spool: IO[bytes], target: Target) -> Iterator[Any]:
    unanswered, step = 0, max(BLOCK_VALUES // max(queries.shape[1], options.neighbours), 1)
    # With no queries, an empty block still checks the files against each other.
    for block in shared.blocks(options, queries, step, "search", "query") if len(queries) else [queries[:0]]:
        distances, indices = function(block)
        unanswered += int(np.count_nonzero(indices[:, -1] == -1))
        if options.distances:
            spool.write(distances.tobytes())
        yield indices
    if unanswered:
        shared.warn(
            f"{unanswered:,} of the queries got an index of -1: they hold NaN or inf, "
            f"or {target.path} has fewer than {options.neighbours:,} {target.candidates} that do not"
        )
