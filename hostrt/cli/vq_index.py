"""`hostrt vq index`: building an index in a file, changing it, and searching it."""

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from hostrt import vq
from hostrt.cli import vq_search
from hostrt.cli import vq_shared as shared
from hostrt.cli.options import Commands, add_command, check_outputs
from hostrt.data import folders, reading, writing
from hostrt.data.formats.stored import Request
from hostrt.errors import ArgumentError, size_text
from hostrt.tables import printable
from hostrt.vq.index.arguments import checked_ids

DEFAULT_PRODUCT_BITS = 8


def register(actions: Commands) -> None:
    summary = "Build an index of rows with ids, add and remove rows, and search it."
    commands = actions.add_parser("index", help=summary, description=summary).add_subparsers(
        metavar="ACTION", required=True
    )
    parser = add_command(commands, "build", build)
    _add_data_options(parser)
    option = partial(parser.add_argument, type=int, metavar="N")
    option("--lists", help="about twice the root of the rows suits most; default: none, so every row is searched")
    parser.add_argument("--metric", choices=vq_search.METRICS, default="l2", help="default: l2")
    parser.add_argument("--dtype", choices=("float32", "float16"), help="of rows that are stored whole")
    option("--bits", help="store scalar codes of 1 to 8 bits a value; or with the next two, the bits of each code")
    codes = parser.add_mutually_exclusive_group()
    codes.add_argument("--subspaces", type=int, metavar="N", help="store product codes with this many parts")
    codes.add_argument("--stages", type=int, metavar="N", help="store residual codes with this many stages")
    option("--seed", default=0, help="default: 0")
    shared.add_options(parser, "the .safetensors file to write")

    for run in (add, remove, search, info):
        parser = add_command(commands, run.__name__, run)
        parser.add_argument("index", type=Path, metavar="INDEX", help="a file that `build` or Index.save wrote")
        if run is add:
            _add_data_options(parser)
        elif run is remove:
            parser.add_argument("ids", nargs="+", metavar="ID", help="an integer, or a file of them")
            parser.add_argument("--id-key", metavar="NAME", help="the same as --key")
        if run in (add, remove):
            shared.add_options(parser, "write the changed index here, and leave INDEX as it is", required=False)
        elif run is search:
            vq_search.add_query_options(parser)
            parser.add_argument("--probes", type=int, metavar="N", help="lists to search; default: for 95%% recall")
            parser.add_argument("--allow", type=Path, metavar="FILE", help="find only the ids in this file")
            parser.add_argument("--id-key", metavar="NAME", help="the array or column of --allow")
            shared.add_options(parser, f"the file of int64 ids to write: {shared.INDEX_FILES}")
        else:
            parser.add_argument("--json", action="store_true", help="print it as JSON")


def _add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help=f"rows (..., D): {shared.FILES}")
    parser.add_argument("--id-key", metavar="NAME", help="the column or array of each row's id; default: count up")
    parser.add_argument("--ids", type=Path, metavar="FILE", help="the ids, if they are not in DATA")


def build(options: Namespace) -> None:
    """Train an index on the rows, add them, and save it."""
    # Like a model, an index may lie among the shards, since reading the folder passes over it.
    check_outputs([options.output], [*folders.data_paths(options.data), *shared.files_of(options.ids)])
    writing.check_suffix(options.output, "an index", writing.MODEL_SUFFIXES)
    settings = {"dtype": options.dtype, "verbose": not options.quiet}
    index = vq.Index(options.lists, _quantizer(options), options.metric, options.seed, **settings)
    with shared.long_work(), shared.on_device(options):
        if not len(_added(options, index)):
            raise ArgumentError(f"{options.data} has no rows")
        with _lock(options.output):
            index.save(options.output)
    print(printable(f"{options.output}: {index!r}"))


def add(options: Namespace) -> None:
    """Add rows to an index. If any row or id is refused, the file stays as it was."""
    with _changed(options, [*folders.data_paths(options.data), *shared.files_of(options.ids)]) as index:
        ids = _added(options, index)
    counted = f", with the ids {ids[0]} to {ids[-1]}" if len(ids) and not (options.ids or options.id_key) else ""
    print(printable(f"{options.output or options.index}: added {len(ids):,} rows{counted}; it has {len(index):,}"))


def remove(options: Namespace) -> None:
    """Remove the rows that have these ids. An id that no row has is passed over."""
    paths = [Path(each) for each in options.ids if not _is_integer(each)]
    groups = [[int(each) for each in options.ids if _is_integer(each)]]
    groups += [_read_ids(path, options.id_key or options.key) for path in paths]
    with _changed(options, shared.files_of(*paths)) as index:
        count = sum(map(index.remove, groups))
    print(printable(f"{options.output or options.index}: removed {count:,} rows; it has {len(index):,}"))


def search(options: Namespace) -> None:
    """Write the ids of each query's nearest rows, nearest first: -1 where no row is left."""

    def searcher() -> vq_search.Search:
        allow = _read_ids(options.allow, options.id_key) if options.allow else None
        return partial(_loaded(options.index).search, k=options.neighbours, probes=options.probes, allow=allow)

    if options.id_key and not options.allow:
        raise ArgumentError("--id-key names the ids in the file of --allow, which is not given")
    target = vq_search.Target(options.index, options.allow, "ids", np.dtype(np.int64), "allowed rows in those lists")
    vq_search.write_neighbours(options, options.key, searcher, target)


def info(options: Namespace) -> None:
    """Describe an index, after checking its checksum. It needs no device."""
    index = _loaded(options.index)
    sizes = index.list_sizes
    facts = {
        "rows": len(index),
        "dim": index.dim,
        "metric": index.metric,
        "stored_as": repr(index.quantizer) if index.quantizer is not None else index.dtype and index.dtype.name,
        "row_bytes": index.row_bytes,
        "nbytes": index.nbytes,
        "lists": index.lists,
        "smallest_list": int(sizes.min()),
        "largest_list": int(sizes.max()),
        "default_probes": index.default_probes(),
        "next_id": index.next_id,
    }
    if options.json:
        print(json.dumps(facts, indent=2))
    elif not index.is_trained:
        print(printable(f"{options.index}: {index!r}"))
    else:
        lists = "{lists:,}, of {smallest_list:,} to {largest_list:,} rows; a search for 10 probes {default_probes:,}"
        print(printable(f"{options.index}: {len(index):,} rows of {index.dim:,}, metric {index.metric}"))
        print(f"stored as: {facts['stored_as']}, in {index.row_bytes:,} bytes a row")
        print(f"rows and ids: {size_text(index.nbytes)}")
        print(f"lists: {lists.format(**facts) if index.lists else 'none, so every row is searched'}")
        print(f"next id: {index.next_id}")


def _quantizer(options: Namespace) -> Any:
    bits = options.bits
    if bits is not None and not 1 <= bits <= 8:
        raise ArgumentError(f"--bits must be from 1 to 8, got {bits}")
    for parts, kind in ((options.subspaces, vq.ProductQuantizer), (options.stages, vq.ResidualQuantizer)):
        if parts is not None:
            return kind(parts, 2 ** (bits or DEFAULT_PRODUCT_BITS), random_state=options.seed)
    return None if bits is None else vq.ScalarQuantizer(bits, random_state=options.seed)


def _loaded(path: Path) -> Any:
    if not isinstance(index := vq.load(path), vq.Index):
        raise ArgumentError(f"{path} holds a {type(index).__name__}, not an index; `hostrt vq index build` makes one")
    return index


@contextmanager
def _changed(options: Namespace, inputs: list[Path]) -> Iterator[Any]:
    """The index, which is saved if the block succeeds."""
    output = options.output or options.index
    check_outputs([output], inputs)
    if options.output:
        writing.check_suffix(output, "an index", writing.MODEL_SUFFIXES)
    options.index.stat()  # before a lock is made beside a name that is misspelt
    with shared.long_work(), _lock(output), shared.on_device(options):
        index = _loaded(options.index)
        index.verbose = not options.quiet
        yield index
        index.save(output)


def _lock(path: Path) -> Any:
    """Commands that write one file take turns, or the later would undo the earlier."""
    real = path.resolve()
    return FileLock(real.with_name(f".{real.name}.lock"))


def _added(options: Namespace, index: Any) -> Any:
    rows = reading.open(options.data, options.key)
    ids = _read_ids(options.ids or options.data, options.id_key) if options.ids or options.id_key else None
    try:
        return index.add(rows, ids)
    except ArgumentError as error:
        raise ArgumentError(f"cannot add {options.data}: {str(error).removeprefix('Index: ')}") from None


def _read_ids(path: Path, key: str | None) -> Any:
    """File by file, since signed and unsigned integers would be joined as floats."""
    parts = []
    for array in reading.open_arrays([path], Request(key, row_axes=0, integers=True)):
        if len(array) and array.dtype.kind not in "iu":
            raise ArgumentError(f"{array.file}: the ids must be integers, got {array.dtype}")
        parts.append(checked_ids(f"the ids of {array.file}", reading.joined([array])[:]))
    return np.concatenate(parts)


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?[0-9]+\s*", text))
