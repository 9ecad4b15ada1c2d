"""Exact nearest-code assignment."""

import math
from functools import partial
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.batches import stays_resident
from hostrt.operators.kinds import is_dask_array, is_on_device
from hostrt.operators.transfers import resident
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.arguments import check_codebook_shape, checked_metric, is_float, real_rows, reals
from hostrt.vq.frames import exactly_float32
from hostrt.vq.matrices import distinct
from hostrt.vq.nearest.methods import UPLOAD_BYTES, Configuration, Sizes, cut_up, fastest
from hostrt.vq.nearest.passes import METRICS, Reranking, Screening, empty_shortlists, operands, rounded_buffers, scratch
from hostrt.vq.nearest.search import float64_search, rounded_distances, steered


def assign(x: Any, codebook: Any, *, metric: str = "l2", return_distances: bool = False) -> Any:
    """The index of the nearest code for each row, as float64 brute force would pick it.

    `x` is [..., D] and `codebook` [codes, D], with D from 1 to 4,096 and 1 to 2**20 codes. An array may have any real
    dtype, a Tensor is float32, float16 or bfloat16, and the two arguments may differ. Gives int32 indices of shape
    `x.shape[:-1]`, or with `return_distances` (indices, float32 distances). They are Tensors if `x` is one, and a call
    on Tensors never waits, so a graph can hold it. An array, memory map or `vq.open` of any size streams through the
    device. A Dask array gives lazy Dask arrays. `metric` is one of these:

    - "l2" is the squared distance, with an error below 1e-5 of the distance.
    - "cosine" is 1 - cos, where a zero vector has cos 0, with an error below 1e-5.
    - "dot" is -x.c, with an error below 1e-5 |x| |c|.

    The index can differ from float64's only between codes whose distances agree to about 1e-9, on the scale of those
    errors. Ties go to the lowest index. Equal codes always tie, and others may if their distances are equal when
    rounded to 31 bits, which for "cosine" is a step of about 5e-10.

    A code with NaN or inf is never picked. A row with one, or with no finite code to pick, gets index -1 and distance
    NaN. Subnormal and huge values count in full, but a returned distance beyond float32's normal range is inf or 0.

    >>> assign(np.float32([[0.9, 0.1], [0.2, 0.7]]), np.float32([[0, 1], [1, 0]]))
    array([1, 0], dtype=int32)
    """
    return assign_by(None, x, codebook, metric, bool(return_distances))


def assign_by(method: Configuration | None, x: Any, codebook: Any, metric: str, with_distances: bool) -> Any:
    """`assign` by one of the `configurations`, or by the fastest."""
    if type(x) is Tensor and type(codebook) is Tensor:
        return _on_device(x, codebook, method, metric, with_distances)
    x = real_rows("assign", "x", x)
    codebook = codebook if is_on_device(x) and is_on_device(codebook) else reals("assign", "codebook", codebook)
    _check(x, codebook, metric)
    if not (is_on_device(codebook) or is_float(codebook)):
        codebook = exactly_float32(np.asarray(codebook))
    is_exact = all(is_on_device(each) or is_float(each) for each in (x, codebook))
    if is_exact and (is_on_device(codebook) or codebook.nbytes <= UPLOAD_BYTES):
        return (_on_device if is_on_device(x) else _streamed)(x, codebook, method, metric, with_distances)
    function = partial(_assign_part, (method, metric, with_distances), None if is_dask_array(x) else {})
    outputs = [((), np.int32), ((), np.float32)][: 1 + with_distances]
    return steered("assign", "x", function, x, codebook, outputs, width=8 * x.shape[-1], on_host=not is_exact)


def _assign(
    x: Tensor,
    codebook: Any,
    method: Configuration | None,
    metric: str,
    with_distances: bool,
    kept: dict[tuple[int, int], Tensor] | None = None,
) -> Any:
    """A codebook that is no Tensor is uploaded a section at a time. Those stay in `kept`, if there is room for all."""
    x = reals("assign", "x", x)
    device, sizes = x.device, _check(x, reals("assign", "codebook", codebook), metric)
    partition = cut_up(device.info, sizes, method or fastest(device.info, sizes, (metric, x.dtype.itemsize)))
    screen, band_rows, section_codes, _, _ = partition
    matrix = x if x.ndim == 2 else x.view((sizes.rows, sizes.code_dim))
    indices, shortlists = device.empty(sizes.rows, np.int32), empty_shortlists(device, partition)
    reranking = Reranking(partition, indices, with_distances=with_distances, merging=section_codes < sizes.num_codes)
    if screen:
        rounded = rounded_buffers(device, screen, band_rows, section_codes)
        keys = scratch(device, screen.key_words(band_rows)) if screen.splits > 1 else None
    kept, rounded_section = {} if kept is None else kept, None
    for band in spans(sizes.rows, band_rows):
        for section in spans(sizes.num_codes, section_codes):
            if isinstance(codebook, Tensor):
                vectors = operands(metric, matrix, band, codebook, section)
            else:
                if (key := (section.start, section.stop)) not in kept:
                    kept = kept if stays_resident(device.info, codebook.nbytes) else {}
                    kept[key] = resident(device, codebook[section])
                vectors = operands(metric, matrix, band, kept[key], slice(0, len(kept[key])))
            if screen:
                screening = Screening(screen, rounded, vectors, reranking.best_so_far)
                if is_new := section != rounded_section:
                    screening.run("vq_assign_centre")
                screening.round(with_codes=is_new)
                screening.write_shortlists(shortlists, keys)
                rounded_section = section
            reranking.run(vectors, shortlists, section.start)
    if with_distances:
        return indices.view(x.shape[:-1]), reranking.distances.view(x.shape[:-1])
    return indices if x.ndim == 2 else indices.view(x.shape[:-1])


_assign.__name__ = "assign"  # for errors
_on_device, _streamed = operator(_assign), operator(rows="x", row_ndim=1, part_bytes=UPLOAD_BYTES)(_assign)


def nearest_codes(device: Device, rows: Array, codes: Array, metric: str, with_distances: bool) -> tuple[Array, Array]:
    """As `Float64Search.nearest`, for the one nearest code."""
    kept = distinct(codes)  # copies would tie for every row
    distances, found = float64_search("assign", device, codes[kept], 1).nearest(rows, metric, with_distances)
    return distances[:, 0], np.where(found[:, 0] < 0, -1, kept[found[:, 0]]).astype(np.int32)


def _assign_part(options: tuple[Configuration | None, str, bool], kept: Any, codebook: Any, rows: Any) -> Any:
    """For a matrix, where either side is not of a kernel's floats or the codebook may not fit a buffer."""
    device, (_, metric, with_distances) = default_device(), options
    if is_float(codebook) and (isinstance(rows, Tensor) or is_float(rows) or is_float(rows := exactly_float32(rows))):
        return _assign(resident(device, rows), codebook, *options, kept)
    exact, indices = nearest_codes(device, rows, np.asarray(codebook), metric, with_distances)
    return (indices, rounded_distances(exact, metric)) if with_distances else indices


def _check(x: Any, codebook: Any, metric: Any) -> Sizes:
    checked_metric("assign", metric, METRICS)
    num_codes, code_dim = check_codebook_shape("assign", "codebook", tuple(codebook.shape))
    if x.ndim < 2 or x.shape[-1] != code_dim:
        raise ArgumentError(
            f"assign: x must have shape (..., rows, {code_dim}), as the codebook has shape {(num_codes, code_dim)}, "
            f"got {tuple(x.shape)}"
        )
    return Sizes(math.prod(x.shape[:-1]), code_dim, num_codes)
