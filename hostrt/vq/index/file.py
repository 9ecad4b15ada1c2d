"""An index as the one safetensors file of docs/formats.md, which is written and read a few megabytes at a time."""

import hashlib
import json
import math
import numbers
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.safetensors import LENGTH_BYTES, MAX_HEADER_BYTES, METADATA, TYPES
from hostrt.errors import check_version
from hostrt.integers import spans
from hostrt.operators.arguments import Array, integer
from hostrt.vq.arguments import check_codebook_shape
from hostrt.vq.estimator import storable
from hostrt.vq.index.coding import ID_BYTES, MAX_EXPONENT, Coding
from hostrt.vq.index.columns import TRANSFER_BYTES, Bytes, FileColumn, OpenFile, transfers
from hostrt.vq.index.contents import Contents, Measurement, Sample
from hostrt.vq.index.searching import MEASURED_K
from hostrt.vq.index.segments import Segment, Stored
from hostrt.vq.index.training import Settings, is_fitted
from hostrt.vq.model import HEADER_KEY, exported, restored, stored_array

VERSION = 1
_BLANK_CHECKSUM, _QUANTIZER = "0" * 64, "quantizer."
_QUANTIZERS = ("ProductQuantizer", "ResidualQuantizer", "ScalarQuantizer")
_TYPE_NAMES = {np.dtype(code): name for name, code in TYPES.items()}


def write(file: IO[bytes], settings: Settings, contents: Contents | None, verbose: bool) -> None:
    fields, arrays = _described(settings, contents)
    entries = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    if contents:
        coding, count = contents.coding, contents.count
        entries["ids"] = np.dtype(np.int64), (count,)
        entries["codes"] = _codes_entry(coding, count)
    tensors, end = {}, 0
    for name, (dtype, shape) in entries.items():
        first, end = end, end + math.prod(shape) * dtype.itemsize
        tensors[name] = {"dtype": _TYPE_NAMES[dtype], "shape": shape, "data_offsets": (first, end)}
    metadata = {"checksum": _BLANK_CHECKSUM, HEADER_KEY: json.dumps(fields, sort_keys=True)}
    header = json.dumps({METADATA: metadata, **tensors}).encode()
    header += b" " * (-len(header) % LENGTH_BYTES)
    header, digest = len(header).to_bytes(LENGTH_BYTES, "little") + header, hashlib.sha256()
    with tqdm(desc="saving", total=len(header) + end, unit="B", unit_scale=True, disable=not verbose) as bar:
        for block in _blocks(np.frombuffer(header, np.uint8), arrays, contents):
            data = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
            digest.update(data)
            bar.update(file.write(data))
    file.seek(header.index(_BLANK_CHECKSUM.encode()))
    file.write(digest.hexdigest().encode())


def opened(path: str) -> OpenFile:
    DataFile.at(Path(path))  # which waits until another write would show in the file's time
    return OpenFile(open(path, "rb", buffering=0), path)


def read(file: OpenFile | Bytes) -> tuple[dict[str, Any], Contents | None]:
    """The arguments of the Index, and its contents. Damage raises a ValueError, a TypeError or a KeyError."""
    start = LENGTH_BYTES + int.from_bytes(file.read(0, min(LENGTH_BYTES, file.size)), "little")
    if start > min(file.size, MAX_HEADER_BYTES):
        raise ValueError("it is damaged: it ends before its header does")
    header = file.read(0, start)
    tensors = json.loads(header[LENGTH_BYTES:])
    metadata = tensors.pop(METADATA)
    fields = json.loads(metadata[HEADER_KEY])
    check_version("it", fields["version"], VERSION)
    digest = hashlib.sha256(header.replace(str(metadata["checksum"]).encode(), _BLANK_CHECKSUM.encode(), 1))
    for span in transfers(slice(start, file.size), 1):
        digest.update(file.read(span.start, span.stop - span.start))
    if digest.hexdigest() != metadata["checksum"]:
        raise ValueError("it is damaged: its checksum does not match its content")

    entries, starts, arrays = {}, {}, {}
    for name, tensor in tensors.items():
        dtype, shape, (first, end) = np.dtype(TYPES[tensor["dtype"]]), tuple(tensor["shape"]), tensor["data_offsets"]
        if not 0 <= first <= end <= file.size - start or end - first != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} has the shape {shape}, but the bytes from {first:,} to {end:,}")
        entries[name], starts[name] = (dtype, shape), start + first
        if name not in ("ids", "codes"):
            parts = (
                file.read(each.start, each.stop - each.start)
                for each in transfers(slice(start + first, start + end), 1)
            )
            arrays[name] = np.frombuffer(b"".join(parts), dtype).reshape(shape)
    arguments = fields["parameters"] | {"quantizer": _quantizer(fields["quantizer"], arrays)}
    if "init" in arrays:
        arguments["lists"] = arrays["init"]
    if fields["state"] is None:
        return arguments, None
    contents = _contents(fields["state"], arguments, arrays)
    coding, offsets = contents.coding, stored_array(arrays, "offsets", np.int64, (contents.coding.format.lists + 1,))
    count = int(offsets[-1])
    if offsets[0] or offsets.min() < 0 or (np.diff(offsets) < 0).any():
        raise ValueError("its offsets must rise from 0")
    if (entries["ids"], entries["codes"]) != ((np.dtype(np.int64), (count,)), _codes_entry(coding, count)):
        raise ValueError(f"its ids and codes do not suit {count:,} rows of {coding.row_bytes} bytes")
    words = FileColumn(file, starts["codes"], coding.row_bytes, np.uint32)
    stored = Stored(words, FileColumn(file, starts["ids"], ID_BYTES, np.int64), coding.format.row_words, offsets)
    contents.segments = [Segment(stored)] if count else []
    return arguments, contents


def _described(settings: Settings, contents: Contents | None) -> tuple[dict[str, Any], dict[str, Array]]:
    seed = int(settings.random_state) if isinstance(settings.random_state, numbers.Integral) else None
    parameters = {"lists": settings.lists, "metric": settings.metric, "random_state": seed}
    parameters["dtype"] = None if settings.dtype is None else settings.dtype.name
    fields: dict[str, Any] = {
        "version": VERSION,
        "kind": "Index",
        "parameters": parameters,
        "quantizer": None,
        "state": None,
    }
    arrays = {} if settings.centers is None else {"init": settings.centers}
    if (quantizer := contents.coding.quantizer if contents else settings.quantizer) is not None:
        if is_fitted(quantizer):
            fields["quantizer"], own = exported(quantizer)
            arrays |= {_QUANTIZER + name: array for name, array in own.items()}
        else:
            fields["quantizer"] = {
                "kind": next(each.__name__ for each in type(quantizer).mro() if each.__name__ in _QUANTIZERS),
                "parameters": storable(quantizer),
            }
    if contents:
        coding, measurement = contents.coding, contents.measurement
        fields["state"] = {
            "dtype": coding.dtype.name,
            "normalizes": coding.normalizes,
            "exponent": coding.exponent,
            "next_id": contents.next_id,
            "changes": contents.changes,
            "probes": measurement and list(measurement.probes),
            "probes_until": measurement and measurement.until,
        }
        fields["state"] |= {"columns": contents.columns} if contents.columns else {}
        arrays |= {"centers": coding.centers, "offsets": np.r_[0, np.cumsum(contents.sizes)]}
        arrays |= {"sample": contents.sample.rows, "sample_ids": contents.sample.ids}
        arrays |= {} if coding.offset is None else {"offset": coding.offset}
    return fields, dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))


def _quantizer(fields: Any, arrays: Mapping[str, Array]) -> Any:
    if fields is None:
        return None
    if fields["kind"] not in _QUANTIZERS:
        raise ValueError(f"there is no quantizer {fields['kind']!r}")
    own = {name.removeprefix(_QUANTIZER): array for name, array in arrays.items() if name.startswith(_QUANTIZER)}
    return restored(fields, own) if own else getattr(sys.modules["hostrt.vq"], fields["kind"])(**fields["parameters"])


def _contents(state: Any, arguments: Mapping[str, Any], arrays: Mapping[str, Array]) -> Contents:
    """With no segments yet."""
    lists = len(arrays["init"]) if "init" in arrays else arguments["lists"] or 1
    centers = stored_array(arrays, "centers", np.float32, (lists, None))
    dim, dtype = (
        check_codebook_shape("Index", "centers", centers.shape)[1],
        {"float32": "f4", "float16": "f2"}[state["dtype"]],
    )
    offset = stored_array(arrays, "offset", np.float64, (dim,)) if "offset" in arrays else None
    exponent = integer("Index", "exponent", state["exponent"], -MAX_EXPONENT, MAX_EXPONENT)
    quantizer, normalizes = arguments["quantizer"], bool(state["normalizes"])
    coding = Coding(arguments["metric"], centers, np.dtype(dtype), quantizer, offset, normalizes, exponent)
    if coding.codec and (coding.codec.row_width != dim or coding.codec.is_wide):
        raise ValueError(f"its quantizer is not one of {dim} float32 values")
    ids = stored_array(arrays, "sample_ids", np.int64, (None,))
    sample = Sample(stored_array(arrays, "sample", np.float32, (len(ids), dim)), ids)
    next_id, changes = (integer("Index", name, state[name], 0) for name in ("next_id", "changes"))
    contents = Contents(coding, sample, (), next_id, changes, columns=list(map(str, state.get("columns", ()))))
    if state["probes"] is not None:
        probes = [
            integer("Index", "probes", each, 1, lists) for each, _ in zip(state["probes"], MEASURED_K, strict=True)
        ]
        contents.measurement = Measurement(probes, integer("Index", "probes_until", state["probes_until"], 0))
    return contents


def _codes_entry(coding: Coding, count: int) -> tuple[np.dtype[Any], tuple[int, ...]]:
    return (
        (np.dtype(np.uint8), (count, coding.row_bytes)) if coding.codec else (coding.dtype, (count, coding.format.dim))
    )


def _blocks(header: Array, arrays: Mapping[str, Array], contents: Contents | None) -> Iterator[Array]:
    yield from (header, *arrays.values())
    if contents and contents.segments:
        yield from _in_order(contents, "ids", ID_BYTES)
        row_bytes = contents.coding.row_bytes
        yield from (each.view(np.uint8)[:, :row_bytes] for each in _in_order(contents, "words", row_bytes))


def _in_order(contents: Contents, column: str, row_bytes: int) -> Iterator[Array]:
    """One column of all the segments, list by list, without the rows that were removed."""
    step, first = max(TRANSFER_BYTES // max(row_bytes, ID_BYTES), 1), 0
    starts = np.sum([each.stored.starts for each in contents.segments], axis=0)
    while first < len(starts) - 1:
        end = max(int(np.searchsorted(starts, starts[first] + step, "right")) - 1, first + 1)
        blocks = _kept_rows(contents, column, slice(first, end), step)
        if end == first + 1:
            yield from (rows for rows, _ in blocks)
        elif together := list(blocks):
            rows, lists = map(np.concatenate, zip(*together, strict=True))
            yield rows[np.argsort(lists, kind="stable")] if len(together) > 1 else rows
        first = end


def _kept_rows(contents: Contents, column: str, lists: slice, step: int) -> Iterator[tuple[Array, Array]]:
    """Blocks of the rows of some lists, each with its rows' lists."""
    for segment in contents.segments:
        stored = segment.stored
        first, end = int(stored.starts[lists.start]), int(stored.starts[lists.stop])
        for span in spans(end - first, step):
            places, start = np.r_[span] + first, stored.first + first
            is_kept = segment.has(places)
            rows = getattr(stored, column)[start + span.start : start + span.stop]
            yield rows if is_kept.all() else rows[is_kept], stored.lists_at(places[is_kept])
