"""A residual quantizer's encoding. Each stage extends a *beam*: a row's few best sums of codes so far.

Rows are a float32 Tensor with codebooks that are Tensors too, or else a float64 array.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hostrt import ops
from hostrt.backends.protocol import submission_work
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor, default_device
from hostrt.vq.frames import exponent_of
from hostrt.vq.matrices import look_up_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.search import search
from hostrt.vq.quantizers.stages import by_stage, less_codes

# These mirror the shader.
MAX_BEAM_SIZE, CHUNK_CODES = 64, 256


def gain_for(codebooks: Sequence[Array] | Array) -> float:
    """A power of two that brings squared distances into the range of float32, in which a beam compares them."""
    limit = np.finfo(codebooks[0].dtype).maxexp - 2
    with np.errstate(over="ignore", invalid="ignore"):
        return float(2.0 ** np.clip(-exponent_of(codebooks[-1] - codebooks[-1][0]), -limit, limit))


def best_indices(codebooks: Sequence[Any], rows: Any, beam_size: int, gain: float) -> Any:
    """The indices (rows, stages) of each row's best sum."""
    function = _best_indices_on_device if isinstance(rows, Tensor) else _best_indices
    return joined([function(codebooks, part, beam_size, gain) for part in _parts(rows, codebooks[0], beam_size)])


def residuals(codebooks: Sequence[Any], rows: Any, beam_size: int, gain: float) -> Iterator[Any]:
    """What each sum of its beam leaves of each row, best first: (rows, sums, D), for some rows at a time."""
    return (_residuals(codebooks, part, beam_size, gain) for part in _parts(rows, codebooks[0], beam_size))


def joined(parts: list[Any]) -> Any:
    return _library(parts[0]).concatenate(parts) if len(parts) > 1 else parts[0]


def _library(rows: Any) -> Any:
    return ops if isinstance(rows, Tensor) else np


def _parts(rows: Any, codes: Any, beam_size: int) -> list[Any]:
    """For which a stage is neither too large nor too long."""
    info, offers = default_device().info, beam_size * ceil_div(codes.shape[0], CHUNK_CODES)
    fitting = batch_rows(info, beam_size * max(rows.shape[1], offers))
    step = min(fitting, max(submission_work(info) // (beam_size * codes.size), 1))
    return [rows] if beam_size == 1 or len(rows) <= step else [rows[span] for span in spans(len(rows), step)]


def _greedy(codebooks: Sequence[Any], rows: Any) -> tuple[list[Any], Any]:
    return by_stage(rows, len(codebooks), lambda stage, own: (assign(own, codebooks[stage]), codebooks[stage]))


def _beams(codebooks: Sequence[Any], rows: Any, beam_size: int, gain: float) -> tuple[list[tuple[Any, Any]], Any]:
    """For each stage, each sum's last index, and the sum that it extends. Then what the last sums leave.

    The sums of all rows are numbered through, row after row.
    """
    count, left, sums, steps = rows.shape[0], rows, 1, []
    numbers = (rows.device if isinstance(rows, Tensor) else np).arange(count)[:, None]
    for codes in codebooks:
        distances, found = _nearest_codes(left, codes, min(beam_size, codes.shape[0]), gain)
        offered = sums * (each := found.shape[1])
        order = _library(rows).argsort(distances.reshape(count, offered), axis=1, kind="stable")
        sums = min(beam_size, sums * codes.shape[0])
        kept = (numbers * offered + order[:, :sums]).reshape(count * sums)
        indices, earlier = found.reshape(count * offered)[kept], kept // each
        left = less_codes(look_up_rows(left, earlier) if isinstance(left, Tensor) else left[earlier], codes, indices)
        steps.append((indices.reshape(count, sums), earlier))
    return steps, left.reshape(count, sums, rows.shape[1])


def _nearest_codes(rows: Any, codes: Any, count: int, gain: float) -> Any:
    """Keys that order as the distances do, and the indices, of codes among which are each row's `count` nearest."""
    if isinstance(rows, Tensor):
        constants = {"aligned": rows.shape[1] % 4 == 0, "scaled": gain != 1}
        return builtin("vq_extend_beams")(x=rows, codebook=codes, nearest=count, gain=gain, **constants)
    with np.errstate(over="ignore"):
        return search(rows * gain, codes * gain, count)


def _best_indices(codebooks: Sequence[Any], rows: Any, beam_size: int, gain: float) -> Any:
    library = _library(rows)
    if beam_size == 1:
        return library.stack(_greedy(codebooks, rows)[0], axis=1)
    *steps, last = _beams(codebooks, rows, beam_size, gain)[0]
    columns, place = [last[0][:, 0]], last[1][:: last[0].shape[1]]
    for indices, earlier in reversed(steps):
        columns.append(indices.reshape(indices.size)[place])
        place = earlier[place]
    return library.stack(columns[::-1], axis=1)


def _residuals(codebooks: Sequence[Any], rows: Any, beam_size: int, gain: float) -> Any:
    if beam_size > 1:
        return _beams(codebooks, rows, beam_size, gain)[1]
    found, last = _greedy(codebooks, rows)
    return less_codes(last, codebooks[-1], found[-1])[:, None]


_best_indices_on_device = operator(_best_indices)
