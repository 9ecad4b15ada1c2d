"""What `fit` accepts: an array, a memory map, a Tensor, a Dask array, or a list of shards."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from hostrt.data.lazy import LazyRows
from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array
from hostrt.operators.kinds import is_dask_array
from hostrt.runtime import Tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.vq.arguments import MAX_CODE_DIM, check_shape, reals
from hostrt.vq.frames import FAR, PLAIN, Frame, exponent_of, is_wide, sample_positions
from hostrt.vq.kmeans.shards import LocalShards, Prepare, Shards
from hostrt.vq.matrices import blocks_of, mapped, rows_at

T = TypeVar("T")
# Data that float32 holds needs no frame if this many of its first rows do not.
FIRST_ROWS = 64


class TrainingData:
    """Checked rows and their weights."""

    def __init__(self, operator: str, x: Any, sample_weight: Any = None) -> None:
        self.is_distributed = is_dask_array(x)
        is_list = isinstance(x, list | tuple) and x
        are_shards = is_list and all(isinstance(each, np.ndarray | LazyRows) and each.ndim == 2 for each in x)
        parts = [reals(operator, "X", each, lazy=True) for each in (x if are_shards else [x])]
        if self.is_distributed and np.isnan(x.size):
            raise ArgumentError(f"{operator}: X must have known chunk sizes; call X.compute_chunk_sizes()")
        for part in parts:
            if part.ndim != 2 or not 1 <= part.shape[1] <= MAX_CODE_DIM:
                raise ArgumentError(
                    f"{operator}: X must have shape (rows, D), with D from 1 to {MAX_CODE_DIM:,}, got {part.shape}"
                )
            if part.shape[1] != parts[0].shape[1]:
                raise ArgumentError(f"{operator}: X must have {parts[0].shape[1]} columns throughout, got {part.shape}")
        self.parts, self.is_wide = parts, any(map(is_wide, parts))
        self.rows: int = sum(part.shape[0] for part in parts)
        self.code_dim: int = parts[0].shape[1]
        if not self.rows:
            raise ArgumentError(f"{operator}: X must have one or more rows, got shape {parts[0].shape}")
        # Weights are scaled to at most 1, which keeps their products within float32.
        self._exact_weights, self.weight_scale = _scaled_weights(operator, sample_weight, self.rows)
        self._weights = None if self._exact_weights is None else self._exact_weights.astype(np.float32)

    def frame(self) -> Frame:
        """One that suits the rows that have weight."""
        if self.is_wide:
            frame = Frame.of(self._sample())
            # An integer that stands for a missing value, such as a time's NaT, is often the lowest or highest there is.
            has_64_bits = any(part.dtype.kind in "iu" and part.dtype.itemsize == 8 for part in self.parts)
            return frame._replace(exponent=frame.exponent or 20) if has_64_bits and frame.offset is not None else frame
        first = np.asarray(next(part for part in self.parts if part.shape[0])[:FIRST_ROWS])
        first = first.astype(np.float32, copy=False)
        if (offset := _exact_offset(first)) is None and first.any() and not exponent_of(first):
            return PLAIN
        if offset is not None:
            offset = _exact_offset(np.concatenate([_extremes(part) for part in self.parts if part.shape[0]]))
        return Frame(offset, exponent_of(Frame(offset).exact(self._sample())))

    def shards(self, prepare: Prepare | None = None, frame: Frame = PLAIN) -> Shards:
        """The rows in a frame, and then as `prepare` makes them."""
        if self.is_distributed:
            from hostrt.vq.distributed import DaskShards

            return DaskShards(self.parts[0], self._weights, prepare, frame)
        weights = self._weights
        return LocalShards(self.parts, None if weights is None else np.asarray(weights), prepare, frame=frame)

    def reduce(self, task: Callable[[Array, Array, int], T], merge: Callable[[list[T]], T]) -> T:
        """The merged summaries of blocks of the original rows. `task` also gets their weights and their place."""
        if self.is_distributed:
            from hostrt.vq.distributed import DaskShards

            chunks = DaskShards(self.parts[0], self._exact_weights)
            return chunks.reduce_chunks(partial(_reduce_blocks, task, merge), merge)  # type: ignore[no-any-return]
        summaries, first, weights = list[T](), 0, self._exact_weights
        for part in filter(len, self.parts):
            own = None if weights is None else np.asarray(weights[first : first + len(part)])
            summaries, first = [merge([*summaries, _reduce_blocks(task, merge, part, own, first)])], first + len(part)
        return summaries[0]

    def mapped(self, function: Callable[[Array], Array], width: int) -> "TrainingData":
        """With each row turned into a float64 one of this width, as it is read."""
        other = copy.copy(self)
        other.parts = [mapped(part, function, width, np.float64) for part in self.parts]
        other.code_dim, other.is_wide = width, True
        return other

    def check_weights(self, operator: str) -> None:
        """For a fit that found too few rows."""
        if (weights := self._exact_weights) is not None and ((weights > 0) & (weights < 2.0**-100)).any():
            raise ArgumentError(
                f"{operator}: float32 cannot resolve sample_weight: the clusters need rows whose weights are below "
                "1e-30 of the largest"
            )

    def _sample(self) -> Array:
        weighty = None if self._weights is None else np.flatnonzero(np.asarray(self._weights > 0))
        positions = sample_positions(self.rows) if weighty is None else weighty[sample_positions(len(weighty))]
        starts = np.cumsum([0, *(part.shape[0] for part in self.parts)])
        shares = zip(self.parts, starts, np.split(positions, np.searchsorted(positions, starts[1:])), strict=False)
        return np.concatenate([rows_at(part, own - start) for part, start, own in shares if len(own)])


def _reduce_blocks(
    task: Callable[[Array, Array, int], T], merge: Callable[[list[T]], T], rows: Any, weights: Any, first_row: int
) -> T:
    rows, summaries = rows.numpy() if isinstance(rows, Tensor) else reals("fit", "a chunk of X", rows), list[T]()
    for span in blocks_of(rows):
        own = np.ones(span.stop - span.start) if weights is None else weights[span]
        summaries = [merge([*summaries, task(rows[span], own, first_row + span.start)])]
    return summaries[0]


def _exact_offset(rows: Array) -> Array | None:
    """For the columns that are far from zero in every row, so that float32 subtracts it exactly."""
    with np.errstate(all="ignore"):
        lowest, highest = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
        middle = (lowest / 2 + highest / 2).astype(np.float32)
        is_far = np.abs(middle) > FAR * (highest - lowest)
    return np.where(is_far, middle, 0).astype(np.float64) if is_far.any() else None


def _extremes(part: Any) -> Array:
    """Rows among which each column has its least and its greatest value."""
    if is_dask_array(part):
        return np.asarray(np.stack([part.min(axis=0), part.max(axis=0)]), np.float64)
    part = part.numpy() if isinstance(part, Tensor) else part
    blocks = (part[span] for span in blocks_of(part))
    return np.array([extreme for block in blocks for extreme in (block.min(axis=0), block.max(axis=0))], np.float64)


def _scaled_weights(operator: str, sample_weight: Any, rows: int) -> tuple[Array | None, float]:
    if sample_weight is None:
        return None, 1.0
    weights = reals(operator, "sample_weight", sample_weight, lazy=True)
    if is_dask_array(weights):  # a chunk with masked values is refused once it is computed
        unmasked = partial(as_array, what=f"{operator}: sample_weight")
        weights = weights.map_blocks(unmasked, meta=np.empty((0,) * weights.ndim, weights.dtype))
    else:
        weights = np.asarray(weights) if weights.ndim else np.broadcast_to(np.asarray(weights), rows)
    check_shape(operator, "sample_weight", weights, (rows,))
    lowest, highest = float(weights.min()), float(weights.max())
    if not (lowest >= 0 and 0 < highest < np.inf):
        raise ArgumentError(
            f"{operator}: sample_weight must be finite, not negative and not all zero, got {lowest:g} to {highest:g}"
        )
    # A power of two scales exactly.
    scale = 2.0 ** min(int(np.ceil(np.log2(highest))), 1023)
    return weights.astype(np.float64) / scale, scale
