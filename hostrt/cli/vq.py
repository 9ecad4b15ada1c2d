"""`hostrt vq`, and its actions `encode` and `decode`."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hostrt.cli import vq_index, vq_search, vq_train
from hostrt.cli import vq_shared as shared
from hostrt.cli.options import Commands, add_command, check_outputs
from hostrt.data import writing
from hostrt.data.formats.stored import Output
from hostrt.errors import ArgumentError
from hostrt.operators.batches import NARROWEST_ROW
from hostrt.vq.nearest.compact import check_model, compact_array, fingerprint, index_dtype
from hostrt.vq.quantizers.scalar_codec import are_absent

INDEX_TYPES = ("uint4", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
# Values read or written between two updates of the progress bar.
BLOCK_VALUES = 2**22


def register(commands: Commands) -> None:
    summary = "Train a codebook on files of rows, encode and decode with it, search rows or codes, and keep an index."
    actions = commands.add_parser("vq", help=summary, description=summary).add_subparsers(
        metavar="ACTION", required=True
    )
    vq_train.register(actions)
    for name, run, source, files, suffixes in (
        ("encode", encode, "DATA", shared.FILES, shared.INDEX_FILES),
        ("decode", decode, "INDICES", "what `encode` wrote", ".npy, .npz, .safetensors, .parquet or .fvecs"),
    ):
        parser = add_command(actions, name, run)
        parser.add_argument(
            "model", type=Path, metavar="CODEBOOK", help="a file that `train` or a model's `save` wrote"
        )
        parser.add_argument("data", type=Path, metavar=source, help=files)
        shared.add_options(parser, f"the file to write: {suffixes}")
        if run is encode:
            summary = "such as uint8; default: int32, or the bytes of a scalar quantizer"
            parser.add_argument("--dtype", choices=INDEX_TYPES, metavar="TYPE", help=summary)
    vq_search.register(actions)
    vq_index.register(actions)


def encode(options: Namespace) -> None:
    """Write the indices of each row: -1 for one that holds NaN or inf, which an unsigned --dtype refuses."""
    _convert(options, "encode")


def decode(options: Namespace) -> None:
    """Write the float32 rows that indices stand for."""
    _convert(options, "decode")


def _encoder(model: Any, dtype: str | None) -> Callable[[Any], Any]:
    """It refuses a dtype that cannot hold the codes."""
    if codec := shared.codec_of(model):
        codec.format_of("encode", dtype)
        return partial(model.encode, dtype=dtype)
    if dtype == "uint4":
        raise ArgumentError("encode: --dtype uint4 is for a product quantizer of at most 16 codes")
    checked = index_dtype("encode", dtype or "int32", len(shared.identity_of(model)))
    return lambda rows: compact_array(type(model).__name__, model.encode(rows), checked)


def _convert(options: Namespace, action: str) -> None:
    name, suffixes = ("indices", writing.INDEX_SUFFIXES) if action == "encode" else ("rows", writing.ROW_SUFFIXES)
    check_outputs([options.output], shared.files_of(options.model, options.data))
    writing.check_suffix(options.output, name, suffixes)
    model = shared.load_model(options.model)
    identity, encodes = shared.identity_of(model), action == "encode"
    function = _encoder(model, options.dtype) if encodes else model.decode
    row_axes = int(encodes or shared.codec_of(model) is not None)
    source, stored_shape = shared.open_rows(options.data, options.key, action, row_axes, not encodes)
    if not encodes:
        check_model(f"cannot decode with {options.model}", source, identity)
    maker = fingerprint(identity) if encodes else None
    is_scalar = getattr(shared.codec_of(model), "kind", None) == "scalar"

    def blocks(step: int) -> Iterator[Any]:
        missing = 0
        for block in map(function, shared.blocks(options, source, step, action, "row")):
            missing += int(np.count_nonzero(are_absent(block) if is_scalar else block < 0)) if encodes else 0
            yield block
        if missing:
            marked = "codes stand for no row" if is_scalar else "indices are -1"
            shared.warn(f"{options.data} has rows that hold NaN or inf, so {missing:,} of the {marked}")

    with shared.long_work(), shared.on_device(options):
        try:
            # An empty block checks the rows' width and dtype, and shows the form of the result.
            empty = function(source[:0])
            row_shape = empty.shape[1:]
            shape = stored_shape[: len(stored_shape) - (source.ndim - 1)] + row_shape
            step = max(1, BLOCK_VALUES // max((NARROWEST_ROW, *source.shape[1:], *row_shape)))
            shared.write(options.output, Output(name, shape, row_shape, empty.dtype, blocks(step), maker))
        except ArgumentError as error:
            cause = str(error).replace(f"got {source[:0].shape}", f"got {stored_shape}")
            raise ArgumentError(f"cannot {action} {options.data}: {cause}") from None
