"""Training an index on a sample of its rows."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hostrt import ops
from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import batch_rows
from hostrt.runtime import Device, Tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.vq.estimator import draw_seeds
from hostrt.vq.frames import RESULT_ROUNDING, Frame, directions, is_wide, sample_positions
from hostrt.vq.index.coding import MAX_EXPONENT, Coding
from hostrt.vq.kmeans.model import KMeans
from hostrt.vq.matrices import look_up_rows, unit_rows
from hostrt.vq.quantizers.base import codec_of
from hostrt.vq.quantizers.models import ProductQuantizer

# More rows or iterations than these hardly raise the recall at a given number of probes.
ROWS_PER_LIST, ITERATIONS, QUANTIZER_ROWS, ROWS_PER_CODE = 128, 20, 2**16, 16
# The sample is cut down to one batch of the device, but not below this.
FEWEST_ROWS_PER_LIST = 16
SPREAD_ROWS = 256
# The scan's vectors are about 2 to this power long, which leaves float16 room on both sides.
ROUNDED_EXPONENT = 4


class Settings(NamedTuple):
    """The checked arguments of an Index."""

    lists: int | None
    centers: Array | None  # if they were given
    quantizer: Any
    metric: str
    random_state: Any
    dtype: np.dtype[Any] | None


def is_fitted(quantizer: Any) -> bool:
    return hasattr(quantizer, "n_features_in_")


def spread_positions(rng: np.random.Generator, rows: int, count: int) -> Array:
    """Distinct and ascending: one from each of `count` equal spans of the rows."""
    edges = np.arange(count + 1) * rows // max(count, 1)
    return np.asarray(edges[:-1] + (rng.random(count) * np.diff(edges)).astype(np.int64))


def trained(settings: Settings, device: Device, rows: Any, held_out: Array, verbose: bool) -> Coding:
    """The rows at `held_out` are left out if there are enough others, so that they are like new queries."""
    lists, centers, quantizer, metric, random_state, dtype = settings
    count, dim = rows.shape
    trains_lists = lists is not None and centers is None
    trains_quantizer = quantizer is not None and (trains_lists or not is_fitted(quantizer))
    if not count:
        raise ArgumentError(f"Index: training needs one or more rows, got shape {tuple(rows.shape)}")
    if count < (fewest := lists if lists and trains_lists else 1):
        raise ArgumentError(
            f"Index: training needs at least {fewest:,} rows, one for each list, got {count:,}; "
            "call fit with more rows first, or use fewer lists"
        )
    if quantizer is not None and not trains_quantizer:
        _check_kept(quantizer, dim)
    sample_seed, list_seed, quantizer_seed = draw_seeds("Index", random_state, 3)
    num_codes = int(getattr(quantizer, "num_codes", 1)) * trains_quantizer
    quantizer_rows, groups = max(QUANTIZER_ROWS, ROWS_PER_CODE * num_codes), max(fewest, num_codes)
    wanted = max(ROWS_PER_LIST * fewest, quantizer_rows * trains_quantizer, SPREAD_ROWS)
    fitting = max(batch_rows(device.info, dim), FEWEST_ROWS_PER_LIST * groups)
    wanted = min(wanted, count, fitting, max(device.info.max_buffer_bytes // (4 * dim), groups))
    positions = spread_positions(np.random.default_rng(sample_seed), count, wanted)
    if trains_lists and wanted >= 2 * (len(held_out) + groups):
        places = np.minimum(np.searchsorted(positions, held_out), wanted - 1)
        positions = np.delete(positions, places[positions[places] == held_out])
    sample = _rows_at(rows, positions)

    may_centre = metric == "l2" and is_wide(sample) and (quantizer is None or trains_quantizer)
    offset = Frame.of(np.asarray(sample[sample_positions(len(sample))], np.float64)).offset if may_centre else None
    dtype = dtype or np.dtype(np.float16 if rows.dtype.name == "float16" and quantizer is None else np.float32)
    coding = Coding(metric, np.zeros((1, dim), np.float32), dtype, offset=offset)
    x = coding.framed(device, "rows", sample)
    if not (is_finite := ops.isfinite(x).all(axis=1)).all():
        raise not_finite(int(positions[int(is_finite.argmin())]))
    check_resolved(coding, sample)

    is_unit = metric == "cosine" and (quantizer is None or trains_quantizer)
    x = unit_rows(x) if is_unit else x
    if centers is not None:
        centers = coding.framed(device, "lists", directions(centers) if is_unit else centers).numpy()
    elif lists is not None:
        kmeans = KMeans(lists, init="random", max_iter=ITERATIONS, random_state=list_seed, verbose=verbose)
        centers = kmeans.fit(unit_rows(x) if metric == "dot" else x).cluster_centers_
        centers = (_of_one_length(centers, x) if metric == "dot" else centers).astype(np.float32)
    elif quantizer is None:
        return recentred(coding, x)
    coding = replace(coding, centers=coding.centers if centers is None else centers)
    x = _thinned(x, quantizer_rows if trains_quantizer else SPREAD_ROWS)
    residuals = coding.residuals(x, coding.lists_of(x))
    if trains_quantizer:
        quantizer = _fitted_copy(quantizer, residuals, quantizer_seed)
        if codec_of(quantizer).is_wide:
            raise ArgumentError("Index: rows are too large or too small for a quantizer in float32; scale the data")
    exponent = _exponent_for(_thinned(residuals, SPREAD_ROWS).numpy())
    return replace(coding, quantizer=quantizer, normalizes=is_unit and trains_quantizer, exponent=exponent)


def recentred(coding: Coding, rows: Tensor) -> Coding:
    """For whole rows in no lists, whose words do not depend on the center: one that suits the scan of these rows."""
    sample = _thinned(rows, SPREAD_ROWS).numpy()
    sample = directions(sample).astype(np.float32) if coding.metric == "cosine" else sample
    center = np.sort(sample, axis=0)[None, len(sample) // 2]
    differences = sample.astype(np.float64) - center
    return replace(coding, centers=center, exponent=_exponent_for(differences if differences.any() else sample))


def check_resolved(coding: Coding, rows: Operand) -> None:
    """Refuse rows that float32 would round by much of the way from one to the next."""
    if not is_wide(rows) and coding.offset is None:
        return
    exact = Frame(coding.offset, each_row=coding.metric == "cosine").exact(
        np.asarray(rows[sample_positions(len(rows))])
    )
    with np.errstate(all="ignore"):
        # In this order, the rows of one tight group follow each other.
        exact = exact[np.argsort(exact @ np.sqrt(np.arange(2, exact.shape[1] + 2)))]
        gaps, losses = (np.abs(each).max(axis=1) for each in (np.diff(exact, axis=0), exact - exact.astype(np.float32)))
        is_lost = (gaps > 1e-14 * np.abs(exact[1:]).max(axis=1)) & (losses[1:] > RESULT_ROUNDING * gaps)
    if np.count_nonzero(is_lost) > len(exact) / 4:
        cause = (
            "are tiny or lie in groups far apart; scale them, move them together, or convert them to float32 to accept "
            "the loss"
            if coding.offset is None
            else "lie far from the offset that the index took from its first rows; keep each group in its own index"
        )
        raise ArgumentError(
            f"Index: float32 cannot resolve rows: many of them differ by less than its rounding, as they {cause}"
        )


def not_finite(row: int, cause: str = "NaN or inf") -> ArgumentError:
    return ArgumentError(f"Index: rows must be finite, but row {row} holds {cause}; nothing was added")


class _StartedAtRandom(ProductQuantizer):
    """k-means++ leaves less error, but spends few codes where rows are dense, which is where most neighbours are."""

    def _training(self, *arguments: Any) -> Any:
        training: Any = super()._training(*arguments)
        training.init = "random"
        return training


def _fitted_copy(quantizer: Any, residuals: Tensor, seed: int) -> Any:
    parameters = copy.deepcopy(quantizer.get_params())
    seeded = parameters | ({"random_state": seed} if quantizer.random_state is None else {})
    if type(quantizer) is not ProductQuantizer:
        return type(quantizer)(**seeded).fit(residuals).set_params(**parameters)
    fitted = ProductQuantizer(**parameters)
    fitted.codebooks_ = _StartedAtRandom(**seeded).fit(residuals).codebooks_
    return fitted


def _check_kept(quantizer: Any, dim: int) -> None:
    codec = codec_of(quantizer)
    if codec.row_width != dim:
        raise ArgumentError(f"Index: rows must have {codec.row_width} columns, as the quantizer's have, got {dim}")
    if codec.is_wide:
        raise ArgumentError(
            "Index: the quantizer was fitted on rows that need float64, and an index decodes in float32; "
            "pass one that is not fitted, for the index to train"
        )


def _rows_at(rows: Any, positions: Array) -> Operand:
    if isinstance(rows, Tensor):
        return rows if len(positions) == len(rows) else look_up_rows(rows, positions.astype(np.int32))
    return as_array(rows[:] if len(positions) == rows.shape[0] else rows[positions], "Index: rows")


def _thinned(rows: Tensor, most: int) -> Tensor:
    if len(rows) <= most:
        return rows
    return look_up_rows(rows, spread_positions(np.random.default_rng(0), len(rows), most).astype(np.int32))


def _of_one_length(centers: Array, rows: Tensor) -> Array:
    """For dot, which would probe a long center first however few rows it had. That is a typical row's, along one."""
    units = directions(centers)
    return np.asarray(units * (abs(np.median((_thinned(rows, SPREAD_ROWS).numpy() @ units.T).max(axis=1))) or 1))


def _exponent_for(differences: Array) -> int:
    lengths = np.linalg.norm(differences.astype(np.float64), axis=1)
    typical = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    return int(np.clip(ROUNDED_EXPONENT - np.frexp(typical)[1], -MAX_EXPONENT, MAX_EXPONENT))
